"""Enhancing at a working rate below the recording's, without losing the band above its Nyquist frequency."""

from collections.abc import Callable

import numpy as np

from conebench.audio.files import resample_audio
from conebench.audio.stft import Stft
from conebench.numerics.arrays import Array

GAIN_WINDOW_MS = 16
GAIN_HOP_MS = 8
_MIN_MAGNITUDE = 1e-300
"""Prevents a division by zero in a silent frame."""


def enhance_at_full_rate(
    samples: Array, rate: int, working_rate: int, enhance: Callable[[Array], Array]
) -> Array:
    """Call `enhance` at `working_rate`, and scale the band above by the gain of the top octave in each frame.

    `samples` is one channel, or channels x samples. If `enhance` reduces several channels to one, the
    upper band comes from the first.
    """
    if rate == working_rate:
        return enhance(samples)
    noisy = resample_audio(samples.T, rate, working_rate).T
    enhanced = enhance(noisy)
    channels = [
        _restore_upper_band(original, rate, working_rate, noisy=noisy_channel, enhanced=enhanced_channel)
        for original, noisy_channel, enhanced_channel in zip(
            *np.atleast_2d(samples, noisy, enhanced), strict=False
        )
    ]
    return np.stack(channels) if enhanced.ndim == 2 else channels[0]


def _restore_upper_band(
    original: Array, rate: int, working_rate: int, *, noisy: Array, enhanced: Array
) -> Array:
    """`original` and the result are one channel at `rate`. `noisy` and `enhanced` are at `working_rate`."""

    def upsample_signal(signal: Array) -> Array:
        padded = np.pad(signal, (0, 2 + working_rate // rate))
        return resample_audio(padded, working_rate, rate)[: len(original)]

    fft_size = round(working_rate * (GAIN_WINDOW_MS / 1000))
    stft = Stft(working_rate, window_ms=GAIN_WINDOW_MS, hop_ms=GAIN_HOP_MS, fft=fft_size)
    noisy_magnitudes, enhanced_magnitudes = (
        np.abs(stft.forward(signal)[stft.bins // 2 :]).sum(axis=0, dtype=np.float64)
        for signal in (noisy, enhanced)
    )
    frame_gains = np.minimum(enhanced_magnitudes / np.maximum(noisy_magnitudes, _MIN_MAGNITUDE), 1)
    frame_positions = np.arange(len(original)) * (working_rate / rate / stft.hop)
    gains = np.interp(frame_positions, np.arange(len(frame_gains)), frame_gains)
    return upsample_signal(enhanced) + (original - upsample_signal(noisy)) * gains.astype(np.float32)
