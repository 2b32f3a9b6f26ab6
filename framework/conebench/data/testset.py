"""A test set: trials, and the facts about them that a run records. `paired.py` and `mixed.py` build one."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from conebench.data.transcripts import TranscriptSource
from conebench.data.trial import Trial
from conebench.data.validation import raise_copy_errors
from conebench.engine.scheduler import Scheduler
from conebench.fingerprint import compute_digest
from conebench.plugin import Plugin
from conebench.provenance import DataSourceMetadata, TestSetKind

if TYPE_CHECKING:  # It imports pydantic, which would slow the start-up of `score`.
    from conebench.data.folds import Folds


@dataclass(frozen=True, eq=False)
class TestSet:
    kind: TestSetKind
    trials: list[Trial]
    data_sources: dict[str, DataSourceMetadata] = field(default_factory=dict)
    """By role, such as `clean` or `noise`. The run's identity hashes their fingerprints in this order."""
    groups: dict[str, dict[str, str]] = field(default_factory=dict)
    """By label and level, the group of each level that is held out together with others."""
    factors: tuple[str, ...] = ("speaker", "noise", "room")
    """The labels whose levels the statistics treat as a sample from a population."""
    noise_only_level: str | None = None
    """The level of the label `degradation` that applies no degradation."""
    transcript_sources: dict[str, TranscriptSource] = field(default_factory=dict)
    """By trial name."""
    speech_layout: str | None = None
    """The name of the corpus plugin that listed the speech."""
    folds: "Folds | None" = None
    """The training data. None for a paired set on which no system is fitted."""
    learned: Collection[str] = ()
    """The kinds of data that the systems learn from; see `BaseSystem.learns`."""
    plugins: list[Plugin] = field(default_factory=list)
    """The degradations that the trials apply."""
    notes: list[str] = field(default_factory=list)
    input_errors: list[str] = field(default_factory=list)
    """Not raised yet, so that one message can list them with the errors in the systems' outputs."""
    utterance_ids: dict[str, str] = field(default_factory=dict)
    """Maps the digest of each duplicate reference to the digest that represents its utterance."""
    requires_matching_channels: bool = False
    """Whether a system's outputs must have as many channels as the references."""

    def get_utterance_id(self, trial: Trial) -> str | None:
        """The value of the column `reference`, which all trials of one utterance share."""
        if (recording := trial.speech) is None:
            return compute_digest(trial.file) if trial.channel_count > 1 else None
        return self.utterance_ids.get(recording.digest, recording.digest)

    def check_copies(self, scheduler: Scheduler) -> None:
        """Raise if a duplicate recording would leak held-out audio into training."""
        if self.folds:
            raise_copy_errors(self.folds.find_leaks(scheduler, self.trials))
