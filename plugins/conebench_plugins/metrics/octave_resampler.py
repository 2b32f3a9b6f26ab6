"""Resampling with the filter of GNU Octave's `resample`, on which published STOI scores depend."""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conebench.interfaces import Array

REJECTION_DB = 60
"""The stop-band attenuation of Octave's filter."""
BLOCK_ROW_COUNT = 128
"""Output rows computed by one matrix product."""
MAX_POLYPHASE_SIZE = 10**6
"""The limit on up * down. The polyphase matrix of an unusual rate would not fit in memory."""


def resample_like_octave(samples: Array, rate: int, target_rate: int) -> Array:
    up, down = target_rate // math.gcd(rate, target_rate), rate // math.gcd(rate, target_rate)
    if up == down:
        return samples
    if up * down > MAX_POLYPHASE_SIZE:
        from scipy.signal import resample_poly

        return np.asarray(resample_poly(samples, up, down, window=_build_lowpass_filter(up, down)))
    matrix, lead = _build_polyphase_matrix(up, down)
    length, step = -(-len(samples) * up // down), matrix.shape[1] * down // up
    output = np.empty((-(-length // matrix.shape[1]), matrix.shape[1]))
    # One zero-padded buffer serves every block, so the input is never copied whole.
    buffer = np.zeros((BLOCK_ROW_COUNT - 1) * step + len(matrix))
    rows = sliding_window_view(buffer, len(matrix))[::step]
    for first_row in range(0, len(output), BLOCK_ROW_COUNT):
        start = first_row * step - lead
        offset, block = max(-start, 0), samples[max(start, 0) : start + len(buffer)]
        buffer[offset : offset + len(block)] = block
        buffer[offset + len(block) :] = 0
        output_block = output[first_row : first_row + BLOCK_ROW_COUNT]
        np.matmul(rows[: len(output_block)].copy(), matrix, out=output_block)
    return output.ravel()[:length]


@functools.lru_cache(8)
def _build_lowpass_filter(up: int, down: int) -> Array:
    """A Kaiser-windowed sinc whose transition band is a tenth of its cutoff.

    The constants are those of Kaiser's formulas for the length and for beta.
    """
    cutoff = 1 / (2 * max(up, down))
    half_length = math.ceil((REJECTION_DB - 8) / (28.714 * cutoff / 10))
    window = np.kaiser(2 * half_length + 1, 0.1102 * (REJECTION_DB - 8.7))
    taps = window * np.sinc(2 * cutoff * np.arange(-half_length, half_length + 1))
    return np.asarray(taps / taps.sum())


@functools.lru_cache(8)
def _build_polyphase_matrix(up: int, down: int) -> tuple[Array, int]:
    """The matrix from a block of input to whole periods of output: input samples x output samples.

    The second value is the number of samples by which the input block starts before its output.
    """
    taps, periods = _build_lowpass_filter(up, down), max(1, 64 // down)
    lead = len(taps) // 2 // up + 1
    offsets = np.arange(periods * up) * down - np.arange(-lead, periods * down + lead)[:, None] * up
    centre = len(taps) // 2
    tap_indices = np.where(np.abs(offsets) <= centre, offsets + centre, -1)  # -1 selects the appended zero.
    return up * np.append(taps, 0)[tap_indices], lead
