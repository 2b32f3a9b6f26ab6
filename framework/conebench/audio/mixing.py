"""Adding noise to speech at an exact signal-to-noise ratio."""

import math
from typing import Literal

import numpy as np

from conebench.audio.p56 import measure_active_power
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array

_BLOCK_SIZE = 128
_SILENT_RANGE = 1e-7
"""A block whose range is below one 24-bit step is digital silence, at any DC offset."""
_MAX_DRAW_COUNT = 16


def pick_segment_offset(noise: Array, length: int, seed: int) -> int:
    """The seeded offset of `length` samples, of which at most half are digital silence."""
    if len(noise) < length:
        raise ConebenchError(f"the noise is too short: it has {len(noise)} samples to mix, for {length}")
    generator = np.random.default_rng(seed)
    block_size = max(1, min(_BLOCK_SIZE, length))
    block_count = length // block_size
    for offset in generator.integers(len(noise) - length + 1, size=_MAX_DRAW_COUNT):
        if 2 * _detect_active_blocks(noise[offset : offset + length], block_size).sum() >= block_count:
            return int(offset)
    # The noise is mostly silent, so fall back to an exhaustive search.
    total = np.concatenate([[0], np.cumsum(_detect_active_blocks(noise, block_size))])
    offsets = block_size * np.flatnonzero(2 * (total[block_count:] - total[:-block_count]) >= block_count)
    offsets = offsets[offsets + length <= len(noise)]
    if not len(offsets):
        raise ConebenchError(f"every segment of {length} samples of the noise is mostly digital silence")
    return int(generator.choice(offsets))


def mix_at_snr(
    *, clean: Array, noise: Array, snr_db: float, rate: int, level: Literal["power", "p56"] = "power"
) -> Array:
    """`clean` plus scaled `noise` of the same length, in float32 and never clipped.

    The speech's level is its mean power, or its P.56 active level. The noise's is its mean power. A
    DC offset counts in neither level. It is removed from the noise, and kept in the speech.
    """
    if clean.shape != noise.shape:
        raise ValueError(f"The speech has shape {clean.shape} and the noise {noise.shape}.")
    for name, signal in (("speech", clean), ("noise", noise)):
        if not signal.size or not np.ptp(signal):
            raise ConebenchError(f"the {name} is silent, so no SNR can be set")
    # In place, since allocating arrays of this size costs more than the arithmetic.
    speech, noise = (
        np.subtract(signal, signal.mean(dtype=np.float64), dtype=np.float64) for signal in (clean, noise)
    )
    speech_power = (
        measure_active_power(speech, rate) if level == "p56" else np.square(speech, out=speech).mean()
    )
    noise *= math.sqrt(speech_power / np.square(noise, out=speech).mean()) * 10 ** (-snr_db / 20)
    noise += clean
    return noise.astype(np.float32)


def _detect_active_blocks(samples: Array, block_size: int) -> Array:
    blocks = samples[: len(samples) // block_size * block_size].reshape(-1, block_size)
    is_active: Array = np.ptp(blocks, axis=1) > _SILENT_RANGE
    return is_active
