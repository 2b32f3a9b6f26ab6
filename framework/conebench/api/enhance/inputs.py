"""The audio that users provide: the noisy signal, and samples of the speaker and of the noise."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from conebench.api import PathLike
from conebench.audio.files import Recording, list_audio_files, load_audio, open_recording, resample_audio
from conebench.data.corpus import find_noises
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array
from conebench.registry import Registry

Sample: TypeAlias = "PathLike | Array | Sequence[PathLike | Array]"
"""Files, directories of files, or arrays at the noisy signal's rate."""
Pool: TypeAlias = "PathLike | Mapping[str, Sample]"
"""What an experiment takes as `noise.root`, or samples by name."""
SampleParts: TypeAlias = "Sequence[Recording | Array]"
"""A sample's recordings and mono arrays."""

MIN_SECONDS = 0.1
"""Shorter audio is too short to separate speech from noise, and is returned unchanged."""
MAX_CHANNEL_COUNT = 64
MAX_SAMPLE_SECONDS = 120
"""Dictionaries are learned from at most this much of each sample."""


def convert_to_frames(samples: Array, label: str) -> Array:
    """Return `samples` as frames x channels in float32. `label` names the array in an error."""
    if samples.dtype.kind not in "fi":
        raise ConebenchError(f"{label} must contain floats or signed integers, not {samples.dtype}.")
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and not 1 <= samples.shape[1] <= MAX_CHANNEL_COUNT):
        raise ConebenchError(
            f"{label} has shape {samples.shape}. It must be frames, or frames x channels with at most "
            f"{MAX_CHANNEL_COUNT} channels; transpose channels x frames."
        )
    return (samples if samples.ndim == 2 else samples[:, None]).astype(np.float32, copy=False)


def find_existing_audio(path: Path) -> list[Path]:
    """The file at `path`, or the audio files under that directory. Raise if there are none."""
    if not path.exists():
        raise ConebenchError(f"{path} does not exist.")
    if not (files := list_audio_files(path) if path.is_dir() else [path]):
        raise ConebenchError(f"{path} contains no audio files.")
    return files


def list_sample_parts(sample: Sample) -> SampleParts:
    parts: list[Recording | Array] = []
    for part in [sample] if isinstance(sample, str | os.PathLike | np.ndarray) else sample:
        if isinstance(part, str | os.PathLike):
            parts += map(open_recording, find_existing_audio(Path(part).expanduser()))
        else:
            parts.append(convert_to_frames(np.asarray(part), "A sample").mean(axis=1))
    if not parts:
        raise ConebenchError("A sample must contain at least one recording.")
    return parts


def read_pool(pool: Pool, registry: Registry) -> dict[str, SampleParts]:
    if isinstance(pool, Mapping):
        if not pool:
            raise ConebenchError("The pool is empty.")
        return {name: list_sample_parts(sample) for name, sample in pool.items()}
    try:
        return {noise.name: noise.recordings for noise in find_noises(registry, os.fspath(pool))}
    except ConebenchError as error:
        reason = str(error).replace("\n  ", " ")
        raise ConebenchError(
            f"The pool is read as an experiment's noise.root, and fails: {reason}"
        ) from error


def load_sample(label: str, parts: SampleParts, array_rate: int, rate: int) -> list[Array]:
    """The first `MAX_SAMPLE_SECONDS` of a sample, in mono at `rate`. Its arrays are at `array_rate`."""
    signals, remaining_count = [], MAX_SAMPLE_SECONDS * rate
    for part in parts:
        samples = (
            resample_audio(part, array_rate, rate) if isinstance(part, np.ndarray) else load_audio(part, rate)
        )
        signals.append(samples[:remaining_count])
        if not (remaining_count := remaining_count - len(signals[-1])):
            break
    concatenated = np.concatenate(signals)
    if (
        len(concatenated) < MIN_SECONDS * rate
        or not concatenated.any()
        or not np.isfinite(concatenated).all()
    ):
        raise ConebenchError(
            f"The sample of {label} must be finite, not silent, and at least {MIN_SECONDS} s long."
        )
    return signals
