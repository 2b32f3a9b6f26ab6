"""Selects noise dictionaries from a pool by their affinity to the mixture."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conebench import contract
from conebench.audio.files import resample_audio
from conebench.dictionary import Analysis, Dictionary
from conebench.engine.steps import Step, Storage, map_over_batch
from conebench.fingerprint import compute_digest
from conebench.interfaces import Array, Mixture
from conebench.plugin import Plugin


@dataclass(frozen=True)
class NoiseSelection:
    measures: tuple[Plugin, ...]
    analysis: Analysis

    def build_affinity_steps(
        self,
        noisy: Any,
        rate: int,
        seed: int,
        speech: Any,
        pool: Mapping[str, Any],
        keys: tuple[str, object] = ("", ""),
    ) -> list[Step]:
        """For each measure, the affinity of each member of `pool`, which holds atoms by key.

        `noisy`, `speech` and the members are step inputs: arrays, blobs or steps. `keys` holds the cache keys
        of the noisy signal's dictionary and of `speech`.
        """
        mixture_atoms = Step(
            compute_digest(keys[0]),
            learn_mixture,
            (noisy, rate, self.analysis, seed),
            None,
            Storage.PERMANENT,
        )
        inputs = noisy, rate, self.analysis, seed, mixture_atoms, speech, *pool.values()
        return [
            Step(
                compute_digest(keys, measure.key, list(pool)),
                measure_affinities,
                inputs,
                measure,
                Storage.PERMANENT,
            )
            for measure in self.measures
        ]

    def build_pick_step(self, selector: Plugin, affinities: list[Step], member_count: int) -> Step:
        """The step whose value lists the indices of the members that `selector` selects."""
        signs = [1.0 if measure.driver_instance.higher_is_alike else -1.0 for measure in self.measures]
        key = compute_digest(selector.key, member_count, [step.key for step in affinities])
        return Step(key, pick_members, (member_count, signs, *affinities), selector, Storage.PERMANENT)


def join_dictionaries(analysis: Analysis, *parts: Array | None) -> Dictionary | None:
    """Concatenate copies of the atoms. An ensemble contributes its speaker-independent atoms."""
    atoms = [part[0] if part.ndim == 3 else part for part in parts if part is not None]
    return Dictionary(np.hstack(atoms), analysis) if atoms else None


@map_over_batch
def learn_mixture(noisy: Array, rate: int, analysis: Analysis, seed: int) -> Array:
    return analysis.learn([resample_audio(noisy, rate, analysis.stft.rate)], seed).atoms


@map_over_batch
def measure_affinities(
    measure: Plugin,
    noisy: Array,
    rate: int,
    analysis: Analysis,
    seed: int,
    atoms: Array,
    speech: Array | None,
    *members: Array,
) -> list[float]:
    mixture = Mixture(
        spectrogram=analysis.features(resample_audio(noisy, rate, analysis.stft.rate)),
        dictionary=Dictionary(atoms.copy(), analysis),
        speech=join_dictionaries(analysis, speech),
        seed=seed,
    )
    return [
        contract.call_measure(measure.get_instance(), mixture, Dictionary(member.copy(), analysis))
        for member in members
    ]


@map_over_batch
def pick_members(
    selector: Plugin, member_count: int, signs: list[float], *affinities: list[float]
) -> list[int]:
    table = np.reshape(affinities, (len(signs), member_count)) * np.reshape(signs, (-1, 1))
    return list(contract.call_selector(selector.get_instance(), table).tolist())
