"""The delay and polarity of an output that preserves the waveform of a source signal.

`correlation` is the whitened cross-correlation of an excerpt of each, indexed circularly by lag.
"""

from dataclasses import dataclass

import numpy as np

from conebench.audio.spectra import (
    FRAME_SECONDS,
    compute_overlap_spectrograms,
    extract_excerpt,
    find_loudest_start,
)
from conebench.numerics.arrays import Array

BAND_BINS = 7
FILTER_SECONDS = 0.005
"""How far a filter with no latency may move the correlation's peak."""
REFLECTION_SECONDS = 0.05
"""How long after the direct sound a room's strongest reflection may arrive."""
ONSET_RATIO = 0.3
"""In a room, the direct sound is the first lag whose correlation reaches this fraction of the peak."""
WEAK_AGREEMENT, ISOLATED_PEAK_AGREEMENT, ANY_PEAK_AGREEMENT = 4.0, 5.5, 7.0
"""Phase agreement, in standard deviations: to hint at a relation, and to accept a peak of either kind."""
RESYNTHESIS_SIMILARITY, RESYNTHESIS_COHERENCE = 0.88, 0.7
"""Magnitudes this similar, with phases less coherent than this, result from neither noise nor a room."""
MIN_BAND_COHERENCE = 4.5
"""In standard deviations. A band with less coherent phases is left out of the delay's fit."""
MIN_STANDARD_ERROR_COUNT = 4
"""A delay, or a correlation peak's margin, is significant if it exceeds this many standard errors."""
MIN_ISOLATED_FIT, MIN_FIT = 0.9, 0.97
"""The linear-phase fit of a pure delay: for an isolated peak that no filter has moved, and for any other."""
DIRECT_PATH_ASYMMETRY, DIRECT_PATH_RATIO = 0.3, 0.2
"""Fractions of the peak that show a path at lag 0: by difference from the mirrored lag, and by magnitude."""


@dataclass(frozen=True)
class WaveformMatch:
    delay: int
    inverted: bool | None = None
    """None unless the output is clearly a pure delay of the source, of either sign."""
    is_exact: bool = True
    """False if `delay` is the estimated onset of a room's response."""


def is_aligned(source: Array, output: Array, rate: int) -> bool:
    """Whether one second shows an isolated positive peak at lag 0. This cheap test decides most outputs."""
    start = find_loudest_start(source, rate)
    excerpts = (extract_excerpt(signal, start, rate, rate) for signal in (source, output))
    correlation = _compute_correlation(*excerpts, size=rate)
    is_peak = correlation[0] > np.abs(correlation[1:]).max() + MIN_STANDARD_ERROR_COUNT * correlation.std()
    return bool(is_peak) and _is_isolated_peak(correlation, 0, rate)


def match_waveforms(source: Array, output: Array, rate: int) -> tuple[WaveformMatch | None, bool]:
    """The match of two excerpts, if their phases agree; and whether the phases at least hint at one."""
    correlation = _compute_correlation(source, output, size=len(source) + len(output))
    lag = (int(np.abs(correlation).argmax()) + len(source)) % len(correlation) - len(source)
    spectrograms = compute_overlap_spectrograms(source, output, lag, rate)
    agreement, isolated = _compute_agreement(*spectrograms), _is_isolated_peak(correlation, lag, rate)
    threshold = ISOLATED_PEAK_AGREEMENT if isolated else ANY_PEAK_AGREEMENT
    if agreement > threshold and not _is_resynthesised(*spectrograms):
        return _convert_peak_to_match(*spectrograms, correlation, lag, rate), True
    if isolated or not lag or agreement > ISOLATED_PEAK_AGREEMENT:
        return None, True
    return None, _compute_agreement(*compute_overlap_spectrograms(source, output, 0, rate)) > WEAK_AGREEMENT


def _is_isolated_peak(correlation: Array, lag: int, rate: int) -> bool:
    """Whether the correlation at `lag` is twice any that is more than `FILTER_SECONDS` away."""
    radius = round(FILTER_SECONDS * rate)
    return bool(abs(correlation[lag]) > 2 * np.abs(np.roll(correlation, radius - lag)[2 * radius :]).max())


def _is_resynthesised(source: Array, output: Array) -> bool:
    """Whether two spectrograms share their magnitudes, and no fixed filter relates their phases."""
    cross = output * source.conj()
    magnitude_product = np.abs(cross).sum()
    similar = magnitude_product > RESYNTHESIS_SIMILARITY * np.linalg.norm(source) * np.linalg.norm(output)
    return bool(similar and np.abs(cross.sum(axis=0)).sum() < RESYNTHESIS_COHERENCE * magnitude_product)


def _convert_peak_to_match(
    source: Array, output: Array, correlation: Array, lag: int, rate: int
) -> WaveformMatch:
    """The delay that the peak at `lag` implies. It is 0 if a filter or a reflection explains the peak."""

    def sum_bands(cells: Array) -> Array:
        return np.convolve(cells.sum(axis=0), np.ones(BAND_BINS), "same")

    phases, isolated = _compute_phase_differences(source, output), _is_isolated_peak(correlation, lag, rate)
    coherence = np.abs(sum_bands(phases)) / np.sqrt(sum_bands(np.abs(phases) ** 2) + 1)
    weights = coherence * (coherence > MIN_BAND_COHERENCE)
    if not weights.any():
        return _locate_onset(correlation, lag, rate)
    response = weights * sum_bands(phases)
    offset, fit = _fit_delay(response)
    delay = round(lag + offset)
    # The delay's standard error, from how the slope of the phase varies between frames.
    omega = np.linspace(0, np.pi, len(weights))
    slopes = (phases * np.exp(1j * omega * offset)).imag @ (weights * omega)
    standard_error = BAND_BINS * np.linalg.norm(slopes) / (np.abs(response) @ omega**2)
    # A minimum-phase filter moves the peak too, by an amount that follows from its gain.
    gain = np.abs(sum_bands(output * source.conj())) / (sum_bands(np.abs(source) ** 2) + 1e-30)
    cepstrum = np.fft.irfft(np.log(np.clip(gain / gain[weights > 0].max(), 1e-6, 1)))
    filter_phase = 2 * np.fft.rfft(cepstrum[: len(gain) - 1], len(cepstrum)).imag
    residual_offset, filter_fit = _fit_delay(response * np.exp(-1j * filter_phase))
    filter_offset = offset - residual_offset
    is_filter = 0 < delay <= 3 * filter_offset + 0.5 and 1 - abs(filter_fit) < 3 * (1 - abs(fit))
    # Pitch and the peak's own width raise both sides of it equally. A true path at lag 0 does not.
    mirrored = correlation[2 * delay % len(correlation)]
    has_direct_path = abs(correlation[0] - mirrored) > DIRECT_PATH_ASYMMETRY * abs(correlation[lag])
    # A pure delay has a linear phase.
    min_fit = MIN_ISOLATED_FIT if isolated and abs(filter_offset) < 0.5 else MIN_FIT
    is_pure = bool(fit * np.sign(correlation[lag]) > min_fit)
    if is_filter or has_direct_path or not (is_pure or (isolated and abs(delay) > FILTER_SECONDS * rate)):
        return _locate_onset(correlation, lag, rate)
    is_significant = abs(lag + offset) > MIN_STANDARD_ERROR_COUNT * standard_error
    return WaveformMatch(delay if is_significant else 0, fit < 0 if is_pure else None)


def _locate_onset(correlation: Array, lag: int, rate: int) -> WaveformMatch:
    """For a peak that is no pure delay: delay 0 if there is a path at lag 0, or else the earliest path."""
    peak = abs(correlation[lag])
    if abs(lag) <= round(FILTER_SECONDS * rate) or abs(correlation[0]) >= DIRECT_PATH_RATIO * peak:
        return WaveformMatch(0)
    lags = np.arange(lag - round(REFLECTION_SECONDS * rate), lag + 1)
    threshold = min(max(ONSET_RATIO * peak, 8 * correlation.std()), peak)
    onset = lags[np.argmax(np.abs(correlation.take(lags, mode="wrap")) >= threshold)]
    return WaveformMatch(int(onset), is_exact=False)


def _fit_delay(response: Array) -> tuple[float, float]:
    """The delay that best explains a response's phase, and the fit: 1 if perfect, -1 if also inverted."""
    size = 8 * 2 * (len(response) - 1)
    correlation = np.fft.irfft(response, size) * size / 2 / np.abs(response).sum()
    peak = int(np.abs(correlation).argmax())
    return ((peak + size // 2) % size - size // 2) / 8, float(correlation[peak])


def _compute_agreement(source: Array, output: Array) -> float:
    """How far two spectrograms agree in phase, in standard deviations. Each frame's weight is capped."""
    cells = _compute_phase_differences(source, output)[:, : round(8000 * FRAME_SECONDS)]
    spread = np.linalg.norm(cells, axis=1)
    votes = np.clip(cells.real.sum(axis=1), -3 * spread, 3 * spread)
    return float(abs(votes.sum()) / (np.linalg.norm(spread) + 1e-30))


def _compute_phase_differences(source: Array, output: Array) -> Array:
    """Complex weights, whose magnitude is near 1 where `source` is loud."""
    source_magnitude, output_magnitude = np.abs(source), np.abs(output)
    source_floor = source_magnitude.mean(axis=0) + 1e-3 * source_magnitude.mean() + 1e-15
    floored_output = output_magnitude + 1e-4 * output_magnitude.mean() + 1e-15
    return np.asarray(output * source.conj() / ((source_magnitude + source_floor) * floored_output))


def _compute_correlation(source: Array, output: Array, *, size: int) -> Array:
    """The whitened cross-correlation, circular over at least `size` lags."""
    from scipy import fft

    size = fft.next_fast_len(size, real=True)
    cross = fft.rfft(output, size) * fft.rfft(source, size).conj()
    strength = np.abs(cross)
    return np.asarray(fft.irfft(cross * (1 / (strength + 1e-7 * strength.mean() + 1e-30)), size))
