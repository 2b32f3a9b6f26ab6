"""A mixed test set: trials that are mixed from a speech corpus and a noise corpus."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from conebench.data.clips import Clip, build_upsampling_notes, load_clip
from conebench.data.conditions import Condition, ConditionGrid, build_condition_grid
from conebench.data.config import DataConfig
from conebench.data.copies import find_copies
from conebench.data.corpus import resolve_layout
from conebench.data.folds import Folds
from conebench.data.mixtures import ImpulseResponse, MixedSignal, MixingRecipe, ReferenceSignal
from conebench.data.noises import NoiseSplit, find_repeating_noises, find_unmixable_lengths
from conebench.data.rooms import Room, build_room_notes, find_duplicate_rooms
from conebench.data.splits import Splits, describe_corpora, split_corpora
from conebench.data.testset import TestSet
from conebench.data.transcripts import TranscriptSource
from conebench.data.trial import Trial
from conebench.data.validation import check_trial_count, raise_copy_errors, raise_input_errors
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Step
from conebench.fingerprint import CACHE_VERSION, compute_digest, derive_seed, hash_array
from conebench.plugin import PluginSet

MAX_STEM_LENGTH, MAX_SUFFIX_LENGTH = 60, 30
"""In characters. A trial's name becomes a file name, whose length file systems limit."""
_UNSAFE_CHARACTER = re.compile(r"[^\w-]")
_ROOM_FOLD_NOTE = (
    "Rooms are held out of each fit together with noises, so a noise is heard only in the "
    "rooms of its own fold, and an unseen noise means an unseen room too."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedSet(TestSet):
    splits: Splits
    repeating_noises: list[str]
    """The noises that a system trains on, and whose test segment repeats their training segment."""
    fits_train_on_test_noise: bool
    """Whether any fit is tested on a noise whose training segment it received."""
    holds_out_rooms: bool

    @property
    def rate(self) -> int:
        return self.splits.rate

    def list_pool_noises(self, noise: NoiseSplit) -> list[NoiseSplit]:
        """The noises that remain when the group of `noise` is held out."""
        return [other for other in self.splits.noises if other.group != noise.group]

    def check_copies(self, scheduler: Scheduler) -> None:
        errors = self._find_speech_copies(scheduler) + self._find_noise_copies(scheduler)
        if self.holds_out_rooms:
            errors += [
                f"The rooms {first} and {second} have the same response. Remove one."
                for first, second in find_duplicate_rooms(self.splits.rooms)
            ]
        raise_copy_errors(errors)

    def _find_speech_copies(self, scheduler: Scheduler) -> list[str]:
        clips = [
            clip
            for speaker in self.splits.speakers + self.splits.background
            for clip in (speaker.clips if "speech" in self.learned else speaker.test).values()
        ]
        return [
            f"{clips[i].source} and {clips[j].source} are the same recording. Remove one."
            for i, j in find_copies(scheduler, [(clip.build_step(), self.rate) for clip in clips])
        ]

    def _find_noise_copies(self, scheduler: Scheduler) -> list[str]:
        files = [(noise, source) for noise in self.splits.noises for source in noise.sources]
        steps = [Step(source.identity, load_clip, (source, self.rate, None)) for _, source in files]
        errors = []
        for i, j in find_copies(scheduler, [(step, self.rate) for step in steps]):
            (first_noise, first_source), (second_noise, second_source) = files[i], files[j]
            if first_noise is second_noise or self.fits_train_on_test_noise:
                errors.append(f"{first_source} and {second_source} are the same recording. Remove one.")
            elif first_noise.group != second_noise.group:
                errors.append(
                    f"The noises {first_noise.name} and {second_noise.name} are the same recording. "
                    "Remove one, or join them in noise.groups."
                )
        return errors


def build_mixed_set(
    scheduler: Scheduler, config: DataConfig, plugins: PluginSet, rate: int, learned: Collection[str] = ()
) -> MixedSet:
    """`learned` lists the kinds of data that the systems learn from; see `BaseSystem.learns`."""
    splits = split_corpora(scheduler, config, plugins.registry, rate, learned)
    fits_train_on_test_noise = "fit" in learned and ("known" in learned or config.gaps)
    seen_noises = splits.test_noises if "known" in learned or fits_train_on_test_noise else []
    repeating_noises = find_repeating_noises(scheduler, seen_noises, rate)
    folds = Folds(splits, config.folds, crossed=config.gaps, repeating_noises=repeating_noises)
    grid = build_condition_grid(config, plugins, splits.rooms)

    holds_out_rooms = "fit" in learned and bool(folds.room_folds)
    if holds_out_rooms:
        folds.check_level_counts("room")
    mixture_count = len(splits.test_clips) * len(splits.test_noises) * len(config.snr_db)
    check_trial_count(mixture_count * len(grid.list_conditions((), splits.rooms)))
    _check_noise_lengths(scheduler, splits)

    rooms_by_noise = {
        noise.name: folds.list_test_rooms(noise) if holds_out_rooms else splits.rooms
        for noise in splits.test_noises
    }
    trials = list(_iter_trials(config, splits, grid, rooms_by_noise))
    data_sources = describe_corpora(splits, config)
    data_sources["noise"] = replace(data_sources["noise"], repeating=tuple(repeating_noises))
    if config.degradations:
        data_sources["degradations"] = grid.describe_degradations()
    return MixedSet(
        "mixed",
        trials,
        data_sources=data_sources,
        groups={"noise": {noise.name: noise.group for noise in splits.noises if noise.group != noise.name}},
        factors=_list_factors(splits, grid),
        noise_only_level=grid.noise_only_level,
        transcript_sources=_build_transcript_sources(trials, splits),
        speech_layout=resolve_layout(plugins.registry, str(config.speech.root), config.speech.layout),
        folds=folds,
        learned=learned,
        plugins=grid.plugins,
        notes=_build_notes(splits, holds_out_rooms),
        splits=splits,
        repeating_noises=repeating_noises,
        fits_train_on_test_noise=fits_train_on_test_noise,
        holds_out_rooms=holds_out_rooms,
    )


def _check_noise_lengths(scheduler: Scheduler, splits: Splits) -> None:
    clips_by_length = {clip.length: clip for clip in splits.test_clips}
    results = find_unmixable_lengths(scheduler, splits.test_noises, sorted(clips_by_length, reverse=True))
    raise_input_errors(
        [
            f"The test segment of {noise.sources[0]} cannot be mixed with {clips_by_length[length].source}: "
            f"{reason}"
            for noise, length, reason in results
        ]
    )


def _iter_trials(
    config: DataConfig, splits: Splits, grid: ConditionGrid, rooms_by_noise: Mapping[str, list[Room]]
) -> Iterator[Trial]:
    """Yield a trial for each test utterance, test noise, SNR and condition."""
    name_counts: Counter[str] = Counter()
    # Trials share these objects to save memory. Arrays are not hashable, so their id is the key.
    responses = {
        id(samples): ImpulseResponse(samples, hash_array(samples))
        for room in splits.rooms
        for samples in room.responses
    }

    @functools.cache
    def get_reference(clip: Clip, response_id: int) -> ReferenceSignal:
        return ReferenceSignal(clip, responses.get(response_id))

    utterances = [
        (speaker.name, name, clip) for speaker in splits.speakers for name, clip in speaker.test.items()
    ]
    for (speaker, utterance, clip), noise in itertools.product(utterances, splits.test_noises):
        identity = config.seed, speaker, utterance, noise.name
        recipe = _build_recipe(config, clip, noise, derive_seed(*identity))
        conditions = grid.list_conditions(identity, rooms_by_noise[noise.name])
        for snr_db, condition in itertools.product(config.snr_db, conditions):
            name = _format_mixture_name(speaker, utterance, noise.name, snr_db, condition)
            name_counts[name.casefold()] += 1
            if (count := name_counts[name.casefold()]) > 1:
                name = f"{name}~{count}"
            labels = {"speaker": speaker, "utterance": utterance, "noise": noise.name, "snr_db": snr_db}
            seed = derive_seed(*identity, snr_db, *condition.name_suffixes)
            clean = get_reference(clip, id(condition.response))
            noisy = MixedSignal(recipe, clean.response, snr_db, condition.chain, seed)
            yield Trial(name, labels | condition.labels, clean, noisy, splits.rate, seed, clip)


def _build_recipe(config: DataConfig, clip: Clip, noise: NoiseSplit, segment_seed: int) -> MixingRecipe:
    digest = compute_digest(CACHE_VERSION, clip.digest, clip.rate, noise.digest, segment_seed, config.level)
    return MixingRecipe(clip, noise.audio, segment_seed, config.level, digest)


def _format_mixture_name(
    speaker: str, utterance: str, noise: str, snr_db: float, condition: Condition
) -> str:
    if not utterance.startswith((f"{speaker}_", f"{speaker}-")):
        utterance = f"{speaker}_{utterance}"
    stem = f"{utterance}_{noise}"[:MAX_STEM_LENGTH]
    suffixes = [suffix[:MAX_SUFFIX_LENGTH] for suffix in condition.name_suffixes]
    return _UNSAFE_CHARACTER.sub("_", "_".join([stem, f"{snr_db:g}dB", *suffixes]))


def _build_transcript_sources(trials: list[Trial], splits: Splits) -> dict[str, TranscriptSource]:
    sources = {
        (speaker.name, name): TranscriptSource(speaker.transcripts[name], (clip.path,) if clip.path else ())
        for speaker in splits.speakers
        for name, clip in speaker.test.items()
    }
    return {trial.name: sources[trial.labels["speaker"], trial.labels["utterance"]] for trial in trials}


def _list_factors(splits: Splits, grid: ConditionGrid) -> tuple[str, ...]:
    # Simulated rooms are not a random sample, and separate rooms cover too few trials to support a claim.
    if any(room.is_measured for room in splits.rooms) and not grid.has_separate_rooms:
        return "speaker", "noise", "room"
    return "speaker", "noise"


def _build_notes(splits: Splits, holds_out_rooms: bool) -> list[str]:
    notes = [_ROOM_FOLD_NOTE] if holds_out_rooms else []
    notes += splits.notes + build_room_notes(splits.rooms)
    return notes + build_upsampling_notes("test utterances", splits.test_clips)
