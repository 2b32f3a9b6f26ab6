"""Band limitation, as in a recording made at a lower sample rate."""

from dataclasses import dataclass

import numpy as np

from conebench.audio.files import resample_audio
from conebench.errors import ConebenchError
from conebench.interfaces import Array, Scene

MIN_CUTOFF_HZ = 500
"""Rejects a cutoff that was given in kHz."""


@dataclass(frozen=True)
class Bandwidth:
    """The high frequencies are removed.

    Resampling to 2 * `cutoff` Hz and back removes everything above `cutoff` Hz.
    """

    cutoff: int = 4000

    def __post_init__(self) -> None:
        if self.cutoff < MIN_CUTOFF_HZ:
            raise ValueError(f"cutoff is in Hz, and must be at least {MIN_CUTOFF_HZ}, not {self.cutoff}")

    def __call__(self, scene: Scene) -> Array:
        if 2 * self.cutoff >= scene.rate:
            raise ConebenchError(
                f"audio at {scene.rate} Hz has nothing above {self.cutoff} Hz. Lower the option cutoff"
            )
        # 10 ms of padding ensures that two resamplings return at least the original length.
        downsampled = resample_audio(np.pad(scene.noisy, (0, scene.rate // 100)), scene.rate, 2 * self.cutoff)
        return resample_audio(downsampled, 2 * self.cutoff, scene.rate)[: len(scene.noisy)]
