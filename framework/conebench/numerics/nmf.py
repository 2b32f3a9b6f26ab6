"""Non-negative matrix factorisation, V ~ W H, by multiplicative updates in float32.

V is bins x frames, W bins x atoms and H atoms x frames. With as many atoms as bins the exact
optimum separates nothing, so stopping early is part of the method: `iterations` always counts plain
updates, and the `momentum` solver reaches the same point in fewer steps (see `momentum.py`).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from conebench.numerics.arrays import Array, normalize_columns
from conebench.numerics.momentum import (
    BOTH_FACTORS,
    FLOOR,
    ONE_FACTOR,
    Iterate,
    ScheduleShape,
    Update,
    build_schedule,
)

Divergence = Literal["euclidean", "kl", "is"]
MAX_GRAM_RATIO = 1.5
"""With more atoms for each bin, `w.T @ (w @ h)` is cheaper than multiplying by the Gram matrix."""


@dataclass(frozen=True)
class Nmf:
    """How dictionaries are learned and applied. The defaults are the conic paper's."""

    rank: int = 257
    iterations: int = 100
    solver: Literal["momentum", "plain"] = "momentum"
    divergence: Divergence = "euclidean"
    sparsity: float = 0.0
    """L1 weight on the activations, for unit atoms and a spectrogram whose mean is 1."""
    context: int = 1
    """Frames stacked into each column."""
    context_step: int = 2
    """Hops between stacked frames."""
    mask: Literal["none", "wiener"] = "none"
    """What the `nmf` enhancer returns: the speech model itself, or the mixture filtered by it."""

    def __post_init__(self) -> None:
        for name in ("rank", "iterations", "context", "context_step"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")
        if self.context % 2 == 0:
            raise ValueError("context must be odd, so that it centres on a frame")
        if not self.sparsity >= 0:
            raise ValueError("sparsity must not be negative")


def compute_quotient(v: Array, model: Array) -> Array:
    """V over its model, which it overwrites: the negative part of the KL divergence's gradient."""
    quotient: Array = np.divide(v, np.maximum(model, FLOOR, out=model), out=model)
    return quotient


def solve_activations(v: Array, w: Array, nmf: Nmf, *, sparse_atoms: int | None = None) -> Array:
    """H for a fixed W, from a flat start. Sparsity applies to the first `sparse_atoms` (default: all)."""
    v, level = normalize_level(v)
    w = np.ascontiguousarray(w, dtype=np.float32)
    bin_count, atom_count = w.shape
    penalty = np.zeros((atom_count, 1), np.float32)
    penalty[:sparse_atoms] = nmf.sparsity
    h = Iterate(np.full((atom_count, v.shape[1]), atom_count**-0.5, np.float32))
    numerator = w.T @ v
    gram = w.T @ w if nmf.divergence == "euclidean" and atom_count < MAX_GRAM_RATIO * bin_count else None
    for index, step in enumerate(_build_updates(nmf, ONE_FACTOR)):
        if nmf.divergence != "euclidean":
            numerator, denominator = _compute_gradient(v, w, h.extrapolated, nmf.divergence)
        elif index == 0:  # The frames of a flat start are identical.
            denominator = np.repeat(w.T @ (w @ h.extrapolated[:, :1]), v.shape[1], axis=1)
        else:
            denominator = w.T @ (w @ h.extrapolated) if gram is None else gram @ h.extrapolated
        penalized = denominator + penalty if nmf.sparsity else denominator
        h.update(*_damp_gradient(numerator, penalized, nmf.divergence), step)
    return h.value * np.float32(level)


def factorise_matrix(v: Array, nmf: Nmf, seed: int) -> tuple[Array, Array]:
    """W, with unit atoms, and H, from a seeded random start."""
    v, level = normalize_level(v)
    rng = np.random.default_rng(seed)
    w = np.abs(rng.standard_normal((v.shape[0], nmf.rank), np.float32)) * nmf.rank**-0.5
    h = np.abs(rng.standard_normal((nmf.rank, v.shape[1]), np.float32)) * nmf.rank**-0.5
    w, h = refine_factors(v, w, h, nmf)
    return normalize_columns(w), h * (np.linalg.norm(w, axis=0) * np.float32(level))[:, None]


def refine_factors(v: Array, w: Array, h: Array, nmf: Nmf) -> tuple[Array, Array]:
    """Update W and H in turn from the given start, W first."""
    v = np.ascontiguousarray(v, dtype=np.float32)
    if nmf.sparsity:
        w, h = normalize_columns(w), h * np.linalg.norm(w, axis=0)[:, None]
    atoms, activations = Iterate(w.T), Iterate(h)
    for step in _build_updates(nmf, BOTH_FACTORS):
        numerator, denominator = _compute_gradient(
            v.T, activations.value.T, atoms.extrapolated, nmf.divergence
        )
        if nmf.sparsity:
            # The gradient on the unit sphere: otherwise atoms grow until the penalty vanishes.
            radial_numerator, radial_denominator = (
                (atoms.extrapolated * part).sum(1, keepdims=True) for part in (numerator, denominator)
            )
            numerator, denominator = (
                numerator + atoms.extrapolated * radial_denominator,
                denominator + atoms.extrapolated * radial_numerator,
            )
        atoms.update(*_damp_gradient(numerator, denominator, nmf.divergence), step)
        if nmf.sparsity:
            atoms.normalize_rows()
        numerator, denominator = _compute_gradient(v, atoms.value.T, activations.extrapolated, nmf.divergence)
        penalized = denominator + nmf.sparsity if nmf.sparsity else denominator
        activations.update(*_damp_gradient(numerator, penalized, nmf.divergence), step)
    return np.ascontiguousarray(atoms.value.T), activations.value


def normalize_level(v: Array) -> tuple[Array, float]:
    """V in float32 with a mean of 1, and the mean it had: floors and penalties then ignore the level."""
    level = float(v.mean(dtype=np.float64))
    return np.ascontiguousarray(np.maximum(v / (level or 1), FLOOR), dtype=np.float32), level


def _build_updates(nmf: Nmf, shape: ScheduleShape) -> tuple[Update, ...]:
    """Momentum is known to reproduce plain updates only for the Euclidean loss without a penalty."""
    is_accelerated = nmf.solver == "momentum" and nmf.divergence == "euclidean" and not nmf.sparsity
    return build_schedule(nmf.iterations, shape if is_accelerated else None)


def _compute_gradient(v: Array, fixed: Array, free: Array, divergence: Divergence) -> tuple[Array, Array]:
    """Both parts of the gradient with respect to `free`, where V ~ fixed @ free.

    A multiplicative update multiplies `free` by the ratio of the negative part to the positive one.
    """
    if divergence == "euclidean":
        return fixed.T @ v, (fixed.T @ fixed) @ free
    model = fixed @ free
    if divergence == "kl":
        return fixed.T @ compute_quotient(v, model), np.repeat(
            fixed.sum(axis=0)[:, None], free.shape[1], axis=1
        )
    model = np.maximum(model, FLOOR)
    return fixed.T @ (v / model**2), fixed.T @ (1 / model)


def _damp_gradient(numerator: Array, denominator: Array, divergence: Divergence) -> tuple[Array, Array]:
    """Itakura-Saito is guaranteed to decrease only with the square root of the ratio."""
    return (np.sqrt(numerator), np.sqrt(denominator)) if divergence == "is" else (numerator, denominator)
