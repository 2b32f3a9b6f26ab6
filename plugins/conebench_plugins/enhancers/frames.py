"""The time-frequency grid of the built-in enhancers, which is the same in seconds and hertz at any rate."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from conebench.audio.stft import Stft
from conebench.numerics.arrays import Array
from conebench.numerics.nmf import normalize_level
from conebench_plugins.enhancers.silence import detect_near_silence

WINDOW_MS = 32.0
BAND_CENTRES_HZ = np.concatenate([np.arange(56) * 31.25, np.geomspace(1750, 7800, 40)])
"""One band for each bin up to 1750 Hz, to resolve harmonics, and logarithmic spacing above."""
MAX_BAND_HZ = 8000.0
EXTRAPOLATED_BAND_COUNT = 10
SILENT_FRAME_LEVEL = 1e-5
"""A frame at or below this multiple of the mean level (-100 dB) is treated as digital silence."""


def create_stft(rate: int, hop_ms: float = 8.0) -> Stft:
    # Limit the hop to half the window, rounded down: at 44.1 kHz the window length is odd.
    hop_ms = min(hop_ms, 1000 * (round(rate * WINDOW_MS / 1000) // 2) / rate)
    return Stft(rate, WINDOW_MS, hop_ms, fft=2 * int(np.ceil(rate * WINDOW_MS / 2000)))


@lru_cache(maxsize=64)
def build_interpolation_matrix(rate: float, bin_count: int) -> Array:
    """bins x bands: linear interpolation of the bands up to the Nyquist frequency.

    Bins above MAX_BAND_HZ get the mean of the top EXTRAPOLATED_BAND_COUNT bands.
    """
    centres, frequencies = BAND_CENTRES_HZ[rate / 2 >= BAND_CENTRES_HZ], np.linspace(0, rate / 2, bin_count)
    weights = np.stack([np.interp(frequencies, centres, band) for band in np.eye(len(centres))], axis=1)
    is_top_band = np.arange(len(centres)) >= len(centres) - EXTRAPOLATED_BAND_COUNT
    weights[frequencies > MAX_BAND_HZ] = is_top_band / EXTRAPOLATED_BAND_COUNT
    return weights.astype(np.float32)


@lru_cache(maxsize=64)
def build_pooling_matrix(rate: float, bin_count: int) -> Array:
    """bands x bins: each band is a weighted mean of bins. Bins above MAX_BAND_HZ have zero weight."""
    frequencies = np.linspace(0, rate / 2, bin_count)
    weights = build_interpolation_matrix(rate, bin_count).T * (frequencies <= MAX_BAND_HZ)
    return weights / weights.sum(axis=1, keepdims=True)


def apply_spectral_gain(noisy: Array, rate: int, compute_gains: Callable[[Array], Array]) -> Array:
    """Multiply the STFT of `noisy` by `compute_gains(magnitudes)`, which gets bins x frames with a mean of 1.

    Silence would bias the estimate of the noise floor. So near silence is processed separately from the
    rest, and frames of digital silence are skipped.
    """
    stft = create_stft(rate)
    spectrum = stft.forward(noisy)
    magnitudes = np.abs(spectrum)
    is_near_silence = detect_near_silence(noisy, magnitudes, stft.hop)
    if is_near_silence.any() and not is_near_silence.all():
        result = np.empty(len(noisy), np.float32)
        for mask in (is_near_silence, ~is_near_silence):
            result[mask] = apply_spectral_gain(noisy[mask], rate, compute_gains)
        return result
    frame_levels = magnitudes.sum(axis=0, dtype=np.float64)
    if (is_nonsilent := frame_levels > SILENT_FRAME_LEVEL * frame_levels.mean()).any():
        frames = slice(None) if is_nonsilent.all() else is_nonsilent  # A mask would copy the spectrum twice.
        spectrum[:, frames] *= compute_gains(normalize_level(magnitudes[:, frames])[0])
    return stft.inverse(spectrum, len(noisy))
