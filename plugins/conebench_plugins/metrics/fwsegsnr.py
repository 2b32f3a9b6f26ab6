"""Frequency-weighted segmental SNR (Hu and Loizou, 2008)."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Pair
from conebench_plugins.metrics.frames import EPS, SNR_RANGE_DB
from conebench_plugins.metrics.spectra import RATES, compute_spectra

WEIGHT_EXPONENT = 0.2
"""The value of gamma in Hu and Loizou (2008)."""


@dataclass(frozen=True)
class FwSegSnr:
    """Frequency-weighted segmental SNR, over 25 critical bands.

    A frame scores the mean of 10 log10(X^2 / (X - Y)^2) weighted by X^0.2, where X and Y are the bands of
    the clean and the estimated magnitude spectrum, each scaled to sum to 1.
    """

    unit = "dB"
    bounds = SNR_RANGE_DB
    higher_is_better = True
    level_sensitive = False
    rates = RATES

    def __call__(self, pair: Pair) -> float:
        clean, estimate = pair.shared(compute_spectra)
        is_nonsilent = clean.find_nonsilent_frames()
        x, y = np.maximum(clean.magnitudes[:, is_nonsilent], EPS), estimate.magnitudes[:, is_nonsilent]
        snr = 10 * np.log10(np.square(x) / np.maximum(np.square(x - y), EPS))
        return float(np.clip(np.average(snr, axis=0, weights=x**WEIGHT_EXPONENT), *SNR_RANGE_DB).mean())
