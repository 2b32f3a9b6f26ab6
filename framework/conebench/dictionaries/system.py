"""A system with dictionaries: its config, the fits that learn them, and its steps in a trial.

The config determines what is held out. A pool never contains the test noise or its siblings, and an ensemble
never contains the test speaker.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conebench.config.schema import Config, SystemConfig
from conebench.data.config import PluginChoice
from conebench.data.mixed import MixedSet
from conebench.data.noises import NoiseSplit
from conebench.data.testset import TestSet
from conebench.data.trial import Trial
from conebench.dictionaries import scenes, speech
from conebench.dictionaries.config import parse_dictionary_config
from conebench.dictionaries.learning import DICTIONARY_STAGE, DictionaryPlanner
from conebench.dictionaries.pool import PoolDetails
from conebench.dictionaries.selection import NoiseSelection
from conebench.dictionary import Analysis
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Step, Storage, Values
from conebench.errors import ConebenchError
from conebench.experiment.outcome import OutputGroup, OutputId, ScoredOutput, get_system_id
from conebench.experiment.systems import EnhancerSystem, PlannedFit, SystemPreparation
from conebench.experiment.trial_steps import Signal, TrialSteps
from conebench.fingerprint import compute_digest
from conebench.plugin import Plugin, PluginSet
from conebench.provenance import SystemMetadata
from conebench.registry import Registry

DEFAULT_SELECTOR = PluginChoice(name="top")
MIN_POOL_SIZE = 2
"""With fewer members there is no selection to evaluate."""


class DictionarySystem(EnhancerSystem):
    def __init__(
        self, name: str, system_config: SystemConfig, enhancer: Plugin, config: Config, plugins: PluginSet
    ) -> None:
        self._config = config
        self._speech, self._noise = _resolve_sources(name, system_config, enhancer, config)
        self._frames, self._control = system_config.frames, system_config.control
        has_input = {
            "speech": self._speech != "none",
            "noise": self._noise != "none",
            "clean": system_config.clean,
        }
        super().__init__(name, enhancer, [input_name for input_name in has_input if has_input[input_name]])
        self.learns = ["speech"] if has_input["speech"] else []
        if has_input["noise"]:
            self.learns.append(self._noise)
        self.is_derived = self._control is not None
        self.makes_choices = bool(system_config.measures or system_config.selector)
        self._analysis = self._resolve_analysis()

        mapping, selector = system_config.mapping, system_config.selector or DEFAULT_SELECTOR
        self._mapping = plugins.get("mapping", mapping.name, mapping.options) if mapping else None
        measures = [plugins.get("measure", choice.name, choice.options) for choice in system_config.measures]
        self._selection = NoiseSelection(tuple(measures), self._analysis)
        self._selector = (
            plugins.get("selector", selector.name, selector.options) if self.makes_choices else None
        )
        self.plugins += [plugin for plugin in (self._mapping, *measures, self._selector) if plugin]

        speech_source = f"{self._mapping} on {self._frames} frames" if self._mapping else self._speech
        self._base = f"{speech_source} + {enhancer}" + (" + clean" if system_config.clean else "")
        """The speech dictionary and the enhancer. Systems with one base differ only in their noise atoms."""

    def describe_config(self) -> SystemMetadata:
        is_known = {
            "speaker": self._speech == "own" or isinstance(self._frames, int),
            "noise": self._noise == "known",
            "clean": self._uses_clean or self._control in ("best_in_pool", "best_per_noise"),
        }
        return SystemMetadata(
            role=self._control or ("selector" if self._selector else "fixed"),
            knows=tuple(factor for factor in is_known if is_known[factor]),
            enhancer=self.enhancer.name,
            speech=self._speech,
            noise=self._noise,
            mapping=self._mapping.name if self._mapping else None,
            frames=self._frames,
            selector=self._selector.name if self._selector else None,
            measures=tuple(measure.name for measure in self._selection.measures),
            base=self._base,
        )

    def prepare(self, test_set: TestSet, registry: Registry, scheduler: Scheduler) -> SystemPreparation:
        assert isinstance(test_set, MixedSet)
        preparation = super().prepare(test_set, registry, scheduler)
        self._test_set = test_set
        self._planner = DictionaryPlanner(self._analysis, test_set.rate, self._config.seed)
        self._speech_groups, adaptation_fits = self._plan_speech_dictionaries(scheduler)
        self._pools = {noise.name: self._list_pool_members(noise) for noise in test_set.splits.test_noises}
        for pool in self._pools.values():
            for member in pool:
                self._planner.add_noise(member)
        fits = {DICTIONARY_STAGE: self._planner.fits, speech.ADAPTATION_STAGE: adaptation_fits}
        return replace(preparation, fits=fits)

    def list_choice_steps(self, steps: TrialSteps) -> list[Step]:
        """A step for each measure's affinities, and then the selector's step."""
        if self._selector is None:
            return []
        trial, pool = steps.trial, self._get_pool(steps.trial)
        speech_key, speech_atoms = self._get_speech_atoms(steps)
        keys = compute_digest(steps.key, self._planner.settings_key), speech_key
        affinities = self._selection.build_affinity_steps(
            steps.noisy, trial.rate, trial.seed, speech_atoms, self._get_noise_atoms(steps, pool), keys
        )
        return [*affinities, self._selection.build_pick_step(self._selector, affinities, len(pool))]

    def build_outputs(self, steps: TrialSteps, values: Values) -> dict[OutputId, Signal]:
        members = self._get_pool(steps.trial)
        if self.is_derived:
            return {
                self._get_member_id(member.name): self._build_output(steps, [member]) for member in members
            }
        if self._selector:
            selected_indices = values[self.list_choice_steps(steps)[-1].key]
            if isinstance(selected_indices, Failure):
                return {get_system_id(self.name): selected_indices}
            members = [members[index] for index in selected_indices]
        return {get_system_id(self.name): self._build_output(steps, members)}

    def build_details(
        self, steps: TrialSteps, values: Values, outputs: Mapping[OutputId, ScoredOutput]
    ) -> PoolDetails | None:
        if not self.is_derived and not self._selector:
            return None
        members = [member.name for member in self._get_pool(steps.trial)]
        choice, scores, affinities = None, {}, {}
        if self.is_derived:
            scores = {member: outputs[self._get_member_id(member)].scores for member in members}
        else:
            *measure_values, selected_indices = (values[step.key] for step in self.list_choice_steps(steps))
            labels = map(_format_measure_label, self._selection.measures)
            affinities = dict(zip(labels, measure_values, strict=True))
            if not isinstance(selected_indices, Failure):
                choice = "+".join(members[index] for index in selected_indices)
                if len(selected_indices) == 1:  # The system's output is then that member's.
                    scores = {choice: outputs[get_system_id(self.name)].scores}
        return PoolDetails(choice, scores, self._base, members, affinities, is_control=self.is_derived)

    def _build_output(self, steps: TrialSteps, members: list[NoiseSplit]) -> Signal:
        """The enhancer's output with the system's speech dictionary and the dictionaries of `members`."""
        analysis, noise_atoms = self._analysis, self._get_noise_atoms(steps, members)
        speech_key, speech_atoms = self._get_speech_atoms(steps)
        scene = steps.build_scene(self.enhancer, with_clean=self._uses_clean)
        key = compute_digest(
            scene.key, self._planner.settings_key, analysis.nmf.mask, speech_key, list(noise_atoms)
        )
        if self._frames == "noisy":
            inputs = steps.noisy, steps.trial.rate, analysis, speech_atoms, *noise_atoms.values()
            speech_atoms = Step(
                f"adapted {key}", scenes.adapt_to_mixture, inputs, self._mapping, Storage.PERMANENT
            )
        scene = Step(key, scenes.add_dictionaries, (scene, analysis, speech_atoms, *noise_atoms.values()))
        return steps.build_enhancement(self.enhancer, scene, analysis.stft.rate)

    def _get_member_id(self, member_name: str) -> OutputId:
        return OutputId(OutputGroup("candidates", self._base), member_name)

    def _get_speech_atoms(self, steps: TrialSteps) -> tuple[object, Any]:
        """The cache key and the value of the speech fit: one speaker's atoms, an ensemble, or None."""
        group = self._speech_groups.get(steps.trial.labels["speaker"])
        key = group, self._mapping.key if self._mapping else None
        return key, steps.fit_values[group] if group else None

    def _get_noise_atoms(self, steps: TrialSteps, noises: list[NoiseSplit]) -> dict[str, Any]:
        """The value of each noise's fit, by group."""
        return {group: steps.fit_values[group] for group in map(self._planner.add_noise, noises)}

    def _get_pool(self, trial: Trial) -> list[NoiseSplit]:
        return self._pools[trial.labels["noise"]]

    def _resolve_analysis(self) -> Analysis:
        """The enhancer's own analysis if it declares one, and otherwise the config's."""
        rate = self._declared_rate or self._config.stft.rate
        if create_analysis := getattr(self.enhancer.driver_instance, "analysis", None):
            analysis: Analysis = create_analysis(rate)
        else:
            analysis = Analysis(self._config.stft, parse_dictionary_config(self._config).nmf)
        if analysis.stft.rate != rate:
            raise ConebenchError(f"The {self.enhancer.label} works at {rate} Hz, so set stft.rate={rate}.")
        return analysis

    def _plan_speech_dictionaries(self, scheduler: Scheduler) -> tuple[dict[str, str], dict[str, PlannedFit]]:
        """The group of each speaker's speech fit, by speaker name, and the fits that adapt ensembles."""
        planner, splits, seed = self._planner, self._test_set.splits, self._config.seed
        if self._speech == "none":
            return {}, {}
        if self._speech == "own":
            return speech.plan_own_dictionaries(planner, splits, seed), {}
        ensemble_groups = speech.plan_ensembles(planner, splits, self._config)
        if not (self._mapping and isinstance(self._frames, int)):  # `frames: noisy` adapts in each trial.
            return ensemble_groups, {}
        speech.check_frame_counts(self.name, self._frames, planner, splits, scheduler)
        adaptation = speech.CleanAdaptation(self._mapping, self._frames)
        return speech.plan_adaptations(adaptation, self._analysis, splits, ensemble_groups, seed)

    def _list_pool_members(self, test_noise: NoiseSplit) -> list[NoiseSplit]:
        if self._noise == "none":
            return []
        if self._noise == "known":
            return [test_noise]
        members = self._test_set.list_pool_noises(test_noise)
        if len(members) < MIN_POOL_SIZE:
            raise ConebenchError(
                f"With {test_noise.name} held out, the pool has {len(members)} of the "
                f"{len(self._test_set.splits.noises)} noises in {self._config.noise.root}. "
                f"The system {self.name} needs at least {MIN_POOL_SIZE} to select from."
            )
        return members


def _resolve_sources(
    name: str, system_config: SystemConfig, enhancer: Plugin, config: Config
) -> tuple[str, str]:
    """Validate `system_config`, and return its `speech` and `noise` with their defaults applied."""
    has_selector = bool(system_config.measures or system_config.selector)
    uses_pool = has_selector or system_config.control is not None
    noise_source = system_config.noise or ("pool" if uses_pool else "none")
    if system_config.speech:
        speech_source: str = system_config.speech
    elif system_config.mapping:
        speech_source = "adapted"
    else:
        speech_source = "own" if "speech" in getattr(enhancer.driver_instance, "needs", ()) else "none"

    prefix = f"The system {name} is not valid:"
    has_mapping, has_frames = system_config.mapping is not None, system_config.frames is not None
    if not has_mapping == has_frames == (speech_source == "adapted"):
        raise ConebenchError(f"{prefix} mapping and frames go together, and make its speech adapted.")
    if uses_pool != (noise_source == "pool"):
        raise ConebenchError(f"{prefix} noise: pool goes with measures, a selector or a control.")
    if system_config.control and has_selector:
        raise ConebenchError(f"{prefix} a control takes neither measures nor a selector.")
    if config.is_paired:
        raise ConebenchError(
            f"{prefix} dictionaries and specialists need a test set that is mixed from speech.root and "
            "noise.root. For a paired set, choose experiment=paired and systems that have neither."
        )
    return speech_source, noise_source


def _format_measure_label(measure: Plugin) -> str:
    return f"{measure.name} {measure.options}" if measure.options else measure.name
