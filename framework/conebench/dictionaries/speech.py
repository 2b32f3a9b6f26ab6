"""Plans the fits of each test speaker's speech dictionary. An ensemble never includes the test speaker."""

from dataclasses import dataclass
from functools import partial

from conebench.config.schema import Config
from conebench.data.clips import Clip
from conebench.data.splits import Speaker, Splits
from conebench.dictionaries import learning
from conebench.dictionaries.config import parse_dictionary_config
from conebench.dictionaries.learning import DictionaryPlanner
from conebench.dictionary import Analysis
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Step, Storage, Values
from conebench.errors import ConebenchError
from conebench.experiment.systems import PlannedFit
from conebench.fingerprint import compute_digest, derive_seed
from conebench.plugin import Plugin

ADAPTATION_STAGE = "adapted dictionaries"
MIN_ENSEMBLE_SPEAKER_COUNT = 2
"""A mapping combines clusters, and by default each speaker is one cluster."""


@dataclass(frozen=True)
class CleanAdaptation:
    """Adaptation of an ensemble on `frame_count` frames of the test speaker's clean speech."""

    mapping: Plugin
    frame_count: int


def plan_own_dictionaries(planner: DictionaryPlanner, splits: Splits, seed: int) -> dict[str, str]:
    """By speaker name, the group of the fit on that speaker's training utterances."""
    return {
        speaker.name: planner.add_fit(
            _list_digests(speaker.train),
            derive_seed(seed, "speaker", speaker.name),
            learning.learn_speaker,
            list(speaker.train.values()),
        )
        for speaker in splits.speakers
    }


def plan_ensembles(planner: DictionaryPlanner, splits: Splits, config: Config) -> dict[str, str]:
    """By speaker name, the group of the fit of an ensemble of other speakers."""
    fold_count = 1 if splits.background else min(config.speech.folds, len(splits.speakers))
    settings = parse_dictionary_config(config).ensemble
    seed = derive_seed(config.seed, "ensemble")
    groups = []
    for fold in range(fold_count):
        training_speakers = splits.background or [
            speaker for index, speaker in enumerate(splits.speakers) if index % fold_count != fold
        ]
        if len(training_speakers) < MIN_ENSEMBLE_SPEAKER_COUNT:
            raise ConebenchError(
                "Holding out the test speaker requires at least three speakers, two of them for training, "
                f"but only {len(training_speakers)} would be left."
            )
        audio_key = settings, [_list_digests(speaker.train) for speaker in training_speakers]
        clips = [list(speaker.train.values()) for speaker in training_speakers]
        groups.append(planner.add_fit(audio_key, seed, learning.learn_ensemble, clips, settings))
    return {speaker.name: groups[index % fold_count] for index, speaker in enumerate(splits.speakers)}


def plan_adaptations(
    adaptation: CleanAdaptation,
    analysis: Analysis,
    splits: Splits,
    ensemble_groups: dict[str, str],
    seed: int,
) -> tuple[dict[str, str], dict[str, PlannedFit]]:
    """The group of each speaker's adapted dictionary, by speaker name, and the fits, by group."""
    groups, fits = {}, {}
    for speaker in splits.speakers:
        ensemble_group, speaker_seed = (
            ensemble_groups[speaker.name],
            derive_seed(seed, "speaker", speaker.name),
        )
        groups[speaker.name] = group = compute_digest(
            ensemble_group,
            analysis,
            str(adaptation.mapping),
            adaptation.frame_count,
            _list_digests(speaker.adapt),
            speaker_seed,
        )
        build_step = partial(
            _build_adaptation_step, adaptation, analysis, ensemble_group, speaker, speaker_seed
        )
        fits[group] = PlannedFit(speaker_seed, build_step)
    return groups, fits


def check_frame_counts(
    system_name: str, required_count: int, planner: DictionaryPlanner, splits: Splits, scheduler: Scheduler
) -> None:
    """Raise if any speaker's adaptation utterances have fewer than `required_count` active frames."""
    steps = []
    for speaker in splits.speakers:
        key = compute_digest("frames", planner.settings_key, _list_digests(speaker.adapt))
        inputs = planner.analysis, list(speaker.adapt.values())
        steps.append(Step(key, learning.count_active_frames, inputs, None, Storage.PERMANENT))
    for speaker, count in zip(splits.speakers, scheduler.compute("adaptation frames", steps), strict=True):
        if isinstance(count, int) and count < required_count:
            raise ConebenchError(
                f"The system {system_name} asks for {required_count} frames, but the speaker "
                f"{speaker.name} has {count} active frames to adapt on. Lower systems.{system_name}.frames, "
                "or raise speech.adapt_utterances."
            )


def _build_adaptation_step(
    adaptation: CleanAdaptation,
    analysis: Analysis,
    ensemble_group: str,
    speaker: Speaker,
    seed: int,
    fit_values: Values,
) -> Step:
    inputs = fit_values[ensemble_group], analysis, list(speaker.adapt.values()), adaptation.frame_count, seed
    return Step(
        adaptation.mapping.key, learning.adapt_to_speaker, inputs, adaptation.mapping, Storage.PERMANENT
    )


def _list_digests(clips: dict[str, Clip]) -> list[str]:
    return [clip.digest for clip in clips.values()]
