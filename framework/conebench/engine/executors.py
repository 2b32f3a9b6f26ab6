"""Executors map tasks to results. They know nothing of the cache or of retries."""

from concurrent.futures import Future
from typing import Protocol

from conebench.engine.process_pool import create_process_pool
from conebench.engine.steps import PluginHandle
from conebench.engine.worker import Task, TaskResult, run_task

TASKS_PER_WORKER = 2
"""One runs while the next waits, so that no worker waits for the driver."""


class TaskExecutor(Protocol):
    """`plugin` is None for tasks that need one core and nothing else, or else the plugin of their steps."""

    def get_capacity(self, plugin: PluginHandle | None) -> int:
        """How many such tasks to have in flight. 0 if no node has the plugin's resources."""

    def submit(self, task: Task, plugin: PluginHandle | None) -> "Future[TaskResult]":
        """The future raises `WorkerCrashError` if the task's worker dies."""

    def release_devices(self) -> None:
        """Stop the processes that hold a GPU."""

    def cancel_tasks(self) -> None:
        """Stop the tasks in flight. The executor can be used again."""

    def close(self) -> None: ...


class LocalExecutor:
    """Processes on this machine; or with `worker_count=0`, the driver itself. Resources are ignored."""

    def __init__(self, worker_count: int) -> None:
        self._worker_count, self._pool = worker_count, create_process_pool(worker_count)

    def get_capacity(self, plugin: PluginHandle | None) -> int:
        return max(TASKS_PER_WORKER * self._worker_count, 1)

    def submit(self, task: Task, plugin: PluginHandle | None) -> "Future[TaskResult]":
        return self._pool.submit(run_task, task if self._worker_count else task._replace(timeout=None))

    def release_devices(self) -> None:
        pass

    def cancel_tasks(self) -> None:
        self._pool.shutdown()
        self._pool = create_process_pool(self._worker_count)

    def close(self) -> None:
        self._pool.shutdown()
