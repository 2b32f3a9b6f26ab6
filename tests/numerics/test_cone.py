import numpy as np
import pytest
from scipy.optimize import nnls

from conebench.numerics.cone import Cone


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_orthant_clips_negative_coordinates(rng):
    points = rng.standard_normal((5, 40))
    cone = Cone(np.eye(5))
    np.testing.assert_allclose(cone.project(points), np.maximum(points, 0), atol=1e-12)
    np.testing.assert_allclose(cone.distance(points), np.linalg.norm(np.minimum(points, 0), axis=0))


@pytest.mark.parametrize("atoms", [3, 12, 30])
def test_distances_match_scipy(rng, atoms):
    w, points = rng.random((12, atoms)) ** 3, rng.standard_normal((12, 20))
    np.testing.assert_allclose(Cone(w).distance(points), [nnls(w, point)[1] for point in points.T], atol=1e-9)


def test_rays_ignore_order_scale_and_zero_atoms(rng):
    w = rng.random((9, 6))
    other = np.column_stack([w[:, rng.permutation(6)] * 10.0 ** rng.uniform(-4, 4, 6), np.zeros(9)])
    np.testing.assert_allclose(Cone(other).rays, Cone(w).rays)
    np.testing.assert_allclose(np.linalg.norm(Cone(w).rays, axis=0), 1)


def test_samples_are_seeded_unit_points_of_the_cone(rng):
    cone = Cone(rng.random((9, 4)))
    points = cone.sample(50, seed=1)
    np.testing.assert_allclose(np.linalg.norm(points, axis=0), 1)
    assert cone.distance(points).max() < 1e-7
    assert np.array_equal(points, cone.sample(50, seed=1))
    assert not np.allclose(points, cone.sample(50, seed=2))


def test_extreme_drops_inner_rays_and_all_but_one_duplicate(rng):
    w = rng.random((10, 5))
    padded = np.hstack([w, w @ rng.random((5, 7)), w[:, :2], 3 * w[:, :1]])
    np.testing.assert_allclose(Cone(padded).extreme().rays, Cone(w).rays)


def test_extreme_keeps_more_rays_than_dimensions():
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    assert Cone(np.array([2 + np.cos(angles), 2 + np.sin(angles), np.ones(8)])).extreme().rays.shape == (3, 8)


def test_extreme_keeps_a_single_ray():
    assert Cone(np.ones((3, 2))).extreme().rays.shape == (3, 1)


@pytest.mark.parametrize("atoms", [np.zeros((3, 2)), np.ones(3), np.ones((3, 0)), np.full((3, 2), np.nan)])
def test_a_matrix_that_defines_no_cone_is_rejected(atoms):
    with pytest.raises(ValueError, match="a cone needs"):
        Cone(atoms)
