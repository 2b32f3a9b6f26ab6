"""Decides the final corrections of a run's outputs from the alignments of all its trials."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from conebench.audio.alignment import Alignment, SilentOutputError
from conebench.audio.correction import (
    AlignedOutput,
    Correction,
    SystemAlignment,
    check_audible,
    compute_corrections,
)
from conebench.data.trial import Trial
from conebench.engine.steps import Failure
from conebench.experiment.outcome import NOISY_GROUP, OutputGroup, OutputId, TrialAlignments
from conebench.provenance import AlignmentMetadata


@dataclass(frozen=True)
class CorrectionPlan:
    system_alignments: dict[str, AlignmentMetadata]
    """By system name."""
    noisy_alignment: AlignmentMetadata | None
    revisions: dict[int, dict[OutputId, Correction | Failure]]
    """By trial index, the final correction of each output that was deferred or scored with another one."""


def build_correction_plan(
    trials: Sequence[Trial], alignments: Mapping[int, TrialAlignments], *, align: bool
) -> CorrectionPlan:
    """`alignments` holds, by trial index, each output's alignment and its provisional correction."""
    metadata: dict[OutputGroup, AlignmentMetadata] = {}
    revisions: dict[int, dict[OutputId, Correction | Failure]] = defaultdict(dict)
    for group, outputs in _group_outputs(trials, alignments).items():
        system_alignment, corrections = compute_corrections(outputs)
        metadata[group] = _describe_alignment(system_alignment, align=align)
        for (index, output_id), correction in corrections.items():
            alignment, provisional_correction = alignments[index][output_id]
            final_correction = _fail_if_inaudible(alignment, correction if align else Correction())
            if final_correction != provisional_correction:
                revisions[index][output_id] = final_correction
    return CorrectionPlan(
        system_alignments={name: value for (kind, name), value in metadata.items() if kind == "system"},
        noisy_alignment=metadata.get(NOISY_GROUP),
        revisions=dict(revisions),
    )


def _group_outputs(
    trials: Sequence[Trial], alignments: Mapping[int, TrialAlignments]
) -> dict[OutputGroup, dict[tuple[int, OutputId], AlignedOutput]]:
    """The outputs of each group, by trial index and output ID."""
    groups: dict[OutputGroup, dict[tuple[int, OutputId], AlignedOutput]] = defaultdict(dict)
    for index in sorted(alignments):
        trial = trials[index]
        for output_id, (alignment, _) in alignments[index].items():
            file_id = (trial.file if trial.channel_count > 1 else index, output_id)
            groups[output_id.group][index, output_id] = AlignedOutput(alignment, trial.rate, file_id)
    return groups


def _fail_if_inaudible(alignment: Alignment, correction: Correction) -> Correction | Failure:
    try:
        check_audible(alignment, correction)
    except SilentOutputError as error:
        return Failure(str(error))
    return correction


def _describe_alignment(alignment: SystemAlignment, *, align: bool) -> AlignmentMetadata:
    return AlignmentMetadata(
        level_db=None if alignment.level_db is None else round(alignment.level_db, 2),
        gain_db=round(alignment.gain_db, 2) if align else 0.0,
        preserves_waveform=alignment.preserves_waveform,
    )
