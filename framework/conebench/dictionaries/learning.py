"""The fits that learn the dictionaries that trials share. The value of each fit is one array of atoms."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from conebench import contract
from conebench.audio.files import resample_audio
from conebench.data.clips import Clip
from conebench.data.noises import NoiseAudio, NoiseSplit
from conebench.dictionaries import ensemble
from conebench.dictionary import Analysis, Dictionary
from conebench.engine.steps import Stage, Step, Storage, map_over_batch
from conebench.experiment.systems import PlannedFit
from conebench.fingerprint import CACHE_VERSION, compute_digest, derive_seed
from conebench.interfaces import Adaptation, Array, Mapping
from conebench.plugin import Plugin

DICTIONARY_STAGE = "dictionaries"


class DictionaryPlanner:
    """Plans the dictionaries of one analysis, from audio at `rate`."""

    def __init__(self, analysis: Analysis, rate: int, seed: int) -> None:
        self.analysis, self._rate, self._seed = analysis, rate, seed
        # `nmf.mask` affects only enhancement, so a sweep over it reuses the dictionaries.
        self.settings_key = compute_digest(
            CACHE_VERSION, rate, analysis.stft, replace(analysis.nmf, mask="none")
        )
        """The digest of all settings that affect learning."""
        self.fits: dict[str, PlannedFit] = {}
        self.add_noise = functools.cache(self._add_noise)

    def add_fit(self, audio_key: object, seed: int, stage: Stage, *inputs: Any) -> str:
        """Plan the fit `stage(analysis, seed, *inputs)` and return its group. `audio_key` covers `inputs`."""
        group = compute_digest(self.settings_key, audio_key, seed)
        step = Step("atoms", stage, (self.analysis, seed, *inputs), None, Storage.PERMANENT)
        self.fits[group] = PlannedFit(seed, lambda _: step)
        return group

    def _add_noise(self, noise: NoiseSplit) -> str:
        seed = derive_seed(self._seed, "noise", noise.name)
        return self.add_fit(noise.digest, seed, learn_noise, noise.audio, self._rate)


@map_over_batch
def learn_speaker(analysis: Analysis, seed: int, clips: list[Clip]) -> Array:
    return analysis.learn(_load_clips(clips, analysis), seed).atoms


@map_over_batch
def learn_noise(analysis: Analysis, seed: int, noise: NoiseAudio, rate: int) -> Array:
    return analysis.learn([resample_audio(noise.load_train_segment(), rate, analysis.stft.rate)], seed).atoms


@map_over_batch
def learn_ensemble(
    analysis: Analysis, seed: int, speakers: list[list[Clip]], settings: ensemble.EnsembleSettings
) -> Array:
    """The speaker-independent atoms, then each cluster's: (1 + clusters) x bins x atoms."""
    return ensemble.learn_ensemble(
        [_load_clips(clips, analysis) for clips in speakers], analysis, settings, seed
    )


@map_over_batch
def count_active_frames(analysis: Analysis, clips: list[Clip]) -> int:
    return ensemble.extract_active_frames(_load_clips(clips, analysis), analysis).shape[1] if clips else 0


@map_over_batch
def adapt_to_speaker(
    mapping: Plugin, atoms: Array, analysis: Analysis, clips: list[Clip], frame_count: int, seed: int
) -> Array:
    """An ensemble's atoms, adapted on clean frames of a new speaker."""
    frames = ensemble.adaptation_frames(_load_clips(clips, analysis), analysis, frame_count, seed)
    return adapt_ensemble(mapping.get_instance(), atoms, analysis, frames=frames)


def adapt_ensemble(mapping: Mapping, atoms: Array, analysis: Analysis, **adaptation_fields: Any) -> Array:
    independent = Dictionary(atoms[0].copy(), analysis)
    return contract.call_mapping(
        mapping, Adaptation(independent=independent, clusters=atoms[1:].copy(), **adaptation_fields)
    )


def _load_clips(clips: Iterable[Clip], analysis: Analysis) -> list[Array]:
    return [resample_audio(clip.load_samples(), clip.rate, analysis.stft.rate) for clip in clips]
