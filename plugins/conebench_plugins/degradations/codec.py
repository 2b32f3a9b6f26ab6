"""Lossy compression."""

import io
from dataclasses import dataclass
from typing import Literal

import numpy as np
import soundfile

from conebench.audio.files import resample_audio
from conebench.interfaces import Array, Scene

_FORMATS = {"mp3": ("MP3", "MPEG_LAYER_III"), "vorbis": ("OGG", "VORBIS"), "opus": ("OGG", "OPUS")}
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
_RATES = {"opus": _OPUS_RATES, "mp3": (*_OPUS_RATES, 11025, 22050, 32000, 44100)}


@dataclass(frozen=True)
class Codec:
    """The audio is compressed by a lossy codec.

    libsndfile encodes and decodes it, and compensates for the codec's delay.
    """

    format: Literal["mp3", "vorbis", "opus"] = "mp3"
    compression: float = 0.95
    """libsndfile's compression level: from 0, for the largest file, to just under 1."""

    def __post_init__(self) -> None:
        if not 0 <= self.compression < 1:
            raise ValueError(f"compression must be at least 0 and below 1, not {self.compression}")

    def __call__(self, scene: Scene) -> Array:
        rates = _RATES.get(self.format, [scene.rate])
        rate = min((candidate for candidate in rates if candidate >= scene.rate), default=48000)
        # Normalise the peak: a mixture may exceed full scale, and the encoder's output depends on the level.
        gain = np.float32(0.5 / (np.abs(scene.noisy).max() or 1))
        samples = resample_audio(np.pad(scene.noisy * gain, (0, scene.rate // 10)), scene.rate, rate)
        container, subtype = _FORMATS[self.format]
        encoded = io.BytesIO()
        with soundfile.SoundFile(
            encoded, "w", rate, 1, subtype, format=container, compression_level=self.compression
        ) as file:
            # The Vorbis encoder overflows its stack on a long write, so write one second at a time.
            for start in range(0, len(samples), rate):
                file.write(samples[start : start + rate])
        decoded, _ = soundfile.read(io.BytesIO(encoded.getvalue()), dtype="float32")
        decoded = resample_audio(decoded, rate, scene.rate)
        max_lag = scene.rate // 4000  # 0.25 ms
        return _remove_residual_delay(decoded, scene.noisy, max_lag) / gain


def _remove_residual_delay(decoded: Array, original: Array, max_lag: int) -> Array:
    """Shift `decoded` by up to `max_lag` samples to align it with `original`, and crop it to that length.

    At low bit rates Opus leaves a delay of about 50 microseconds, which is a few samples at 48 kHz.
    """
    padded = np.pad(decoded, max_lag)[: len(original) + 2 * max_lag]
    start = int(np.correlate(np.diff(padded, prepend=0), np.diff(original, prepend=0)).argmax())
    return padded[start : start + len(original)]
