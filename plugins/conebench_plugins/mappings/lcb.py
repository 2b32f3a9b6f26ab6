"""The ESM paper's equation 7: W = sum_i a_i W_i + B."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Adaptation, Array
from conebench.numerics.momentum import FLOOR
from conebench_plugins.mappings.lc import Lc, LinearCombination
from conebench_plugins.mappings.observation import Observation

SMOOTHING_HZ = 100.0
"""The standard deviation of the Gaussian kernel that smooths the gain over frequency."""


@dataclass(frozen=True)
class Lcb(Lc):
    """A weighted mean of the clusters plus a shrunk bias: the ESM paper's equation 7.

    B has too many parameters to estimate from a few frames, so it is fitted in two stages: a smooth gain over
    frequency, which needs few frames, and an unconstrained refinement of the atoms, which needs many.
    Both are multiplicative, so W stays non-negative.
    """

    gain_prior: float = 10.0
    """The frame count at which the gain has half its fitted effect."""
    bias_prior: float = 200.0
    """The frame count at which the refinement has about half its fitted effect."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.gain_prior < np.inf:
            raise ValueError(f"gain_prior must be positive and finite, not {self.gain_prior}")
        if not 0 < self.bias_prior < np.inf:
            raise ValueError(f"bias_prior must be positive and finite, not {self.bias_prior}")

    def fit(self, adaptation: Adaptation) -> LinearCombination:
        observation, unbiased = Observation.from_adaptation(adaptation), super().fit(adaptation)
        stft = adaptation.independent.analysis.stft
        sigma_bins = SMOOTHING_HZ * stft.fft / stft.rate
        gain = self._fit_spectral_gain(observation, unbiased.atoms, stft.bins, sigma_bins)
        atoms = self._refine_atoms(observation, gain * unbiased.atoms)
        return LinearCombination(unbiased.weights, atoms - unbiased.atoms, atoms)

    def _fit_spectral_gain(
        self, observation: Observation, atoms: Array, bin_count: int, sigma_bins: float
    ) -> Array:
        """The smoothed ratio of the observed speech to the modelled speech, bins x 1, shrunk toward 1."""
        from scipy.ndimage import gaussian_filter1d

        def smooth_spectrum(spectrogram: Array) -> Array:
            spectra = spectrogram.sum(axis=1).reshape(-1, bin_count)  # context x bins
            return gaussian_filter1d(spectra, sigma_bins).reshape(-1, 1) + FLOOR

        gain = np.ones((len(atoms), 1), np.float32)
        for _ in range(self.rounds):
            activations, noise = observation.fit_activations(gain * atoms)
            speech = gain * atoms @ activations
            gain *= smooth_spectrum(speech / (speech + noise) * observation.frames) / smooth_spectrum(speech)
        frame_count = observation.frames.shape[1]
        return gain ** (frame_count / (frame_count + self.gain_prior))

    def _refine_atoms(self, observation: Observation, prior: Array) -> Array:
        """KL updates of the atoms, with `prior` weighted as `bias_prior` more frames of average level."""
        atoms = prior
        for _ in range(self.rounds):
            activations, noise = observation.fit_activations(atoms)
            prior_strength = self.bias_prior * activations.mean() + FLOOR
            data_term = atoms * ((observation.frames / (atoms @ activations + noise)) @ activations.T)
            atoms = (data_term + prior_strength * prior) / (activations.sum(axis=1) + prior_strength)
        return atoms
