"""The executor on Ray, which is started or joined only when there is a task for it.

Ray may assign a reused worker another GPU, while the model that it has loaded stays on the first. So a plugin
that requests a GPU gets actors of its own, one for each device, and loads its model once on each.
"""

import functools
import io
import math
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from conebench.engine import blobs, cluster
from conebench.engine.cores import SINGLE_THREAD_ENV
from conebench.engine.executors import TASKS_PER_WORKER
from conebench.engine.process_pool import WorkerCrashError, WorkerPool
from conebench.engine.steps import PluginHandle, needs_gpu_actor
from conebench.engine.worker import Task, TaskResult, run_task
from conebench.errors import ConebenchError

NODE_REFRESH_SECONDS = 5
CANCEL_DELAY_SECONDS = 1
_SLOT_TOLERANCE = 1e-6
"""Keeps a quotient such as 0.3 / 0.1 from being rounded down."""


class RayExecutor:
    def __init__(self, address: str | None, worker_count: int | None) -> None:
        self._address, self._worker_count, self._stack = address, worker_count, ExitStack()
        self._actor_pools: dict[PluginHandle, WorkerPool] = {}
        self._running: set[Any] = set()
        self._immutable_files: dict[str, Any] = {}
        self._nodes: list[dict[str, float]] = []
        self._nodes_time = -math.inf
        self._prepare_node_check: Callable[[], tuple[Any, ...]] | None = None

    def require_on_nodes(self, prepare_check: Callable[[], tuple[Any, ...]]) -> None:
        """Check each node before the next task. `prepare_check` returns a function and its arguments."""
        self._prepare_node_check = prepare_check

    def get_capacity(self, plugin: PluginHandle | None) -> int:
        resources = plugin.resources if plugin else {}
        if plugin and needs_gpu_actor(plugin):
            return TASKS_PER_WORKER * self._count_slots(_get_actor_resources(plugin))
        if not (slot_count := self._count_slots(resources)):
            return 0 if resources else 1  # A cluster's workers may still be starting.
        return self._worker_count if self._address and self._worker_count else TASKS_PER_WORKER * slot_count

    def submit(self, task: Task, plugin: PluginHandle | None) -> "Future[TaskResult]":
        self._check_nodes()
        options = _build_options(plugin.resources if plugin else {})
        arguments = (*self._serialize_task(task), math.ceil(options["num_cpus"]))
        if plugin and needs_gpu_actor(plugin):
            return self._get_actor_pool(plugin).submit(_run_serialized_task, *arguments)
        function = self._new_process_function if plugin and plugin.requires_new_process else self._function
        reference = (function.options(**options) if plugin else function).remote(*arguments)
        self._running.add(reference)
        future: Future[TaskResult] = Future()

        def forward_result(finished: "Future[Any]") -> None:
            self._running.discard(reference)
            try:
                future.set_result(_get_result(finished.result))
            except BaseException as error:
                future.set_exception(error)

        reference.future().add_done_callback(forward_result)
        return future

    def release_devices(self) -> None:
        while self._actor_pools:
            self._actor_pools.popitem()[1].shutdown()

    def cancel_tasks(self) -> None:
        self.release_devices()
        if references := list(self._running):
            # Ray 2.61 aborts the driver if a task is cancelled while it is being sent to a worker. After
            # this wait, the remaining tasks are slow ones, or are queued behind slow ones.
            _, remaining = self._ray.wait(
                references, num_returns=len(references), timeout=CANCEL_DELAY_SECONDS, fetch_local=False
            )
            for reference in remaining:
                self._ray.cancel(reference, force=True)

    def close(self) -> None:
        self.release_devices()
        self._immutable_files.clear()
        self._stack.close()

    @functools.cached_property
    def _ray(self) -> Any:
        self._stack.enter_context(cluster.connect_to_ray(self._address, self._worker_count))
        import ray

        return ray

    @functools.cached_property
    def _function(self) -> Any:
        return self._ray.remote(max_retries=0)(_run_serialized_task)

    @functools.cached_property
    def _new_process_function(self) -> Any:
        """A fit gets a process that has done nothing else, so that no global carries another fold's learning.

        Ray shares workers only among tasks with the same environment.
        """
        environment = {"env_vars": {"CONEBENCH_FIT": "1"}}
        return self._ray.remote(max_retries=0, max_calls=1, runtime_env=environment)(_run_task_once)

    @property
    def _is_cluster(self) -> bool:
        return bool(self._address) or len(self._list_node_resources()) > 1

    def _check_nodes(self) -> None:
        prepare_check, self._prepare_node_check = self._prepare_node_check, None
        if prepare_check and self._is_cluster and (errors := cluster.check_every_node(*prepare_check())):
            heading = "Install the same conebench, plugins and libraries on every node:"
            raise ConebenchError("\n  ".join([heading, *errors]))

    def _serialize_task(self, task: Task) -> tuple[bytes, dict[str, Any]]:
        """The task, and for a cluster the content of its files, undecoded, by path."""
        if not self._is_cluster:
            return pickle.dumps(task, pickle.HIGHEST_PROTOCOL), {}
        pickler = _FileCollectingPickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.files = set()
        pickler.dump(task)
        return buffer.getvalue(), {file.path: self._read_file(file) for file in pickler.files}

    def _read_file(self, file: blobs.DriverFile) -> Any:
        """Its bytes, a reference to them in the object store, or the error for the worker to report."""
        file.check_unchanged()
        try:
            if not file.is_immutable:
                return Path(file.path).read_bytes()
            if file.path not in self._immutable_files:
                self._immutable_files[file.path] = self._ray.put(np.fromfile(file.path, np.uint8))
        except OSError as error:
            return error
        return self._immutable_files[file.path]

    def _get_actor_pool(self, plugin: PluginHandle) -> WorkerPool:
        if plugin not in self._actor_pools:
            actor_resources = _get_actor_resources(plugin)
            actor_count = self._count_slots(actor_resources)
            # Ray would pack fractions onto one device. An idle actor takes no core unless it requests one.
            options = _build_options({"CPU": 0} | (actor_resources if actor_count > 1 else plugin.resources))
            count_slots = functools.partial(self._count_slots, actor_resources)
            self._actor_pools[plugin] = WorkerPool(
                lambda: _Actor(self._ray, options, count_slots), max(actor_count, 1)
            )
        return self._actor_pools[plugin]

    def _count_slots(self, resources: Mapping[str, float]) -> int:
        """How many calls with these resources the cluster can hold at once."""
        required = [(name, amount) for name, amount in resources.items() if amount] or [("CPU", 1)]
        nodes = self._list_node_resources()
        return sum(
            int(min(node.get(name, 0) / amount for name, amount in required) + _SLOT_TOLERANCE)
            for node in nodes
        )

    def _list_node_resources(self) -> list[dict[str, float]]:
        if time.monotonic() - self._nodes_time > NODE_REFRESH_SECONDS:
            self._nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
            self._nodes_time = time.monotonic()
        return self._nodes


class _FileCollectingPickler(pickle.Pickler):
    files: set[blobs.DriverFile]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is blobs.DriverFile:
            self.files.add(value)
        return NotImplemented


class _Actor:
    """A `Worker` that holds a device."""

    def __init__(self, ray: Any, options: dict[str, Any], count_slots: Callable[[], int]) -> None:
        self._ray, self._count_slots, self._is_stopped = ray, count_slots, threading.Event()
        self._handle = ray.remote(_ActorBody).options(**options).remote()

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return _get_result(lambda: self._ray.get(self._handle.call.remote(function, *arguments)))

    def wait_until_ready(self) -> None:
        """Other users may hold the devices, so this waits for as long as any node has one."""
        ready = self._handle.call.remote(int)
        while not self._ray.wait([ready], timeout=1)[0]:
            if self._is_stopped.is_set() or not self._count_slots():
                self.stop()
                raise WorkerCrashError

    def stop(self) -> None:
        self._is_stopped.set()
        self._ray.kill(self._handle)


class _ActorBody:
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def _get_actor_resources(plugin: PluginHandle) -> dict[str, float]:
    """A model is loaded once on each device. An external program runs as often as its share allows."""
    share = plugin.resources["GPU"]
    return plugin.resources | {"GPU": share if plugin.is_external else math.ceil(share)}


def _build_options(resources: Mapping[str, float]) -> dict[str, Any]:
    custom_resources = dict(resources)
    cpus, gpus, memory = (
        custom_resources.pop("CPU", 1),
        custom_resources.pop("GPU", 0),
        custom_resources.pop("memory", None),
    )
    return {"num_cpus": cpus, "num_gpus": gpus, "memory": memory, "resources": custom_resources}


def _get_result(get: Callable[[], Any]) -> Any:
    from ray import exceptions

    try:
        result = get()
    except exceptions.RayTaskError as error:
        raise ConebenchError(f"A worker could not run its task: {error.cause!r}") from error
    except exceptions.RayError:
        raise WorkerCrashError from None
    if isinstance(result, ConebenchError):
        raise result
    return result


def _run_serialized_task(
    payload: bytes, files: dict[str, Any], core_count: int
) -> TaskResult | ConebenchError:
    _initialize_worker()
    _limit_threads(max(core_count, 1))
    blobs.transferred_files.update(
        {path: functools.partial(_fetch_file, content) for path, content in files.items()}
    )
    try:
        return run_task(pickle.loads(payload))
    except ConebenchError as error:
        return ConebenchError(str(error))
    finally:
        blobs.transferred_files.clear()


def _run_task_once(*arguments: Any) -> TaskResult | ConebenchError:
    """Ray counts a worker's calls for each function, so `max_calls` needs one of its own."""
    return _run_serialized_task(*arguments)


def _fetch_file(content: Any) -> Any:
    import ray

    if isinstance(content, OSError):
        raise content
    return content if isinstance(content, bytes) else ray.get(content)


@functools.lru_cache(maxsize=1)
def _limit_threads(count: int) -> None:
    """The variables configure libraries that load later, and the calls configure those already loaded."""
    from threadpoolctl import threadpool_limits

    # Numba rejects a change once it has loaded.
    os.environ.update({name: "1" if "NUMBA" in name else str(count) for name in SINGLE_THREAD_ENV})
    threadpool_limits(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


@functools.cache
def _initialize_worker() -> object:
    """Keep this worker, with its models, until the run ends."""
    import ray

    # Ray stops a worker after a second of idleness, unless it owns an object.
    return ray.put(None)
