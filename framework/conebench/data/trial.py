"""A trial: one noisy signal, its reference and its labels. It describes audio and holds no samples."""

from dataclasses import dataclass
from typing import Any, Literal

from conebench.data.clips import Clip
from conebench.data.mixtures import MixedSignal, ReferenceSignal
from conebench.fingerprint import CACHE_VERSION, compute_digest


@dataclass(frozen=True, eq=False, slots=True)
class Trial:
    name: str
    """Unique in its test set, and valid as a relative file path."""
    labels: dict[str, Any]
    clean: Clip | ReferenceSignal | None
    noisy: Clip | MixedSignal | None
    rate: int
    seed: int = 0
    speech: Clip | None = None
    """The speech recording. It equals the reference unless the trial is in a room."""
    channel: int | Literal["mean"] = 1
    """The channel to score in a multichannel file, counted from 1."""
    channel_count: int = 1
    """The number of channels of the file that are scored, each as one trial."""

    @property
    def file(self) -> str:
        """The name without its channel suffix, which all trials of one file share."""
        return self.labels["utterance"] if self.channel_count > 1 else self.name

    @property
    def digest(self) -> str:
        """The digest of a paired trial's audio, or of its name if it has no audio."""
        digests = [signal.digest if isinstance(signal, Clip) else None for signal in (self.clean, self.noisy)]
        return compute_digest(*digests, self.rate) if any(digests) else compute_digest(self.name, self.rate)

    @property
    def key(self) -> str:
        """The cache group of the trial's steps. Computing it needs no mixing or decoding."""
        return self.noisy.key if isinstance(self.noisy, MixedSignal) else f"{CACHE_VERSION} {self.digest}"

    @property
    def length(self) -> int:
        """The number of samples, or 0 if the trial has neither a reference nor a noisy signal."""
        clip = self.speech or self.noisy
        return clip.length if isinstance(clip, Clip) else 0

    @property
    def error(self) -> str | None:
        """Why the trial's audio cannot be scored, or None."""
        return next((signal.error for signal in (self.clean, self.noisy) if signal and signal.error), None)
