"""A dictionary of spectral atoms, with the STFT and NMF settings that it was learned with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from conebench.audio.stft import Stft, stack_context
from conebench.numerics.arrays import Array
from conebench.numerics.cone import Cone
from conebench.numerics.nmf import Nmf, factorise_matrix


@dataclass(frozen=True)
class Analysis:
    """How a waveform becomes a matrix, and how that matrix is factorised."""

    stft: Stft = field(default_factory=Stft)
    nmf: Nmf = field(default_factory=Nmf)

    def features(self, *recordings: Array) -> Array:
        """The magnitudes of the recordings, concatenated: (bins * context) x frames."""
        return np.hstack([self.stack(np.abs(self.stft.forward(samples))) for samples in recordings])

    def stack(self, magnitudes: Array) -> Array:
        return stack_context(magnitudes, self.nmf.context, self.nmf.context_step)

    def learn(self, recordings: Sequence[Array], seed: int) -> "Dictionary":
        return Dictionary(factorise_matrix(self.features(*recordings), self.nmf, seed)[0], self)


@dataclass(frozen=True, eq=False)
class Dictionary:
    """Non-negative float32 `atoms` of unit norm, (bins * context) x atoms."""

    atoms: Array
    analysis: Analysis

    @cached_property
    def cone(self) -> Cone:
        return Cone(self.atoms)
