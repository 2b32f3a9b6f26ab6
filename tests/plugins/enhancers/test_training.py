import subprocess
import sys

import numpy as np
import pytest
import soundfile

from conebench_plugins.enhancers import gain_network, shipped
from conebench_plugins.enhancers.training import noises
from conebench_plugins.enhancers.training.__main__ import main
from conebench_plugins.enhancers.training.examples import (
    SpeakerSplit,
    generate_examples,
    suppress_noise_floor,
)
from tests.scenes import generate_noise, generate_speech, measure_snr


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def torch_network(torch):
    from conebench_plugins.enhancers.training import torch_network

    return torch_network


@pytest.fixture
def speech(tmp_path):
    for speaker in range(2):
        (tmp_path / str(speaker)).mkdir()
        soundfile.write(tmp_path / str(speaker) / "a.wav", generate_speech(2, speaker=speaker), 16000)
    return str(tmp_path)


@pytest.mark.parametrize("frames", [1, 5, 70])
def test_pytorch_and_numpy_give_the_same_logits(torch, torch_network, frames):
    layers = shipped.load_model().layers
    features = np.random.default_rng(0).standard_normal(
        (2, frames, gain_network.BAND_COUNT * gain_network.FEATURE_COUNT), "f"
    )
    logits = torch_network.convert_to_torch(layers)(torch.from_numpy(features)).detach().numpy()
    np.testing.assert_allclose(logits, gain_network.compute_logits(layers, features), atol=1e-3)
    assert logits.std() > 0.1


@pytest.mark.parametrize("bfloat16", [False, True])
def test_trained_parameters_are_copied_to_the_numpy_layers(torch_network, bfloat16):
    rng, generic = np.random.default_rng(1), shipped.load_model().generic
    voices = [
        SpeakerSplit(speaker, noises.normalise_power(generate_speech(3, speaker=speaker)), generic)
        for speaker in range(2)
    ]
    batch = [part[None, :32] for part in generate_examples(rng, voices, generic)[1]]
    features, targets, weights = (part.astype(np.float32) for part in batch)

    def compute_loss(layers):
        return np.mean(
            weights
            * (gain_network.apply_sigmoid(gain_network.compute_logits(layers, features)) - targets) ** 2
        )

    trained = torch_network.fit_network([batch] * 20, 20, lambda share: None, bfloat16=bfloat16)
    assert compute_loss(trained) < compute_loss(gain_network.build_network()) / 2


def test_noise_floor_suppression_preserves_speech():
    clean = np.r_[np.zeros(16000, np.float32), noises.normalise_power(generate_speech(3))]
    recorded = clean + 0.03 * generate_noise(len(clean))
    target = suppress_noise_floor(recorded)
    assert target[:15000].std() < recorded[:15000].std() / 3
    assert measure_snr(clean, target) > measure_snr(clean, recorded)
    assert measure_snr(clean, suppress_noise_floor(clean)) > 60


def test_synthetic_noises_are_finite_and_at_unit_power():
    rng, voices = np.random.default_rng(0), [generate_speech(1)]
    for _ in range(60):
        assert np.square(noises.draw_noise(rng, 24000, voices)).mean() == pytest.approx(1, rel=1e-3)


def test_the_command_writes_a_model_and_leaves_the_installed_one(torch, speech, tmp_path, monkeypatch):
    installed = shipped.PATH.read_bytes()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "adaptive_nmf.npz").write_text("an earlier model")
    main([speech, "--steps", "2", "--overwrite"])
    assert shipped.PATH.read_bytes() == installed
    model = shipped.load_model(tmp_path / "adaptive_nmf.npz")
    assert model.generic.atoms.shape == shipped.load_model().generic.atoms.shape
    for trained, start in zip(
        *map(gain_network.iter_parameters, (model.layers, gain_network.build_network())), strict=True
    ):
        assert 0 < np.abs(trained - start).max() < 0.03


@pytest.mark.parametrize(
    ("output", "message"),
    [(shipped.PATH, "--overwrite"), ("0", "is a directory"), ("0/a.wav/model.npz", "a.wav")],
)
def test_an_invalid_output_path_is_rejected_before_training(torch, speech, tmp_path, output, message):
    with pytest.raises(SystemExit, match=message):
        main([str(tmp_path / "no speech here"), "--output", str(tmp_path / output)])


def test_fewer_than_two_speakers_are_rejected(torch, tmp_path):
    with pytest.raises(SystemExit, match="two or more speakers"):
        main([str(tmp_path), "--output", str(tmp_path / "model.npz")])


def test_without_pytorch_enhancing_works_and_training_says_how_to_install_it(speech):
    script = """
import sys

class NoTorch:
    def find_spec(self, name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, NoTorch())
import numpy as np
from conebench.interfaces import Scene
from conebench_plugins.enhancers.adaptive_nmf import AdaptiveNmfGeneric
from conebench_plugins.enhancers.training.__main__ import main

noise = np.random.default_rng(0).standard_normal(16000, "f")
print(AdaptiveNmfGeneric()(Scene(noisy=noise, rate=16000)).std())
sys.modules["torch"] = None
main(sys.argv[1:])
"""
    result = subprocess.run([sys.executable, "-c", script, speech], capture_output=True, text=True)
    assert float(result.stdout) < 0.3
    assert result.returncode == 1
    assert result.stderr == "Training needs PyTorch. Install it with: pip install '.[torch]'\n"
