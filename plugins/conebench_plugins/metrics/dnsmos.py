"""DNSMOS P.835 and P.808 (Reddy, Gopal and Cutler, 2021 and 2022), on the models in Microsoft's `speechmos`.

A clip is resampled to 16 kHz and doubled until it lasts 9.01 s. Its score is the mean over windows of that
length, 1 s apart.
"""

import functools
import importlib.util
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from conebench.audio.files import resample_audio
from conebench.interfaces import Array, Pair, Score
from conebench_plugins.extras import require_extra
from conebench_plugins.metrics.validation import require_min_duration, require_nonsilent_estimate

RATE = 16000
WINDOW_SECONDS = 9.01
WINDOW_LENGTH = int(WINDOW_SECONDS * RATE)

Network = Callable[[Iterable[tuple[int, Array]]], Iterator[Array]]
"""Maps windows, each with its start index, to their outputs."""


@dataclass(frozen=True)
class Dnsmos:
    """The base class. Each model has its own module, so that its cache key has only its own libraries."""

    gpus: float = 0.0

    unit = "MOS"
    # The calibration can take a score a little below 1.
    bounds = (0.0, 5.0)
    higher_is_better = True
    needs = ()
    model: ClassVar[str]
    output_index = 0
    calibration: ClassVar[tuple[float, ...]] = (1, 0)
    """The published polynomial from the network's output to the listening scale, highest power first."""

    def __post_init__(self) -> None:
        require_extra("dnsmos", "speechmos", "onnx", "onnxruntime")

    @property
    def resources(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {}

    @property
    def models(self) -> dict[str, Path]:
        return {f"speechmos/{self.model}": _get_model_path(self.model)}

    @staticmethod
    def load_network(path: Path, gpu: bool) -> Network:
        raise NotImplementedError

    def __call__(self, pair: Pair) -> Score:
        require_min_duration(pair, seconds=0.1)
        require_nonsilent_estimate(pair)
        outputs, note = pair.shared(_run_model, self.load_network, self.model, bool(self.gpus))
        return Score(float(np.polyval(self.calibration, outputs[:, self.output_index]).mean()), note=note)


def _run_model(
    pair: Pair, load_network: Callable[[Path, bool], Network], model: str, gpu: bool
) -> tuple[Array, str | None]:
    """The network's outputs, windows x outputs, and a note on how the clip was treated."""
    samples, notes = pair.estimate, []
    if (peak := np.abs(samples).max()) > 1:
        samples = samples / peak
        notes.append("the signal's peak exceeds full scale, so it was scaled down for DNSMOS")
    if pair.rate != RATE:
        # Microsoft's script calls librosa.resample, which is soxr with the length rounded up.
        length = math.ceil(len(samples) * (RATE / pair.rate))
        samples = np.pad(resample_audio(samples, pair.rate, RATE), (0, 1))[:length]
        notes.append(f"for DNSMOS, audio at {pair.rate} Hz was resampled to {RATE} Hz")
    is_repeated = len(samples) < WINDOW_LENGTH
    while len(samples) < WINDOW_LENGTH:
        samples = np.tile(samples, 2)
    seconds = range(max(len(samples) // RATE - int(WINDOW_SECONDS), 1))
    # Microsoft's code drops each window that rounding leaves a sample short, as published scores do.
    starts = [
        second * RATE
        for second in seconds
        if int((second + WINDOW_SECONDS) * RATE) - second * RATE >= WINDOW_LENGTH
    ]
    if len(starts) < len(seconds) and not is_repeated:
        notes.append("DNSMOS skips some windows of a recording this long, as speechmos does")
    network = _get_network(load_network, model, gpu)
    outputs = network((start, samples[start : start + WINDOW_LENGTH]) for start in starts)
    return np.array(list(outputs), float), "; ".join(notes) or None


@functools.cache
def _get_network(load_network: Callable[[Path, bool], Network], model: str, gpu: bool) -> Network:
    return load_network(_get_model_path(model), gpu)


def _get_model_path(model: str) -> Path:
    package: Any = importlib.util.find_spec("speechmos")
    return Path(package.origin).with_name("dnsmos_models") / model
