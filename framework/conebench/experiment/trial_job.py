"""One trial as an engine job: builds its rounds of steps, and converts their values to a `TrialOutcome`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from conebench.audio.correction import Correction, SystemAlignment, needs_system_alignment, resolve_correction
from conebench.data.trial import Trial
from conebench.engine.blobs import load_value
from conebench.engine.steps import Failure, Job, Step, Values
from conebench.experiment import stages
from conebench.experiment.outcome import (
    NOISY_ID,
    OutputId,
    ScoredOutput,
    ScoreResult,
    TrialAlignments,
    TrialOutcome,
    get_system_id,
)
from conebench.experiment.output_notes import list_correction_notes
from conebench.experiment.plan import Plan
from conebench.experiment.systems import BaseSystem
from conebench.experiment.trial_steps import MetricInfo, Signal, TrialSteps
from conebench.interfaces import Array, Score
from conebench.provenance import CorrectionCode, CorrectionNote

Corrections = Mapping[OutputId, Correction | Failure]
_DEFAULT_SYSTEM_ALIGNMENT = SystemAlignment()


@dataclass(frozen=True)
class TrialOptions:
    systems: Sequence[BaseSystem]
    metrics: Sequence[MetricInfo]
    fit_values: Values
    """The value of each of the plan's fits, by group."""
    with_outputs: bool = False
    """Whether the outcome includes the samples of the systems' outputs."""
    with_signals: bool = False
    """Whether the outcome includes the samples of the clean and the noisy signal."""


class _OutputSteps(NamedTuple):
    output: Signal
    alignment: Step
    """With the job's group, its key identifies `output`, so the keys of later steps build on it."""
    correction: Correction | Failure | None
    """None if the worker derives it from `alignment`."""
    scores: list[Step]
    """By metric index. Empty if `correction` is a `Failure`."""


class TrialJob:
    """A new round starts wherever the driver needs the previous steps' values to build the next steps."""

    def __init__(
        self, plan: Plan, trial: Trial, options: TrialOptions, corrections: Corrections | None = None
    ) -> None:
        """An output that is not in `corrections` is corrected by its own alignment."""
        self._plan, self._options, self._corrections = plan, options, corrections or {}
        self._steps = TrialSteps(plan.test_set, trial, plan.transcripts.get(trial.name), options.fit_values)
        self._outputs: dict[OutputId, Signal] | None = None
        self._output_steps: dict[OutputId, _OutputSteps] = {}
        self._clean_score_steps: dict[int, Step] = {}
        self._fault_checks: dict[int, Signal | str] = {}
        self._digest_step: Step | None = None

    def build_job(self) -> Job:
        trial, options = self._steps.trial, self._options
        rounds = [self._list_choice_steps] if self._plan.has_choices else []
        if self._plan.has_local_enhancers:
            rounds.append(self._list_local_enhancements)
        rounds += [self._list_score_steps, self._list_final_steps]
        return Job(trial.key, rounds, trial.seed, trial.length, options.with_outputs or options.with_signals)

    def build_outcome(self, values: Values) -> TrialOutcome:
        """`values` holds the values of all steps of the finished job."""
        steps, options = self._steps, self._options
        alignments = self._read_alignments(values)
        outputs = {
            output_id: self._read_output(output_id, alignments, values) for output_id in self._output_steps
        }
        system_outputs, details = {}, {}
        for system in options.systems:
            if not system.is_derived:
                system_outputs[system.name] = outputs[get_system_id(system.name)]
            if system_details := system.build_details(steps, values, outputs):
                details[system.name] = system_details
        noisy = outputs.get(NOISY_ID)
        audio_digest = values[self._digest_step.key] if self._digest_step else steps.trial.digest
        return TrialOutcome(
            digest=steps.trial.key if isinstance(audio_digest, Failure) else audio_digest,
            noisy=noisy,
            systems=system_outputs,
            details=details,
            clean_scores={
                index: _decode_score(values[step.key]) for index, step in self._clean_score_steps.items()
            },
            faults=self._read_faults(noisy, values),
            alignments=alignments,
            signals=self._read_signals(values) if options.with_signals else {},
        )

    def _list_choice_steps(self, values: Values) -> list[Step]:
        """The round in which systems make choices that their outputs depend on."""
        return [step for system in self._options.systems for step in system.list_choice_steps(self._steps)]

    def _list_local_enhancements(self, values: Values) -> list[Step]:
        """The round for enhancers that are Python objects.

        Such an enhancer has no fingerprint, so the keys of its scores contain the digest of its output.
        """
        return [step for output in self._get_outputs(values).values() if (step := _find_local_step(output))]

    def _get_outputs(self, values: Values) -> dict[OutputId, Signal]:
        if self._outputs is None:
            self._outputs = {}
            for system in self._options.systems:
                self._outputs |= system.build_outputs(self._steps, values)
        return self._outputs

    def _list_score_steps(self, values: Values) -> list[Step]:
        """The main round, which aligns and scores each output and the noisy signal."""
        steps, metrics, targets = self._steps, self._options.metrics, []
        outputs = self._get_outputs(values) | ({NOISY_ID: steps.noisy} if steps.noisy else {})
        for output_id, output in outputs.items():
            if output_id == NOISY_ID:
                alignment = steps.build_noisy_alignment()
            else:
                alignment = steps.build_alignment(output, _get_content_key(output, values))
            correction = self._corrections.get(output_id, None if self._plan.align else Correction())
            scores = []
            if not isinstance(correction, Failure):
                scores = [steps.build_score(metric, output, alignment, correction) for metric in metrics]
            self._output_steps[output_id] = _OutputSteps(output, alignment, correction, scores)
            targets += [alignment, *scores]
        for index, metric in enumerate(metrics):
            if metric.needs_transcript and steps.clean:
                self._clean_score_steps[index] = self._build_uncorrected_score(metric, steps.clean, "clean")
        self._digest_step = steps.build_audio_digest()
        if self._digest_step:
            targets.append(self._digest_step)
        return [*targets, *self._clean_score_steps.values()]

    def _list_final_steps(self, values: Values) -> list[Step]:
        """The last round: the requested samples, and the checks of whether the trial caused a failure."""
        steps, options = self._steps, self._options
        if steps.noisy is None:  # Otherwise the noisy signal's scores are the check.
            for index, metric in enumerate(options.metrics):
                if all(_has_failed(output, index, values) for output in self._output_steps.values()):
                    self._fault_checks[index] = self._build_fault_check(metric)
        targets: list[Signal | str | None] = list(self._fault_checks.values())
        if options.with_outputs:
            targets += [
                self._output_steps[get_system_id(system.name)].output
                for system in options.systems
                if not system.is_derived
            ]
        if options.with_signals:
            targets += [steps.clean, steps.noisy]
        return [target for target in targets if isinstance(target, Step)]

    def _build_fault_check(self, metric: MetricInfo) -> Signal | str:
        """A value that is a `Failure` only if `metric` cannot score any output of this trial."""
        if not self._steps.clean:
            return self._steps.build_transcript(metric)
        perturbed = Step("perturbed", stages.perturb_reference, (self._steps.clean,))
        return self._build_uncorrected_score(metric, perturbed, perturbed.key)

    def _build_uncorrected_score(self, metric: MetricInfo, output: Signal, key: str) -> Step:
        return self._steps.build_score(metric, output, self._steps.build_alignment(output, key), Correction())

    def _read_alignments(self, values: Values) -> TrialAlignments:
        """The alignment of each output that has one, and the correction that `stages.build_pair` applied."""
        alignments: TrialAlignments = {}
        if not self._steps.clean:
            return alignments
        for output_id, output_steps in self._output_steps.items():
            alignment_value, correction = values[output_steps.alignment.key], output_steps.correction
            if isinstance(alignment_value, Failure):
                continue
            alignment = stages.AlignmentResult.decode(alignment_value).alignment
            if correction is None and not needs_system_alignment(alignment):
                correction = resolve_correction(alignment, self._steps.trial.rate, _DEFAULT_SYSTEM_ALIGNMENT)
            alignments[output_id] = alignment, correction
        return alignments

    def _read_output(self, output_id: OutputId, alignments: TrialAlignments, values: Values) -> ScoredOutput:
        output_steps = self._output_steps[output_id]
        alignment_value = values[output_steps.alignment.key]
        if isinstance(alignment_value, Failure):
            return ScoredOutput([alignment_value] * len(self._options.metrics))
        notes: list[CorrectionNote] = []
        delay = 0
        if not self._steps.clean:
            notes = [CorrectionNote.decode(text) for text in alignment_value]
        else:
            _, correction = alignments[output_id]
            if isinstance(correction, Failure):
                return ScoredOutput([correction] * len(self._options.metrics))
            if correction is not None:
                reference_length, output_length, alignment = stages.AlignmentResult.decode(alignment_value)
                notes = list_correction_notes(
                    alignment, correction, reference_length, output_length, self._steps.trial.rate
                )
                delay = correction.delay
        scores = [_decode_score(values[step.key]) for step in output_steps.scores]
        for score in scores:
            if isinstance(score, Score) and score.note:
                notes.append(CorrectionNote(CorrectionCode.OTHER, text=score.note))
        with_samples = self._options.with_outputs and output_id.group.kind == "system"
        samples = _load_samples(output_steps.output, values) if with_samples else None
        return ScoredOutput(scores=scores, delay=delay, notes=tuple(notes), samples=samples)

    def _read_faults(self, noisy: ScoredOutput | None, values: Values) -> list[Failure | None]:
        results: Sequence[object]
        if noisy:
            results = noisy.scores
        else:
            checks = [self._fault_checks.get(index) for index in range(len(self._options.metrics))]
            results = [values[check.key] if isinstance(check, Step) else check for check in checks]
        return [result if isinstance(result, Failure) else None for result in results]

    def _read_signals(self, values: Values) -> dict[str, Array]:
        signals = {
            "clean": _load_samples(self._steps.clean, values),
            "noisy": _load_samples(self._steps.noisy, values),
        }
        return {role: samples for role, samples in signals.items() if samples is not None}


def _find_local_step(output: Signal) -> Step | None:
    """The step that computes `output`, if its enhancer is a Python object that runs in the driver."""
    if isinstance(output, Step) and output.stage is stages.select_output_channel:
        output = output.inputs[0]
    return output if isinstance(output, Step) and output.plugin and output.plugin.is_local else None


def _get_content_key(output: Signal, values: Values) -> str:
    """A key that identifies the samples of `output`."""
    if isinstance(output, Failure):
        return repr(output)
    if (local_step := _find_local_step(output)) and not isinstance(blob := values[local_step.key], Failure):
        return str(blob.digest) + output.key.removeprefix(local_step.key)
    return output.key


def _has_failed(output: _OutputSteps, metric_index: int, values: Values) -> bool:
    return isinstance(output.correction, Failure) or isinstance(
        values[output.scores[metric_index].key], Failure
    )


def _load_samples(signal: Signal | None, values: Values) -> Array | None:
    if not isinstance(signal, Step) or isinstance(values[signal.key], Failure):
        return None
    samples: Array = load_value(values[signal.key])
    return samples


def _decode_score(value: Any) -> ScoreResult:
    """Convert a value of `stages.score_pairs`. A deferred score is NaN."""
    if value is None:
        return math.nan
    return Score(*value) if isinstance(value, list) else value
