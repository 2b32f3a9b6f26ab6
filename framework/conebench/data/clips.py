"""A clip describes a recording that a worker has decoded and validated. It holds a digest, not samples."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from conebench.audio.files import (
    load_audio,
    load_channels,
    mix_down,
    open_recording,
    read_blocks,
    read_valid_header,
    resample_audio,
    wrap_read_errors,
)
from conebench.data.sources import ArrayRecording, Source, describe_failure, describe_recording
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Step, Storage, map_over_batch
from conebench.errors import NonFiniteAudioError
from conebench.fingerprint import compute_digest, hash_array
from conebench.numerics.arrays import Array
from conebench.provenance import CorrectionCode, CorrectionNote, DataSourceMetadata

NOT_FINITE_MESSAGE = "the audio holds NaN or infinity"


@dataclass(frozen=True, eq=False, slots=True)
class Clip:
    source: Source
    source_rate: int
    rate: int
    channel_count: int = 1
    length: int = 0
    digest: str = ""
    is_silent: bool = False
    channels_digest: str | None = None
    """The digest of all channels. None if there is only one, or if they are identical."""
    error: str | None = None
    """Why the samples cannot be scored, although the file is readable."""
    channel: int | None = None
    """Counted from 1. None is the mean of the channels."""
    is_only_channel_scored: bool = False

    @property
    def path(self) -> Path | None:
        return getattr(self.source.recording, "path", None)

    @property
    def has_distinct_channels(self) -> bool:
        return self.channels_digest is not None

    @property
    def notes(self) -> tuple[CorrectionNote, ...]:
        """The conversions that loading applies."""
        notes = []
        if self.source_rate != self.rate and not self.error:
            notes.append(
                CorrectionNote(CorrectionCode.RESAMPLED, source_rate=self.source_rate, rate=self.rate)
            )
        if self.is_only_channel_scored:
            notes.append(
                CorrectionNote(
                    CorrectionCode.CHANNEL_SELECTED, channel=self.channel, channel_count=self.channel_count
                )
            )
        elif self.has_distinct_channels and self.channel is None:
            notes.append(CorrectionNote(CorrectionCode.CHANNELS_AVERAGED))
        return tuple(notes)

    def extract_channel(self, channel: int, *, with_note: bool) -> Self:
        channel_digest = compute_digest(self.channels_digest, channel, self.rate)
        return replace(self, channel=channel, digest=channel_digest, is_only_channel_scored=with_note)

    def build_step(self) -> Step:
        return Step(self.digest, load_clip, (self.source, self.rate, self.channel))

    def build_multichannel_step(self) -> Step:
        """The step that loads all channels, as channels x samples."""
        key = compute_digest(
            "all channels", self.channels_digest or self.digest, self.channel_count, self.rate
        )
        return Step(key, load_all_channels, (self.source, self.rate))

    def load_samples(self) -> Array:
        """Decode in this process. Stages that read many clips call it instead of using `build_step`."""
        return _load_samples(self.source, self.rate, self.channel)


def inspect_clips(
    scheduler: Scheduler, requests: Sequence[tuple[Source, int | None]]
) -> tuple[list[Clip | None], list[str]]:
    """Decode each source at its requested rate, or at its own if that is None.

    Return a clip for each request, or None if it cannot be read; and the input errors.
    """
    steps = [
        Step(f"clip {source.identity} {rate}", inspect_recording, (source, rate), None, Storage.PERMANENT)
        for source, rate in requests
    ]
    clips: list[Clip | None] = []
    errors = []
    for (source, _), result in zip(requests, scheduler.compute("files", steps), strict=True):
        if isinstance(result, Failure):
            errors.append(describe_failure(source, result))
            clips.append(None)
        else:
            clips.append(Clip(source, *result))
    return clips, errors


def inspect_files(
    scheduler: Scheduler, paths: Mapping[str, Path], rates: Mapping[str, int | None]
) -> tuple[dict[str, Clip], list[str]]:
    """Return the clips of the readable `paths`, and the input errors. All mappings have the same keys."""
    requests = [(describe_recording(open_recording(path)), rates.get(name)) for name, path in paths.items()]
    clips, errors = inspect_clips(scheduler, requests)
    return {name: clip for name, clip in zip(paths, clips, strict=True) if clip}, errors


def describe_clips(root: Path, clips: Mapping[str, Clip]) -> DataSourceMetadata:
    digests = [(name, clip.channels_digest or clip.digest) for name, clip in clips.items()]
    return DataSourceMetadata(root=str(root), fingerprint=compute_digest(digests), files=len(clips))


def build_upsampling_notes(description: str, clips: Iterable[Clip]) -> list[str]:
    """Upsampling adds no content, yet metrics then score the wider band. `description` names the `clips`."""
    counts = Counter((clip.source_rate, clip.rate) for clip in clips if clip.source_rate < clip.rate)
    return [
        f"{count:,} of the {description} were raised from {source_rate} to {rate} Hz, so they hold nothing "
        f"above {source_rate // 2} Hz. Their scores do not compare with those of real {rate} Hz speech."
        for (source_rate, rate), count in counts.items()
    ]


@map_over_batch
def inspect_recording(source: Source, rate: int | None) -> list[Any]:
    """The arguments of `Clip` after `source`, as a list, since the cache stores JSON."""
    hasher, are_identical, parts = hashlib.sha256(), True, []
    with source.open_recording() as recording:
        header = read_valid_header(recording)
        fields: list[Any] = [header.rate, rate or header.rate, header.channels]
        try:
            with wrap_read_errors(recording):
                for block in read_blocks(recording, header):
                    parts.append(mix_down(block))
                    if header.channels > 1:
                        are_identical = are_identical and bool((block == block[:, :1]).all())
                        hasher.update(np.ascontiguousarray(block, np.float32).data)
        except NonFiniteAudioError:
            return [*fields, 0, "", False, None, NOT_FINITE_MESSAGE]
    samples = resample_audio(np.concatenate(parts), header.rate, rate or header.rate)
    channels_digest = None if are_identical else hasher.hexdigest()[:32]
    return [*fields, len(samples), hash_array(samples), not samples.any(), channels_digest]


def _load_samples(source: Source, rate: int, channel: int | None) -> Array:
    with source.open_recording() as recording:
        return load_audio(recording, rate, None if channel is None else channel - 1)


@map_over_batch
def load_clip(source: Source, rate: int, channel: int | None) -> Array:
    return _load_samples(source, rate, channel)


@map_over_batch
def load_all_channels(source: Source, rate: int) -> Array:
    with source.open_recording() as recording:
        return load_channels(recording, rate)


@dataclass(frozen=True, eq=False, slots=True)
class ArrayClip(Clip):
    """A clip of an array that the Python caller passed in. The samples keep their precision."""

    samples: Array | None = None

    @classmethod
    def from_samples(cls, samples: Array, source_rate: int, rate: int) -> Self:
        source = Source(ArrayRecording("the array", source_rate, samples[:, None]), identity="")
        if not np.isfinite(samples).all():
            return cls(source, source_rate, rate, error=NOT_FINITE_MESSAGE)
        length = len(samples) * rate // source_rate
        return cls(source, source_rate, rate, 1, length, hash_array(samples), samples=samples)

    def build_step(self) -> Step:
        return Step(self.digest, resample_signal, (self.samples, self.source_rate, self.rate))


@map_over_batch
def resample_signal(samples: Array, rate: int, target_rate: int) -> Array:
    return resample_audio(samples, rate, target_rate)
