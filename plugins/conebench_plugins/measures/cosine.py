"""The conic paper's equation 7."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Cone, Dictionary, Mixture
from conebench.numerics.jit import jit
from conebench_plugins.measures.cones import get_cones


@dataclass(frozen=True)
class Cosine:
    """Mean cosine of random points of the two cones, paired greedily (equation 7). High is alike.

    mean_r cos(a_r, b_r), from 0 to 1, where pair r is the closest among the points still unpaired.
    """

    samples: int = 256
    """The number of points drawn from each cone."""
    extreme: bool = False
    """Combine extreme rays only."""

    higher_is_alike = True

    def __post_init__(self) -> None:
        if self.samples < 1:
            raise ValueError(f"samples must be at least 1, not {self.samples}")

    def __call__(self, mixture: Mixture, noise: Dictionary) -> float:
        a, b = get_cones(mixture, noise, self.extreme)
        cosines = mixture.shared(_sample_points, a, self.samples).T @ b.sample(self.samples, mixture.seed)
        return float(_match_greedily(np.array([cosines, cosines.T])).mean())


def _sample_points(mixture: Mixture, cone: Cone, count: int) -> Array:
    return cone.sample(count, mixture.seed)


@jit
def _match_greedily(cosines: Array) -> Array:
    """The cosine of each pair. `cosines` is the matrix stacked with its transpose: 2 x points x points.

    This is the nearest-neighbour chain algorithm. Greedy matching pairs mutual nearest neighbours in any
    order, and a chain of nearest neighbours always ends at such a pair, so no sort is needed.
    """
    size = cosines.shape[1]
    is_unpaired, chain = np.ones((2, size), np.bool_), np.empty(2 * size, np.int64)
    pairs, length = np.empty(size), 0
    for pair in range(size):
        if length == 0:
            chain[0], length = is_unpaired[0].argmax(), 1
        while True:
            side = (length - 1) % 2
            row = cosines[side, chain[length - 1]]
            nearest, best = -1, row[chain[length - 2]] if length > 1 else -np.inf
            for other in range(size):
                if row[other] > best and is_unpaired[1 - side, other]:
                    nearest, best = other, row[other]
            if nearest < 0:
                break
            chain[length], length = nearest, length + 1
        length -= 2
        pairs[pair] = best
        is_unpaired[side, chain[length + 1]] = False
        is_unpaired[1 - side, chain[length]] = False
    return pairs
