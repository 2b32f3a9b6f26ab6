"""The ESM paper's offline stage, and the frames on which its online stage adapts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from conebench.dictionary import Analysis
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array, normalize_columns
from conebench.numerics.nmf import (
    Divergence,
    Nmf,
    factorise_matrix,
    normalize_level,
    refine_factors,
    solve_activations,
)

ACTIVE_RANGE_DB = 20.0
"""A frame is active if its energy is less than this far below its recording's mean."""
INITIAL_ACTIVATION_ITERATIONS = 20
"""The number of updates of a cluster's activations before its atoms are updated."""
LOG_SPECTRUM_FLOOR = 1e-2
"""Added to spectra whose mean is 1 before the logarithm, so that empty bins do not dominate k-means."""


@dataclass(frozen=True)
class EnsembleSettings:
    clusters: int | str = "speaker"
    """"speaker", or the number of k-means clusters of the utterances' long-term spectra."""
    iterations: int = 100
    """Updates that fit equation 5's remainder. Fewer keep a cluster nearer to the independent dictionary."""
    divergence: Divergence = "kl"
    """The cost of equation 5's fit. With least squares, corresponding atoms diverge between clusters."""
    max_frames: int = 20000
    """The maximum frame count for the independent dictionary, divided equally among the speakers."""
    cluster_frames: int = 1000
    """The maximum frame count for each cluster."""

    def __post_init__(self) -> None:
        if self.clusters != "speaker" and not (type(self.clusters) is int and self.clusters >= 2):
            raise ValueError(f"clusters must be speaker, or an integer of at least 2, not {self.clusters!r}")
        if self.divergence not in get_args(Divergence):
            choices = ", ".join(get_args(Divergence))
            raise ValueError(f"divergence must be one of {choices}, not {self.divergence!r}")
        for name in ("iterations", "max_frames", "cluster_frames"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")


def extract_active_frames(recordings: Sequence[Array], analysis: Analysis) -> Array:
    """The active frames, (bins * context) x frames. Each recording's are scaled to a mean magnitude of 1."""
    return np.hstack([_extract_recording_frames(samples, analysis) for samples in recordings])


def adaptation_frames(recordings: Sequence[Array], analysis: Analysis, count: int, seed: int) -> Array:
    """Sample `count` active frames. For one `seed`, a smaller sample is a prefix of a larger one."""
    frames = extract_active_frames(recordings, analysis)
    if not 1 <= count <= frames.shape[1]:
        raise ConebenchError(f"Cannot adapt on {count} frames: the speech has {frames.shape[1]} active ones.")
    return _sample_frames(frames, count, seed)


def learn_ensemble(
    speakers: Sequence[Sequence[Array]], analysis: Analysis, settings: EnsembleSettings, seed: int
) -> Array:
    """Unit atoms, (1 + clusters) x bins x atoms: the speaker-independent dictionary, then each cluster's.

    `speakers` holds each speaker's waveforms. Only one cluster's frames are in memory at a time.
    """
    if not all(any(samples.any() for samples in speaker) for speaker in speakers):
        raise ConebenchError("Cannot learn an ensemble: one speaker's training utterances are all silent.")
    clusters = (
        speakers
        if isinstance(settings.clusters, str)
        else _cluster_utterances(speakers, analysis, settings.clusters, seed)
    )

    def sample_active_frames(recordings: Sequence[Array], count: int) -> Array:
        return _sample_frames(extract_active_frames(recordings, analysis), count, seed)

    frames_per_speaker = max(1, settings.max_frames // len(speakers))
    pooled_frames = np.hstack([sample_active_frames(speaker, frames_per_speaker) for speaker in speakers])
    independent = factorise_matrix(pooled_frames, analysis.nmf, seed)[0]
    del pooled_frames
    nmf = replace(analysis.nmf, iterations=settings.iterations, divergence=settings.divergence)
    cluster_atoms = [
        fit_cluster_atoms(sample_active_frames(cluster, settings.cluster_frames), independent, nmf)
        for cluster in clusters
    ]
    return np.stack([independent, *cluster_atoms])


def fit_cluster_atoms(frames: Array, independent: Array, nmf: Nmf) -> Array:
    """Equation 5, W_i = A_i W_SI + B_i, fitted to a cluster's frames, with unit atoms.

    A_i is a gain for each bin. B_i is what NMF then adds, starting from A_i W_SI. That
    initialization makes atom j represent the same sound in every cluster.
    """
    frames = normalize_level(frames)[0]
    activations = solve_activations(
        frames, independent, replace(nmf, iterations=INITIAL_ACTIVATION_ITERATIONS)
    )
    scaled = independent * (frames.sum(axis=1) / (independent @ activations.sum(axis=1)))[:, None]
    return normalize_columns(refine_factors(frames, scaled, activations, nmf)[0])


def _extract_recording_frames(samples: Array, analysis: Analysis) -> Array:
    magnitudes = np.abs(analysis.stft.forward(samples))
    energy = np.square(magnitudes).sum(axis=0)
    frames = analysis.stack(magnitudes)[:, energy > energy.mean() * 10 ** (-ACTIVE_RANGE_DB / 10)]
    return frames / frames.mean() if frames.size else frames


def _sample_frames(frames: Array, count: int, seed: int) -> Array:
    return frames[:, np.random.default_rng(seed).permutation(frames.shape[1])[:count]]


def _cluster_utterances(
    speakers: Sequence[Sequence[Array]], analysis: Analysis, cluster_count: int, seed: int
) -> list[list[Array]]:
    """Group the utterances by the shape of their long-term log spectrum. No group is empty."""
    from scipy.cluster.vq import kmeans, vq

    utterances = [samples for speaker in speakers for samples in speaker if samples.any()]
    if cluster_count > len(utterances):
        raise ConebenchError(
            f"Cannot make {cluster_count} clusters of {len(utterances)} training utterances."
        )
    spectra = np.array(
        [
            np.log(_extract_recording_frames(samples, analysis).mean(axis=1) + LOG_SPECTRUM_FLOOR)
            for samples in utterances
        ]
    )
    # SciPy before 1.15 has no `rng`.
    labels = vq(spectra, kmeans(spectra, cluster_count, seed=np.random.default_rng(seed))[0])[0]
    return [[utterances[index] for index in np.flatnonzero(labels == label)] for label in np.unique(labels)]
