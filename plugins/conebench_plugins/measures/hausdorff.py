"""The conic paper's equation 8."""

import math
from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Cone, Dictionary, Mixture
from conebench.numerics.arrays import normalize_columns

START_RAY_COUNT = 4
"""The ascent starts from this many of the farthest rays, their midpoints and the centroid."""
CONTINUED_START_COUNT = 3
"""Only this many starts, the best, continue after their first step."""
MAX_STEP_COUNT = 50
TOLERANCE = 1e-4
"""A start has converged when a step increases its distance by no more than this."""
PROJECTION_BATCH_SIZE = 32
"""Rays projected between two checks of the upper bound."""


@dataclass(frozen=True)
class Hausdorff:
    """Pompeiu-Hausdorff distance between the cones within the unit ball (equation 8). Low is alike.

    max(excess(A, B), excess(B, A)), from 0 to 1. The problem is not convex, so this is a lower bound.
    """

    higher_is_alike = False

    def __call__(self, mixture: Mixture, noise: Dictionary) -> float:
        a, b = mixture.dictionary.cone, noise.cone
        return max(compute_excess(a, b), compute_excess(b, a))


def compute_excess(a: Cone, b: Cone) -> float:
    """max d(x, B) over unit x in A, by the ascent x <- unit(P_A(x - P_B(x))), where P projects on a cone."""
    start_rays = _find_farthest_rays(a, b)
    # The ascent can stall on a ray while the maximum lies between two. A pair (i, i) is the ray itself.
    first, second = np.triu_indices(start_rays.shape[1])
    points = np.column_stack([start_rays[:, first] + start_rays[:, second], a.rays.sum(axis=1)])
    max_distance, previous_distances = 0.0, np.zeros(points.shape[1])
    for step in range(MAX_STEP_COUNT):
        points = normalize_columns(points)
        residuals = points - b.project(points)
        distances = np.linalg.norm(residuals, axis=0)
        max_distance = max(max_distance, distances.max())
        is_improving = distances > previous_distances + TOLERANCE
        if step == 1:
            is_improving[np.argsort(distances)[:-CONTINUED_START_COUNT]] = False
        if not is_improving.any():
            break
        points, previous_distances = a.project(residuals[:, is_improving]), distances[is_improving]
    return float(max_distance)


def _find_farthest_rays(a: Cone, b: Cone) -> Array:
    """The START_RAY_COUNT rays of A that are farthest from B, bins x rays.

    The distance to B's nearest ray is an upper bound, so most rays need no projection.
    """
    bounds = np.sqrt(1 - np.clip((b.rays.T @ a.rays).max(axis=0), 0, 1) ** 2)
    order, distances = np.argsort(-bounds), np.empty(0)
    for batch in np.array_split(order, math.ceil(len(order) / PROJECTION_BATCH_SIZE)):
        if len(distances) and bounds[batch[0]] <= np.sort(distances)[-START_RAY_COUNT]:
            break
        distances = np.append(distances, b.distance(a.rays[:, batch]))
    return a.rays[:, order[np.argsort(distances)[-START_RAY_COUNT:]]]
