"""Logging runs to MLflow from a worker process.

MLflow takes seconds to import and to create a database, and a server may never answer. In a worker, that
overlaps the report and can be cancelled.
"""

import contextlib
import os
import shlex
import time
from concurrent.futures import Executor, Future, wait
from pathlib import Path
from typing import Any, Self

from conebench.engine.process_pool import WorkerCrashError, create_process_pool
from conebench.errors import ConebenchError
from conebench.text import redact_passwords
from conebench.tracking import store, worker

# MLflow's own defaults retry a request for minutes.
HTTP_RETRY_ENV = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    worker.MAX_RETRIES_VARIABLE: "3",
}


class Tracker:
    """A context manager. Logging fails once the worker has used no CPU time for `idle_timeout` seconds."""

    def __init__(self, uri: str | None = None, idle_timeout: float = 120) -> None:
        self.uri, self._idle_timeout = store.resolve_store_uri(uri), idle_timeout
        self._pool: Executor | None = None
        self._has_timed_out = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_worker()

    def start(self) -> None:
        """Start importing MLflow and preparing the store in the background, unless that has been done."""
        if self._pool or self._has_timed_out:
            return
        defaults = {name: value for name, value in HTTP_RETRY_ENV.items() if name not in os.environ}
        self._pool = create_process_pool(1, defaults | store.OFFLINE_ENV, quiet=True)
        self._worker_pid = self._pool.submit(os.getpid)
        self._preparation = self._pool.submit(worker.prepare_store, self.uri)

    def log(self, directory: str | Path, experiment: str | None = None) -> str | None:
        """Log a run or a sweep, unless it is already logged. On failure, return a message for the user."""
        experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        path, database_path = Path(directory).expanduser().resolve(), store.get_database_path(self.uri)
        if database_path and store.find_logged_run_id(database_path, path, experiment):
            return None
        try:
            self._log_in_worker(path, experiment)
        except ConebenchError as error:
            return redact_passwords(
                f"Could not log to MLflow at {self.uri}: {str(error).rstrip('.')}. "
                f"The results are saved. To log them later: conebench log {shlex.quote(str(directory))}"
            )
        return None

    def _log_in_worker(self, directory: Path, experiment: str | None) -> None:
        self.start()
        try:
            if self._pool is None:  # An earlier call timed out, so this one would too.
                raise TimeoutError
            # Any other error in the preparation recurs in `log_directory`, unless it was transient.
            if isinstance(error := self._wait_for_call(self._preparation).exception(), WorkerCrashError):
                raise error
            self._wait_for_call(
                self._pool.submit(worker.log_directory, self.uri, directory, experiment)
            ).result()
        except TimeoutError:
            self._has_timed_out = True
            self._stop_worker()
            raise ConebenchError(f"logging made no progress for {self._idle_timeout:g} s") from None
        except WorkerCrashError:
            self._stop_worker()
            raise ConebenchError("the logging process crashed, or ran out of memory") from None

    def _wait_for_call(self, future: Future[Any]) -> Future[Any]:
        """Return `future` once it is done. Raise `TimeoutError` if the worker becomes idle before that."""
        cpu_seconds, progress_time = self._read_cpu_seconds(), time.monotonic()
        while wait([future], min(1, self._idle_timeout)).not_done:
            previous_cpu_seconds, cpu_seconds = cpu_seconds, self._read_cpu_seconds()
            if cpu_seconds != previous_cpu_seconds:
                progress_time = time.monotonic()
            elif time.monotonic() - progress_time >= self._idle_timeout:
                raise TimeoutError
        return future

    def _read_cpu_seconds(self) -> float:
        import psutil

        with contextlib.suppress(psutil.Error):
            return float(sum(psutil.Process(self._worker_pid.result()).cpu_times()[:2]))
        return 0  # The worker has died, which the call's future reports.

    def _stop_worker(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool = None
