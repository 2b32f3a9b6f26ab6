"""Systems with a trainable enhancer, which is fitted once for each combination of held-out folds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from conebench import contract
from conebench.audio.rooms import DRY_RESPONSE
from conebench.config.schema import Config, SystemConfig
from conebench.data.folds import Folds, get_factor_label
from conebench.data.names import format_matches
from conebench.data.noises import NoiseSplit
from conebench.data.testset import TestSet
from conebench.data.trial import Trial
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Step, Storage, Values
from conebench.errors import ConebenchError
from conebench.experiment.fitting import TrainingData, fit_model
from conebench.experiment.outcome import OutputId, get_system_id
from conebench.experiment.systems import MAX_LISTED_NAMES, EnhancerSystem, PlannedFit, SystemPreparation
from conebench.experiment.trial_steps import Signal, TrialSteps
from conebench.fingerprint import CACHE_VERSION, compute_digest, derive_seed, hash_array
from conebench.plugin import Plugin, PluginSet
from conebench.provenance import SystemMetadata
from conebench.registry import Registry
from conebench.text import format_count, format_list

TRAINING_STAGE = "fits"


class _FitScope(NamedTuple):
    """The folds that one fit holds out. None holds out nothing."""

    speaker_fold: int | None
    noise_fold: int | None
    room_fold: int | None
    specialist_noise: str | None
    """The only noise that the fit trains on, if it is a specialist."""

    @property
    def title(self) -> str:
        """The fit's seed is derived from this text, so rewording it changes scores."""
        parts = []
        if self.speaker_fold:
            parts.append(f"speaker fold {self.speaker_fold}")
        if self.specialist_noise is not None:
            parts.append(f"the noise {self.specialist_noise}")
        if self.noise_fold:
            parts.append(f"noise fold {self.noise_fold}")
        if self.room_fold:
            parts.append(f"room fold {self.room_fold}")
        return " and ".join(parts) or "all the data"


class FitPlanner:
    """Plans one system's fits. A fit receives only the waveforms that the config allows, without names."""

    def __init__(
        self, name: str, system_config: SystemConfig, enhancer: Plugin, config: Config, plugins: PluginSet
    ) -> None:
        _check_trainable_config(name, system_config, config)
        self.speech, self.noise = system_config.speech or "independent", system_config.noise or "pool"
        self.enhancer = enhancer
        self.fit_plugin = plugins.get_fit_plugin(enhancer, config.fit_timeout)
        self.learns = ("fit", "speech", self.speech, self.noise)
        self.fits: dict[str, PlannedFit] = {}
        """The fits that `plan_fits` has planned so far, by group."""
        self._groups: dict[_FitScope, str] = {}
        self._titles: dict[str, str] = {}
        self._rate = 0
        self._seed, self._has_crossed_rooms = config.seed, config.rooms.crossed

    @property
    def knows(self) -> tuple[str, ...]:
        """The test factors that the fits do not hold out."""
        is_known = {"speaker": self.speech == "own", "noise": self.noise == "known"}
        return tuple(factor for factor in is_known if is_known[factor])

    def plan_fits(self, test_set: TestSet, trial: Trial, specialists: Sequence[NoiseSplit] = ()) -> list[str]:
        """Return the group of the fit for `trial`, or of one fit for each noise in `specialists`.

        A fit is added to `fits` when it is first requested.
        """
        folds = test_set.folds
        assert folds is not None
        speaker_fold, noise_fold = folds.get_held_out_folds(trial)
        if self.speech != "independent":
            speaker_fold = None
        if self.noise != "pool":
            noise_fold = None
        room_fold = folds.get_held_out_room_fold(trial)
        if not specialists:
            return [self._plan_fit(folds, _FitScope(speaker_fold, noise_fold, room_fold, None), None)]
        return [
            self._plan_fit(folds, _FitScope(speaker_fold, None, room_fold, noise.name), noise)
            for noise in specialists
        ]

    def build_output(self, steps: TrialSteps, groups: Sequence[str]) -> Signal:
        """The mean of the outputs of the fits in `groups`."""
        for group in groups:
            if isinstance(failure := steps.fit_values[group], Failure):
                return Failure(failure.reason, f"{failure.plugin_label} ({self._titles[group]})")
        scene = steps.build_scene(self.enhancer, with_clean=False)
        models = tuple(steps.fit_values[group] for group in groups)
        return steps.build_enhancement(self.enhancer, scene, self._rate, models)

    def _plan_fit(self, folds: Folds, scope: _FitScope, specialist_noise: NoiseSplit | None) -> str:
        if scope in self._groups:
            return self._groups[scope]
        held_out_folds = {"speaker": scope.speaker_fold, "noise": scope.noise_fold}
        folds.check_level_counts(*(factor for factor, fold in held_out_folds.items() if fold))
        if scope.room_fold:
            folds.check_level_counts("room")

        speakers = folds.list_training_speakers(scope.speaker_fold)
        clips = [clip for speaker in speakers for clip in speaker.train.values()]
        noises = [specialist_noise] if specialist_noise else folds.list_training_noises(scope.noise_fold)
        responses = folds.list_training_responses(scope.room_fold)
        if not self._has_crossed_rooms:  # Most test trials are then dry, so half of the training data is too.
            responses = responses + [DRY_RESPONSE] * len(responses)
        data = TrainingData(clips, [noise.audio for noise in noises], responses, folds.splits.rate)

        self._rate = rate = contract.get_declared_rate(self.enhancer.driver_instance) or data.rate
        seed = derive_seed(self._seed, "fit", scope.title)
        audio_key = [clip.digest for clip in clips], [noise.digest for noise in noises], data.rate
        response_digests = [hash_array(response) for response in responses]
        group = compute_digest(CACHE_VERSION, str(self.enhancer), audio_key, response_digests, rate, seed)

        plugin, inputs = self.fit_plugin, (data, scope.title, rate, seed)
        storage = Storage.PERMANENT if plugin.is_cacheable else Storage.NONE
        # The step is built on demand, because cache validation may change `plugin.key`.
        self.fits[group] = PlannedFit(seed, lambda _: Step(plugin.key, fit_model, inputs, plugin, storage))
        self._groups[scope], self._titles[group] = group, scope.title
        return group


class TrainedSystem(EnhancerSystem):
    def __init__(self, name: str, fit_planner: FitPlanner) -> None:
        super().__init__(name, fit_planner.enhancer)
        self._fit_planner = fit_planner
        self.learns = fit_planner.learns
        self.plugins.append(fit_planner.fit_plugin)

    def describe_config(self) -> SystemMetadata:
        planner = self._fit_planner
        return replace(
            super().describe_config(), knows=planner.knows, speech=planner.speech, noise=planner.noise
        )

    def prepare(self, test_set: TestSet, registry: Registry, scheduler: Scheduler) -> SystemPreparation:
        preparation = super().prepare(test_set, registry, scheduler)
        self._test_set = test_set
        knows, notes = list(preparation.metadata.knows), list(preparation.notes)
        for factor in self._list_factors_matched_by_name(test_set):
            if note := _describe_inexact_matches(self.name, test_set, factor):
                notes.append(note)
            if note := _describe_unmatched_labels(self.name, test_set, factor):
                notes.append(note)
                knows.append(f"perhaps {factor}")
        for trial in test_set.trials:
            self._fit_planner.plan_fits(test_set, trial)
        fits = self._fit_planner.fits
        metadata = replace(preparation.metadata, knows=tuple(knows), fits=len(fits))
        return replace(preparation, metadata=metadata, fits={TRAINING_STAGE: fits}, notes=notes)

    def build_outputs(self, steps: TrialSteps, values: Values) -> dict[OutputId, Signal]:
        groups = self._fit_planner.plan_fits(self._test_set, steps.trial)
        return {get_system_id(self.name): self._fit_planner.build_output(steps, groups)}

    def _list_factors_matched_by_name(self, test_set: TestSet) -> list[str]:
        """The held-out factors of a paired set, whose labels are matched to names in the training corpora."""
        if test_set.kind != "paired":
            return []
        is_held_out = {
            "speaker": self._fit_planner.speech == "independent",
            "noise": self._fit_planner.noise == "pool",
            "room": bool(test_set.folds and test_set.folds.room_folds),
        }
        return [factor for factor in is_held_out if is_held_out[factor]]


def _check_trainable_config(name: str, system_config: SystemConfig, config: Config) -> None:
    prefix = f"The system {name} is trainable, so"
    if system_config.speech not in (None, "independent", "own"):
        raise ConebenchError(f"{prefix} its speech is independent or own, not {system_config.speech}.")
    if system_config.noise == "none":
        raise ConebenchError(f"{prefix} its noise is pool or known, not none.")
    if system_config.mapping or system_config.frames or system_config.clean:
        raise ConebenchError(f"{prefix} it takes no mapping, frames or clean signal.")
    if not (config.speech.root and config.noise.root):
        raise ConebenchError(f"{prefix} it needs speech.root=DIR and noise.root=DIR to train on.")
    if config.ray.workers == 0:
        raise ConebenchError(f"{prefix} each fit needs a process of its own: set ray.workers above 0.")


def _describe_inexact_matches(system_name: str, test_set: TestSet, factor: str) -> str | None:
    assert test_set.folds is not None
    matches = test_set.folds.matches[factor]
    inexact_matches = {label: names for label, names in matches.items() if names and names != [label]}
    if not inexact_matches:
        return None
    return (
        f"The training {factor}s in parentheses match a test {factor} by name, so they are held "
        f"out of {system_name} with it: {format_matches(inexact_matches)}."
    )


def _describe_unmatched_labels(system_name: str, test_set: TestSet, factor: str) -> str | None:
    """A warning if some trials' `factor` cannot be held out, because its label is missing or unmatched."""
    folds, trials = test_set.folds, test_set.trials
    assert folds is not None
    unmatched_labels = folds.list_unmatched_labels(factor)
    unlabelled_count = sum(not get_factor_label(trial, factor) for trial in trials)
    if not unmatched_labels and not unlabelled_count:
        return None
    if len(unmatched_labels) == len(folds.matches[factor]):
        note = (
            f"No test {factor} was found by name in the training corpora, so none was held out of "
            f"{system_name}."
        )
    else:
        if unlabelled_count:
            unmatched_labels = [format_count(unlabelled_count, "unlabelled trial"), *unmatched_labels]
        note = (
            f"No {factor} was found by name in the training corpora for "
            f"{format_list(unmatched_labels, MAX_LISTED_NAMES)}, so none was held out of {system_name} there."
        )
    note += f" It may have trained on those {factor}s under other names."
    if factor not in trials[0].labels:
        note += f" The test set has no {factor} labels: give them in test_set.labels."
    return note
