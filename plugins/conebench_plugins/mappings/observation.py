"""The frames that a mapping is fitted to, and their decomposition V ~ W_speech H_speech + W_noise H_noise."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Adaptation, Array
from conebench.numerics.arrays import normalize_columns, select_quietest_frames
from conebench.numerics.momentum import FLOOR
from conebench.numerics.nmf import Nmf, normalize_level, solve_activations

ACTIVATION_ITERATION_COUNT = 30
PAUSE_FRACTION = 0.25
"""This fraction of the frames, the quietest, is assumed to contain no speech."""


@dataclass(frozen=True)
class Observation:
    frames: Array
    """V: magnitudes, bins x frames, with a mean of 1."""
    noise: Array
    """W_noise: bins x atoms. For clean frames there are no atoms."""

    @classmethod
    def from_adaptation(cls, adaptation: Adaptation) -> "Observation":
        frames = normalize_level(adaptation.frames)[0]
        if not adaptation.noisy:
            return cls(frames, frames[:, :0])
        if adaptation.noise is not None:
            return cls(frames, adaptation.noise.atoms)
        # With no noise dictionary, the pauses are the only sample of the noise.
        mean_pause = select_quietest_frames(frames, PAUSE_FRACTION).mean(axis=1, keepdims=True)
        return cls(frames, normalize_columns(mean_pause))

    def fit_activations(self, atoms: Array) -> tuple[Array, Array]:
        """Return H_speech (atoms x frames) for the speech `atoms`, and W_noise H_noise (bins x frames).

        The second is strictly positive, so the model can be a divisor.
        """
        speech_atom_count = atoms.shape[1]
        # The KL divergence, as in cluster training: the loudest bins would dominate least squares.
        nmf = Nmf(divergence="kl", iterations=ACTIVATION_ITERATION_COUNT)
        all_activations = solve_activations(self.frames, np.hstack([atoms, self.noise]), nmf)
        return all_activations[:speech_atom_count], self.noise @ all_activations[speech_atom_count:] + FLOOR
