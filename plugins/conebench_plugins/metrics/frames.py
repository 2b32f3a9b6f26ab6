"""The frames of Loizou's measures (Speech Enhancement: Theory and Practice, 2nd ed., chapter 11)."""

import functools
from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Pair
from conebench_plugins.metrics.validation import require_min_duration

EPS = float(np.finfo(np.float64).eps)
SNR_RANGE_DB = (-10.0, 35.0)
"""Each frame's SNR is clipped to this range, so that pauses do not dominate the mean."""
WINDOW_SECONDS = 0.03
MIN_SECONDS = 0.04
"""One frame needs a window and a hop, which last 37.5 ms."""
RETAINED_FRACTION = 0.95
"""Loizou's code discards the highest 5% of the frame distances as outliers."""


@dataclass(frozen=True, eq=False)
class FrameLayout:
    window: Array
    hop: int
    """In samples."""
    count: int


def compute_frame_layout(pair: Pair) -> FrameLayout:
    """Hann windows with 75% overlap. As in published scores, the last whole frame is dropped."""
    require_min_duration(pair, MIN_SECONDS)
    window = _build_window(int(WINDOW_SECONDS * pair.rate + 0.5))
    hop = len(window) // 4
    return FrameLayout(window, hop, (len(pair.clean) - len(window)) // hop)


@functools.cache
def _build_window(length: int) -> Array:
    return np.hanning(length + 2)[1:-1]


def compute_trimmed_mean(distances: Array) -> float:
    """The mean of the lowest RETAINED_FRACTION of `distances`, which has one value for each frame."""
    return float(np.sort(distances)[: int(RETAINED_FRACTION * len(distances) + 0.5)].mean())


def compute_power_spectra(frames: Array, window: Array, fft_size: int) -> Array:
    """Map `frames`, frames x samples, to |FFT|^2, frames x bins.

    The padding is explicit because NumPy transforms several rows at once only if it need not pad them.
    """
    padded = np.zeros((len(frames), fft_size))
    np.multiply(frames, window, out=padded[:, : len(window)])
    parts = np.fft.rfft(padded).view(float)
    parts *= parts
    return parts[:, ::2] + parts[:, 1::2]
