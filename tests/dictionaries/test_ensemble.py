"""The ESM paper's ensemble, and the sampling of adaptation frames."""

import re
from dataclasses import replace

import numpy as np
import pytest

from conebench.audio.files import AudioFile, load_audio
from conebench.audio.stft import Stft
from conebench.dictionaries.ensemble import (
    EnsembleSettings,
    adaptation_frames,
    extract_active_frames,
    fit_cluster_atoms,
    learn_ensemble,
)
from conebench.dictionary import Analysis
from conebench.errors import ConebenchError
from conebench.numerics.arrays import normalize_columns
from conebench.numerics.nmf import Nmf
from tests.runs import ROOT
from tests.scenes import generate_speech

ANALYSIS = Analysis(Stft(rate=8000, window_ms=16, hop_ms=8, fft=128), Nmf(rank=3))
BANDS = np.array([500.0, 1500.0, 2800.0])


def generate_utterance(shift, seed):
    """Bursts of three bands of noise, shifted up by `shift` Hz."""
    rng, frequencies = np.random.default_rng(seed), np.fft.rfftfreq(800, 1 / 8000)
    shapes = np.exp(-(((frequencies - BANDS[:, None] - shift) / 250) ** 2))
    bursts = np.fft.rfft(rng.standard_normal((12, 800))) * shapes[rng.permutation(12) % 3]
    return np.fft.irfft(bursts).ravel().astype(np.float32)


def generate_speaker(shift):
    return [generate_utterance(shift, seed) for seed in range(2)]


def compute_centroids(atoms):
    return np.linspace(0, 4000, 65) @ atoms**2


def test_atom_j_is_the_same_sound_in_every_cluster_and_follows_its_speaker():
    shifts = np.array([-120, 0, 120])
    ensemble = learn_ensemble(
        [generate_speaker(shift) for shift in shifts], ANALYSIS, EnsembleSettings(), seed=0
    )
    assert (ensemble.shape, ensemble.dtype) == ((4, 65, 3), np.float32)
    assert ensemble.min() >= 0
    np.testing.assert_allclose(np.linalg.norm(ensemble, axis=1), 1, rtol=1e-5)
    order = np.argsort(compute_centroids(ensemble[0]))
    np.testing.assert_allclose(compute_centroids(ensemble[1:])[:, order], BANDS + shifts[:, None], atol=50)


def test_atoms_stay_aligned_on_real_speech(data_directory):
    analysis = Analysis(Stft(rate=8000, window_ms=20), Nmf(rank=20))
    directories = sorted(path for path in (data_directory / "speech-train").iterdir() if path.is_dir())[:8]
    speakers = [[load_audio(AudioFile(min(directory.glob("*.flac"))), 8000)] for directory in directories]
    ensemble = learn_ensemble(speakers, analysis, EnsembleSettings(), seed=0)
    nearest = (ensemble[0].T @ ensemble[1:]).argmax(axis=1)
    assert (nearest == np.arange(20)).mean() > 0.8


@pytest.mark.parametrize("divergence", ["euclidean", "kl", "is"])
def test_equation_5_recovers_a_known_gain_and_remainder(divergence):
    rng = np.random.default_rng(0)
    independent = normalize_columns(rng.random((40, 4)) ** 6 + 0.01).astype(np.float32)
    expected_atoms = normalize_columns(
        np.geomspace(2, 0.5, 40)[:, None] * independent + 0.05 * rng.random((40, 4))
    )
    atoms = fit_cluster_atoms(
        expected_atoms @ rng.gamma(0.3, size=(4, 400)), independent, Nmf(divergence=divergence)
    )
    assert np.linalg.norm(atoms - expected_atoms) < 0.3 * np.linalg.norm(independent - expected_atoms)


def test_kmeans_groups_utterances_by_spectrum_across_speakers():
    speakers = [[generate_utterance(-120, seed), 100 * generate_utterance(120, seed)] for seed in range(3)]
    ensemble = learn_ensemble(speakers, ANALYSIS, EnsembleSettings(clusters=2), seed=0)
    assert np.sort(compute_centroids(ensemble[1:]).mean(axis=1) - BANDS.mean()) == pytest.approx(
        [-120, 120], abs=40
    )


def test_more_clusters_than_utterances_are_rejected():
    with pytest.raises(ConebenchError, match="5 clusters of 4 training utterances"):
        learn_ensemble(
            [generate_speaker(0), generate_speaker(50)], ANALYSIS, EnsembleSettings(clusters=5), seed=0
        )


def test_a_silent_speaker_is_rejected():
    with pytest.raises(ConebenchError, match="silen"):
        learn_ensemble(
            [generate_speaker(0), [np.zeros(8000, np.float32)]], ANALYSIS, EnsembleSettings(), seed=0
        )


def test_the_seed_determines_the_ensemble_and_a_speakers_level_does_not():
    speakers, settings = (
        [generate_speaker(0), generate_speaker(90)],
        EnsembleSettings(max_frames=200, cluster_frames=100),
    )
    first = learn_ensemble(speakers, ANALYSIS, settings, seed=0)
    quiet = [speakers[0], [samples / 1024 for samples in speakers[1]]]
    np.testing.assert_allclose(learn_ensemble(quiet, ANALYSIS, settings, seed=0), first, atol=1e-6)
    assert not np.allclose(learn_ensemble(speakers, ANALYSIS, settings, seed=1), first)


def test_clusters_include_context_frames():
    analysis = replace(ANALYSIS, nmf=Nmf(rank=3, context=3, sparsity=0.1))
    assert learn_ensemble(
        [generate_speaker(0), generate_speaker(90)], analysis, EnsembleSettings(), 0
    ).shape == (3, 195, 3)


def test_pauses_are_not_active():
    noise = 1e-3 * np.random.default_rng(0).standard_normal(8000).astype(np.float32)
    speech = generate_utterance(0, seed=0)
    frames = extract_active_frames([np.concatenate([noise, speech, noise]), 0 * noise], ANALYSIS)
    assert frames.shape[1] == pytest.approx(len(speech) / ANALYSIS.stft.hop, abs=2)


def test_adaptation_frames_are_distinct_active_frames_and_nested():
    ten, twenty = (adaptation_frames(generate_speaker(0), ANALYSIS, count, seed=3) for count in (10, 20))
    assert np.array_equal(ten, twenty[:, :10])
    sampled_frames = set(map(tuple, twenty.T))
    assert len(sampled_frames) == 20
    assert sampled_frames < set(map(tuple, extract_active_frames(generate_speaker(0), ANALYSIS).T))


def test_more_frames_than_the_speaker_has_are_rejected():
    available = extract_active_frames(generate_speaker(0), ANALYSIS).shape[1]
    with pytest.raises(ConebenchError, match=f"1000 frames.*{available} active"):
        adaptation_frames(generate_speaker(0), ANALYSIS, 1000, seed=0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("clusters", "speakers"),
        ("clusters", 1),
        ("clusters", 2.5),
        ("iterations", 0),
        ("divergence", "l2"),
        ("max_frames", 0),
        ("cluster_frames", 0),
    ],
)
def test_an_invalid_setting_is_rejected_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        EnsembleSettings(**{name: value})


def test_the_manuals_example_runs():
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/methods.md").read_text(), re.DOTALL)
    names = {
        "speakers": [[generate_speech(1, 8000, speaker=index)] for index in range(2)],
        "enrolment": generate_speech(2, 8000, speaker=2),
    }
    exec(source, names)
    assert names["fit"].weights.sum() == pytest.approx(1)
