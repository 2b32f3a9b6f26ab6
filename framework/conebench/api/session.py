"""The resources that all runs of one command share: workers, caches, MLflow trackers and the console."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from conebench.api.engine import Engine
from conebench.engine.cache import CACHE_GB
from conebench.engine.progress import ProgressReporter, ignore_progress, show_progress
from conebench.engine.scheduler import DEFAULT_TIMEOUT, Scheduler
from conebench.experiment.plan import Plan
from conebench.plugin import Plugin

if TYPE_CHECKING:
    from rich.console import Console

    from conebench.config.schema import Config
    from conebench.tracking.tracker import Tracker

STAGES_WITHOUT_SUMMARY = ("cache validation", "examples")
"""These repeat jobs that another stage has counted."""


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """Where and how an experiment is computed. No option changes a score."""

    worker_count: int | None = None
    """None means one for each core, and 0 means the calling process."""
    ray_address: str | None = None
    joins_ray: bool = True
    """Whether to use a Ray connection that the calling process already has."""
    uses_cache: bool = True
    cache_directory: str | Path | None = None
    cache_gb: float = CACHE_GB
    timeout: float = DEFAULT_TIMEOUT
    recompute: Sequence[str] = ()
    """The names of the systems whose cached results are ignored."""
    report_progress: ProgressReporter | None = None
    """Replaces the progress bars on the session's console."""

    @classmethod
    def from_config(cls, config: "Config") -> Self:
        return cls(
            worker_count=config.ray.workers,
            ray_address=config.ray.address,
            cache_directory=config.cache,
            cache_gb=config.cache_gb,
            timeout=config.timeout,
            recompute=config.recompute,
        )


class Session:
    """A context manager. Each resource starts on first use. Without a `console`, nothing is printed."""

    def __init__(self, console: "Console | None" = None) -> None:
        self._console = console
        self._exit_stack = ExitStack()
        self._engine: Engine | None = None
        self._trackers: dict[str | None, Tracker] = {}
        self._recomputed_fingerprints: set[str] = set()
        self.warnings: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._exit_stack.close()

    def print_message(self, message: str, style: str = "") -> None:
        if self._console:
            from conebench.report.console import print_text

            print_text(self._console, message, style, wrap=False)

    def report_warning(self, message: str) -> None:
        """Print `message`, and keep it in `warnings` for a caller that has no console."""
        self.warnings.append(message)
        self.print_message(message)

    def create_data_scheduler(self, options: ExecutionOptions) -> Scheduler:
        """A scheduler for reading and checking audio files. For one uncached pair, it starts no worker."""
        return self.create_scheduler(options) if options.uses_cache else Scheduler()

    def create_trial_scheduler(self, options: ExecutionOptions, plan: Plan) -> Scheduler:
        """A scheduler for the fits and trials of `plan`, which obeys `options.recompute`."""
        scheduler = self.create_scheduler(options, plan.plugins, has_fits=any(plan.fits.values()))
        for plugin in _list_plugins_to_recompute(plan, options.recompute):
            # The later points of a sweep reuse what the first one has recomputed.
            if scheduler.generations and plugin.fingerprint not in self._recomputed_fingerprints:
                self._recomputed_fingerprints.add(plugin.fingerprint)
                scheduler.generations.start_generation(plugin)
        return scheduler

    def create_scheduler(
        self, options: ExecutionOptions, plugins: Sequence[Plugin] = (), *, has_fits: bool = False
    ) -> Scheduler:
        """The `options` of the first call determine the workers of the whole session."""
        if self._engine is None:
            engine = Engine(options.ray_address, options.worker_count, joins_ray=options.joins_ray)
            self._engine = self._exit_stack.enter_context(engine)
        cache = None
        if options.uses_cache:
            cache = self._engine.open_cache(options.cache_directory, options.cache_gb)
        return self._engine.create_scheduler(
            cache,
            plugins,
            has_fits=has_fits,
            timeout=options.timeout,
            report_progress=options.report_progress or self._create_progress_reporter(bool(plugins)),
        )

    def get_tracker(self, config: "Config") -> "Tracker | None":
        """The tracker for `config.mlflow.uri`, or None if MLflow is disabled."""
        if not config.mlflow.enabled:
            return None
        from conebench.tracking.tracker import Tracker

        if (uri := config.mlflow.uri) not in self._trackers:
            self._trackers[uri] = self._exit_stack.enter_context(Tracker(uri))
        return self._trackers[uri]

    def _create_progress_reporter(self, prints_summaries: bool) -> ProgressReporter:
        if (console := self._console) is None:
            return ignore_progress

        def report_progress(title: str, total: int) -> Any:
            with_summary = prints_summaries and title not in STAGES_WITHOUT_SUMMARY
            return show_progress(console, title, total, with_summary=with_summary)

        return report_progress


def _list_plugins_to_recompute(plan: Plan, system_names: Sequence[str]) -> list[Plugin]:
    # A directory of outputs has no plugins. Its only cached results are its scores.
    untrusted_metrics = [metric for metric in plan.metrics if not metric.is_trusted]
    return [
        plugin
        for system in plan.systems
        if system.name in system_names
        for plugin in system.plugins or untrusted_metrics
        if plugin.is_cacheable
    ]
