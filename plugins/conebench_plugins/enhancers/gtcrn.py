"""GTCRN (Rong and others, 2024), a small pretrained network, in its authors' streaming form."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conebench.downloads import Download
from conebench.fingerprint import hash_path
from conebench.interfaces import Array, Scene
from conebench_plugins.extras import require_extra
from conebench_plugins.onnx_session import create_onnx_session

COMMIT = "3862c44808dca492ea5a8a145d2dc2a1028d08c8"
WEIGHTS = Download(
    "gtcrn",
    "weights",
    f"https://raw.githubusercontent.com/Xiaobin-Rong/gtcrn/{COMMIT}/stream/onnx_models",
    {"gtcrn_simple.onnx": "b4718df6228e7bdf1a8a435cf98f838636eb2fd331acabf86ba87c5192ebcb87"},
    terms="GTCRN is by Xiaobin Rong and others, under the MIT licence: https://github.com/Xiaobin-Rong/gtcrn",
    root="gtcrn_simple.onnx",
)
HOP = 256
WINDOW = np.sqrt(np.hanning(2 * HOP + 1)[:-1]).astype(np.float32)
CACHE_SHAPES = {
    "conv_cache": (2, 1, 16, 16, 33),
    "tra_cache": (2, 3, 1, 1, 16),
    "inter_cache": (2, 1, 33, 16),
}
"""The network's state, which starts at zero and is fed back after each frame."""


@dataclass
class Gtcrn:
    """A pretrained neural baseline, which runs on onnxruntime."""

    weights: str | None = None
    """The path of gtcrn_simple.onnx. The default is the file that `conebench fetch gtcrn` downloaded."""
    gpus: float = 0.0
    rate = 16000
    trained_on: ClassVar = {"dns3": "all"}
    downloads = (WEIGHTS,)

    def __post_init__(self) -> None:
        require_extra("onnx", "onnxruntime")
        if not (weights_file := self.weights or WEIGHTS.fetched()):
            raise ValueError(
                f"no weights file was found. Run `conebench fetch gtcrn`, or set weights=PATH/{WEIGHTS.root}"
            )
        path = Path(weights_file).expanduser().absolute()
        if not path.is_file():
            raise ValueError(f"the weights file {path} does not exist")
        # Other weights would make `trained_on`, and the name in a published table, incorrect.
        if hash_path(path) != WEIGHTS.files[WEIGHTS.root]:
            raise ValueError(f"{path} is not the published {WEIGHTS.root}: its checksum differs")
        self.models = {WEIGHTS.root: path}

    @property
    def resources(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {}

    @cached_property
    def session(self) -> Any:
        return create_onnx_session(self.models[WEIGHTS.root], gpu=bool(self.gpus))

    def __call__(self, scene: Scene) -> Array:
        from scipy.fft import irfft, rfft

        padded = np.pad(scene.noisy, (HOP, HOP + -len(scene.noisy) % HOP))
        spectra = rfft(sliding_window_view(padded, len(WINDOW))[::HOP] * WINDOW).astype(np.complex64)
        caches = [np.zeros(shape, np.float32) for shape in CACHE_SHAPES.values()]
        for frame in spectra.view(np.float32).reshape(len(spectra), 1, -1, 1, 2):
            inputs = dict(zip(CACHE_SHAPES, caches, strict=True), mix=frame)
            frame[:], *caches = self.session.run(None, inputs)
        blocks = irfft(spectra) * WINDOW
        return (blocks[:-1, HOP:] + blocks[1:, :HOP]).ravel()[: len(scene.noisy)]
