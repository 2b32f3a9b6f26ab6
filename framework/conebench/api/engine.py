"""The executors and caches of one command."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from conebench.engine.cache import Cache, get_cache_directory
from conebench.engine.cores import count_allowed_cores
from conebench.engine.executors import LocalExecutor, TaskExecutor
from conebench.engine.progress import ProgressReporter, ignore_progress
from conebench.engine.scheduler import DEFAULT_TIMEOUT, Scheduler
from conebench.fingerprint import describe_installation
from conebench.plugin import Plugin

if TYPE_CHECKING:
    from conebench.engine.ray_executor import RayExecutor


class Engine:
    """Workers start only if a result is not cached. With `worker_count=0`, this process computes."""

    def __init__(self, address: str | None, worker_count: int | None, *, joins_ray: bool = True) -> None:
        """With `joins_ray`, every task goes to the Ray connection of this process, if it has one."""
        self._address = address
        self._worker_count = worker_count
        self._exit_stack = ExitStack()
        self._is_on_cluster = bool(
            address or (joins_ray and "ray" in sys.modules and sys.modules["ray"].is_initialized())
        )
        self._caches: dict[tuple[Path, float], Cache] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def open_cache(self, directory: str | Path | None, gigabytes: float) -> Cache:
        if (key := (get_cache_directory(directory), gigabytes)) not in self._caches:
            self._caches[key] = Cache(*key)
            self._exit_stack.callback(self._caches[key].close)
        return self._caches[key]

    def create_scheduler(
        self,
        cache: Cache | None,
        plugins: Sequence[Plugin] = (),
        *,
        has_fits: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        report_progress: ProgressReporter = ignore_progress,
    ) -> Scheduler:
        """Ray takes seconds to start, so it is used only for a cluster, fits or plugins with resources."""
        executor: TaskExecutor = self._local_executor
        if self._worker_count != 0 and (
            self._is_on_cluster
            or has_fits
            or any(plugin.resources and not plugin.is_local for plugin in plugins)
        ):
            executor = self._ray_executor
            self._ray_executor.require_on_nodes(
                _prepare_node_check([plugin for plugin in plugins if plugin.is_cacheable])
            )
        return Scheduler(executor, cache, plugins, timeout, report_progress)

    @functools.cached_property
    def _local_executor(self) -> LocalExecutor:
        executor = LocalExecutor(count_allowed_cores() if self._worker_count is None else self._worker_count)
        self._exit_stack.callback(executor.close)
        return executor

    @functools.cached_property
    def _ray_executor(self) -> "RayExecutor":
        from conebench.engine.ray_executor import RayExecutor

        executor = RayExecutor(self._address, self._worker_count)
        self._exit_stack.callback(executor.close)
        return executor


def _prepare_node_check(plugins: list[Plugin]) -> Callable[[], tuple[Any, ...]]:
    return lambda: (find_node_errors, describe_installation(), plugins)


def find_node_errors(expected: dict[str, str], plugins: list[Plugin]) -> list[str]:
    """The differences between this node's packages or plugins and those of the driver."""
    installed = describe_installation()
    errors = [
        f"{name} is {installed.get(name, 'missing')}, but {version} on the driver"
        for name, version in expected.items()
        if installed.get(name) != version
    ]
    if errors:
        return errors
    for plugin in plugins:
        try:
            plugin.verify_fingerprint()
        except Exception as error:
            errors.append(f"{plugin.label}: {error}")
    return errors
