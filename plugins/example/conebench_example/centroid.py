from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Dictionary, Mixture


@dataclass(frozen=True)
class Centroid:
    """The cosine between the mixture's noise floor and the noise's mean atom. High is alike."""

    quantile: float = 0.2
    """In each bin, this quantile over time is taken for the floor."""

    higher_is_alike = True

    def __call__(self, mixture: Mixture, noise: Dictionary) -> float:
        floor = np.quantile(mixture.spectrogram, self.quantile, axis=1)
        centre = noise.atoms.mean(axis=1)
        return float(floor @ centre / (np.linalg.norm(floor) * np.linalg.norm(centre)))
