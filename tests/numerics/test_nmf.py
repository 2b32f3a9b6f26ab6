from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import non_negative_factorization

from conebench.dictionary import Analysis
from conebench.numerics.arrays import normalize_columns
from conebench.numerics.nmf import Nmf, factorise_matrix, refine_factors, solve_activations
from conebench_plugins.corpora import synthesis

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
BETAS = {"euclidean": 2, "kl": 1, "is": 0}


@pytest.fixture
def initial_factors():
    rng = np.random.default_rng(0)
    return rng.random((20, 50)) + 0.1, rng.random((20, 5)) + 0.1, rng.random((5, 50)) + 0.1


@pytest.fixture(scope="module")
def speech():
    return Analysis().features(*(synthesis.synthesize_speech(0, 0, take, 32000) for take in range(3)))


def compute_relative_error(estimate, reference):
    return np.linalg.norm(estimate - reference) / np.linalg.norm(reference)


@pytest.mark.parametrize("divergence", BETAS)
def test_plain_updates_match_scikit_learn(initial_factors, divergence):
    v, w, h = initial_factors
    actual = refine_factors(v, w, h, Nmf(iterations=40, solver="plain", divergence=divergence))
    options = {"init": "custom", "solver": "mu", "beta_loss": BETAS[divergence], "max_iter": 40, "tol": 0}
    expected = non_negative_factorization(v, w.copy(), h.copy(), 5, **options)
    for factor, expected_factor in zip(actual, expected[:2], strict=True):
        np.testing.assert_allclose(factor, expected_factor, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("atoms", [5, 40])
@pytest.mark.parametrize("divergence", ["euclidean", "kl"])
def test_plain_activations_match_scikit_learn(initial_factors, divergence, atoms):
    v, w = initial_factors[0], np.random.default_rng(1).random((20, atoms))
    options = {"update_H": False, "solver": "mu", "beta_loss": BETAS[divergence], "max_iter": 40, "tol": 0}
    expected = non_negative_factorization(v.T, H=w.T, n_components=atoms, **options)[0].T
    actual = solve_activations(v, w, Nmf(iterations=40, solver="plain", divergence=divergence))
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("iterations", "member_count"), [(30, 1), (100, 1), (300, 1), (100, 14)])
def test_momentum_ends_where_plain_updates_do(speech, iterations, member_count):
    rng = np.random.default_rng(0)
    noise = rng.random((257, 32 * member_count)) ** 4 * np.linspace(1, 0.1, 257)[:, None]
    w = np.hstack([factorise_matrix(speech, Nmf(rank=32), 0)[0], normalize_columns(noise)])
    v, nmf = speech[:, :200] + speech.mean(), Nmf(iterations=iterations)
    plain = w[:, :32] @ solve_activations(v, w, replace(nmf, solver="plain"))[:32]
    assert compute_relative_error(w[:, :32] @ solve_activations(v, w, nmf)[:32], plain) < 0.01


@pytest.mark.parametrize("iterations", [30, 100])
def test_momentum_learns_the_plain_dictionary(speech, iterations):
    nmf = Nmf(rank=32, iterations=iterations)
    (w, h), (plain_w, plain_h) = (
        factorise_matrix(speech, replace(nmf, solver=s), 0) for s in ("momentum", "plain")
    )
    assert (w * plain_w).sum(axis=0).mean() > 0.998
    assert compute_relative_error(w @ h, speech) == pytest.approx(
        compute_relative_error(plain_w @ plain_h, speech), rel=0.02
    )
    np.testing.assert_allclose(np.linalg.norm(w, axis=0), 1, rtol=1e-5)


@pytest.mark.parametrize("divergence", BETAS)
def test_sparsity_reduces_the_activations_at_any_level(speech, divergence):
    nmf = Nmf(rank=16, iterations=30, divergence=divergence, sparsity=0.5, solver="plain")
    w = factorise_matrix(speech, nmf, 0)[0]
    sparse = solve_activations(speech, w, nmf)
    assert sparse.sum() < 0.99 * solve_activations(speech, w, replace(nmf, sparsity=0)).sum()
    assert compute_relative_error(solve_activations(speech * 1e-6, w, nmf) * 1e6, sparse) < 1e-3


@pytest.mark.parametrize("divergence", BETAS)
def test_silence_stays_finite(initial_factors, divergence):
    v, w, _ = initial_factors
    v[:, :10] = v[:3] = 0
    nmf = Nmf(rank=5, divergence=divergence)
    assert all(np.isfinite(factor).all() for factor in factorise_matrix(v, nmf, 0))
    assert not solve_activations(0 * v, w, nmf).any()
