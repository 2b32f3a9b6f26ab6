import numpy as np
import pytest
import scipy.optimize

from conebench.numerics.arrays import normalize_columns
from conebench.numerics.nnls import solve_nnls


def generate_atoms(kind, rng):
    base = rng.random((30, 12)) ** 4
    return {
        "plain": base,
        "signed": rng.standard_normal((30, 20)),
        "wide": rng.random((8, 40)),
        "duplicate": np.hstack([base, base[:, :5]]),
        "nearly duplicate": np.hstack([base, base + 1e-9 * rng.random(base.shape)]),
        "zero": np.hstack([np.zeros((30, 2)), base]),
        "dependent": np.hstack([base, base @ rng.random((12, 10))]),
        "spectra": rng.random((257, 257)) ** 30,
    }[kind]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "kind", ["plain", "signed", "wide", "duplicate", "nearly duplicate", "zero", "dependent", "spectra"]
)
def test_is_optimal_and_agrees_with_scipy(kind, seed):
    rng = np.random.default_rng(seed)
    a = normalize_columns(generate_atoms(kind, rng))
    inside = a @ rng.random((a.shape[1], 2))
    b = np.hstack([rng.random((len(a), 4)), rng.standard_normal((len(a), 4)), inside, 0 * inside])
    x = solve_nnls(a.T @ a, a.T @ b)
    gradient = a.T @ (a @ x - b)
    assert x.min() >= 0
    assert gradient.min() > -1e-7
    np.testing.assert_allclose(x * gradient, 0, atol=1e-7)
    expected = [scipy.optimize.nnls(a, point, maxiter=10_000)[1] for point in b.T]
    np.testing.assert_allclose(np.linalg.norm(a @ x - b, axis=0), expected, atol=1e-6)


def test_accepts_the_read_only_arrays_of_ray():
    gram, correlations = np.eye(2), np.array([[2.0], [-1.0]])
    gram.flags.writeable = correlations.flags.writeable = False
    assert solve_nnls(gram, correlations).tolist() == [[2.0], [0.0]]
