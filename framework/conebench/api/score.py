"""`score`: an experiment whose outputs already exist, as arrays, files or directories."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from conebench import contract
from conebench.api import PathLike
from conebench.api.experiment import Experiment
from conebench.api.metric_selection import MetricsArgument, resolve_metrics, select_default_metrics
from conebench.api.pipeline import run_pipeline
from conebench.api.score_inputs import add_transcript, assign_system_names, load_inputs, read_lowest_rate
from conebench.api.session import ExecutionOptions, Session
from conebench.data.channels import ChannelSetting, check_channel_setting
from conebench.engine.progress import ProgressReporter, ignore_progress
from conebench.engine.scheduler import DEFAULT_TIMEOUT
from conebench.errors import ConebenchError
from conebench.experiment.systems import DirectorySystem
from conebench.plugin import PluginSet
from conebench.registry import Registry
from conebench.report.scores import Scores, summarize_scores

if TYPE_CHECKING:
    from conebench.report.run import Run

MAX_TIMEOUT_SECONDS = 1_000_000
"""The same limit as that of the config key `timeout`."""


def score(
    *,
    clean: ArrayLike | PathLike | None = None,
    estimate: ArrayLike | PathLike,
    rate: int | None = None,
    metrics: MetricsArgument = None,
    transcript: str | None = None,
    resample: int | None = None,
    channel: ChannelSetting = None,
    align: bool = True,
    plugins: Iterable[PathLike] = (),
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    cache: PathLike | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
    report_progress: ProgressReporter = ignore_progress,
) -> Scores:
    """Score two float arrays at `rate`, two files, or the files of two directories. `clean` is optional.

    - `metrics` is a list or "a,b". A metric with options is `{"name": "wer", "model": ...}`. The default is
      the standard metrics that are defined at the audio's rate.
    - `transcript` is the text spoken in one estimate.
    - `resample` converts every signal to that rate first.
    - `channel` is a number from 1, "mean" or "all", for multichannel files.
    - `align` corrects delay, polarity and level.
    - `plugins` are `.py` files.
    - `workers` is the number of processes, by default one for each core. With 0, or for one pair and
      built-in metrics, the calling process computes the scores.
    - `timeout` is the number of seconds that a metric has for one pair, in a worker.
    - `cache` is the cache directory. Only the scores of directories are cached.
    - `progress` is called with the number of finished scores and their total. `report_progress` receives
      every stage.
    """
    _validate_numbers(rate=rate, resample=resample, workers=workers, timeout=timeout)
    plugin_set = PluginSet(_load_registry(plugins))
    metric_plugins = resolve_metrics(plugin_set, metrics)
    is_directory = isinstance(estimate, str | os.PathLike) and Path(estimate).expanduser().is_dir()
    execution = ExecutionOptions(
        worker_count=workers,
        joins_ray=False,
        uses_cache=is_directory,
        cache_directory=Path(cache) if cache else None,
        timeout=timeout,
        report_progress=report_progress,
    )
    with Session() as session:
        test_set, outputs = load_inputs(
            session.create_data_scheduler(execution),
            clean,
            estimate,
            rate,
            resample,
            check_channel_setting(channel),
        )
        if transcript is not None:
            test_set = add_transcript(test_set, transcript)
        notes: list[str] = []
        if not metric_plugins:
            lowest_rate = min((trial.rate for trial in test_set.trials), default=0)
            metric_plugins, notes = select_default_metrics(
                plugin_set, lowest_rate, has_clean=clean is not None
            )
        # Starting workers takes longer than scoring one pair, and built-in metrics need no isolation.
        are_built_in = all(metric.is_trusted and not metric.resources for metric in metric_plugins)
        if workers is None and not is_directory and are_built_in:
            execution = replace(execution, worker_count=0)
        score_reporter = _add_score_progress(report_progress, progress, len(metric_plugins))
        experiment = Experiment(
            test_set=test_set,
            systems=[DirectorySystem("estimate", outputs)],
            metrics=metric_plugins,
            align=align,
            plugins=plugin_set,
            execution=replace(execution, report_progress=score_reporter),
        )
        (scores,) = summarize_scores(run_pipeline(experiment, session)).values()
    return replace(scores, notes=[*notes, *session.warnings, *scores.notes])


def score_run(
    clean: PathLike | None,
    estimates: Sequence[PathLike],
    *,
    noisy: PathLike | None = None,
    labels: PathLike | None = None,
    baseline: str | None = None,
    output: PathLike | None = None,
    metrics: MetricsArgument = None,
    resample: int | None = None,
    channel: ChannelSetting = None,
    align: bool = True,
    plugins: Iterable[PathLike] = (),
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    cache: PathLike | None = None,
    command: Sequence[str] = ("conebench", "score"),
) -> "Run":
    """Score any number of files or directories as `experiment=paired`, which writes a run directory."""
    from conebench.api.runner import Runner  # Loads Hydra and pandas.

    _validate_numbers(resample=resample, workers=workers, timeout=timeout)
    plugin_files = [os.fspath(path) for path in plugins]
    plugin_set = PluginSet(_load_registry(plugin_files))
    notes: list[str] = []
    if not (metric_plugins := resolve_metrics(plugin_set, metrics)):
        lowest_rate = resample or read_lowest_rate(clean or noisy or estimates[0])
        metric_plugins, notes = select_default_metrics(plugin_set, lowest_rate, has_clean=clean is not None)
    systems = assign_system_names(estimates, has_noisy=bool(noisy))
    settings = {
        "test_set": {
            "clean": _format_path(clean),
            "noisy": _format_path(noisy),
            "labels": _format_path(labels),
        },
        "systems": {name: {"outputs": str(path)} for name, path in systems.items()},
        "metrics": [{"name": metric.name} | metric.options for metric in metric_plugins],
        "baseline": baseline and baseline.rstrip("/"),
        "rate": resample,
        "channel": check_channel_setting(channel),
        "align": align,
        "plugins": plugin_files,
        "timeout": timeout,
        "ray": {"workers": workers},
        "output": _format_path(output),
        "cache": _format_path(cache),
    }
    with Runner(["experiment=paired"], settings=settings, command=command) as runner:
        return runner.run(notes)


def _validate_numbers(
    *, rate: int | None = None, resample: int | None, workers: int | None, timeout: float
) -> None:
    valid_rates = contract.VALID_SAMPLE_RATES
    for name, value in (("rate", rate), ("resample", resample)):
        if value is not None and value not in valid_rates:
            raise ConebenchError(
                f"{name}={value} must be a whole number of Hz from {valid_rates[0]} to {valid_rates[-1]}."
            )
    if workers is not None and workers < 0:
        raise ConebenchError(f"workers={workers} must be 0 or more.")
    if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise ConebenchError(f"timeout={timeout:g} must be above 0 and at most {MAX_TIMEOUT_SECONDS:,} s.")


def _add_score_progress(
    report_progress: ProgressReporter, progress: Callable[[int, int], object], metric_count: int
) -> ProgressReporter:
    """Wrap `report_progress`, so that the first pass over the trials also calls `progress`."""

    @contextlib.contextmanager
    def report_stage(title: str, total: int) -> Iterator[Callable[[bool], object]]:
        done_counts = itertools.count(1)
        with report_progress(title, total) as advance:

            def report_job(is_cached: bool) -> None:
                advance(is_cached)
                if title == "trials":
                    progress(next(done_counts) * metric_count, total * metric_count)

            yield report_job

    return report_stage


def _format_path(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _load_registry(plugin_files: Iterable[PathLike]) -> Registry:
    paths = [Path(file) for file in plugin_files]
    return Registry(paths) if paths else _load_installed_registry()


@functools.cache
def _load_installed_registry() -> Registry:
    """Cached, because plugin discovery is slower than most metrics, and callers score arrays in loops."""
    return Registry()
