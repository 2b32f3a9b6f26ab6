"""The results of one trial, for every system and metric."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from conebench.audio.alignment import Alignment
from conebench.audio.correction import Correction
from conebench.engine.steps import Failure
from conebench.interfaces import Array, Score
from conebench.provenance import CorrectionNote

ScoreResult = float | Score | Failure


class OutputGroup(NamedTuple):
    """Outputs that share a correction: a system's, the noisy signals, or a pool's candidates."""

    kind: Literal["system", "noisy", "candidates"]
    name: str = ""


class OutputId(NamedTuple):
    """Identifies an output within a trial."""

    group: OutputGroup
    candidate_name: str = ""


TrialAlignments = dict[OutputId, tuple[Alignment, Correction | Failure | None]]
"""Each output's alignment, and the correction that it was scored with. None if its scoring was deferred."""
NOISY_GROUP = OutputGroup("noisy")
NOISY_ID = OutputId(NOISY_GROUP)


def get_system_id(name: str) -> OutputId:
    return OutputId(OutputGroup("system", name))


@dataclass(frozen=True, slots=True)
class ScoredOutput:
    scores: list[ScoreResult]
    """By metric index."""
    delay: int | None = None
    """The delay that was removed, in samples. None if the output failed."""
    notes: tuple[CorrectionNote, ...] = ()
    samples: Array | None = None
    """Set only if `TrialOptions.with_outputs`."""


@dataclass(frozen=True, slots=True)
class ChoiceDetails:
    """What a system that chooses among candidates records in one trial. A subclass may add fields."""

    choice: str | None
    """The names of the chosen candidates, for the `choice` column."""
    candidate_scores: dict[str, list[ScoreResult]]
    """By candidate name and metric index, for those candidates that were scored."""


@dataclass(slots=True)
class TrialOutcome:
    digest: str
    """The digest of the trial's audio."""
    noisy: ScoredOutput | None
    systems: dict[str, ScoredOutput]
    """By system name. A derived system has no entry."""
    details: dict[str, ChoiceDetails]
    """By system name, for the systems that choose among candidates."""
    clean_scores: dict[int, ScoreResult]
    """The reference's own score, by the index of each metric that needs a transcript."""
    faults: list[Failure | None]
    """By metric index, the failure that excludes the trial for all systems."""
    alignments: TrialAlignments
    signals: dict[str, Array]
    """The "clean" and "noisy" samples. Set only if `TrialOptions.with_signals`."""

    def list_output_scores(self) -> list[list[ScoreResult]]:
        """The scores of each system's output and of each candidate, by metric index."""
        scores = [output.scores for output in self.systems.values()]
        for details in self.details.values():
            scores += details.candidate_scores.values()
        return scores
