import math

import numpy as np
import pytest
from scipy.optimize import nnls

from conebench.interfaces import Analysis, Cone, Dictionary, Mixture
from conebench.numerics.arrays import normalize_columns
from conebench_plugins.measures import (
    Contrast,
    Cosine,
    Distance,
    Hausdorff,
    NoiseFloor,
    Orientation,
    Volume,
    conebench_measures,
)
from conebench_plugins.measures.hausdorff import compute_excess
from conebench_plugins.measures.volume import estimate_log_volume

E1, E2, E3 = np.eye(3)


def stack_atoms(*atoms):
    return np.column_stack(atoms)


def create_planar_rays(*degrees):
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def compute_affinity(measure, a, b, frames=None, seed=0, speech=None):
    mixture = Mixture(
        spectrogram=a if frames is None else frames,
        dictionary=Dictionary(a, Analysis()),
        speech=None if speech is None else Dictionary(speech, Analysis()),
        seed=seed,
    )
    return measure(mixture, Dictionary(b, Analysis()))


def estimate_log_fraction(atoms, samples=100_000, seed=0):
    draws = np.random.default_rng(seed).standard_exponential((atoms.shape[1], samples))
    return estimate_log_volume(Cone(atoms).rays, draws, thickness=1e-9)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("factory", conebench_measures().values(), ids=conebench_measures())
class TestEveryMeasure:
    @pytest.mark.parametrize("atoms", [1, 6, 40])
    def test_ignores_the_order_and_scale_of_atoms(self, factory, rng, atoms):
        a, b, speech = rng.random((3, 24, atoms)) ** 4
        frames = rng.random((24, 30))
        c, d, e = (w[:, rng.permutation(atoms)] * rng.uniform(0.01, 100, atoms) for w in (a, b, speech))
        assert compute_affinity(factory(), c, d, 1e-3 * frames, speech=e) == pytest.approx(
            compute_affinity(factory(), a, b, frames, speech=speech), rel=1e-4
        )

    def test_prefers_the_noise_that_is_in_the_mixture(self, factory, rng):
        slope = np.linspace(1, 0.02, 24)[:, None] ** 3
        mixture_atoms, similar, dissimilar = (
            rng.uniform(0.5, 1, (24, 8)) * tilt for tilt in (slope, slope, slope[::-1])
        )
        sign = 1 if factory.higher_is_alike else -1
        assert sign * compute_affinity(factory(), mixture_atoms, similar) > sign * compute_affinity(
            factory(), mixture_atoms, dissimilar
        )

    def test_is_finite_on_flat_cones_and_silence(self, factory):
        duplicates = stack_atoms(E1, E1, 0 * E1)
        assert math.isfinite(
            compute_affinity(factory(), duplicates, duplicates, np.zeros((3, 4)), speech=duplicates)
        )


@pytest.mark.parametrize(
    ("measure", "value"), [(Distance(), 0), (Cosine(), 1), (Hausdorff(), 0), (Orientation(), 0)]
)
def test_identical_cones_get_the_best_value(rng, measure, value):
    w = rng.random((20, 8))
    assert compute_affinity(measure, w, w) == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("measure", "value"),
    [(Distance(), 0.5), (Cosine(), 0.75**0.5), (Hausdorff(), 0.5), (Orientation(), np.pi / 6)],
)
def test_two_rays_30_degrees_apart(measure, value):
    assert compute_affinity(measure, create_planar_rays(20), create_planar_rays(50)) == pytest.approx(value)


@pytest.mark.parametrize("factory", [Distance, Cosine, Volume])
def test_the_extreme_option_ignores_redundant_atoms(rng, factory):
    a, b = rng.random((2, 12, 4))
    padded = [np.hstack([w, w @ rng.random((4, 3))]) for w in (a, b)]
    assert compute_affinity(factory(extreme=True), *padded) == pytest.approx(
        compute_affinity(factory(), a, b)
    )
    assert compute_affinity(factory(), *padded) != pytest.approx(compute_affinity(factory(), a, b))


def test_distance_runs_from_the_mixture_to_the_noise():
    assert compute_affinity(Distance(), stack_atoms(E1), stack_atoms(E1, E2)) == pytest.approx(0)
    assert compute_affinity(Distance(), stack_atoms(E1, E2), stack_atoms(E1)) == pytest.approx(0.5)


def test_distance_matches_scipy(rng):
    a, b = rng.random((2, 30, 20)) ** 4
    assert compute_affinity(Distance(), a, b) == pytest.approx(
        np.mean([nnls(b, x)[1] for x in normalize_columns(a).T])
    )


@pytest.mark.parametrize("atoms", [(5, 5), (1, 5), (5, 1), (40, 3)])
def test_cosine_pairs_points_as_the_paper_does(rng, atoms):
    a, b = (rng.random((10, count)) ** 4 for count in atoms)
    cosines, pairs = Cone(a).sample(40, 7).T @ Cone(b).sample(40, 7), []
    while cosines.size:
        row, column = np.unravel_index(cosines.argmax(), cosines.shape)
        pairs.append(cosines[row, column])
        cosines = np.delete(np.delete(cosines, row, axis=0), column, axis=1)
    assert compute_affinity(Cosine(samples=40), a, b, seed=7) == pytest.approx(np.mean(pairs))


def test_hausdorff_finds_a_maximum_between_the_rays_in_each_direction():
    a, b = Cone(stack_atoms(E1, E2)), Cone(stack_atoms(E1 + E3, E2 + E3))
    assert b.distance(a.rays) == pytest.approx(math.sqrt(1 / 2))
    assert compute_excess(a, b) == pytest.approx(math.sqrt(2 / 3))
    assert compute_excess(b, a) == pytest.approx(math.sqrt(2 / 3))


def test_hausdorff_is_the_larger_direction():
    wide, narrow = create_planar_rays(0, 80), create_planar_rays(10, 50)
    assert compute_excess(Cone(narrow), Cone(wide)) == pytest.approx(0, abs=1e-9)
    assert (
        compute_affinity(Hausdorff(), wide, narrow)
        == compute_affinity(Hausdorff(), narrow, wide)
        == pytest.approx(0.5)
    )


@pytest.mark.parametrize("seed", range(8))
def test_hausdorff_matches_a_dense_search(seed):
    rng = np.random.default_rng(seed)
    a, b = (Cone(w) for w in rng.random((2, 6, 3)) ** 3)
    searched = b.distance(normalize_columns(a.rays @ rng.dirichlet([0.3] * 3, 20_000).T)).max()
    assert compute_excess(a, b) == pytest.approx(searched, abs=1e-3)


@pytest.mark.parametrize("n", [1, 2, 5, 12])
def test_the_orthant_is_two_to_the_minus_n_of_the_ball(n):
    assert estimate_log_fraction(np.eye(n)) == pytest.approx(-n * math.log(2), abs=0.02)


@pytest.mark.parametrize("bins", [2, 7])
def test_a_60_degree_wedge_is_a_sixth_of_its_plane(bins):
    assert math.exp(
        estimate_log_fraction(np.pad(create_planar_rays(10, 70), ((0, bins - 2), (0, 0))))
    ) == pytest.approx(1 / 6, rel=2e-3)


def test_volume_matches_the_solid_angle_of_a_lopsided_cone():
    rays = normalize_columns(stack_atoms(E1, E1 + 0.2 * E2, 0.3 * E2 + E3))
    angle = 2 * math.atan2(abs(np.linalg.det(rays)), 1 + np.triu(rays.T @ rays, 1).sum())
    assert math.exp(estimate_log_fraction(rays)) == pytest.approx(angle / (4 * math.pi), rel=5e-3)


def test_256_draws_give_the_volume_of_257_unequal_rays(rng):
    # Rays e_i + v_i e_0 have the Gram matrix I + vv', so equation 10 is 2^-n sqrt(1 + v'v) E exp(-s^2 / 2),
    # where s = sum v_i |z_i|. Its density is a convolution, here tilted by exp(-20 s) to stay in range.
    v = rng.uniform(0.2, 2, 257)
    grid = np.arange(2**16) * 5e-4
    spectrum, scale = 1, 0
    for coefficient in v:
        density = (
            5e-4 * math.sqrt(2 / math.pi) / coefficient * np.exp(-((grid / coefficient) ** 2) / 2 - 20 * grid)
        )
        density[0] /= 2
        spectrum, scale = spectrum * np.fft.rfft(density / density.sum()), scale + math.log(density.sum())
    mean = np.fft.irfft(spectrum) @ np.exp(20 * grid - grid**2 / 2, where=grid < 18, out=0 * grid)
    exact = -257 * math.log(2) + math.log1p(v @ v) / 2 + scale + math.log(mean)
    assert estimate_log_fraction(np.vstack([v, np.eye(257)]), samples=256) == pytest.approx(exact, abs=0.2)


def test_the_surrogate_is_the_plain_expectation_when_rays_outnumber_bins(rng):
    rays = normalize_columns(rng.random((3, 7)) ** 3)
    mean = np.mean(np.linalg.norm(rays @ rng.dirichlet(np.ones(7), 100_000).T, axis=0) ** -3)
    expected = math.sqrt(np.linalg.det(rays @ rays.T)) * math.gamma(1.5) / (4 * math.pi**1.5) * mean
    assert math.exp(estimate_log_fraction(rays)) == pytest.approx(expected, rel=0.01)


def test_volume_is_relative_to_the_noise_unless_growth_is_false():
    a, b = stack_atoms(E3), np.vstack([create_planar_rays(0, 60), [0, 0]])
    assert math.exp(compute_affinity(Volume(samples=50_000), a, b)) == pytest.approx(1 / 2, rel=0.01)
    assert math.exp(compute_affinity(Volume(samples=50_000, growth=False), a, b)) == pytest.approx(
        1 / 12, rel=0.01
    )


def test_orientation_ignores_width():
    assert compute_affinity(
        Orientation(), create_planar_rays(40, 50), create_planar_rays(5, 85)
    ) == pytest.approx(0, abs=1e-9)


def test_noise_floor_uses_only_pauses_and_skips_digital_silence():
    frames = stack_atoms(*[9 * E2] * 6, E1 + E3, E1 + E3, *[0 * E1] * 20)
    assert compute_affinity(NoiseFloor(), stack_atoms(E2), stack_atoms(E1), frames) == pytest.approx(
        math.sqrt(1 / 2)
    )
    assert compute_affinity(
        NoiseFloor(share=1), stack_atoms(E2), stack_atoms(E1 + E3), frames
    ) == pytest.approx(6 / 8)


def test_contrast_penalises_a_noise_that_also_explains_the_speaker():
    frames = stack_atoms(*[E1] * 20, *[E1 + 9 * E2] * 20)
    for speech in (None, stack_atoms(E2, E3)):
        narrow, wide, wrong = (
            compute_affinity(Contrast(), stack_atoms(E2), noise, frames, speech=speech)
            for noise in (stack_atoms(E1), stack_atoms(E1, E2), stack_atoms(E3))
        )
        assert (narrow, wide, wrong) == pytest.approx((-0.15, 0, 0.85))


def test_contrast_projects_speech_on_the_speaker_cone():
    frames, noise = stack_atoms(*[E1] * 20, *[E1 + 9 * E2 + 9 * E3] * 20), stack_atoms(E1, E3)
    assert compute_affinity(Contrast(penalty=1), stack_atoms(E2), noise, frames) == pytest.approx(
        -math.sqrt(1 / 2)
    )
    assert compute_affinity(
        Contrast(penalty=1), stack_atoms(E2), noise, frames, speech=stack_atoms(E2)
    ) == pytest.approx(-1)


def test_contrast_whitening_attenuates_a_dominant_bin():
    frames = stack_atoms(*[100 * E1 + E2] * 8)
    plain, whitened = (
        compute_affinity(Contrast(penalty=0, whitening=power), frames, stack_atoms(E1), frames)
        for power in (0, 1)
    )
    assert plain == pytest.approx(0.01, rel=1e-3)
    assert whitened > 0.3


@pytest.mark.parametrize(
    ("factory", "option"),
    [
        (Cosine, "samples"),
        (Volume, "samples"),
        (Volume, "thickness"),
        (NoiseFloor, "share"),
        (Contrast, "penalty"),
        (Contrast, "whitening"),
    ],
)
def test_a_negative_option_is_rejected_by_name(factory, option):
    with pytest.raises(ValueError, match=option):
        factory(**{option: -1})
