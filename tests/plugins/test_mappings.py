from dataclasses import replace

import numpy as np
import pytest

from conebench.audio.stft import Stft
from conebench.interfaces import Adaptation, Analysis, Dictionary
from conebench.numerics.arrays import normalize_columns
from conebench.numerics.nmf import Nmf
from conebench_plugins.mappings import BestFirst, ClusterMean, Lc, Lcb, conebench_mappings

ANALYSIS = Analysis(Stft(rate=8000, window_ms=16, hop_ms=8, fft=128), Nmf(rank=4))
WEIGHTS = np.array([0.6, 0.0, 0.3, 0.1, 0.0])


def generate_clusters(bins=65):
    rng = np.random.default_rng(0)
    shared = rng.random((bins, 4)) ** 4 + 0.01
    return np.array(
        [normalize_columns(shared * rng.lognormal(0, 0.5, shared.shape)) for _ in WEIGHTS], np.float32
    )


CLUSTERS = generate_clusters()
TRUE_ATOMS = np.tensordot(WEIGHTS, CLUSTERS, 1)
NOISE = normalize_columns(np.linspace(1, 0.1, 65, dtype=np.float32)[:, None] ** [1, 4]).astype(np.float32)


def create_adaptation(atoms, frames=50, clusters=CLUSTERS, analysis=ANALYSIS):
    activations = np.random.default_rng(1).gamma(0.5, size=(atoms.shape[1], frames))
    independent = Dictionary(normalize_columns(clusters.mean(axis=0)), analysis)
    return Adaptation(
        independent=independent, clusters=clusters, frames=(atoms @ activations).astype(np.float32)
    )


def add_noise(adaptation, known):
    """Append half as many silent frames, then add noise to all frames."""
    frames = np.pad(adaptation.frames, ((0, 0), (0, adaptation.frames.shape[1] // 2)))
    frames += NOISE @ np.random.default_rng(2).uniform(0.4, 0.6, (2, frames.shape[1]))
    return replace(
        adaptation, frames=frames, noisy=True, noise=Dictionary(NOISE, ANALYSIS) if known else None
    )


def compute_atom_error(atoms, truth):
    return np.linalg.norm(normalize_columns(atoms) - normalize_columns(truth))


@pytest.mark.parametrize("frames", [10, 200])
@pytest.mark.parametrize("mapping", [Lc(), Lcb()])
def test_true_weights_are_recovered(mapping, frames):
    fit = mapping.fit(create_adaptation(TRUE_ATOMS, frames))
    np.testing.assert_allclose(fit.weights, WEIGHTS, atol=0.04)
    assert fit.weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(fit.atoms, np.tensordot(fit.weights, CLUSTERS, 1) + fit.bias, atol=1e-6)


@pytest.mark.parametrize("known", [True, False])
def test_true_weights_are_recovered_in_noise(known):
    noisy = add_noise(create_adaptation(TRUE_ATOMS, 100), known)
    weights_ignoring_noise = Lc().fit(replace(noisy, noisy=False, noise=None)).weights
    weights = Lc().fit(noisy).weights
    np.testing.assert_allclose(weights, WEIGHTS, atol=0.05)
    assert np.abs(weights - WEIGHTS).sum() < np.abs(weights_ignoring_noise - WEIGHTS).sum()


@pytest.mark.parametrize("cluster", range(len(CLUSTERS)))
def test_best_first_selects_the_generating_cluster(cluster):
    clean = create_adaptation(CLUSTERS[cluster])
    for adaptation in (clean, add_noise(clean, known=True), add_noise(clean, known=False)):
        assert np.array_equal(BestFirst()(adaptation), CLUSTERS[cluster])


def test_a_strong_prior_gives_the_mean_of_the_clusters():
    adaptation = create_adaptation(TRUE_ATOMS)
    np.testing.assert_allclose(Lc(weight_prior=1e7)(adaptation), ClusterMean()(adaptation), atol=1e-5)


def test_the_bias_reduces_the_error_as_the_frame_count_grows():
    truth = TRUE_ATOMS * np.random.default_rng(3).lognormal(0, 0.5, TRUE_ATOMS.shape)
    few, some, many = (
        compute_atom_error(Lcb()(create_adaptation(truth, frames)), truth) for frames in (10, 200, 3000)
    )
    unbiased = compute_atom_error(Lc()(create_adaptation(truth, 10)), truth)
    assert many < some < few < unbiased
    assert few > 0.8 * unbiased
    assert many < 0.5 * unbiased


def test_a_few_frames_suffice_to_learn_a_channel_response():
    adaptation = create_adaptation(truth := TRUE_ATOMS * np.geomspace(3, 0.3, 65)[:, None], 30)
    assert compute_atom_error(Lcb()(adaptation), truth) < 0.4 * compute_atom_error(Lc()(adaptation), truth)


@pytest.mark.parametrize("factory", conebench_mappings().values(), ids=conebench_mappings())
class TestEveryMapping:
    @pytest.mark.parametrize("case", ["one frame", "silence", "one bin", "noisy", "noisy, known"])
    def test_atoms_are_finite_and_non_negative(self, factory, case):
        clusters = CLUSTERS * (np.arange(65) < 60)[:, None]
        adaptation = create_adaptation(TRUE_ATOMS, clusters=clusters)
        adaptation = {
            "one frame": replace(adaptation, frames=adaptation.frames[:, :1]),
            "silence": replace(adaptation, frames=0 * adaptation.frames),
            "one bin": replace(adaptation, frames=adaptation.frames * (np.arange(65) == 62)[:, None]),
            "noisy": add_noise(adaptation, known=False),
            "noisy, known": add_noise(adaptation, known=True),
        }[case]
        atoms = factory()(adaptation)
        assert atoms.shape == (65, 4)
        assert np.isfinite(atoms).all()
        assert atoms.min() >= 0
        assert atoms.any(axis=0).all()

    def test_atoms_are_invariant_to_the_level_of_the_frames(self, factory):
        loud = create_adaptation(TRUE_ATOMS)
        np.testing.assert_allclose(
            factory()(replace(loud, frames=1e-4 * loud.frames)), factory()(loud), atol=1e-4
        )

    def test_stacked_frames_are_adapted_too(self, factory):
        clusters = generate_clusters(3 * 65)
        analysis = replace(ANALYSIS, nmf=Nmf(rank=4, context=3, divergence="is", sparsity=0.1))
        atoms = factory()(create_adaptation(clusters[2], clusters=clusters, analysis=analysis))
        assert compute_atom_error(atoms, clusters[2]) <= compute_atom_error(
            clusters.mean(axis=0), clusters[2]
        ) * (1 if factory is ClusterMean else 0.2)


@pytest.mark.parametrize("option", ["weight_prior", "rounds", "gain_prior", "bias_prior"])
def test_a_negative_option_is_rejected_by_name(option):
    with pytest.raises(ValueError, match=option):
        Lcb(**{option: -1})
