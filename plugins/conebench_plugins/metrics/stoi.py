"""STOI (Taal, Hendriks, Heusdens and Jensen, 2011) and ESTOI (Jensen and Taal, 2016).

Both correlate the envelopes of 15 third-octave bands over segments of 384 ms, after pauses are removed.
The constants are those of the two papers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conebench.interfaces import Array, Pair, Unscorable
from conebench_plugins.metrics.octave_resampler import resample_like_octave
from conebench_plugins.metrics.validation import require_min_duration, require_nonsilent_estimate

RATE, HOP, FFT_SIZE = 10_000, 128, 512
WINDOW = np.hanning(2 * HOP + 2)[1:-1]
BAND_EDGES = np.round(150 * 2 ** ((np.arange(16) - 0.5) / 3) * FFT_SIZE / RATE).astype(int)
"""The bins at which the bands start, and the last one ends. The first is centred on 150 Hz."""
BAND_MATRIX = np.repeat(np.eye(15), 2 * np.diff(BAND_EDGES), axis=0)
"""Sums the squared real and imaginary parts of those bins, interleaved, into bands."""
SEGMENT_FRAME_COUNT = 30
"""384 ms."""
PAUSE_DB = 40
"""A frame at least this far below the reference's loudest frame is a pause."""
CLIPPING_FACTOR = 1 + 10 ** (15 / 20)
"""STOI clips the estimate's envelope at this multiple of the reference's: an SDR of at least -15 dB."""
BLOCK_SIZE = 96
"""Frames or segments taken at once: few enough to stay in the processor's cache."""
EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Stoi:
    """Short-time objective intelligibility, which predicts how much of the speech a listener understands."""

    unit = ""
    bounds = (-1.0, 1.0)
    higher_is_better = True
    failure_score = 0.0
    level_sensitive = False

    def __call__(self, pair: Pair) -> float:
        return _average_over_segments(pair, _correlate_bands)


@dataclass(frozen=True)
class Estoi(Stoi):
    """Extended STOI, which predicts intelligibility, also in noise whose level fluctuates."""

    def __call__(self, pair: Pair) -> float:
        return _average_over_segments(pair, _correlate_frames)


def _average_over_segments(pair: Pair, correlate: Callable[[Array, Array], Array]) -> float:
    """`correlate` gets a copy of each signal, as frames of a segment x bands x segments."""
    clean, estimate = (
        sliding_window_view(envelopes, SEGMENT_FRAME_COUNT, axis=1).transpose(2, 0, 1)
        for envelopes in pair.shared(_compute_envelopes)
    )
    blocks = (slice(start, start + BLOCK_SIZE) for start in range(0, clean.shape[2], BLOCK_SIZE))
    correlations = [correlate(clean[..., block].copy(), estimate[..., block].copy()) for block in blocks]
    return float(np.clip(np.concatenate(correlations, axis=None).mean(), *Stoi.bounds))


def _correlate_bands(clean: Array, estimate: Array) -> Array:
    """STOI: the correlation over time in each band and segment, after scaling and clipping the estimate."""
    clean, estimate = clean.reshape(SEGMENT_FRAME_COUNT, -1), estimate.reshape(SEGMENT_FRAME_COUNT, -1)
    estimate *= _compute_norms(clean) / (_compute_norms(estimate) + EPS)
    np.minimum(estimate, CLIPPING_FACTOR * clean, out=estimate)
    return _correlate_columns(clean, estimate)


def _correlate_frames(clean: Array, estimate: Array) -> Array:
    """ESTOI: the correlation over bands in each frame, after normalising each band over its segment."""
    for segments in (clean, estimate):
        columns = segments.reshape(SEGMENT_FRAME_COUNT, -1)
        _subtract_column_means(columns)
        columns *= 1 / (_compute_norms(columns) + EPS)
    return _correlate_columns(clean, estimate)


def _correlate_columns(first: Array, second: Array) -> Array:
    """The Pearson correlation of each pair of columns; 0 for digital silence. Overwrites its arguments."""
    _subtract_column_means(first)
    _subtract_column_means(second)
    products = np.einsum("...ij,...ij->...j", first, second)
    return np.asarray(products / ((_compute_norms(first) + EPS) * (_compute_norms(second) + EPS)))


def _subtract_column_means(matrices: Array) -> None:
    """Subtract the column means in place. A matrix product computes them faster than `mean`."""
    row_count = matrices.shape[-2]
    matrices -= np.ones((1, row_count)) @ matrices / row_count


def _compute_norms(matrices: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...ij,...ij->...j", matrices, matrices)))


def _compute_envelopes(pair: Pair) -> tuple[Array, Array]:
    """Bands x frames, of the clean signal and of the estimate."""
    require_min_duration(pair, seconds=0.4)  # One segment.
    require_nonsilent_estimate(pair)
    frames = _split_frames(resample_like_octave(pair.clean, pair.rate, RATE))
    levels = 20 * np.log10(np.sqrt(np.einsum("ij,ij,j->i", frames, frames, WINDOW**2)) + EPS)
    speech_indices = np.flatnonzero(levels > levels.max() - PAUSE_DB)
    if len(speech_indices) <= SEGMENT_FRAME_COUNT:
        raise Unscorable("the reference holds less than 0.4 s of speech")
    clean_envelopes = _compute_band_levels(frames, speech_indices)
    del frames  # Only one resampled signal is in memory at a time.
    frames = _split_frames(resample_like_octave(pair.estimate, pair.rate, RATE))
    return clean_envelopes, _compute_band_levels(frames, speech_indices)


def _split_frames(signal: Array) -> Array:
    """As in the authors' code, a last frame that ends with the signal is left out."""
    return sliding_window_view(signal[:-1], 2 * HOP)[::HOP]


def _compute_band_levels(frames: Array, speech_indices: Array) -> Array:
    """Bands x frames, of the overlap-add of the windowed frames at `speech_indices`, framed again."""
    powers = np.empty((len(speech_indices) - 1, BAND_MATRIX.shape[1]))
    # NumPy transforms several rows at once only if it need not pad them.
    padded = np.zeros((BLOCK_SIZE, FFT_SIZE))
    previous_half = np.zeros(HOP)
    for start in range(0, len(powers), BLOCK_SIZE):
        windowed = frames[speech_indices[start : start + BLOCK_SIZE + 1]] * WINDOW
        hops = np.vstack([previous_half, windowed[:-1, HOP:]])
        hops += windowed[:, :HOP]
        previous_half, block = windowed[-2, HOP:], padded[: len(hops) - 1]
        np.multiply(hops[:-1], WINDOW[:HOP], out=block[:, :HOP])
        np.multiply(hops[1:], WINDOW[HOP:], out=block[:, HOP : 2 * HOP])
        parts = np.fft.rfft(block).view(float)
        parts *= parts
        powers[start : start + BLOCK_SIZE] = parts[:, 2 * BAND_EDGES[0] : 2 * BAND_EDGES[-1]] @ BAND_MATRIX
    return np.sqrt(powers.T, order="C")
