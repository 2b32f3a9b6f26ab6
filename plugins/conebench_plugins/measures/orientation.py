"""The direction of a cone, regardless of its width. The conic paper names this as future work."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Dictionary, Mixture
from conebench.numerics.arrays import normalize_columns


@dataclass(frozen=True)
class Orientation:
    """Angle between the axes of the two cones, in radians. Low is alike.

    A cone's axis is the mean of its unit rays.
    """

    higher_is_alike = False

    def __call__(self, mixture: Mixture, noise: Dictionary) -> float:
        axes = np.column_stack(
            [dictionary.cone.rays.mean(axis=1) for dictionary in (mixture.dictionary, noise)]
        )
        a, b = normalize_columns(axes).T
        # Computed from the chord, since arccos is imprecise at small angles.
        return float(2 * np.arcsin(np.linalg.norm(a - b) / 2))
