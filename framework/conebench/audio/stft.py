"""The short-time Fourier transform, and context frames. Spectra are bins x frames."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conebench.numerics.arrays import Array


@dataclass(frozen=True)
class Stft:
    """Centred, zero-padded frames under a periodic Hann window. The defaults are the conic paper's."""

    rate: int = 16000
    window_ms: float = 25.0
    hop_ms: float = 10.0
    fft: int = 512

    def __post_init__(self) -> None:
        if not 1 <= self.hop <= self.window / 2:
            raise ValueError("hop_ms must be at least one sample, and at most half of window_ms")
        if self.window > self.fft:
            raise ValueError(f"fft must be at least the window's {self.window} samples")

    @property
    def window(self) -> int:
        return round(self.rate * self.window_ms / 1000)

    @property
    def hop(self) -> int:
        return round(self.rate * self.hop_ms / 1000)

    @property
    def bins(self) -> int:
        return self.fft // 2 + 1

    def forward(self, samples: Array) -> Array:
        """The complex64 spectrum. Frame t is centred on sample t * hop, and the last lies past the end."""
        from scipy.fft import rfft

        count = 1 + -(-len(samples) // self.hop)
        padded = np.zeros((count - 1) * self.hop + self.fft, np.float32)
        padded[self.fft // 2 : self.fft // 2 + len(samples)] = samples
        return rfft(sliding_window_view(padded, self.fft)[:: self.hop] * self._build_window()).T

    def inverse(self, spectrum: Array, length: int) -> Array:
        """The `length` samples whose spectrum is nearest to the given one."""
        from scipy.fft import irfft

        taper = self._build_window()
        frames = irfft(spectrum.T, self.fft) * taper
        kept = slice(self.fft // 2, self.fft // 2 + length)
        weight = self._overlap_add(np.broadcast_to(taper**2, frames.shape))
        return self._overlap_add(frames)[kept] / weight[kept]

    def _build_window(self) -> Array:
        taper = np.zeros(self.fft, np.float32)
        start = (self.fft - self.window) // 2
        taper[start : start + self.window] = np.hanning(self.window + 1)[:-1]
        return taper

    def _overlap_add(self, frames: Array) -> Array:
        spans = -(-self.fft // self.hop)
        total = np.zeros((len(frames) + spans, self.hop), frames.dtype)
        for span in range(spans):
            part = frames[:, span * self.hop : (span + 1) * self.hop]
            total[span : span + len(frames), : part.shape[1]] += part
        return total.ravel()


def stack_context(spectrogram: Array, context: int, step: int) -> Array:
    """Stack `context` frames, `step` hops apart, around each frame. The edge frames repeat."""
    if context == 1:
        return spectrogram
    frames, padding = spectrogram.shape[1], context // 2 * step
    padded = np.pad(spectrogram, ((0, 0), (padding, padding)), mode="edge")
    return np.vstack([padded[:, k * step : k * step + frames] for k in range(context)])


def unstack_context(stacked: Array, context: int, step: int) -> Array:
    """Invert `stack_context`. Each frame is the mean of its copies in the stacked columns."""
    if context == 1:
        return stacked
    frames, padding = stacked.shape[1], context // 2 * step
    total = np.zeros((len(stacked) // context, frames + 2 * padding), stacked.dtype)
    copies = np.zeros(frames + 2 * padding, stacked.dtype)
    for k, block in enumerate(np.split(stacked, context)):
        total[:, k * step : k * step + frames] += block
        copies[k * step : k * step + frames] += 1
    return total[:, padding : padding + frames] / copies[padding : padding + frames]
