"""Excerpts and spectrograms, as the delay estimators use them. Spectrograms are frames x bins."""

import numpy as np

from conebench.numerics.arrays import Array

FRAME_SECONDS = 0.032


def compute_spectrogram(signal: Array, rate: float, hop_seconds: float = FRAME_SECONDS / 2) -> Array:
    from scipy import fft

    size = 2 * round(FRAME_SECONDS * rate / 2)
    starts = np.arange(0, len(signal) + 1, hop_seconds * rate).astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(signal, size // 2 + 1), size)[starts]
    return np.asarray(fft.rfft(frames * np.hanning(size).astype(np.float32)))


def slice_overlap(source: Array, output: Array, lag: int) -> tuple[Array, Array]:
    """The samples that the two signals share if `output` lags `source` by `lag`."""
    source, output = source[max(-lag, 0) :], output[max(lag, 0) :]
    return source[: len(output)], output[: len(source)]


def compute_overlap_spectrograms(source: Array, output: Array, lag: int, rate: int) -> tuple[Array, Array]:
    source, output = slice_overlap(source, output, lag)
    return compute_spectrogram(source, rate), compute_spectrogram(output, rate)


def extract_excerpt(signal: Array, start: int, length: int, rate: int) -> Array:
    """A normalised segment. It fades at both ends, since a hard cut would correlate at lag 0."""
    part = signal[start : start + length]
    if len(part) < rate / 10:
        return np.zeros(1, np.float32)
    part = ((part - part.mean()) / (np.ptp(part) or np.inf)).astype(np.float32)
    fade = np.sin(np.linspace(0, np.pi / 2, rate // 50)) ** 2
    part[: len(fade)] *= fade
    part[-len(fade) :] *= fade[::-1]
    return part


def find_loudest_start(signal: Array, length: int) -> int:
    """The start index of the segment of `length` samples whose middle is loudest, from a sparse sample."""
    if len(signal) <= length:
        return 0
    step = min(max(length // 256, len(signal) // 2**17), length // 8)
    loudness = np.convolve(np.sqrt(np.abs(np.diff(signal[::step]))), np.hanning(length // step), "same")
    return int(np.clip(loudness.argmax() * step - length // 2, 0, len(signal) - length))
