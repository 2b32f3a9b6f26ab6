"""The active speech level of ITU-T P.56, method B: the power of speech while it is being spoken."""

import math

import numpy as np

from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array

TIME_CONSTANT_S = 0.03
HANGOVER_S = 0.2
MARGIN_DB = 15.9
_THRESHOLD_COUNT = 24


def measure_active_power(samples: Array, rate: int) -> float:
    """The signal's energy over its active time, as a mean square.

    A sample is active if the envelope has reached a threshold within the hangover. The threshold that
    counts lies `MARGIN_DB` below the level that it yields, and is interpolated between powers of two.
    """
    from scipy.ndimage import maximum_filter1d
    from scipy.signal import lfilter

    magnitude = np.abs(samples, dtype=np.float64)
    if not magnitude.any():
        raise ConebenchError("the speech is silent, so it has no active level")
    decay = math.exp(-1 / (rate * TIME_CONSTANT_S))
    envelope = lfilter([(1 - decay) ** 2], [1, -2 * decay, decay**2], magnitude)
    span = round(rate * HANGOVER_S) + 1
    held = maximum_filter1d(envelope, span, mode="constant", origin=(span - 1) // 2)

    # The thresholds are relative to the envelope's peak, so that any level can be measured.
    thresholds = 2.0 ** (math.frexp(held.max())[1] - np.arange(_THRESHOLD_COUNT, 0, -1))
    active = np.array([np.count_nonzero(held >= threshold) for threshold in thresholds])
    levels = 10 * np.log10(magnitude @ magnitude / active)
    excess = levels - 20 * np.log10(thresholds) - MARGIN_DB
    upper = int(np.argmax(excess <= 0))
    if not upper:
        raise ConebenchError("the speech is too brief or too impulsive to have a P.56 active level")
    return float(10 ** (np.interp(0, excess[[upper, upper - 1]], levels[[upper, upper - 1]]) / 10))
