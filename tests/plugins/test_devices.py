"""A built-in runs on the device that it reserved, or raises. CUDA's presence is mocked."""

import importlib
import os
from unittest import mock

import pytest

from conebench.errors import ConebenchError
from conebench.interfaces import Scene, Training
from conebench_plugins.enhancers.mask_net import MaskNet
from conebench_plugins.metrics.wer import Wer
from tests.scenes import generate_noise, generate_speech

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
CUDA = "CUDAExecutionProvider"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def onnxruntime(monkeypatch):
    """A mock of onnxruntime-gpu, whose sessions run on CUDA."""
    module, calls = pytest.importorskip("onnxruntime"), mock.Mock()
    calls.get_available_providers.return_value = [CUDA]
    calls.InferenceSession.return_value.get_providers.return_value = [CUDA]
    for name in ("preload_dlls", "get_available_providers", "InferenceSession"):
        monkeypatch.setattr(module, name, getattr(calls, name))
    return calls


@pytest.fixture
def training():
    return Training(speech=[generate_speech(3)], noises=[generate_noise(48000)], rate=16000)


def create_gpu_session():
    from conebench_plugins.onnx_session import create_onnx_session

    return create_onnx_session(b"model", gpu=True)


def test_mask_net_ignores_a_gpu_that_it_did_not_reserve(torch, training, tmp_path, monkeypatch):
    from conebench_plugins.enhancers import mask_model

    loss_devices = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    importlib.reload(mask_model)  # The device must not be chosen at import either.
    monkeypatch.setattr(
        mask_model, "train_model", lambda _, losses, *__: loss_devices.append(next(losses).device)
    )
    MaskNet(steps=1).fit(training, tmp_path)
    assert loss_devices == [torch.device("cpu")]
    assert MaskNet().load(tmp_path)(Scene(noisy=generate_noise(4000), rate=16000)).shape == (4000,)


def test_mask_net_raises_if_its_gpu_is_unusable(torch, training, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ConebenchError, match="gpus=0"):
        MaskNet(steps=1, gpus=1).fit(training, tmp_path)
    with pytest.raises(ConebenchError, match="gpus=0"):
        MaskNet(gpus=1).load(tmp_path)


def test_wer_raises_if_its_gpu_is_unusable(torch, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ConebenchError, match="gpus=0"):
        Wer(model=str(tmp_path), gpus=1).transcribe(generate_noise(4000), 16000)


def test_tf32_is_disabled_on_a_gpu_and_restored(torch):
    from conebench_plugins.torch_device import disable_tf32

    with disable_tf32(torch.device("cuda")):
        assert torch.backends.cudnn.enabled
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_onnxruntime_preloads_cuda_and_uses_neither_tf32_nor_a_fallback(onnxruntime):
    create_gpu_session().disable_fallback.assert_called_once()
    assert onnxruntime.mock_calls[0] == mock.call.preload_dlls()
    assert onnxruntime.InferenceSession.call_args.kwargs == {
        "providers": [(CUDA, {"use_tf32": 0})],
        "enable_fallback": False,
    }


def test_a_session_that_lacks_cuda_raises_with_the_loader_output(onnxruntime, capsys):
    onnxruntime.preload_dlls.side_effect = lambda: print("Failed to load libcudnn.so.9")
    onnxruntime.InferenceSession.return_value.get_providers.return_value = ["CPUExecutionProvider"]
    with pytest.raises(ConebenchError, match=r"libcudnn.*gpus=0"):
        create_gpu_session()
    assert not capsys.readouterr().out


def test_a_cuda_error_is_reported_with_the_option(onnxruntime):
    onnxruntime.InferenceSession.side_effect = RuntimeError("CUDA driver version is insufficient")
    with pytest.raises(ConebenchError, match=r"driver version.*gpus=0"):
        create_gpu_session()
