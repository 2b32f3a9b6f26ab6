import numpy as np
import pytest
from scipy.optimize import nnls

from conebench.audio.files import AudioFile, load_audio
from conebench.audio.stft import Stft
from conebench.dictionaries.ensemble import EnsembleSettings, adaptation_frames, learn_ensemble
from conebench.dictionary import Analysis, Dictionary
from conebench.interfaces import Adaptation, Mixture
from conebench.numerics.nmf import Nmf
from conebench_plugins.mappings import conebench_mappings
from conebench_plugins.measures import conebench_measures


def load_speakers(data, rate, count):
    """Eight segments of four seconds from each of `count` speakers."""
    directories = sorted(path for path in (data / "speech-train").iterdir() if path.is_dir())[:count]
    joined = [
        np.concatenate([load_audio(AudioFile(path), rate) for path in sorted(directory.glob("*.flac"))])
        for directory in directories
    ]
    return [samples[: 32 * rate].reshape(8, -1) for samples in joined]


@pytest.mark.parametrize("atoms", [20, 64, 257])
def test_measures(data_directory, atoms, time_call, record_row):
    analysis = Analysis(nmf=Nmf(rank=atoms))
    (speech,) = load_speakers(data_directory, 16000, 1)
    names = ("babble", "factory1", "hfchannel", "volvo", "white")
    true_noise, *others = (
        load_audio(AudioFile(data_directory / "noise" / f"{name}.wav"), 16000)[: 12 * 16000] for name in names
    )
    noisy = speech[0] + true_noise[: speech.shape[1]] * speech[0].std() / true_noise.std()
    mixture_fields = {
        "spectrogram": analysis.features(noisy),
        "dictionary": analysis.learn([noisy], seed=0),
        "speech": analysis.learn(speech[1:], seed=0),
    }
    pool = [analysis.learn([samples], seed=0) for samples in others]

    def time_per_member(*factories):
        def measure_pool():
            mixture = Mixture(**mixture_fields)
            return [factory()(mixture, noise) for factory in factories for noise in pool]

        return time_call(measure_pool, repeats=5) / len(pool)

    rays = mixture_fields["dictionary"].cone.rays.T
    loop_seconds = time_call(lambda: [nnls(noise.cone.rays, ray) for noise in pool for ray in rays], 1) / len(
        pool
    )
    peer = ("equation 6 by scipy.optimize.nnls", loop_seconds)
    measures = conebench_measures()
    for name, factory in measures.items():
        record_row(f"{name}, {atoms} atoms, one member", time_per_member(factory), *peer)
    papers = [measures[name] for name in ("distance", "cosine", "hausdorff", "volume")]
    record_row(f"the paper's four measures, {atoms} atoms, one member", time_per_member(*papers), *peer)


def test_adaptation(data_directory, time_call, record_row):
    analysis = Analysis(Stft(rate=8000, window_ms=20), Nmf(rank=20))
    new, *others = load_speakers(data_directory, 8000, 24)
    learned = []
    learning_seconds = time_call(
        lambda: learned.extend(learn_ensemble(others, analysis, EnsembleSettings(), 0)), 1
    )
    record_row("learn an ensemble of 23 speakers", learning_seconds)
    peer = ("learn the speaker's dictionary from 32 s", time_call(lambda: analysis.learn(new, seed=0)))
    for count in (10, 50, 1000):
        adaptation = Adaptation(
            independent=Dictionary(learned[0], analysis),
            clusters=np.array(learned[1:]),
            frames=adaptation_frames(new, analysis, count, seed=0),
        )
        for name in ("lcb", "lc", "best_first"):
            mapping = conebench_mappings()[name]()
            seconds = time_call(lambda mapping=mapping, adaptation=adaptation: mapping(adaptation))
            record_row(
                f"{name} on {count} frames", seconds, *peer, note="target: 0.05" if count == 50 else ""
            )
