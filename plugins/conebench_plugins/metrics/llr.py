"""The log-likelihood ratio (Quackenbush, Barnwell and Clements, 1988)."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Pair
from conebench_plugins.metrics.frames import compute_trimmed_mean
from conebench_plugins.metrics.spectra import RATES, compute_spectra

WHITE_NOISE_FLOOR = 1e-13
"""Added to each frame, relative to its power, so that rounding cannot make a pure tone's error negative."""


@dataclass(frozen=True)
class Llr:
    """Log-likelihood ratio: how much worse the estimate's linear predictor fits the clean frame.

    A frame scores log(b' R b / a' R a), at most 2, where R is the clean autocorrelation matrix and a and b
    are the clean and the estimated predictor.
    """

    unit = ""
    bounds = (0.0, 2.0)
    higher_is_better = False
    level_sensitive = False
    rates = RATES

    def __call__(self, pair: Pair) -> float:
        return compute_trimmed_mean(np.minimum(pair.shared(compute_log_ratios), self.bounds[1]))


def compute_log_ratios(pair: Pair) -> Array:
    """log(b' R b / a' R a) for each non-silent frame of the reference, with no upper limit."""
    clean, estimate = pair.shared(compute_spectra)
    is_nonsilent = clean.find_nonsilent_frames()
    clean_lags, estimate_lags = (
        _normalise_autocorrelation(signal.autocorrelation[:, is_nonsilent]) for signal in (clean, estimate)
    )
    estimate_residual = _compute_residual_energy(_compute_lpc(estimate_lags), clean_lags)
    clean_residual = _compute_residual_energy(_compute_lpc(clean_lags), clean_lags)
    return np.log(np.maximum(estimate_residual / clean_residual, 1))


def _normalise_autocorrelation(autocorrelation: Array) -> Array:
    """Scale each frame of lags x frames to unit power. Digital silence becomes white noise."""
    lags = autocorrelation / np.where(autocorrelation[0] > 0, autocorrelation[0], 1)
    lags[0] = 1 + WHITE_NOISE_FLOOR
    return lags


def _compute_lpc(lags: Array) -> Array:
    """The prediction-error filters, taps x frames, by Levinson's recursion on all frames at once."""
    taps = np.zeros_like(lags)
    taps[0] = 1
    error = lags[0].copy()
    for order in range(1, len(lags)):
        reflection = -np.einsum("kf,kf->f", taps[:order], lags[order:0:-1]) / error
        taps[1 : order + 1] += reflection * taps[order - 1 :: -1]
        error *= 1 - np.square(reflection)
    return taps


def _compute_residual_energy(taps: Array, lags: Array) -> Array:
    """a' R a for each frame, summed over the diagonals of the Toeplitz matrix R."""
    diagonals = np.array(
        [np.einsum("kf,kf->f", taps[lag:], taps[: len(taps) - lag]) for lag in range(len(taps))]
    )
    diagonals[1:] *= 2
    return np.maximum(np.einsum("kf,kf->f", diagonals, lags), WHITE_NOISE_FLOOR)
