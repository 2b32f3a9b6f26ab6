import functools
import subprocess
import sys

import numpy as np
import pytest

from conebench.audio.mixing import mix_at_snr
from conebench.errors import ConebenchError
from conebench.interfaces import Scene, Training
from conebench_plugins.enhancers.mask_net import MaskNet
from tests.scenes import generate_noise, generate_speech, measure_snr

torch = pytest.importorskip("torch")


def fit_enhancer(directory, steps, rate=16000, level=1.0, **training_options):
    speech = [level * generate_speech(3, rate, speaker=speaker) for speaker in (1, 2)]
    MaskNet(steps).fit(
        Training(speech=speech, noises=[generate_noise(3 * rate, 1)], rate=rate, **training_options),
        directory,
    )
    return MaskNet().load(directory)


def generate_mixture(rate=16000):
    clean = generate_speech(2, rate)
    return mix_at_snr(clean=clean, noise=generate_noise(len(clean)), snr_db=0, rate=rate), clean


@pytest.fixture(scope="module")
def get_model(tmp_path_factory):
    """Fits one model for each rate, which the tests share."""
    return functools.cache(lambda rate: fit_enhancer(tmp_path_factory.mktemp("fit"), 40, rate))


@pytest.fixture(scope="module")
def enhance(get_model):
    model = get_model(16000)
    return lambda noisy, rate=16000: model(Scene(noisy=noisy, rate=rate))


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_fitted_model_enhances_an_unseen_speaker_at_any_rate(get_model, rate):
    noisy, clean = generate_mixture(rate)
    assert measure_snr(clean, get_model(rate)(Scene(noisy=noisy, rate=rate))) > 6


def test_a_model_works_at_a_rate_other_than_its_training_rate(enhance):
    noisy, clean = generate_mixture(48000)
    assert measure_snr(clean, enhance(noisy, 48000)) > 6


def test_a_fit_depends_only_on_its_seed_and_preserves_the_global_generator(tmp_path):
    outputs = []
    for index, seed in enumerate((1, 1, 2)):
        before = torch.manual_seed(index).get_state()
        outputs.append(fit_enhancer(tmp_path, 3, seed=seed)(Scene(noisy=generate_mixture()[0], rate=16000)))
        assert torch.equal(torch.get_rng_state(), before)
    assert np.array_equal(outputs[0], outputs[1])
    assert not np.allclose(outputs[0], outputs[2], atol=1e-4)


def test_a_fit_is_invariant_to_the_training_level(tmp_path):
    scene = Scene(noisy=generate_mixture()[0], rate=16000)
    assert measure_snr(*(fit_enhancer(tmp_path, 3, level=level)(scene) for level in (1.0, 1e-3))) > 30


@pytest.mark.parametrize("level", [1e-6, 32767.0])
def test_the_output_scales_with_the_input_level(enhance, level):
    noisy = generate_mixture()[0]
    assert measure_snr(enhance(noisy), enhance(noisy * level) / level) > 60


@pytest.mark.parametrize("length", [1, 100, 129, 20011, 60 * 16000])
def test_the_length_is_preserved(enhance, length):
    output = enhance(generate_noise(length))
    assert output.shape == (length,)
    assert np.isfinite(output).all()


def test_digital_silence_stays_silent_and_does_not_bias_the_mask(enhance):
    noisy, clean = generate_mixture()
    assert not enhance(np.zeros(4000, np.float32)).any()
    padded = enhance(np.pad(noisy, (0, 64000)))[: len(noisy)]
    assert measure_snr(clean, padded) == pytest.approx(measure_snr(clean, enhance(noisy)), abs=0.5)


def test_fit_reports_its_progress(tmp_path):
    fractions = []
    fit_enhancer(tmp_path, 4, progress=fractions.append)
    assert fractions == [0.25, 0.5, 0.75, 1]


def test_options():
    assert (MaskNet().resources, MaskNet(gpus=0.5).resources) == ({}, {"GPU": 0.5})
    with pytest.raises(ValueError, match="steps must be at least 1"):
        MaskNet(steps=0)


def test_without_pytorch_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ConebenchError, match=r"pip install '\.\[torch\]'"):
        MaskNet()


def test_listing_and_setting_up_import_no_extra():
    code = (
        "import sys; from conebench.registry import Registry;"
        "Registry().find('enhancer', 'mask_net').create();"
        "assert not {'torch', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
