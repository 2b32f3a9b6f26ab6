"""The convex cone that a dictionary's atoms generate. Points are columns."""

from functools import cached_property

import numpy as np

from conebench.numerics.arrays import Array, normalize_columns
from conebench.numerics.nnls import solve_nnls


class Cone:
    """All non-negative combinations of the columns of `atoms`, bins x atoms.

    `rays` holds the non-zero atoms at unit length in a canonical order, so nothing computed from a
    cone depends on the order or the scale of its atoms.
    """

    def __init__(self, atoms: Array) -> None:
        atoms = np.asarray(atoms, np.float64)
        if atoms.ndim != 2 or not np.isfinite(atoms).all() or not atoms.any():
            raise ValueError("a cone needs a finite bins x atoms matrix with at least one non-zero atom")
        rays = normalize_columns(atoms[:, atoms.any(axis=0)])
        self.rays: Array = rays[:, np.argsort(np.sqrt(np.arange(2, len(rays) + 2)) @ rays)]

    @cached_property
    def gram(self) -> Array:
        return self.rays.T @ self.rays

    def project(self, points: Array) -> Array:
        """The nearest point of the cone to each point."""
        return self.rays @ solve_nnls(self.gram, (points.T @ self.rays).T)

    def distance(self, points: Array) -> Array:
        """The Euclidean distance from each point to the cone."""
        return np.linalg.norm(points - self.project(points), axis=0)

    def sample(self, count: int, seed: int) -> Array:
        """Unit points of the cone, whose weights on the rays are uniform on the simplex."""
        weights = np.random.default_rng(seed).standard_exponential((self.rays.shape[1], count))
        return normalize_columns(self.rays @ weights)

    def extreme(self, tolerance: float = 1e-6) -> "Cone":
        """The same cone, without the rays that lie within `tolerance` of the cone of the others."""
        is_kept = np.ones(self.rays.shape[1], bool)

        def find_redundant_rays(rays: Array) -> Array:
            # A correlation of -1 excludes a ray from the solution, so one Gram matrix serves every test.
            correlations = np.where(is_kept[:, None], self.gram[:, rays], -1)
            correlations[rays, np.arange(len(rays))] = -1
            nearest = self.rays @ solve_nnls(self.gram, correlations)
            return rays[np.linalg.norm(nearest - self.rays[:, rays], axis=0) <= tolerance]

        # Duplicate rays generate each other, so the candidates are tested again one at a time.
        for ray in find_redundant_rays(np.flatnonzero(is_kept)):
            is_kept[find_redundant_rays(np.array([ray]))] = False
        return Cone(self.rays[:, is_kept])
