"""The frame analysis that fwSegSNR, LLR and WSS share."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conebench.interfaces import Array, Pair, Unscorable
from conebench_plugins.metrics.frames import FrameLayout, compute_frame_layout, compute_power_spectra
from conebench_plugins.metrics.validation import require_nonsilent_estimate

RATES = (8000, 16000)
"""The bands and the LPC orders were chosen for these sample rates."""

# Klatt's 25 critical bands, in Hz. Each centre lies one bandwidth above the last.
BAND_WIDTHS_HZ = np.array(
    [70.0] * 7
    + [77.3724, 86.0056, 95.3398, 105.411, 116.256, 127.914, 140.423, 153.823, 168.154]
    + [183.457, 199.776, 217.153, 235.631, 255.255, 276.072, 298.126, 321.465, 346.136]
)
BAND_CENTRES_HZ = 50 + np.cumsum(BAND_WIDTHS_HZ) - BAND_WIDTHS_HZ
BLOCK_FRAME_COUNT = 64
"""Frames transformed at once: few enough to stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class FrameSpectra:
    """The features of one signal. Each array has a column for each frame."""

    magnitudes: Array
    """bands x frames: each band's magnitude, divided by the sum of the frame's magnitudes."""
    powers: Array
    """bands x frames."""
    autocorrelation: Array
    """lags x frames, from lag 0 to the LPC order."""

    def find_nonsilent_frames(self) -> Array:
        """A mask of the frames that are not digital silence. Raise `Unscorable` if the reference has none."""
        mask = self.autocorrelation[0] > 0
        if not mask.any():
            raise Unscorable("the reference is silent")
        return mask


def compute_spectra(pair: Pair) -> tuple[FrameSpectra, FrameSpectra]:
    """The features of the clean signal and of the estimate."""
    layout = compute_frame_layout(pair)
    require_nonsilent_estimate(pair)
    return _compute_frame_spectra(pair.clean, layout, pair.rate), _compute_frame_spectra(
        pair.estimate, layout, pair.rate
    )


def _compute_frame_spectra(signal: Array, layout: FrameLayout, rate: int) -> FrameSpectra:
    length = len(layout.window)
    fft_size = 1 << (2 * length - 1).bit_length()
    lpc_order = 10 if rate < 10_000 else 16  # As in Loizou's code.
    filterbank = _build_filterbank(rate, fft_size)
    cosines = _build_autocorrelation_matrix(lpc_order, fft_size)
    all_frames = sliding_window_view(signal, length)[:: layout.hop][: layout.count]
    blocks = []
    for start in range(0, layout.count, BLOCK_FRAME_COUNT):
        powers = compute_power_spectra(
            all_frames[start : start + BLOCK_FRAME_COUNT], layout.window, fft_size
        ).T
        totals = (magnitudes := np.sqrt(powers))[:-1].sum(axis=0)
        band_magnitudes = filterbank @ magnitudes[: filterbank.shape[1]] / np.where(totals > 0, totals, 1)
        blocks.append((band_magnitudes, filterbank @ powers[: filterbank.shape[1]], cosines @ powers))
    return FrameSpectra(*map(np.hstack, zip(*blocks, strict=True)))


@functools.cache
def _build_filterbank(rate: int, fft_size: int) -> Array:
    """Gaussian filters of equal area, bands x bins, up to the last bin with a non-zero gain.

    The shape and the cutoff are those of Loizou's code.
    """
    spacing = rate / fft_size
    offsets = np.arange(fft_size // 2) - np.floor(BAND_CENTRES_HZ / spacing)[:, None]
    widths = BAND_WIDTHS_HZ[:, None]
    gains = np.exp(-11 * np.square(offsets * spacing / widths)) * BAND_WIDTHS_HZ[0] / widths
    gains[gains <= np.exp(-30 / (2 * 2.303))] = 0
    return gains[:, : np.flatnonzero(gains.any(axis=0))[-1] + 1].copy()


@functools.cache
def _build_autocorrelation_matrix(order: int, fft_size: int) -> Array:
    """The inverse DFT from a power spectrum to its first lags, lags x bins.

    Frames are padded to at least twice their length, so the autocorrelation is not circular.
    """
    return np.fft.irfft(np.eye(fft_size // 2 + 1), axis=0)[: order + 1].copy()
