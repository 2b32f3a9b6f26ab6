"""Pretrained ONNX models: the built-in GTCRN, and DTLN as a user would wrap it."""

import os
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import conebench
from conebench.cli import main
from conebench.errors import ConebenchError
from conebench.interfaces import Scene
from conebench.registry import Registry
from conebench_plugins.enhancers.gtcrn import Gtcrn
from tests.runs import write_plugin_file
from tests.scenes import generate_noise

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")

DTLN = """
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

class Delayed:
    rate = 16000

    def __init__(self, model_directory: str):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        paths = [f"{model_directory}/dtln_model_{k}.onnx" for k in (1, 2)]
        self.stages = [onnxruntime.InferenceSession(path, options) for path in paths]

    def __call__(self, scene):
        return self.stream(scene.noisy)

    def stream(self, noisy):
        padded = np.pad(noisy, (384, 128))
        output = np.zeros(len(noisy) + 512, np.float32)
        first = second = np.zeros((1, 2, 128, 2), np.float32)
        for start in range(0, len(noisy), 128):
            spectrum = np.fft.rfft(padded[None, None, start : start + 512])
            mask, first = self.stages[0].run(None, {"input_2": abs(spectrum).astype("f"), "input_3": first})
            block = np.fft.irfft(spectrum * mask).astype("f")
            block, second = self.stages[1].run(None, {"input_4": block, "input_5": second})
            output[start : start + 512] += block.ravel()
        return output[: len(noisy)]

class Compensated(Delayed):
    def __call__(self, scene):
        return self.stream(np.pad(scene.noisy, (0, 384)))[384:]
"""


@pytest.fixture(autouse=True)
def empty_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def weights(data_directory):
    return str(data_directory / "models" / "gtcrn_simple.onnx")


@pytest.fixture
def voicebank(data_directory, working_directory):
    directory_overrides = [
        f"test_set.{role}={data_directory / 'voicebank' / role}" for role in ("clean", "noisy")
    ]
    return [
        "experiment=paired",
        *directory_overrides,
        "mlflow.enabled=false",
        "ray.workers=1",
        f"cache={working_directory}/cache",
    ]


def test_gtcrn_matches_its_expected_means_on_voicebank(voicebank, weights):
    system = f"+systems.gtcrn.enhancer={{name:gtcrn,weights:'{weights}'}}"
    run = conebench.run(*voicebank, system, "metrics=[pesq_wb,stoi,si_sdr]")
    means = run.summary().set_index("metric")["enhanced"].to_dict()
    assert means == pytest.approx({"pesq_wb": 2.696, "stoi": 0.939, "si_sdr": 14.04}, abs=0.01)
    assert set(run.scores["delay"]) == {0}
    assert "dns3" in run.systems["gtcrn"]["trained_on"]


def test_dtln_scores_the_same_with_and_without_delay_compensation(
    voicebank, data_directory, working_directory
):
    systems = [
        f"+systems.{name}.enhancer={{name:{name},model_directory:'{data_directory / 'models'}'}}"
        for name in ("delayed", "compensated")
    ]
    plugin = write_plugin_file(working_directory, DTLN, enhancers=["Delayed", "Compensated"])
    for role in ("clean", "noisy"):
        (working_directory / role).mkdir()
        for path in sorted((data_directory / "voicebank" / role).iterdir())[:4]:
            shutil.copy(path, working_directory / role)
    subset = ["test_set.clean=clean", "test_set.noisy=noisy"]
    run = conebench.run(*voicebank, *subset, f"plugins={plugin}", *systems, "metrics=[pesq_wb]")
    delays = run.scores.groupby("system", observed=True)["delay"].agg(set)
    assert (delays["delayed"], delays["compensated"]) == ({384}, {0})
    means = run.summary().set_index("system")
    assert means.loc["delayed", "enhanced"] == pytest.approx(means.loc["compensated", "enhanced"], abs=0.03)
    assert means.loc["delayed", "enhanced"] > means.loc["delayed", "noisy"]


def test_fetched_weights_are_used_and_declared_in_models(data_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=data_directory / "models")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        status = main(["fetch", "gtcrn", "--mirror", f"http://127.0.0.1:{server.server_port}"])
        server.shutdown()
    assert status == 0
    assert "MIT" in capsys.readouterr().out
    gtcrn, noise = Gtcrn(), generate_noise(16000)
    assert list(gtcrn.models.values()) == [tmp_path / "data/conebench/corpora/gtcrn/gtcrn_simple.onnx"]
    assert gtcrn(Scene(noisy=noise, rate=16000)).std() < 0.3 * noise.std()


def test_without_weights_the_message_names_fetch_and_the_option():
    with pytest.raises(ConebenchError, match=r"conebench fetch gtcrn.*weights="):
        Registry().find("enhancer", "gtcrn").create()


def test_without_onnxruntime_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConebenchError, match=r"pip install '\.\[onnx\]'"):
        Gtcrn()


def test_an_invalid_weights_file_is_rejected_by_the_constructor(tmp_path):
    (tmp_path / "page.onnx").write_text("<html>")
    for name, cause in [
        ("page.onnx", "page.onnx is not the published"),
        ("missing.onnx", "missing.onnx does not exist"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Gtcrn(str(tmp_path / name))


def test_a_relative_path_survives_a_change_of_working_directory(weights, working_directory, monkeypatch):
    shutil.copy(weights, "my (é) model.onnx")
    gtcrn = Gtcrn("my (é) model.onnx")
    monkeypatch.chdir(working_directory.parent)
    assert gtcrn.session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize(("thread_limit", "expected_thread_count"), [("1", 1), ("2,1", 2), ("", 0)])
def test_the_session_is_created_once_with_the_thread_limit(
    weights, monkeypatch, thread_limit, expected_thread_count
):
    gtcrn = Gtcrn(weights)
    monkeypatch.setenv("OMP_NUM_THREADS", thread_limit)
    assert gtcrn.session is gtcrn.session
    assert gtcrn.session.get_session_options().intra_op_num_threads == expected_thread_count


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is available"
)
def test_an_unusable_gpu_raises(weights):
    gtcrn = Gtcrn(weights, gpus=0.5)
    assert (gtcrn.resources, Gtcrn(weights).resources) == ({"GPU": 0.5}, {})
    with pytest.raises(ConebenchError, match="onnxruntime-gpu"):
        gtcrn(Scene(noisy=generate_noise(512), rate=16000))


def test_the_length_is_preserved_and_calls_share_no_state(weights):
    gtcrn = Gtcrn(weights)
    for length in (1, 255, 256, 257, 4000):
        first, second = (gtcrn(Scene(noisy=generate_noise(length), rate=16000)) for _ in range(2))
        assert first.shape == (length,)
        np.testing.assert_array_equal(first, second)
    assert not gtcrn(Scene(noisy=np.zeros(4000, np.float32), rate=16000)).any()
