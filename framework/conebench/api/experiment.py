"""The input of the pipeline, and how a config becomes one."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from conebench import contract
from conebench.api import papers
from conebench.api.session import ExecutionOptions, Session
from conebench.config.schema import Config, SystemConfig
from conebench.data.paired import load_paired_set
from conebench.data.testset import TestSet
from conebench.data.validation import raise_input_errors
from conebench.engine.scheduler import Scheduler
from conebench.errors import ConebenchError
from conebench.experiment.systems import (
    BaseSystem,
    DirectorySystem,
    EnhancerSystem,
    get_enhancer_plugin,
    requires_dictionaries,
)
from conebench.plugin import Plugin, PluginSet
from conebench.provenance import SweepMetadata
from conebench.registry import Registry


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    """What a run's record states about its origin, and where the record is written."""

    config: Config
    command: Sequence[str] = ()
    config_file: Path | None = None
    """The file given as `--config`. If it belongs to an earlier run, changed inputs are reported."""
    notes: Sequence[str] = ()
    """Appended to the plan's notes, without being printed before the trials."""
    sweep: SweepMetadata | None = None
    directory_prefix: Path | None = None
    """For a point of a sweep, the path to which its identity is appended. It replaces `config.output`."""
    start_time: float = field(default_factory=time.monotonic)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Which systems are scored on which test set, by which metrics."""

    test_set: TestSet
    systems: Sequence[BaseSystem]
    metrics: Sequence[Plugin]
    align: bool
    plugins: PluginSet
    """Holds every plugin that the test set, the systems and the metrics use."""
    execution: ExecutionOptions
    affinity_measures: Sequence[Plugin] = ()
    """In a run with gaps, these compare each held-out noise with the training noises."""
    record: RecordOptions | None = None
    """None for `score` with one estimate, which composes no config and writes no run directory."""


def create_experiment(
    record: RecordOptions, session: Session, enhancer_objects: Mapping[str, Plugin]
) -> Experiment:
    """Resolve `record.config`. `enhancer_objects` are the enhancers passed to `evaluate`, by system name."""
    config = record.config
    # Plugins come before the test set, so that an invalid name or option fails before any audio is read.
    plugins = PluginSet(Registry(config.plugins))
    systems = [
        _create_system(name, system_config, enhancer_objects.get(name), config, plugins)
        for name, system_config in config.select_systems().items()
    ]
    metrics = [plugins.get("metric", choice.name, choice.options) for choice in config.metrics]
    measure_choices = [] if config.is_paired else config.affinity
    measures = [plugins.get("measure", choice.name, choice.options) for choice in measure_choices]

    execution = ExecutionOptions.from_config(config)
    learned = {source for system in systems for source in system.learns}
    test_set = build_test_set(session.create_data_scheduler(execution), config, plugins, learned)
    if config.gaps and test_set.folds:
        test_set = replace(test_set, trials=list(test_set.folds.expand_trials(test_set.trials)))
    return Experiment(
        test_set=test_set,
        systems=systems,
        metrics=metrics,
        align=config.align,
        plugins=plugins,
        execution=execution,
        affinity_measures=measures if config.gaps and "fit" in learned else (),
        record=record,
    )


def build_test_set(
    scheduler: Scheduler, config: Config, plugins: PluginSet, learned: Collection[str] = ()
) -> TestSet:
    """`learned` is the union of the systems' `BaseSystem.learns`."""
    if not config.is_paired:
        from conebench.data.mixed import build_mixed_set

        return build_mixed_set(scheduler, config, plugins, config.rate or config.stft.rate, learned)
    if (config.rooms.root or config.rooms.rt60) and not learned:
        raise ConebenchError(
            "A paired test set is not reverberated, so rooms.root and rooms.rt60 require a trainable system."
        )
    clean, noisy, labels = (Path(path) if path else None for path in config.test_set.model_dump().values())
    outputs = [Path(system.outputs) for system in config.systems.values() if system.outputs]
    test_set = load_paired_set(
        scheduler, clean, noisy, labels, config.rate, config.seed, outputs, config.channel
    )
    return _add_training_data(test_set, scheduler, config, plugins, learned) if learned else test_set


def _add_training_data(
    test_set: TestSet, scheduler: Scheduler, config: Config, plugins: PluginSet, learned: Collection[str]
) -> TestSet:
    from conebench.data.folds import Folds, get_factor_label
    from conebench.data.splits import describe_corpora, split_corpora

    raise_input_errors(test_set.input_errors)
    test_speakers = dict.fromkeys(get_factor_label(trial, "speaker") for trial in test_set.trials)
    max_rate = max(trial.rate for trial in test_set.trials)
    splits = split_corpora(scheduler, config, plugins.registry, max_rate, learned, test_speakers)
    return replace(
        test_set,
        folds=Folds(splits, config.folds, paired_trials=test_set.trials),
        learned=learned,
        notes=[*test_set.notes, *splits.notes],
        data_sources=test_set.data_sources | describe_corpora(splits, config),
    )


def _create_system(
    name: str, system_config: SystemConfig, enhancer_object: Plugin | None, config: Config, plugins: PluginSet
) -> BaseSystem:
    if system_config.outputs:
        if other_keys := sorted(system_config.model_dump(exclude_defaults=True, exclude={"outputs"})):
            raise ConebenchError(
                f"The system {name} is a directory of outputs, so it takes no {other_keys[0]}."
            )
        return DirectorySystem(name, Path(system_config.outputs))
    enhancer = enhancer_object or get_enhancer_plugin(system_config, plugins)
    if system_config.deterministic is not None:
        enhancer.checks_repeatability = system_config.deterministic
    if requires_dictionaries(system_config, enhancer):
        return papers.create_system(name, system_config, enhancer, config, plugins)
    if contract.is_trainable(enhancer.driver_instance):
        from conebench.experiment.training import FitPlanner, TrainedSystem

        return TrainedSystem(name, FitPlanner(name, system_config, enhancer, config, plugins))
    return EnhancerSystem(name, enhancer, ["clean"] if system_config.clean else [])
