"""The plan: the validated trials, systems, metrics and fits of an experiment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from conebench import contract
from conebench.data.testset import TestSet
from conebench.data.transcripts import describe_transcripts, find_transcripts
from conebench.data.trial import Trial
from conebench.data.validation import raise_input_errors
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Job, Values, create_job
from conebench.errors import ConebenchError
from conebench.experiment.systems import BaseSystem, FitsByStage
from conebench.experiment.trial_steps import MetricInfo
from conebench.plugin import Plugin
from conebench.provenance import DataSourceMetadata, MetricMetadata, SystemMetadata
from conebench.registry import Registry
from conebench.text import format_count, format_list

MAX_LISTED_METRICS = 20
"""Enough for a message to name every metric of a typical run."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    test_set: TestSet
    systems: tuple[BaseSystem, ...]
    metric_infos: tuple[MetricInfo, ...]
    plugins: tuple[Plugin, ...]
    """Every plugin that the run calls."""
    fits: FitsByStage
    align: bool
    transcripts: dict[str, str]
    """By trial name. Empty unless a metric needs them."""
    system_metadata: dict[str, SystemMetadata]
    metric_metadata: dict[str, MetricMetadata]
    data_sources: dict[str, DataSourceMetadata]
    """Those of the test set, then the transcripts, then the systems' output directories."""
    notes: tuple[str, ...]
    """Warnings for the user: those of the test set, then those about the metrics and the systems."""
    unmatched: tuple[str, ...]
    """Warnings about output directories that lack files or have extra ones."""

    @property
    def trials(self) -> Sequence[Trial]:
        return self.test_set.trials

    @cached_property
    def metrics(self) -> tuple[Plugin, ...]:
        return tuple(metric.plugin for metric in self.metric_infos)

    @cached_property
    def rates(self) -> list[int]:
        """The distinct sample rates of the trials."""
        return sorted({trial.rate for trial in self.trials})

    @cached_property
    def has_choices(self) -> bool:
        return any(system.makes_choices for system in self.systems)

    @cached_property
    def has_local_enhancers(self) -> bool:
        return any(plugin.is_local for plugin in self.plugins)

    def build_fit_jobs(self, stage: str, fit_values: Values) -> Iterator[Job]:
        """`fit_values` holds the values of the earlier stages' fits, by group."""
        for group, fit in self.fits[stage].items():
            yield create_job(group, fit.build_step(fit_values), seed=fit.seed)


@dataclass(frozen=True)
class _TranscriptLookup:
    texts: dict[str, str]
    data_sources: dict[str, DataSourceMetadata]
    notes: list[str]
    input_errors: list[str]


def build_plan(
    test_set: TestSet,
    systems: Sequence[BaseSystem],
    metrics: Sequence[Plugin],
    registry: Registry,
    scheduler: Scheduler,
    *,
    align: bool,
) -> Plan:
    """Raise a `ConebenchError` for every error that is detectable before the trials, and fetch the models."""
    _check_unique_names(metrics)
    _check_references(test_set, metrics)
    transcripts = _resolve_transcripts(test_set, metrics)
    preparations = {system.name: system.prepare(test_set, registry, scheduler) for system in systems}

    fits: FitsByStage = {}
    data_sources = test_set.data_sources | transcripts.data_sources
    notes = [*test_set.notes, *transcripts.notes]
    input_errors = [*test_set.input_errors, *transcripts.input_errors]
    unmatched: list[str] = []
    for preparation in preparations.values():
        fits = merge_fits(fits, preparation.fits)
        data_sources |= preparation.data_sources
        notes += preparation.notes
        input_errors += preparation.input_errors
        unmatched += preparation.unmatched
    if input_errors:
        raise_input_errors(input_errors + unmatched)

    rates_by_file = {trial.file: trial.rate for trial in test_set.trials}
    metric_infos = tuple(_build_metric_info(metric, rates_by_file) for metric in metrics)
    metric_metadata = {metric.name: contract.describe_metric(metric.driver_instance) for metric in metrics}
    system_plugins = [plugin for system in systems for plugin in system.plugins]
    plugins = tuple(dict.fromkeys([*test_set.plugins, *system_plugins, *metrics]))
    for plugin in plugins:
        plugin.fetch_models()
    return Plan(
        test_set=test_set,
        systems=tuple(systems),
        metric_infos=metric_infos,
        plugins=plugins,
        fits=fits,
        align=align,
        transcripts=transcripts.texts,
        system_metadata={name: preparation.metadata for name, preparation in preparations.items()},
        metric_metadata=metric_metadata,
        data_sources=data_sources,
        notes=(*notes, *_list_resampling_notes(metric_infos)),
        unmatched=tuple(unmatched),
    )


def merge_fits(first: FitsByStage, second: FitsByStage) -> FitsByStage:
    """Stages keep their order, because a stage may use the values of the earlier ones."""
    return {stage: first.get(stage, {}) | second.get(stage, {}) for stage in first | second}


def _check_unique_names(metrics: Sequence[Plugin]) -> None:
    names = [metric.name for metric in metrics]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise ConebenchError(f"The metric {duplicates[0]} is listed twice.")


def _filter_metrics(metrics: Sequence[Plugin], need: str) -> list[Plugin]:
    return [metric for metric in metrics if need in contract.get_metric_needs(metric.driver_instance)]


def _has_references(test_set: TestSet) -> bool:
    return all(trial.clean for trial in test_set.trials)


def _check_references(test_set: TestSet, metrics: Sequence[Plugin]) -> None:
    intrusive_names = [metric.name for metric in _filter_metrics(metrics, "clean")]
    if intrusive_names and not _has_references(test_set):
        raise ConebenchError(
            f"There is no clean reference, so {format_list(intrusive_names, MAX_LISTED_METRICS)} cannot be "
            "computed. Give the clean files (test_set.clean=DIR in run), or name only metrics that need none."
        )


def _resolve_transcripts(test_set: TestSet, metrics: Sequence[Plugin]) -> _TranscriptLookup:
    """Transcript files are read only if one of the `metrics` needs them."""
    transcript_metrics = _filter_metrics(metrics, "transcript")
    if not transcript_metrics:
        return _TranscriptLookup({}, {}, [], [])
    texts, read_errors = find_transcripts(test_set.transcript_sources)
    notes, input_errors = [], list(read_errors)
    if missing_names := [trial.name for trial in test_set.trials if trial.name not in texts]:
        count_text = f"{len(missing_names):,} of {format_count(len(test_set.trials), 'trial')}"
        for metric in transcript_metrics:
            if _has_references(test_set) and hasattr(metric.driver_instance, "transcribe"):
                notes.append(
                    f"{count_text} have no transcript, so there {metric.name} takes what it hears in the "
                    "clean signal for the truth. Such scores do not compare with those on real transcripts."
                )
            else:
                input_errors.append(
                    f"{metric.name} needs transcripts, and {count_text} have none: "
                    f"{format_list(missing_names)}. Give the labels a column named text, or put NAME.txt "
                    "beside each recording."
                )
    return _TranscriptLookup(texts, {"transcripts": describe_transcripts(texts)}, notes, input_errors)


def _build_metric_info(metric: Plugin, rates_by_file: dict[str, int]) -> MetricInfo:
    instance = metric.driver_instance
    contract.check_metric_rate(instance, metric.name, rates_by_file)
    needs = contract.get_metric_needs(instance)
    rates = {rate: contract.select_metric_rate(instance, rate) for rate in set(rates_by_file.values())}
    return MetricInfo(metric, "clean" in needs, "transcript" in needs, rates)


def _list_resampling_notes(metrics: Sequence[MetricInfo]) -> list[str]:
    metric_names: dict[int, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for metric in metrics:
        for trial_rate, metric_rate in metric.rates.items():
            if metric_rate != trial_rate:
                metric_names[trial_rate][metric_rate].append(metric.plugin.name)
    return [
        f"For {format_list(names, MAX_LISTED_METRICS)}, audio at {trial_rate} Hz is resampled to "
        f"{metric_rate} Hz."
        for trial_rate in sorted(metric_names)
        for metric_rate, names in metric_names[trial_rate].items()
    ]
