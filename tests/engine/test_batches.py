"""Enhancers that take batches, or all channels, through `evaluate` and `run`."""

import numpy as np
import pytest

import conebench
from conebench.errors import ConebenchError
from tests.runs import write_plugin_file
from tests.scenes import generate_noise, generate_speech
from tests.trees import write_file

pytestmark = pytest.mark.usefixtures("working_directory")


def smooth_signal(noisy, rate):
    return np.convolve(noisy, [0.25, 0.5, 0.25], "same")


class BatchedSmoother:
    def __init__(self, batch_size, memory_limit=100, rejected_length=None):
        self.batch_size, self.memory_limit, self.rejected_length = batch_size, memory_limit, rejected_length
        self.batch_lengths = []

    def process_batch(self, scenes):
        lengths = [len(scene.noisy) for scene in scenes]
        self.batch_lengths.append(lengths)
        if len(scenes) > self.memory_limit:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if self.rejected_length in lengths:
            raise ValueError("unsupported length")
        return [smooth_signal(scene.noisy, scene.rate) for scene in scenes]


@pytest.fixture
def overrides(working_directory):
    """Sixteen trials of different lengths."""
    for index in range(16):
        clean = generate_speech(1 + index / 16, take=index, speaker=index % 4)
        write_file(working_directory / f"clean/{index}.wav", clean, subtype="FLOAT")
        write_file(
            working_directory / f"noisy/{index}.wav",
            clean + generate_noise(len(clean), index) / 20,
            subtype="FLOAT",
        )
    test_set = ["experiment=paired", "test_set.clean=clean", "test_set.noisy=noisy"]
    return [*test_set, "metrics=[si_sdr]", "mlflow.enabled=false", "cache=cache", "ray.workers=0"]


def evaluate_batched_and_single(enhancer, overrides):
    scores = conebench.evaluate({"batched": enhancer, "single": smooth_signal}, *overrides).scores
    return scores.pivot(index="utterance", columns="system", values="enhanced")


def test_a_batch_has_trials_of_similar_length_and_changes_no_score(overrides):
    scores = evaluate_batched_and_single(enhancer := BatchedSmoother(4), overrides)
    assert scores["batched"].tolist() == scores["single"].tolist()
    lengths = sorted(set().union(*enhancer.batch_lengths))
    expected_batches = {tuple(lengths[start : start + 4]) for start in range(0, 16, 4)}
    assert expected_batches <= set(map(tuple, enhancer.batch_lengths))


def test_a_batch_that_runs_out_of_memory_is_halved_once_for_the_run(overrides):
    scores = evaluate_batched_and_single(enhancer := BatchedSmoother(8, memory_limit=3), overrides)
    assert scores["batched"].tolist() == scores["single"].tolist()
    assert [len(batch) for batch in enhancer.batch_lengths if len(batch) > 3] == [8, 4]


def test_an_exception_in_a_batch_costs_one_trial(overrides):
    scores = evaluate_batched_and_single(BatchedSmoother(8, rejected_length=20_000), overrides)
    assert scores.index[scores["batched"] != scores["single"]].tolist() == ["4"]


def test_a_pytorch_module_may_take_batches(overrides):
    torch = pytest.importorskip("torch")

    class Smoother(torch.nn.Conv1d):
        batch_size = 4

        def forward(self, noisy):
            raise AssertionError("process_batch was not used")

        def process_batch(self, scenes):
            signals = [torch.from_numpy(scene.noisy) for scene in scenes]
            outputs = super().forward(torch.nn.utils.rnn.pad_sequence(signals, batch_first=True)[:, None])
            return [output[0, : len(signal)] for output, signal in zip(outputs, signals, strict=True)]

    module = Smoother(1, 1, 3, padding=1, bias=False)
    module.weight.data = torch.tensor([[[0.25, 0.5, 0.25]]])
    scores = evaluate_batched_and_single(module, overrides)
    assert scores["batched"].tolist() == pytest.approx(scores["single"].tolist(), abs=1e-3)


BEAMFORMERS = """
    from scipy.signal import istft, stft

    class Mvdr:
        '''Distortionless at the first microphone, with the noise estimated from the quietest frames.'''
        multichannel = True

        def __call__(self, scene):
            spectra = stft(scene.noisy.astype(float), nperseg=512)[2]
            power = (abs(spectra[0]) ** 2).sum(axis=0)
            mixture, noise = (
                np.einsum("cft,dft->fcd", part, part.conj()) / part.shape[2]
                for part in (spectra, spectra[..., power < np.quantile(power, 0.3)])
            )
            gains = np.linalg.solve(noise + 1e-12 * np.eye(2), mixture - noise)
            weights = gains[..., 0] / np.maximum(np.einsum("fcc->f", gains).real, 1)[:, None]
            return istft(np.einsum("fc,cft->ft", weights.conj(), spectra))[1][: scene.noisy.shape[1]]

    class Bypass:
        multichannel = True

        def __call__(self, scene):
            return scene.noisy
"""


@pytest.fixture
def beamformers(tmp_path):
    return [
        f"plugins={write_plugin_file(tmp_path, BEAMFORMERS, enhancers=['Mvdr', 'Bypass'])}",
        "ray.workers=0",
    ]


def test_a_beamformer_gains_on_two_real_microphones(paired_overrides, beamformers, data_directory):
    test_set = [f"test_set.{role}={data_directory}/two-microphones/{role}" for role in ("clean", "noisy")]
    scores = conebench.run(*paired_overrides, *test_set, *beamformers, "+systems.mvdr.enhancer=mvdr").scores
    assert scores["gain"].mean() > 1


def test_with_stereo_references_an_enhancer_must_return_both_channels(
    paired_overrides, beamformers, working_directory
):
    clean = np.stack([generate_speech(1.5, take=take, speaker=0) for take in (0, 1)], axis=1)
    write_file(working_directory / "stereo/clean/a.wav", clean, subtype="FLOAT")
    write_file(
        working_directory / "stereo/noisy/a.wav",
        clean + generate_noise(clean.size, 0).reshape(-1, 2) / 20,
        subtype="FLOAT",
    )
    overrides = [
        *paired_overrides,
        "test_set.clean=stereo/clean",
        "test_set.noisy=stereo/noisy",
        *beamformers,
    ]
    scores = conebench.run(*overrides, "+systems.bypass.enhancer=bypass").scores
    assert (scores["channel"].tolist(), scores["gain"].tolist()) == ([1, 2], [0, 0])
    with pytest.raises(ConebenchError, match="enhancer mvdr returns one, so it is ambiguous"):
        conebench.run(*overrides, "+systems.mvdr.enhancer=mvdr")
