"""Systems. A system produces one output for each trial, from only the data that its config lists."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from conebench import contract
from conebench.data.clips import Clip
from conebench.data.outputs import SystemOutputs, read_outputs
from conebench.data.testset import TestSet
from conebench.data.trial import Trial
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Step, Values
from conebench.errors import ConebenchError
from conebench.experiment.outcome import ChoiceDetails, OutputId, ScoredOutput, get_system_id
from conebench.experiment.pretraining import describe_pretraining, find_pretraining_speakers
from conebench.experiment.trial_steps import Signal, TrialSteps
from conebench.plugin import Plugin, PluginSet
from conebench.provenance import (
    DataSourceMetadata,
    FailureCode,
    FailureReason,
    SystemMetadata,
    format_outputs_key,
)
from conebench.registry import Registry
from conebench.text import format_count, format_list

if TYPE_CHECKING:
    from conebench.config.schema import SystemConfig

DEFAULT_ENHANCER_NAME = "nmf"
MAX_LISTED_NAMES = 10
"""A note lists this many file names or labels, and counts the rest."""
MAX_LISTED_NOISES = 9
MISSING_INPUT_HINTS = {
    "speech": "a speech dictionary: give it speech: own, speech: independent or a mapping",
    "noise": "a noise dictionary: give it measures, a selector or noise: known",
    "clean": "the clean signal: declare that with clean: true",
}
_NO_OUTPUT_FILE = Failure(FailureReason(FailureCode.NO_OUTPUT_FILE).encode())


class PlannedFit(NamedTuple):
    """A job that runs before the trials, such as training a network or learning a dictionary."""

    seed: int
    build_step: Callable[[Values], Step]
    """Takes the values of the earlier stages' fits, by group."""


FitsByStage = dict[str, dict[str, PlannedFit]]
"""By stage name and cache group. Stages run in order, and may use the values of the earlier ones."""


@dataclass(frozen=True)
class SystemPreparation:
    """What one system adds to the plan. `Plan` documents the fields."""

    metadata: SystemMetadata
    fits: FitsByStage = field(default_factory=dict)
    data_sources: dict[str, DataSourceMetadata] = field(default_factory=dict)
    notes: Sequence[str] = ()
    unmatched: Sequence[str] = ()
    input_errors: Sequence[str] = ()
    """Reported in one exception together with those of the test set and of the other systems."""


class BaseSystem:
    """`build_plan` calls `prepare` once. `TrialJob` then calls the other methods for each trial."""

    learns: Collection[str] = ()
    """Its training data: "speech", which may be "own" or "independent", and the "pool" of other noises or
    the "known" noise. "fit" means that it trains an enhancer on them."""
    is_derived = False
    """Whether it has no output of its own, and its scores are computed from those of candidate outputs."""
    makes_choices = False
    """Whether `list_choice_steps` returns any steps."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.plugins: list[Plugin] = []

    def prepare(self, test_set: TestSet, registry: Registry, scheduler: Scheduler) -> SystemPreparation:
        """Validate the system against `test_set`, and plan its fits."""
        raise NotImplementedError

    def list_choice_steps(self, steps: TrialSteps) -> list[Step]:
        """The steps whose values `build_outputs` needs."""
        return []

    def build_outputs(self, steps: TrialSteps, values: Values) -> dict[OutputId, Signal]:
        """The outputs to score in one trial: its own, or the candidates if it `is_derived`."""
        raise NotImplementedError

    def build_details(
        self, steps: TrialSteps, values: Values, outputs: Mapping[OutputId, ScoredOutput]
    ) -> ChoiceDetails | None:
        """The system's entry in `TrialOutcome.details`, if it has one."""
        return None

    def get_clip(self, trial: Trial) -> Clip | None:
        """The file that holds its output for `trial`, if the output is not computed."""
        return None


class DirectorySystem(BaseSystem):
    """A directory of outputs that were computed outside conebench."""

    def __init__(self, name: str, source: Path | SystemOutputs) -> None:
        super().__init__(name)
        self._source = source
        self._clips: Mapping[str, Clip] = {}

    def prepare(self, test_set: TestSet, registry: Registry, scheduler: Scheduler) -> SystemPreparation:
        source = self._source
        outputs = read_outputs(scheduler, source, test_set) if isinstance(source, Path) else source
        self._clips = outputs.clips
        return SystemPreparation(
            SystemMetadata(outputs=outputs.data_source.root),
            data_sources={format_outputs_key(self.name): outputs.data_source},
            unmatched=_list_unmatched_notes(outputs, test_set.trials),
            input_errors=outputs.input_errors,
        )

    def build_outputs(self, steps: TrialSteps, values: Values) -> dict[OutputId, Signal]:
        clip = self._clips.get(steps.trial.name)
        output: Signal
        if clip is None:
            output = _NO_OUTPUT_FILE
        elif clip.error:
            output = Failure(clip.error)
        else:
            output = clip.build_step()
        return {get_system_id(self.name): output}

    def get_clip(self, trial: Trial) -> Clip | None:
        return self._clips.get(trial.name)


class EnhancerSystem(BaseSystem):
    def __init__(self, name: str, enhancer: Plugin, scene_inputs: Collection[str] = ()) -> None:
        """`scene_inputs` lists which of "speech", "noise" and "clean" the enhancer's scenes contain."""
        super().__init__(name)
        self.enhancer = enhancer
        self.plugins.append(enhancer)
        self._uses_clean = "clean" in scene_inputs
        if missing_input := contract.find_missing_input(enhancer.driver_instance, scene_inputs):
            raise ConebenchError(
                f"The system {name} is not valid: its {enhancer.label} needs "
                f"{MISSING_INPUT_HINTS[missing_input]}."
            )
        self._declared_rate = contract.get_declared_rate(enhancer.driver_instance, enhancer.label)

    def describe_config(self) -> SystemMetadata:
        """The metadata that does not depend on the test set. `prepare` completes it."""
        return SystemMetadata(enhancer=self.enhancer.name, knows=("clean",) if self._uses_clean else ())

    def prepare(self, test_set: TestSet, registry: Registry, scheduler: Scheduler) -> SystemPreparation:
        if test_set.kind == "paired" and "noisy" not in test_set.data_sources:
            raise ConebenchError(f"The system {self.name} runs an enhancer, so it needs test_set.noisy=DIR.")
        if self._uses_clean and not all(trial.clean for trial in test_set.trials):
            raise ConebenchError(f"The system {self.name} is given the clean signal: add test_set.clean=DIR.")
        metadata, notes = self.describe_config(), []
        knows = list(metadata.knows)
        if "known" in self.learns and (repeating_noises := test_set.data_sources["noise"].repeating):
            knows.append("test stretch")
            noise_names = format_list(list(repeating_noises), MAX_LISTED_NOISES)
            notes.append(
                f"{self.name} trained on the tested audio of {noise_names}, whose test stretch repeats the "
                "training stretch. That inflates its scores."
            )
        for corpus, speakers in find_pretraining_speakers(self.enhancer, test_set, registry).items():
            knows.insert(0, "speaker")
            notes.append(
                f"{self.name} was trained on {format_count(len(speakers), 'test speaker')} of {corpus} "
                f"({format_list(speakers)}), and perhaps on the very utterances that are tested."
            )
        trained_on = describe_pretraining(self.enhancer)
        metadata = replace(metadata, knows=tuple(dict.fromkeys(knows)), trained_on=trained_on)
        return SystemPreparation(metadata, notes=notes)

    def build_outputs(self, steps: TrialSteps, values: Values) -> dict[OutputId, Signal]:
        scene = steps.build_scene(self.enhancer, with_clean=self._uses_clean)
        return {get_system_id(self.name): steps.build_enhancement(self.enhancer, scene)}


def get_enhancer_plugin(system_config: "SystemConfig", plugins: PluginSet) -> Plugin:
    if system_config.enhancer is None:
        return plugins.get("enhancer", DEFAULT_ENHANCER_NAME)
    return plugins.get("enhancer", system_config.enhancer.name, system_config.enhancer.options)


def requires_dictionaries(system_config: "SystemConfig", enhancer: Plugin) -> bool:
    """Whether `conebench.dictionaries` must create the system."""
    if contract.is_trainable(enhancer.driver_instance):
        return bool(system_config.measures or system_config.selector or system_config.control)
    settings = system_config.model_dump(exclude_defaults=True, exclude={"enhancer", "clean", "deterministic"})
    if any(value != "none" for value in settings.values()):
        return True
    return system_config.speech is None and "speech" in getattr(enhancer.driver_instance, "needs", ())


def _list_unmatched_notes(outputs: SystemOutputs, trials: Sequence[Trial]) -> list[str]:
    if not outputs.clips:  # `outputs.input_errors` already reports that no file matches.
        return []
    root, notes = outputs.data_source.root, []
    if missing_names := [trial.name for trial in trials if trial.name not in outputs.clips]:
        notes.append(
            f"{root} has no output for {format_count(len(missing_names), 'trial')}: "
            f"{format_list(missing_names, MAX_LISTED_NAMES)}."
        )
    if extra_names := outputs.data_source.strays:
        notes.append(
            f"{root} has {format_count(len(extra_names), 'file')} of no trial: "
            f"{format_list(list(extra_names), MAX_LISTED_NAMES)}."
        )
    return notes
