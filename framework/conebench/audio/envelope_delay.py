"""The delay of an output that has its own phase, as a vocoder's has, from the envelopes of 20 bands."""

from dataclasses import dataclass

import numpy as np

from conebench.audio.spectra import FRAME_SECONDS, compute_spectrogram, slice_overlap
from conebench.numerics.arrays import Array

SEARCH_HOP_SECONDS, REFINE_HOP_SECONDS = 0.01, 0.004
SEARCH_SPAN_FRAMES, REFINE_SPAN_FRAMES = 4, 3
"""An envelope is the change in level over this many hops."""
RATE_RATIOS = (44.1 / 48, 48 / 44.1)
"""The smallest error in a file's stated rate that is common. Larger ones match at no lag."""
WRONG_RATE_MARGIN = 1.1
"""The rate counts as wrong if another one raises the correlation by this factor."""
CHANCE_CORRELATION = 0.29
"""What unrelated speech can reach in 1 s. It falls with the cube root of the duration, up to 8 s."""


@dataclass(frozen=True)
class EnvelopeMatch:
    delay: int
    correlation: float
    """At most 1."""
    is_significant: bool
    """Whether unrelated speech is unlikely to correlate so well."""


def match_envelopes(source: Array, output: Array, rate: int) -> EnvelopeMatch | None:
    """The best match of two excerpts. None if `output` matches better at another sample rate."""
    source_envelopes = _compute_envelopes(source, rate, SEARCH_HOP_SECONDS, SEARCH_SPAN_FRAMES)

    def correlate_at_rate(ratio: float) -> Array:
        envelopes = _compute_envelopes(output, rate, SEARCH_HOP_SECONDS, SEARCH_SPAN_FRAMES, ratio)
        return _correlate_envelopes(source_envelopes, envelopes)

    correlation = correlate_at_rate(1)
    peak = float(correlation.max())
    chance_level = CHANCE_CORRELATION / np.cbrt(min(len(source), len(output), 8 * rate) / rate)
    if max(correlate_at_rate(ratio).max() for ratio in RATE_RATIOS) >= max(
        chance_level, WRONG_RATE_MARGIN * peak
    ):
        return None
    frame_lag = (int(correlation.argmax()) + len(source_envelopes)) % len(correlation) - len(source_envelopes)
    delay = round(frame_lag * SEARCH_HOP_SECONDS * rate)
    if peak <= chance_level:
        return EnvelopeMatch(delay, peak, is_significant=False)
    return EnvelopeMatch(delay + _refine_delay(*slice_overlap(source, output, delay), rate), peak, True)


def _refine_delay(source: Array, output: Array, rate: int) -> int:
    """The residual delay in samples, for signals that are aligned to within two search hops."""
    first, second = (
        _compute_envelopes(signal, rate, REFINE_HOP_SECONDS, REFINE_SPAN_FRAMES)
        for signal in (source, output)
    )
    oversampling = round(REFINE_HOP_SECONDS * rate)
    radius = round(2 * SEARCH_HOP_SECONDS / REFINE_HOP_SECONDS * oversampling)
    lags = np.arange(-radius, radius + 1)
    correlation = _correlate_envelopes(first, second, oversampling).take(lags, mode="wrap")
    return round(lags[correlation.argmax()] / oversampling * REFINE_HOP_SECONDS * rate)


def _correlate_envelopes(source: Array, output: Array, oversampling: int = 1) -> Array:
    """The circular cross-correlation, summed over the bands, at `oversampling` lags for each frame."""
    from scipy import fft

    size = fft.next_fast_len(len(source) + len(output) + 1, real=True)
    cross = (fft.rfft(output, size, axis=0) * fft.rfft(source, size, axis=0).conj()).sum(axis=1)
    return np.asarray(fft.irfft(cross, size * oversampling) * oversampling)


def _compute_envelopes(signal: Array, rate: int, hop_seconds: float, span: int, ratio: float = 1) -> Array:
    """The change of each band's level over `span` hops: frames x bands, of unit norm.

    The signal is read as if its sample rate were `rate * ratio`.
    """
    powers = np.abs(compute_spectrogram(signal, rate * ratio, hop_seconds)) ** 2
    edges = np.round((np.geomspace(400, min(4100, rate / 2), 21) - 300) * FRAME_SECONDS).astype(int)
    bands = np.add.reduceat(powers, edges, axis=1)[:, :-1]
    levels = np.log(bands + 0.5 * bands.mean(axis=0) + 1e-5 * bands.mean() + 1e-30)
    changes = levels[span:] - levels[:-span]
    changes -= 0.4 * changes.mean(axis=1, keepdims=True)  # Any two utterances share some onsets.
    return np.asarray(changes / (np.linalg.norm(changes) + 1e-30))
