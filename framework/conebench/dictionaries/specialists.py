"""The conic paper's method for any trainable enhancer: fit one specialist for each noise, and select one."""

from dataclasses import replace

from conebench.config.schema import Config, SystemConfig
from conebench.data.noises import NoiseSplit
from conebench.data.testset import TestSet
from conebench.data.trial import Trial
from conebench.dictionaries.config import parse_dictionary_config
from conebench.dictionaries.learning import DICTIONARY_STAGE
from conebench.dictionaries.system import DictionarySystem
from conebench.dictionary import Analysis
from conebench.engine.scheduler import Scheduler
from conebench.experiment.systems import SystemPreparation
from conebench.experiment.training import TRAINING_STAGE, FitPlanner
from conebench.experiment.trial_steps import Signal, TrialSteps
from conebench.plugin import PluginSet
from conebench.provenance import SystemMetadata
from conebench.registry import Registry


class SpecialistSystem(DictionarySystem):
    """Only the measures use its dictionaries. If several members are selected, their outputs are averaged."""

    def __init__(
        self,
        name: str,
        system_config: SystemConfig,
        fit_planner: FitPlanner,
        config: Config,
        plugins: PluginSet,
    ) -> None:
        without_speech = system_config.model_copy(update={"speech": "none"})
        super().__init__(name, without_speech, fit_planner.enhancer, config, plugins)
        self._fit_planner = fit_planner
        self._base = f"{fit_planner.speech} + {fit_planner.enhancer}"
        self.learns = fit_planner.learns
        self.plugins.append(fit_planner.fit_plugin)

    def describe_config(self) -> SystemMetadata:
        metadata, planner = super().describe_config(), self._fit_planner
        return replace(metadata, speech=planner.speech, knows=planner.knows + metadata.knows)

    def prepare(self, test_set: TestSet, registry: Registry, scheduler: Scheduler) -> SystemPreparation:
        preparation = super().prepare(test_set, registry, scheduler)
        for trial in test_set.trials:
            pool = self._get_pool(trial)
            self._fit_planner.plan_fits(test_set, trial, pool)
            for member in pool:
                self._planner.add_noise(member)
        fits = self._fit_planner.fits
        return replace(
            preparation,
            metadata=replace(preparation.metadata, fits=len(fits)),
            fits={**preparation.fits, DICTIONARY_STAGE: self._planner.fits, TRAINING_STAGE: fits},
        )

    def _build_output(self, steps: TrialSteps, members: list[NoiseSplit]) -> Signal:
        groups = self._fit_planner.plan_fits(self._test_set, steps.trial, members)
        return self._fit_planner.build_output(steps, groups)

    def _get_pool(self, trial: Trial) -> list[NoiseSplit]:
        """In a run with gaps, the pool is the training noises of the trial's fold."""
        if not self._config.gaps:
            return super()._get_pool(trial)
        assert self._test_set.folds is not None
        return self._test_set.folds.list_training_noises(trial.labels["fold"])

    def _resolve_analysis(self) -> Analysis:
        return Analysis(self._config.stft, parse_dictionary_config(self._config).nmf)
