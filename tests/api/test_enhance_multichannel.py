"""`enhance` with an enhancer that takes all channels at once."""

import numpy as np
import pytest
import soundfile

from conebench.api.enhance import System, enhance_files
from conebench.errors import ConebenchError
from tests.scenes import generate_noise, generate_speech

RATE = 16000
PLUGIN_SOURCE = """
from dataclasses import dataclass
import numpy as np
from conebench.hooks import hookimpl

@dataclass
class Mixer:
    output: str = "mean"
    delay: int = 0
    multichannel = True
    needs = ()

    def __call__(self, scene):
        assert scene.noisy.ndim == 2 and scene.noisy.any()
        delayed = np.pad(scene.noisy, [(0, 0), (self.delay, 0)])[:, : scene.noisy.shape[1]]
        if self.output == "all" or (self.output == "varying" and delayed.shape[1] == 10 * scene.rate):
            return delayed + delayed.mean(axis=0)
        return delayed.mean(axis=0)

class InformedMixer(Mixer):
    needs = ("noise",)

@hookimpl
def conebench_enhancers():
    return {"mixer": Mixer, "informed_mixer": InformedMixer}
"""


@pytest.fixture
def plugin_path(tmp_path):
    (path := tmp_path / "mixer.py").write_text(PLUGIN_SOURCE)
    return path


def generate_recording(seconds, rate=RATE):
    speech = generate_speech(seconds, rate)
    return np.stack([speech + 0.1 * generate_noise(len(speech), seed) for seed in (1, 2)], axis=1)


def stream_recording(system, frames, rate=RATE):
    return np.concatenate(list(system.open_stream(rate).enhance_chunks([frames])))


@pytest.mark.parametrize("delay", [0, 160])
@pytest.mark.parametrize("output", ["mean", "all"])
def test_the_output_has_the_channels_that_the_enhancer_returns(plugin_path, output, delay):
    frames = generate_recording(16)
    system = System("mixer", options={"output": output, "delay": delay}, plugins=[plugin_path])
    mean = frames.mean(axis=1, keepdims=True)
    expected = mean if output == "mean" else frames + mean
    np.testing.assert_allclose(stream_recording(system, frames), expected, atol=1e-6, strict=True)


def test_silent_blocks_get_the_channel_count_of_the_others(plugin_path):
    frames = np.pad(generate_recording(2), [(20 * RATE, 20 * RATE), (0, 0)])
    output = stream_recording(System("mixer", plugins=[plugin_path]), frames)
    np.testing.assert_allclose(output, frames.mean(axis=1, keepdims=True), atol=1e-6, strict=True)


def test_a_channel_count_that_varies_between_blocks_is_an_error(plugin_path):
    system = System("mixer", options={"output": "varying"}, plugins=[plugin_path])
    with pytest.raises(ConebenchError, match="channel count changed from 2 to 1"):
        stream_recording(system, generate_recording(16))


@pytest.mark.parametrize(("output", "channel_count"), [("mean", 1), ("all", 2)])
def test_the_band_above_the_working_rate_is_kept(plugin_path, output, channel_count):
    frames = np.tile(generate_recording(2, 48000)[:, :1], 2)
    system = System(
        "informed_mixer", options={"output": output}, noise=generate_noise(48000), plugins=[plugin_path]
    )
    enhanced = stream_recording(system, frames, 48000)
    assert enhanced.shape == (len(frames), channel_count)
    high_band, expected = (np.fft.rfft(signal[:, 0])[20000:] for signal in (enhanced, frames))
    assert np.linalg.norm(high_band - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize(("output", "expected_shape"), [("mean", (RATE,)), ("all", (RATE, 2))])
def test_files_and_arrays_have_the_returned_channels(plugin_path, output, expected_shape, tmp_path):
    frames = generate_recording(1)
    soundfile.write(tmp_path / "noisy.wav", frames, RATE, "FLOAT")
    system = System("mixer", options={"output": output}, plugins=[plugin_path])
    (outcome,) = enhance_files(tmp_path / "noisy.wav", tmp_path / "enhanced.wav", system)
    assert outcome.error is None
    enhanced = soundfile.read(outcome.target, dtype="float32")[0]
    assert enhanced.shape == expected_shape
    np.testing.assert_array_equal(system(frames, RATE), enhanced, strict=True)
