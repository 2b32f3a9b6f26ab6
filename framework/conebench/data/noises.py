"""Noises, which workers decode once, and which are split into a training segment and a test segment."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conebench.audio.files import load_audio
from conebench.audio.mixing import pick_segment_offset
from conebench.data.clips import resample_signal
from conebench.data.copies import find_copies
from conebench.data.sources import Source, describe_failure
from conebench.engine.blobs import Blob
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Stage, Step, Storage, map_over_batch
from conebench.errors import ConebenchError
from conebench.fingerprint import CACHE_VERSION, compute_digest
from conebench.numerics.arrays import Array


class NoiseAudio(NamedTuple):
    """A decoded noise. Only stages, which run on workers, load its samples."""

    blob: Blob
    train_length: int

    def load_train_segment(self) -> Array:
        """The DC offset is removed, as it is in mixing."""
        samples = _load_blob(self.blob)[: self.train_length]
        return np.asarray(samples - samples.mean())

    def load_test_segment(self) -> Array:
        return _load_blob(self.blob)[self.train_length :]


@functools.lru_cache(maxsize=64)
def _map_file(blob: Blob) -> Array:
    """Cached, since memory-mapping a file takes longer than mixing a short utterance."""
    return np.asarray(blob.load_array())


def _load_blob(blob: Blob) -> Array:
    return _map_file(blob) if blob.content is None else np.asarray(blob.load_array())


@dataclass(frozen=True, eq=False)
class NoiseSplit:
    name: str
    group: str
    """Noises with the same group are held out together."""
    sources: tuple[Source, ...]
    source_rates: tuple[int, ...]
    audio: NoiseAudio

    @functools.cached_property
    def digest(self) -> str:
        return compute_digest(self.audio.blob.digest, self.audio.train_length)


def decode_noises(
    scheduler: Scheduler, sources_by_name: Mapping[str, tuple[Source, ...]], rate: int, train_share: float
) -> tuple[dict[str, NoiseAudio], list[str]]:
    """Concatenate each noise's recordings. Return the usable noises by name, and the input errors."""
    steps = [_build_decode_step(sources, rate) for sources in sources_by_name.values()]
    decoded, errors = {}, []
    for (name, sources), result in zip(
        sources_by_name.items(), scheduler.compute("noises", steps), strict=True
    ):
        if not isinstance(result, Failure):
            decoded[name] = NoiseAudio(result, train_length=round(train_share * result.shape[0]))
        elif len(sources) > 1 and any(str(source) in result.reason for source in sources):
            errors.append(result.reason)
        else:
            errors.append(describe_failure(sources[0], result))

    checks = [_build_check_step(has_training_sound, audio) for audio in decoded.values()]
    usable = {}
    for (name, audio), has_sound in zip(decoded.items(), scheduler.compute("noises", checks), strict=True):
        if has_sound is True:
            usable[name] = audio
        else:
            errors.append(f"{sources_by_name[name][0]}: the training segment is digital silence.")
    return usable, errors


def find_unmixable_lengths(
    scheduler: Scheduler, noises: Sequence[NoiseSplit], lengths: list[int]
) -> list[tuple[NoiseSplit, int, str]]:
    """Each noise whose test segment cannot cover one of the utterance `lengths`, that length, and why."""
    steps = [_build_check_step(find_unmixable_length, noise.audio, lengths) for noise in noises]
    return [
        (noise, result[0], result[1])
        for noise, result in zip(noises, scheduler.compute("noises", steps), strict=True)
        if isinstance(result, list)
    ]


def find_repeating_noises(scheduler: Scheduler, noises: Sequence[NoiseSplit], rate: int) -> list[str]:
    """The names of the `noises` whose test segment shares audio with their training segment, as in a loop."""
    steps = [_build_check_step(is_repeating, noise.audio, rate) for noise in noises]
    results = scheduler.compute("noises", steps)
    return [noise.name for noise, result in zip(noises, results, strict=True) if result is True]


def _build_decode_step(sources: tuple[Source, ...], rate: int) -> Step:
    key = compute_digest("noise", [source.identity for source in sources], rate)
    return Step(key, join_recordings, (sources, rate), None, Storage.EVICTABLE)


def _build_check_step(stage: Stage, audio: NoiseAudio, *arguments: object) -> Step:
    """The cache key includes the name of `stage`, so renaming that function invalidates its results."""
    key = compute_digest(
        CACHE_VERSION, getattr(stage, "__name__", ""), audio.blob.digest, audio.train_length, arguments
    )
    return Step(key, stage, (audio, *arguments), None, Storage.PERMANENT)


@map_over_batch
def join_recordings(sources: tuple[Source, ...], rate: int) -> Array:
    parts = []
    for source in sources:
        with source.open_recording() as recording:
            parts.append(load_audio(recording, rate))
    return np.concatenate(parts)


@map_over_batch
def has_training_sound(audio: NoiseAudio) -> bool:
    return bool(audio.train_length and np.ptp(audio.load_train_segment()))


@map_over_batch
def find_unmixable_length(audio: NoiseAudio, lengths: list[int]) -> list[Any] | None:
    """The length and the reason, as a list, since the cache stores JSON."""
    for length in lengths:
        try:
            pick_segment_offset(audio.load_test_segment(), length, seed=0)
        except ConebenchError as error:
            return [length, str(error)]
    return None


@map_over_batch
def is_repeating(audio: NoiseAudio, rate: int) -> bool:
    segments = {"train": audio.load_train_segment(), "test": audio.load_test_segment()}
    signals = [(Step(key, resample_signal, (samples, rate, rate)), rate) for key, samples in segments.items()]
    return bool(find_copies(Scheduler(), signals))
