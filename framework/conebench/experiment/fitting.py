"""The stage that fits a trainable enhancer, and inference with the models that its fits saved."""

import io
import os
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conebench import contract
from conebench.audio.files import resample_audio
from conebench.audio.rooms import resample_response
from conebench.data.clips import Clip
from conebench.data.noises import NoiseAudio
from conebench.engine import cleanup
from conebench.engine.blobs import Blob
from conebench.engine.steps import map_over_batch
from conebench.errors import ConebenchError
from conebench.interfaces import Array, Enhancer, Scene, Trainable, Training
from conebench.plugin import Plugin
from conebench.text import escape_control_characters

MAX_MODEL_BYTES = 2 * 10**9
"""A saved model is held in memory as one array, and is sent to every worker."""
PROGRESS_INTERVAL_SECONDS = 30
PROBE_SECONDS = 2
"""The length of the noise signal whose output identifies a loaded model."""
PROBE_TOLERANCE = 1e-4
"""A relative change in that output up to this size is attributed to rounding."""


@dataclass(frozen=True)
class TrainingData:
    """The audio that one fit receives. `rate` is the sample rate of the corpora."""

    speech: list[Clip]
    noises: list[NoiseAudio]
    rooms: list[Array]
    rate: int


@map_over_batch
def fit_model(enhancer: Plugin, data: TrainingData, title: str, rate: int, seed: int) -> Array:
    """Return the model's directory as ZIP bytes. `title` names the fit, such as "noise fold 2"."""
    speech = [np.array(resample_audio(clip.load_samples(), data.rate, rate)) for clip in data.speech]
    noises = [resample_audio(noise.load_train_segment(), data.rate, rate) for noise in data.noises]
    rooms = [np.array(resample_response(response, data.rate, rate)) for response in data.rooms]
    with _report_progress(f"{enhancer.name}, {title}") as progress, _create_model_directory() as directory:
        training = Training(
            speech=speech, noises=noises, rooms=rooms, rate=rate, seed=seed, progress=progress
        )
        contract.call_fit(enhancer.create_instance, training, Path(directory))
        return _pack_directory(Path(directory))


def enhance_with_fits(
    enhancer: Plugin, fits: Sequence[Blob], scenes: list[Scene], rate: int | None
) -> list[Array]:
    """For each scene, the mean of the outputs of `fits`. Only combined specialists have several fits."""
    assert rate is not None
    models = enhancer.get_or_create("models", lambda: LoadedModels(enhancer.create_instance, rate))
    outputs = [contract.call_enhancer_batch(models.load_model(fit), scenes, rate) for fit in fits]
    return [np.mean(scene_outputs, axis=0) for scene_outputs in zip(*outputs, strict=True)]


class _LoadedModel(NamedTuple):
    model: Enhancer
    probe_output: Array
    directory: tempfile.TemporaryDirectory[str]
    """Kept for the lifetime of the model, which may read its files at any time."""


class LoadedModels:
    """The models of one enhancer that this process has loaded, by digest.

    A plugin may load every model into one global network. Loading then overwrites the earlier models with a
    fit that was trained on their test folds. If the previous model's output changes, only the latest is kept.
    """

    def __init__(self, create_instance: Callable[[], Trainable], rate: int) -> None:
        self._create_instance, self._rate = create_instance, rate
        self._models: dict[str, _LoadedModel] = {}

    def load_model(self, fit: Blob) -> Enhancer:
        if fit.digest not in self._models:
            directory = _create_model_directory()
            zipfile.ZipFile(io.BytesIO(fit.load_array())).extractall(directory.name)
            model = contract.call_load(self._create_instance(), Path(directory.name))
            if self._models and self._has_changed(next(reversed(self._models.values()))):
                self._models.clear()
            self._models[fit.digest] = _LoadedModel(model, self._enhance_test_signal(model), directory)
        return self._models[fit.digest].model

    def _has_changed(self, loaded: _LoadedModel) -> bool:
        difference = self._enhance_test_signal(loaded.model) - loaded.probe_output
        return bool(np.linalg.norm(difference) > PROBE_TOLERANCE * np.linalg.norm(loaded.probe_output))

    def _enhance_test_signal(self, model: Enhancer) -> Array:
        probe = np.random.default_rng(0).normal(0, 0.1, PROBE_SECONDS * self._rate).astype(np.float32)
        return contract.call_enhancer(model, Scene(noisy=probe, rate=self._rate), self._rate)


def _create_model_directory() -> tempfile.TemporaryDirectory[str]:
    """On a private Ray instance, use the instance's directory, which is removed even after a SIGKILL."""
    return tempfile.TemporaryDirectory(prefix="conebench-fit-", dir=os.environ.get(cleanup.INSTANCE_VARIABLE))


def _pack_directory(directory: Path) -> Array:
    """The archive has no timestamps, so that equal models have equal digests."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    byte_count = sum(path.stat().st_size for path in files)
    if byte_count > MAX_MODEL_BYTES:
        raise ConebenchError(
            f"fit() saved {byte_count / 1e9:.2f} GB, which exceeds the limit of {MAX_MODEL_BYTES / 1e9:g} GB"
        )
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in files:
            archive.writestr(zipfile.ZipInfo(path.relative_to(directory).as_posix()), path.read_bytes())
    return np.frombuffer(buffer.getvalue(), np.uint8)


@contextmanager
def _report_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Periodically print a fit's elapsed time and the last fraction passed to the yielded callback.

    Ray forwards a worker's stderr to the driver.
    """
    start_time, finished = time.monotonic(), threading.Event()
    fraction_text = ""

    def set_fraction(fraction: float) -> None:
        nonlocal fraction_text
        fraction_text = f"{fraction:.0%} after "

    def print_lines() -> None:
        while not finished.wait(PROGRESS_INTERVAL_SECONDS):
            elapsed = timedelta(seconds=round(time.monotonic() - start_time))
            line = escape_control_characters(f"fitting {title}: {fraction_text}{elapsed}")
            print(line, file=sys.stderr, flush=True)

    threading.Thread(target=print_lines, daemon=True).start()
    try:
        yield set_fraction
    finally:
        finished.set()
