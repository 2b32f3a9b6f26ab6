"""Ray: a private instance that contacts nothing outside, or a connection to the user's cluster."""

import importlib
import logging
import os
import re
import secrets
import site
import socket
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from conebench.engine import cleanup
from conebench.engine.cores import MALLOC_ENV, count_allowed_cores
from conebench.errors import ConebenchError

LOG_DELAY_SECONDS = 0.2
"""Ray polls the workers' output every 0.1 s, and drops what it has not forwarded at shutdown."""
CONNECT_TIMEOUT_SECONDS = 10
_NO_STACK_DUMP_ENV = {"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}
# A record from Ray's C++ logger, or from its Python logger.
_RAY_LOG_RECORD = re.compile(r"\[[\d :,-]{23} [A-Z] \d+ \d+\] |[\d :,-]{23}\t[A-Z]+ \w+\.py:\d+ -- ")
_DRIVER_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    # Under `uv run`, Ray would zip the working directory and build a new environment from it.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    **_NO_STACK_DUMP_ENV,
}
_PRIVATE_INSTANCE_ENV = {
    # Otherwise Ray finds its address through a public resolver, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # Nothing reads task events without a dashboard, and they would accumulate in memory.
    "RAY_task_events_report_interval_ms": "0",
    # At Ray's default of 15, other programs starve the workers, and plugins exceed their timeout.
    "RAY_worker_niceness": "0",
    # Otherwise a process's new title overwrites its environment, by which the cleanup finds it.
    "SPT_NOENV": "1",
    **MALLOC_ENV,
}


@contextmanager
def connect_to_ray(address: str | None, worker_count: int | None) -> Iterator[None]:
    """Connect to Ray. A connection that the caller already has is used, and left open."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    with ExitStack() as stack:
        try:
            with warnings.catch_warnings(action="ignore"):
                _open_connection(stack, address, worker_count)
        except Exception as error:
            reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            if address:
                raise ConebenchError(
                    f"The Ray cluster at {address} cannot be joined: {reason}.\n"
                    "Run conebench on one of its nodes, with their RAY_AUTH_MODE and RAY_AUTH_TOKEN."
                ) from error
            raise ConebenchError(f"The private Ray instance failed to start: {reason}.") from error
        yield
        time.sleep(LOG_DELAY_SECONDS)


def _open_connection(stack: ExitStack, address: str | None, worker_count: int | None) -> None:
    """Closing `stack` undoes every step, also after a failure."""
    private_env = {} if address else _PRIVATE_INSTANCE_ENV | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    stack.callback(_reload_ray_constants)
    stack.enter_context(_patch_environment(_DRIVER_ENV | private_env))
    import ray

    # Ray reads its variables once, the user may have imported it already, and it has no public reset.
    _reload_ray_constants()
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
    # No setting stops Ray from printing its own errors, or a worker's output, to standard output.
    stack.callback(setattr, ray._private.worker, "print_to_stdstream", ray._private.worker.print_to_stdstream)
    ray._private.worker.print_to_stdstream = _print_worker_output
    if address:
        if match := re.fullmatch(r"([\w.-]+):(\d+)", address):
            # Ray would retry a wrong address for many minutes.
            socket.create_connection((match[1], int(match[2])), timeout=CONNECT_TIMEOUT_SECONDS).close()
        _initialize_ray(stack, {}, address=address)
        return
    directory, ray_path = stack.enter_context(cleanup.create_temporary_directory())
    # A head queries three cloud metadata addresses, whatever the settings say, unless HOME holds this file.
    Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
    worker_env = {"HOME": os.path.expanduser("~")}  # Plugins keep their models there.
    head_env = {"HOME": directory, "PYTHONUSERBASE": site.getuserbase(), cleanup.INSTANCE_VARIABLE: directory}
    # By default, Ray obeys a container's CPU limit, but not the process's affinity.
    core_count = count_allowed_cores()
    affinity_limit = None if core_count == os.cpu_count() else core_count
    with _patch_environment(head_env):
        _initialize_ray(
            stack,
            worker_env,
            address="local",
            num_cpus=worker_count or affinity_limit,
            include_dashboard=False,
            _temp_dir=ray_path,
        )


def _initialize_ray(stack: ExitStack, worker_env: dict[str, str], **options: Any) -> None:
    import ray

    stack.callback(ray.shutdown)
    runtime_env = {
        "env_vars": _NO_STACK_DUMP_ENV | worker_env,
        # Ray enables faulthandler in each worker, which would print a stack dump for each crash.
        "worker_process_setup_hook": "faulthandler.disable",
    }
    ray.init(logging_level=logging.CRITICAL, log_to_driver=True, runtime_env=runtime_env, **options)


def _print_worker_output(batch: dict[str, Any], ignore_prefix: bool) -> None:
    """Write a batch of a worker's lines to standard error. Ray's services have a name as their `pid`."""
    if str(batch.get("pid")).isdigit():
        lines = [line for line in batch["lines"] if not _RAY_LOG_RECORD.match(line)]
        with suppress(OSError, ValueError):  # Standard error may be closed.
            print("".join(f"{line}\n" for line in lines), end="", file=sys.stderr, flush=True)


@contextmanager
def _patch_environment(variables: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - previous.keys():
            os.environ.pop(name, None)
        os.environ.update(previous)


def _reload_ray_constants() -> None:
    if module := sys.modules.get("ray._private.ray_constants"):
        importlib.reload(module)


def check_every_node(check: Callable[..., list[str]], *args: Any) -> list[str]:
    """The errors that `check(*args)` finds on each node that can take work."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    remote = ray.remote(num_cpus=0)(check)
    references = {
        f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})": remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(*args)
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    }
    errors = []
    for node, reference in references.items():
        try:
            errors += [f"{node}: {message}" for message in ray.get(reference)]
        except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
            continue  # Ray lists a node as alive for a while after its death. It will get no work.
        except ray.exceptions.RayError as error:
            errors.append(f"{node}: conebench does not load: {str(error).strip().splitlines()[-1]}")
    return errors
