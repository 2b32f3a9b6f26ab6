"""Clipping, as from an overdriven input."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Scene


@dataclass(frozen=True)
class Clipping:
    """The loudest samples are clipped.

    Samples are limited to the range between their quantiles 1 - `quantile` and `quantile`, so the
    distortion does not depend on the level.
    """

    quantile: float = 0.9

    def __post_init__(self) -> None:
        if not 0.5 < self.quantile <= 1:
            raise ValueError(f"quantile must be above 0.5 and at most 1, not {self.quantile}")

    def __call__(self, scene: Scene) -> Array:
        low, high = np.quantile(scene.noisy, [1 - self.quantile, self.quantile])
        return np.clip(scene.noisy, low, high)
