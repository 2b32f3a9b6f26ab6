import numpy as np
import pytest
from pesq import pesq

from conebench.audio.files import load_audio, read_valid_headers
from conebench.audio.mixing import mix_at_snr
from conebench.data.corpus import find_noises, find_speech
from conebench.dictionary import Analysis
from conebench.interfaces import Scene
from conebench.numerics.nmf import Nmf
from conebench.registry import Registry
from conebench_plugins.enhancers.nmf import SupervisedNmf

RATE = 16000
REGISTRY = Registry()


def create_corpus(**options):
    speech, noises = (find(REGISTRY, "<synthetic>", "auto", options) for find in (find_speech, find_noises))
    recordings = {f"{utterance.speaker}/{utterance.name}": utterance.recording for utterance in speech}
    return recordings | {noise.name: noise.recordings[0] for noise in noises}


@pytest.fixture(scope="module")
def audio():
    return {name: load_audio(recording, RATE) for name, recording in create_corpus().items()}


def test_the_default_corpus(audio):
    assert [utterance.sex for utterance in find_speech(REGISTRY, "<synthetic>")[::12]] == list("FMFMFM")
    assert [header.frames / RATE for header in read_valid_headers(create_corpus().values())] == [2] * 72 + [
        12
    ] * 6
    assert [len(samples) / RATE for samples in audio.values()] == [2] * 72 + [12] * 6
    assert len({samples.tobytes() for samples in audio.values()}) == 78
    assert max(np.abs(samples).max() for samples in audio.values()) < 1


@pytest.mark.parametrize("seed", [0, 1])
def test_a_recording_depends_on_its_identity_and_the_seed_alone(audio, seed):
    for name, recording in reversed(
        create_corpus(speakers=2, utterances=2, noise_count=2, seed=seed).items()
    ):
        assert np.array_equal(load_audio(recording, RATE), audio[name]) == (seed == 0)


def test_pesq_rises_with_the_snr(audio):
    clean, noise = audio["voice1/take10"], audio["hiss1"][: 2 * RATE]
    mixtures = (mix_at_snr(clean=clean, noise=noise, snr_db=snr_db, rate=RATE) for snr_db in (0, 15, 30))
    assert np.diff([pesq(RATE, clean, noisy, "nb") for noisy in mixtures]).min() > 0.3


@pytest.mark.parametrize("speaker", ["voice1", "voice2"])
def test_the_true_noise_and_its_sibling_beat_the_other_families(audio, speaker):
    analysis = Analysis(nmf=Nmf(rank=24, iterations=40))
    speech = analysis.learn([audio[f"{speaker}/take{take}"] for take in range(1, 10)], 0)
    names = [name for name in audio if "/" not in name]
    pool = {name: analysis.learn([audio[name][: 3 * RATE]], 0) for name in names}
    clean = audio[f"{speaker}/take10"]
    for family in ("engine", "hiss", "whine"):
        noisy = mix_at_snr(clean=clean, noise=audio[f"{family}1"][-len(clean) :], snr_db=0, rate=RATE)
        error_db = {}
        for name, noise in pool.items():
            estimate = SupervisedNmf()(Scene(noisy=noisy, rate=RATE, speech=speech, noise=noise))
            error_db[name] = 10 * np.log10(np.sum((estimate - clean) ** 2))
        other_families_db = np.mean([error for name, error in error_db.items() if family not in name])
        assert error_db[f"{family}1"] < other_families_db - 2
        assert error_db[f"{family}2"] < other_families_db
