"""Oracle masks, from the clean signal S and the noise N = Y - S: an upper bound for masking enhancers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Scene
from conebench_plugins.enhancers.frames import create_stft


@dataclass(frozen=True)
class IdealRatioMask:
    """Oracle: scale each bin by (|S|^2 / (|S|^2 + |N|^2)) ^ exponent."""

    exponent: float = 0.5
    needs = ("clean",)

    def __post_init__(self) -> None:
        if not self.exponent > 0:
            raise ValueError(f"exponent must be positive, not {self.exponent}")

    def __call__(self, scene: Scene) -> Array:
        return _apply_mask(scene, lambda speech, noise: (speech / (speech + noise + 1e-300)) ** self.exponent)


@dataclass(frozen=True)
class IdealBinaryMask:
    """Oracle: keep the bins whose SNR is above `threshold_db`, and silence the rest."""

    threshold_db: float = 0.0
    needs = ("clean",)

    def __call__(self, scene: Scene) -> Array:
        return _apply_mask(scene, lambda speech, noise: speech > noise * 10 ** (self.threshold_db / 10))


def _apply_mask(scene: Scene, compute_mask: Callable[[Array, Array], Array]) -> Array:
    """Multiply the noisy STFT by `compute_mask(|S|^2, |N|^2)`. All three are bins x frames."""
    assert scene.clean is not None
    stft = create_stft(scene.rate)
    noisy, clean = stft.forward(scene.noisy), stft.forward(scene.clean)
    speech, noise = (np.square(np.abs(spectrum), dtype=np.float64) for spectrum in (clean, noisy - clean))
    return stft.inverse(noisy * compute_mask(speech, noise).astype(np.float32), len(scene.noisy))
