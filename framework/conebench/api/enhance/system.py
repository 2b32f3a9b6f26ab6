"""An enhancer, with the user's samples of the speaker and of the noise."""

import functools
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from conebench import contract
from conebench.api import PathLike
from conebench.api.enhance.inputs import Pool, Sample, convert_to_frames, list_sample_parts, read_pool
from conebench.api.enhance.learning import DictionaryLearner
from conebench.api.enhance.stage import BlockSettings
from conebench.api.enhance.stream import RecordingStream
from conebench.engine.cores import count_allowed_cores
from conebench.engine.executors import TASKS_PER_WORKER, LocalExecutor, TaskExecutor
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array
from conebench.plugin import Plugin, PluginSet
from conebench.registry import Registry

SUPPORTED_RATES = range(4000, 384_001)
MIN_SAMPLES_PER_WORKER = 1_000_000
"""Starting a worker takes about as long as enhancing this many samples."""
_MISSING_INPUT_HINTS = {
    "clean": "the clean signal, so it runs only in experiments",
    "speech": "clean speech of the speaker",
    "noise": "a sample of the noise, or a pool",
}


class System:
    """Learns its dictionaries once, and then enhances any number of recordings.

    The default `enhancer` is `adaptive_nmf_generic`; with `speech` it is `adaptive_nmf`, and with `speech`
    and a `pool` the conic paper's `nmf`. `options` are the enhancer's. A pool is what an experiment
    takes as `noise.root`, or samples by name; `measure` picks one of them for each recording.
    """

    def __init__(
        self,
        enhancer: str | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        speech: "Sample | None" = None,
        noise: "Sample | None" = None,
        pool: "Pool | None" = None,
        measure: str | None = None,
        plugins: Iterable[PathLike] = (),
        seed: int = 0,
        workers: int | None = None,
    ) -> None:
        if noise is not None and pool is not None:
            raise ConebenchError("Give noise (a sample of the noise) or pool (a pool of noises), not both.")
        if measure is not None and pool is None:
            raise ConebenchError(f"measure={measure} picks from a pool of noises. Give a pool too.")
        if seed < 0:
            raise ConebenchError(f"seed={seed} must not be negative.")
        if workers is not None and workers < 0:
            raise ConebenchError(f"workers={workers} must not be negative.")
        self.name = enhancer or _select_default_enhancer(
            has_speech=speech is not None, has_pool=pool is not None
        )
        self._seed, self._worker_count = seed, workers
        plugin_set = PluginSet(Registry(map(Path, plugins)))
        self._enhancer = plugin_set.get("enhancer", self.name, options)
        speech_parts = () if speech is None else list_sample_parts(speech)
        noises = {} if pool is None else read_pool(pool, plugin_set.registry)
        if noise is not None:
            noises["the noise"] = list_sample_parts(noise)
        measure_plugin = None if pool is None else plugin_set.get("measure", measure or "noise_floor")
        selector = plugin_set.get("selector", "top")
        self._learner = DictionaryLearner(
            self._enhancer, speech_parts, noises, measure_plugin, selector, seed
        )
        self._declared_rate = contract.get_declared_rate(self._enhancer.driver_instance, self._enhancer.label)
        _check_inputs(self._enhancer, has_speech=bool(speech_parts), has_noise=bool(noises))

    @property
    def files(self) -> list[Path]:
        """The files of its samples."""
        return [Path(part.path) for part in self._learner.parts if hasattr(part, "path")]

    def __call__(self, noisy: Array, rate: int) -> Array:
        """The enhanced array, frames or frames x channels, in float32 on the input's scale."""
        noisy = np.asarray(noisy)
        frames = convert_to_frames(noisy, "The noisy array")
        worker_count = self.select_worker_count(frames.size)
        with closing(LocalExecutor(worker_count)) as executor:
            stream = self.open_stream(rate, executor, TASKS_PER_WORKER * worker_count)
            enhanced = np.concatenate(list(stream.enhance_chunks([frames])))
        # A multichannel enhancer may return one channel.
        return enhanced.reshape(noisy.shape) if enhanced.shape == frames.shape else enhanced[:, 0]

    def select_worker_count(self, sample_count: int) -> int:
        """By default 0 for short audio, and for a model that may itself use every core or a GPU."""
        if self._worker_count is not None:
            return self._worker_count
        worker_count = min(count_allowed_cores(), sample_count // MIN_SAMPLES_PER_WORKER)
        is_single_threaded = self._enhancer.is_trusted and not self._enhancer.resources
        return worker_count if worker_count > 1 and is_single_threaded else 0

    def open_stream(
        self, rate: int, executor: TaskExecutor | None = None, lookahead_count: int = 0
    ) -> RecordingStream:
        """A stream for one recording at `rate`. Without an `executor`, it computes in this process."""
        if rate not in SUPPORTED_RATES:
            raise ConebenchError(
                f"The rate must be from {SUPPORTED_RATES[0]} to {SUPPORTED_RATES[-1]} Hz, not {rate!r}."
            )
        rate = int(rate)
        dictionaries = self._learner.get_dictionaries(rate)
        # Without samples there are no dictionaries, and the enhancer is called as in an experiment.
        working_rate = dictionaries.analysis.stft.rate if self._learner.parts else rate
        return RecordingStream(
            self._enhancer,
            BlockSettings(rate, working_rate, self._seed, dictionaries.speech),
            functools.partial(self._learner.select_noise, dictionaries, rate),
            self._list_bandwidth_notes(rate, working_rate),
            executor or LocalExecutor(0),
            lookahead_count,
        )

    def _list_bandwidth_notes(self, rate: int, working_rate: int) -> list[str]:
        if working_rate < rate:
            nyquist_khz = working_rate / 2 / 1000
            return [
                f"above {nyquist_khz:g} kHz, the sound is not modelled: "
                "it follows the gain of the octave below"
            ]
        if (declared_rate := self._declared_rate) and declared_rate < rate:
            return [
                f"the enhancer works at {declared_rate} Hz, so nothing is left above {declared_rate // 2} Hz"
            ]
        return []


def _select_default_enhancer(*, has_speech: bool, has_pool: bool) -> str:
    if not has_speech:
        return "adaptive_nmf_generic"
    return "nmf" if has_pool else "adaptive_nmf"


def _check_inputs(enhancer: Plugin, *, has_speech: bool, has_noise: bool) -> None:
    """Raise if the enhancer lacks an input that it needs, or would ignore a sample."""
    instance = enhancer.driver_instance
    if contract.is_trainable(instance):
        raise ConebenchError(f"The {enhancer.label} has to be trained, so it runs only in experiments.")
    available_inputs = [name for name, is_given in (("speech", has_speech), ("noise", has_noise)) if is_given]
    if missing_input := contract.find_missing_input(instance, available_inputs):
        raise ConebenchError(f"The {enhancer.label} needs {_MISSING_INPUT_HINTS[missing_input]}.")
    needs = getattr(instance, "needs", ())
    if has_speech and "speech" not in needs:
        raise ConebenchError(f"The {enhancer.label} makes no use of the speaker's speech.")
    if has_noise and "noise" not in needs and not hasattr(instance, "analysis"):
        raise ConebenchError(f"The {enhancer.label} makes no use of a noise sample or a pool.")
