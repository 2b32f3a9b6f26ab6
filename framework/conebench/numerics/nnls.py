"""Non-negative least squares for many right-hand sides, by an active set on the Gram matrix.

This is Lawson and Hanson's method. A projection onto a cone of spectra uses few of its atoms, so the
Cholesky factor of the active atoms stays small, and it is updated in place as atoms are added and removed.
"""

import numpy as np

from conebench.numerics.arrays import Array
from conebench.numerics.jit import jit

_GRADIENT_TOLERANCE = 1e-11
"""An atom is not added if its gradient is below this fraction of the largest correlation."""
_DEPENDENCE_TOLERANCE = 1e-13
"""An atom with less than this fraction of its energy outside the active atoms' span adds nothing."""


def solve_nnls(gram: Array, correlations: Array) -> Array:
    """The X >= 0 that minimises |A X - B|, given A'A (atoms x atoms) and A'B (atoms x points).

    Atoms should have similar norms, as unit atoms do. Zero, repeated and dependent atoms are allowed.
    """
    gram, targets = (np.require(a, np.float64, ["C", "W"]) for a in (gram, correlations.T))
    weights = np.zeros_like(targets)
    _solve_points(gram, targets, weights)
    return weights.T


@jit
def _solve_points(gram: Array, targets: Array, weights: Array) -> None:
    atom_count = len(gram)
    factor = np.empty((atom_count, atom_count))
    active = np.empty(atom_count, np.int64)
    forward, candidate, gradient = np.empty(atom_count), np.empty(atom_count), np.empty(atom_count)
    for point in range(len(targets)):
        target, x = targets[point], weights[point]
        size, tolerance = 0, 0.0
        for j in range(atom_count):
            gradient[j] = target[j]
            tolerance = max(tolerance, _GRADIENT_TOLERANCE * abs(target[j]))
        # The bound only guards against cycling caused by rounding.
        for _ in range(10 * atom_count + 10):
            best, steepest = -1, tolerance
            for j in range(atom_count):
                if gradient[j] > steepest:
                    best, steepest = j, gradient[j]
            if best < 0:
                break
            if not _append_atom(gram, target, factor, forward, active, size, best):
                gradient[best] = 0.0
                continue
            size = _solve_active_set(factor, forward, active, size + 1, x, candidate)
            for j in range(atom_count):
                gradient[j] = target[j]
            for i in range(size):
                row, weight = gram[active[i]], x[active[i]]
                for j in range(atom_count):
                    gradient[j] -= weight * row[j]
            for i in range(size):
                gradient[active[i]] = 0.0


@jit
def _append_atom(
    gram: Array, target: Array, factor: Array, forward: Array, active: Array, size: int, atom: int
) -> bool:
    """Grow the factor L, and `forward` = inverse(L) @ target, by one atom, if that lowers the residual."""
    row = factor[size]
    pivot, residual = gram[atom, atom], target[atom]
    for i in range(size):
        entry = gram[atom, active[i]]
        for k in range(i):
            entry -= factor[i, k] * row[k]
        row[i] = entry / factor[i, i]
        pivot -= row[i] * row[i]
        residual -= row[i] * forward[i]
    if pivot <= _DEPENDENCE_TOLERANCE * gram[atom, atom] or residual <= 0:
        return False
    row[size] = np.sqrt(pivot)
    forward[size] = residual / row[size]
    active[size] = atom
    return True


@jit
def _solve_active_set(
    factor: Array, forward: Array, active: Array, size: int, x: Array, candidate: Array
) -> int:
    """Move x to the least-squares point of the active atoms, and remove those that reach zero first."""
    while True:
        for i in range(size):
            candidate[i] = forward[i]
        for i in range(size - 1, -1, -1):
            weight = candidate[i] / factor[i, i]
            candidate[i] = weight
            for k in range(i):
                candidate[k] -= factor[i, k] * weight
        step_size, blocking_index = 1.0, -1
        for i in range(size):
            if candidate[i] < 0:
                max_step_size = x[active[i]] / (x[active[i]] - candidate[i])
                if max_step_size <= step_size:
                    step_size, blocking_index = max_step_size, i
        for i in range(size):
            x[active[i]] = max(x[active[i]] + step_size * (candidate[i] - x[active[i]]), 0.0)
        if blocking_index < 0:
            return size
        x[active[blocking_index]] = 0.0
        size -= 1
        _remove_atom(factor, forward, active, size, blocking_index)


@jit
def _remove_atom(factor: Array, forward: Array, active: Array, size: int, index: int) -> None:
    """Remove the active atom at `index`, and make the factor triangular again by Givens rotations."""
    for i in range(index, size):
        active[i] = active[i + 1]
        for k in range(i + 2):
            factor[i, k] = factor[i + 1, k]
    for i in range(index, size):
        length = np.sqrt(factor[i, i] ** 2 + factor[i, i + 1] ** 2)
        cos, sin = factor[i, i] / length, factor[i, i + 1] / length
        for k in range(i, size):
            left, right = factor[k, i], factor[k, i + 1]
            factor[k, i], factor[k, i + 1] = cos * left + sin * right, cos * right - sin * left
        left, right = forward[i], forward[i + 1]
        forward[i], forward[i + 1] = cos * left + sin * right, cos * right - sin * left
