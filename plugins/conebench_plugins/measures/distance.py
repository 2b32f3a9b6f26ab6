"""The conic paper's equation 6."""

from dataclasses import dataclass

from conebench.interfaces import Dictionary, Mixture
from conebench_plugins.measures.cones import get_cones


@dataclass(frozen=True)
class Distance:
    """Mean distance from the mixture's rays to the noise's cone (equation 6). Low is alike.

    mean_k d(a_k, B), from 0 to 1, where a_k are the mixture's unit rays and d is the Euclidean distance to
    the noise's cone B. It is not symmetric.
    """

    extreme: bool = False
    """Count extreme rays only."""

    higher_is_alike = False

    def __call__(self, mixture: Mixture, noise: Dictionary) -> float:
        a, b = get_cones(mixture, noise, self.extreme)
        return float(b.distance(a.rays).mean())
