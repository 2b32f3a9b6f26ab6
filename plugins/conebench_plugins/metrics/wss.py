"""The weighted spectral slope distance (Klatt, 1982)."""

import math
from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Pair
from conebench_plugins.metrics.frames import compute_trimmed_mean
from conebench_plugins.metrics.spectra import RATES, FrameSpectra, compute_spectra

GLOBAL_PEAK_DB, LOCAL_PEAK_DB = 20.0, 1.0
"""Klatt's K_max and K_locmax: a band's weight halves this far below the highest and the nearest peak."""


@dataclass(frozen=True)
class Wss:
    """Weighted spectral slope: the squared difference in slope across 25 critical bands, most near peaks.

    A frame scores sum_k w_k (s_k - s'_k)^2 / sum_k w_k, where s and s' are the clean and the estimated level
    difference between adjacent bands, in dB. The result is the mean of the lowest 95% of the frames.
    """

    unit = ""
    bounds = (0.0, math.inf)
    higher_is_better = False
    failure_score = 200.0  # Enhanced speech at an SNR of -20 dB scores up to about 170.
    level_sensitive = False
    rates = RATES

    def __call__(self, pair: Pair) -> float:
        return pair.shared(compute_wss)


def compute_wss(pair: Pair) -> float:
    clean, estimate = pair.shared(compute_spectra)
    clean_slopes, clean_weights = _compute_slopes_and_weights(clean)
    estimate_slopes, estimate_weights = _compute_slopes_and_weights(estimate)
    squared_errors = np.square(clean_slopes - estimate_slopes)
    return compute_trimmed_mean(np.average(squared_errors, axis=0, weights=clean_weights + estimate_weights))


def _compute_slopes_and_weights(signal: FrameSpectra) -> tuple[Array, Array]:
    """Both are (bands - 1) x frames. Slopes are in dB."""
    levels = 10 * np.log10(np.maximum(signal.powers, 1e-10))
    slopes = np.diff(levels, axis=0)
    rising, band = slopes > 0, np.arange(len(slopes))[:, None]
    previous_peak = np.maximum.accumulate(np.where(rising, band, -1)) + 1
    # On a rising slope, Loizou's search stops one band before the peak. Published scores depend on that.
    next_peak = np.minimum.accumulate(np.where(rising, len(slopes), band)[::-1])[::-1] - 1
    peaks = np.take_along_axis(levels, np.where(rising, next_peak, previous_peak), axis=0)
    below_loudest, below_peak = levels.max(axis=0) - levels[:-1], peaks - levels[:-1]
    global_weights = GLOBAL_PEAK_DB / (GLOBAL_PEAK_DB + below_loudest)
    return slopes, global_weights * LOCAL_PEAK_DB / (LOCAL_PEAK_DB + below_peak)
