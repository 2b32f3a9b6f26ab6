"""The ESM paper's equation 7 without its bias: W = sum_i a_i W_i."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Adaptation, Array
from conebench.numerics.nnls import solve_nnls
from conebench_plugins.mappings.observation import Observation

BLOCK_FRAME_COUNT = 64
"""Frames processed at once, since each cluster's reconstruction of them is held in memory."""


@dataclass(frozen=True)
class LinearCombination:
    """The fitted terms of equation 7."""

    weights: Array
    """a_i, one for each cluster: non-negative, and summing to one."""
    bias: Array
    """B: bins x atoms, of either sign."""
    atoms: Array
    """W = sum_i a_i W_i + B: bins x atoms, non-negative."""


@dataclass(frozen=True)
class Lc:
    """A weighted mean of the clusters: the ESM paper's equation 7 without its bias."""

    weight_prior: float = 0.1
    """The strength of the prior that shrinks the weights toward 1/N, in frames of data."""
    rounds: int = 4
    """Iterations, each of which fits the activations and then the parameters."""

    def __post_init__(self) -> None:
        if self.rounds < 1:
            raise ValueError(f"rounds must be at least 1, not {self.rounds}")
        if not self.weight_prior >= 0:
            raise ValueError(f"weight_prior must be at least 0, not {self.weight_prior}")

    def __call__(self, adaptation: Adaptation) -> Array:
        return self.fit(adaptation).atoms

    def fit(self, adaptation: Adaptation) -> LinearCombination:
        observation, clusters = Observation.from_adaptation(adaptation), adaptation.clusters
        weights = np.full(len(clusters), 1 / len(clusters), np.float32)
        for _ in range(self.rounds):
            weights = self._update_weights(observation, clusters, weights)
        atoms = np.tensordot(weights, clusters, 1)
        return LinearCombination(weights, np.zeros_like(atoms), atoms)

    def _update_weights(self, observation: Observation, clusters: Array, weights: Array) -> Array:
        """Return the weights after one step of Fisher scoring.

        Near the model, the KL divergence is least squares weighted by 1 / model.
        """
        atoms, cluster_count = np.tensordot(weights, clusters, 1), len(clusters)
        activations, noise = observation.fit_activations(atoms)
        bin_weights = (atoms @ activations + noise) ** -0.5
        target = (observation.frames - noise) * bin_weights
        gram, correlations = np.zeros((cluster_count, cluster_count)), np.zeros(cluster_count)
        for start in range(0, activations.shape[1], BLOCK_FRAME_COUNT):
            block = np.s_[:, start : start + BLOCK_FRAME_COUNT]
            design = (clusters @ activations[block] * bin_weights[block]).reshape(cluster_count, -1)
            gram += design @ design.T
            correlations += design @ target[block].ravel()
        ridge = self.weight_prior * (weights @ gram @ weights) / activations.shape[1]
        regularised_gram = gram + ridge * np.eye(cluster_count)
        fitted = solve_nnls(regularised_gram, correlations[:, None] + ridge / cluster_count)[:, 0]
        return (fitted / fitted.sum()).astype(np.float32) if fitted.any() else weights
