"""Learning dictionaries from the user's samples, and selecting a noise from a pool."""

import math
import threading
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from conebench import contract
from conebench.api.enhance.inputs import SampleParts, load_sample
from conebench.audio.files import read_valid_header, resample_audio
from conebench.audio.stft import Stft
from conebench.dictionaries.selection import NoiseSelection
from conebench.dictionary import Analysis, Dictionary
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array
from conebench.plugin import Plugin

MAX_DICTIONARY_RATE = 16000
"""Dictionaries are learned at this rate, or at the recording's if that is lower."""
FFT_SIZE = 512
"""At rates up to `MAX_DICTIONARY_RATE`."""


class LearnedDictionaries(NamedTuple):
    analysis: Analysis
    speech: Dictionary | None
    noises: dict[str, Dictionary]


class SelectedNoise(NamedTuple):
    dictionary: Dictionary | None
    notes: tuple[str, ...] = ()


class DictionaryLearner:
    """Thread-safe. Without a `measure`, `noises` has at most one member."""

    def __init__(
        self,
        enhancer: Plugin,
        speech: SampleParts,
        noises: Mapping[str, SampleParts],
        measure: Plugin | None,
        selector: Plugin,
        seed: int,
    ) -> None:
        self._enhancer, self._speech, self._noises = enhancer, speech, noises
        self._measure, self._selector, self._seed = measure, selector, seed
        self.parts = [part for parts in (speech, *noises.values()) for part in parts]
        """The recordings and arrays of all samples."""
        self._dictionaries_by_rate: dict[int, LearnedDictionaries] = {}
        self._lock = threading.Lock()

    def get_dictionaries(self, rate: int) -> LearnedDictionaries:
        """The dictionaries for recordings at `rate`. They are learned on first use."""
        working_rate = self._select_working_rate(rate)
        # An array is assumed to have the recording's rate, so its dictionary depends on that rate.
        key = rate if any(isinstance(part, np.ndarray) for part in self.parts) else working_rate
        with self._lock:
            if key not in self._dictionaries_by_rate:
                self._dictionaries_by_rate[key] = self._learn_dictionaries(rate, working_rate)
            return self._dictionaries_by_rate[key]

    def select_noise(self, dictionaries: LearnedDictionaries, rate: int, noisy: Array) -> SelectedNoise:
        """The noise dictionary for `noisy`, which is one channel at `rate`."""
        if not self._measure:
            return SelectedNoise(next(iter(dictionaries.noises.values()), None))
        selection = NoiseSelection((self._measure,), dictionaries.analysis)
        working_rate = dictionaries.analysis.stft.rate
        pool = {name: noise.atoms for name, noise in dictionaries.noises.items()}
        speech = dictionaries.speech.atoms if dictionaries.speech else None
        noisy = resample_audio(noisy, rate, working_rate)
        affinities = selection.build_affinity_steps(noisy, working_rate, self._seed, speech, pool)
        with self._lock:
            (picks,) = Scheduler().compute(
                "picks", [selection.build_pick_step(self._selector, affinities, len(pool))]
            )
        if isinstance(picks, Failure):
            raise ConebenchError(f"The {picks.plugin_label} failed: {picks.reason}")
        name = list(pool)[picks[0]]
        return SelectedNoise(dictionaries.noises[name], (f"{self._measure.name} picked the noise {name}",))

    def _select_working_rate(self, rate: int) -> int:
        # Atoms learned from speech with a lower rate would remove all speech above that rate's band.
        speech_rates = [
            read_valid_header(part).rate for part in self._speech if not isinstance(part, np.ndarray)
        ]
        declared_rate = contract.get_declared_rate(self._enhancer.driver_instance)
        return declared_rate or min(rate, MAX_DICTIONARY_RATE, max(speech_rates, default=rate))

    def _learn_dictionaries(self, rate: int, working_rate: int) -> LearnedDictionaries:
        if create_analysis := getattr(self._enhancer.driver_instance, "analysis", None):
            analysis: Analysis = create_analysis(working_rate)
        else:
            analysis = Analysis(
                Stft(working_rate, fft=FFT_SIZE * math.ceil(working_rate / MAX_DICTIONARY_RATE))
            )

        def learn_dictionary(label: str, parts: SampleParts) -> Dictionary:
            return analysis.learn(load_sample(label, parts, rate, analysis.stft.rate), self._seed)

        speech = learn_dictionary("the speech", self._speech) if self._speech else None
        noises = {name: learn_dictionary(name, parts) for name, parts in self._noises.items()}
        return LearnedDictionaries(analysis, speech, noises)
