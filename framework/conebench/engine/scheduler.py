"""Computing jobs' values: from the cache where possible, and otherwise through an executor."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from conebench.engine.blobs import Blob
from conebench.engine.cache import Cache
from conebench.engine.cache_validation import Generations, describe_difference
from conebench.engine.crashes import CrashTracker
from conebench.engine.dispatcher import Dispatcher
from conebench.engine.executors import LocalExecutor, TaskExecutor
from conebench.engine.job_state import JobState
from conebench.engine.progress import ProgressReporter, ignore_progress
from conebench.engine.steps import Failure, Job, PluginHandle, Step, Storage, Values, create_job

DEFAULT_TIMEOUT = 300.0
READ_CHUNK_SIZE = 64
"""How many jobs' cached values one query reads."""


class Scheduler:
    """By default it computes in this process, with no timeout and no cache."""

    def __init__(
        self,
        executor: TaskExecutor | None = None,
        cache: Cache | None = None,
        plugins: Sequence[PluginHandle] = (),
        timeout: float = DEFAULT_TIMEOUT,
        report_progress: ProgressReporter = ignore_progress,
    ) -> None:
        self._executor, self.cache, self._timeout = executor or LocalExecutor(0), cache, timeout
        self._report_progress, self._crashes = report_progress, CrashTracker()
        self.generations = Generations(cache, plugins) if cache else None

    def run(self, title: str, jobs: Iterable[Job], total: int) -> Generator[tuple[int, Values], None, None]:
        """Each of the `total` jobs' index and values, as it finishes. Close the generator to stop early."""
        states, remaining_count = self._read_jobs(jobs), total
        try:
            with self._report_progress(title, total) as advance:
                while remaining_count:
                    dispatcher = Dispatcher(
                        self._executor,
                        self.cache,
                        self._crashes,
                        self._timeout,
                        self._get_skip_reason,
                        self._store_values,
                        self.check_plugin_files,
                    )
                    with closing(dispatcher.run(states, remaining_count)) as finished:
                        for state in finished:
                            advance(state.is_cached)
                            yield state.index, state.values
                    states, remaining_count = iter(dispatcher.deferred), len(dispatcher.deferred)
        finally:
            if self.cache:
                self.cache.flush()

    def compute(self, title: str, steps: Sequence[Step], sizes: Iterable[int] | None = None) -> list[Any]:
        """The value of each step, as a job of its own, cached under its key. Blobs are shared."""
        jobs = (
            create_job(step.key, step, size=size)
            for step, size in zip(steps, sizes or itertools.repeat(0), strict=False)
        )
        results: list[Any] = [None] * len(steps)
        for index, values in self.run(title, jobs, len(steps)):
            results[index] = self.share_value(values[steps[index].key])
        return results

    def share_value(self, value: Any) -> Any:
        """A job's value in the form in which many later steps can take it as an input."""
        if isinstance(value, Blob):
            return self.cache.share_blob(value) if self.cache else value
        return Blob.from_array(value) if isinstance(value, np.ndarray) else value

    def read_if_cached(self, jobs: Iterable[Job]) -> Iterator[Values | None]:
        """For a dry run: each job's values, or None if any step would have to be computed."""
        for state in self._read_jobs(jobs):
            yield None if state.update_pending_steps(self.cache, lambda _: None) else state.values

    def validate_cache(self, jobs: Iterable[Job], notify: Callable[[str], object]) -> None:
        """Compute a few cached results of each untrusted plugin again. If one differs, none is used."""
        if self.generations is None or not (pending := self.generations.pending):
            return
        checks: list[tuple[Job, Step, Any]] = []
        for state in self._read_jobs(jobs):
            if all(validation.is_complete for validation in pending.values()):
                break
            for plugin, step in _find_cached_steps(state).items():
                if (validation := pending.get(plugin)) is None:
                    continue
                cohorts = validation.cohorts & state.values.keys()
                if validation.remaining_count > 0 or cohorts:
                    for cohort in cohorts:
                        self.generations.join_cohort(plugin, cohort)
                    validation.remaining_count -= 1
                    validation.cohorts -= cohorts
                    checks.append((state.job, step, state.values[step.key]))
        repeats = (
            create_job(job.group, step._replace(key=_REPEAT_KEY), seed=job.seed) for job, step, _ in checks
        )
        for index, values in self.run("cache validation", repeats, len(checks)):
            _, step, cached = checks[index]
            if step.plugin in pending and (difference := describe_difference(cached, values[_REPEAT_KEY])):
                notify(
                    f"A cached result of the {step.plugin.label} {difference} when computed again, so all "
                    "are computed again. The plugin depends on something that has changed, "
                    "or is not deterministic."
                )
                self.generations.start_generation(step.plugin)

    def check_plugin_files(self) -> None:
        """Invalidate the results of each plugin whose files have changed since it was fingerprinted."""
        if self.generations:
            self.generations.check_files(force=True)

    def _read_jobs(self, jobs: Iterable[Job]) -> Iterator[JobState]:
        numbered = enumerate(jobs)
        while chunk := list(itertools.islice(numbered, READ_CHUNK_SIZE)):
            cached = self.cache.read([job.group for _, job in chunk]) if self.cache else {}
            for index, job in chunk:
                yield JobState(index, job, dict(cached.get(job.group, ())))

    def _get_skip_reason(self, plugin: PluginHandle) -> str | None:
        if self.generations and plugin in self.generations.overwritten:
            return (
                "the plugin's files changed during the run. "
                "If the plugin writes to them itself, list them in its attribute scratch"
            )
        if plugin.resources and not self._executor.get_capacity(plugin):
            return f"the plugin requests resources={plugin.resources}, which no node has"
        return self._crashes.get_skip_reason(plugin)

    def _store_values(self, state: JobState, steps: list[Step], values: dict[str, Any]) -> None:
        state.values.update(values)
        if self.cache is None or self.generations is None:
            return
        self.generations.check_files()
        stored, plugin_keys = {}, set()
        for step in steps:
            is_stored = step.storage is not Storage.NONE and step.key != _REPEAT_KEY
            if is_stored and step.key in values and not isinstance(values[step.key], Failure):
                stored[step.key] = values[step.key]
                if step.plugin:
                    plugin_keys.add(step.plugin.key)
        if stored:
            self.cache.write(state.job.group, stored | self.generations.record_cohorts(plugin_keys))


_REPEAT_KEY = "repeat"
"""Replaces the key of a step that is computed again for validation. Its value is not cached."""


class _CachedValues(dict[str, Any]):
    def __missing__(self, key: str) -> Failure:
        return Failure("the value is not cached")


def _find_cached_steps(state: JobState) -> dict[PluginHandle, Step]:
    """For each plugin, the job's last step that has a cached value; for a metric, it needs no enhancer."""
    steps: dict[PluginHandle, Step] = {}
    values, visited = _CachedValues(state.values), set()

    def visit_step(step: Step) -> None:
        if step.key not in visited:
            visited.add(step.key)
            for dependency in step.inputs:
                if type(dependency) is Step:
                    visit_step(dependency)
            if step.plugin and values.get(step.key) is not None:
                steps[step.plugin] = step

    for list_steps in state.job.rounds if values else ():
        for target in list_steps(values):
            visit_step(target)
    return steps
