"""Pools of workers that run one call at a time, and report a crash for exactly the call that was running.

No library's process pool fits. `multiprocessing` and those built on it fork the caller's threads or run the
caller's script again, and loky fails every pending call when one worker dies.
"""

import contextlib
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from multiprocessing.connection import Connection
from typing import Any, Protocol

from conebench.engine.cores import MALLOC_ENV, SINGLE_THREAD_ENV
from conebench.errors import ConebenchError

EXIT_SECONDS = 1
"""How long a worker may take to exit before it is killed."""
SOCKET_BUFFER_BYTES = 2**21
"""Holds a typical task, so that sending it does not block."""
CRASH_REASON = "the call crashed its worker, or ran out of memory"
_STOPPED_REASON = "the worker was stopped"


class WorkerCrashError(ConebenchError):
    def __init__(self, message: str = CRASH_REASON) -> None:
        super().__init__(message)


class Worker(Protocol):
    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """The function's result or exception, or `WorkerCrashError`."""

    def wait_until_ready(self) -> None: ...

    def stop(self) -> None:
        """May be called from any thread, and more than once."""


class WorkerPool(Executor):
    """Starts up to `worker_count` workers as calls arrive, and replaces one that crashes."""

    def __init__(self, start_worker: Callable[[], Worker], worker_count: int) -> None:
        self._start_worker, self.worker_count = start_worker, worker_count
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._workers: dict[threading.Thread, Worker] = {}
        self._threads: list[threading.Thread] = []
        self._unfinished: set[Future[Any]] = set()
        self._lock, self._is_shut_down = threading.Lock(), False

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        future: Future[Any] = Future()
        with self._lock:
            if self._is_shut_down:
                raise WorkerCrashError(_STOPPED_REASON)
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)
            self._calls.put((future, function, arguments))
            if len(self._threads) < min(self.worker_count, len(self._unfinished)):
                self._threads.append(threading.Thread(target=self._serve_calls, daemon=True))
                self._threads[-1].start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Stop every worker now. Unfinished calls are cancelled, or raise `WorkerCrashError`."""
        with self._lock:
            self._is_shut_down = True
            workers = list(self._workers.values())
        for future in list(self._unfinished):
            future.cancel()
        for _ in self._threads:
            self._calls.put(None)
        stoppers = [threading.Thread(target=worker.stop) for worker in workers]
        for thread in stoppers:
            thread.start()
        for thread in stoppers + self._threads:
            thread.join()

    def _serve_calls(self) -> None:
        """One worker's thread. It takes a call only when the worker can run it, so none waits in a worker."""
        worker, error = self._replace_worker()
        while call := self._calls.get():
            future, function, arguments = call
            if not future.set_running_or_notify_cancel():
                continue
            if worker is None and error is None:
                worker, error = self._replace_worker()
            try:
                if worker is None:
                    raise error or WorkerCrashError(_STOPPED_REASON)
                future.set_result(worker.call(function, arguments))
            except BaseException as raised:
                if worker and isinstance(raised, WorkerCrashError):
                    worker.stop()
                    worker = None
                error = None
                future.set_exception(raised)

    def _replace_worker(self) -> tuple[Worker | None, Exception | None]:
        try:
            with self._lock:
                if self._is_shut_down:
                    return None, None
                worker = self._workers[threading.current_thread()] = self._start_worker()
            worker.wait_until_ready()
        except Exception as error:
            return None, error
        return worker, None


class InProcessPool(Executor):
    """Runs each call at once, in the caller."""

    worker_count = 0

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        future: Future[Any] = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


def create_process_pool(
    worker_count: int, environment: Mapping[str, str] | None = None, *, quiet: bool = False
) -> WorkerPool | InProcessPool:
    """New interpreters with `environment` added to `os.environ`; or with `worker_count=0`, this process.

    A `quiet` worker's output is discarded. Any other's goes to standard error, apart from the results.
    """
    if not worker_count:
        return InProcessPool()
    # Workers start in other threads, perhaps while Ray's start-up has replaced HOME.
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    variables = MALLOC_ENV | os.environ | SINGLE_THREAD_ENV | paths | dict(environment or {})
    return WorkerPool(lambda: _WorkerProcess(variables, quiet), worker_count)


class _WorkerProcess:
    def __init__(self, environment: Mapping[str, str], quiet: bool) -> None:
        driver_socket, worker_socket = socket.socketpair()
        for endpoint in (driver_socket, worker_socket):
            endpoint.setblocking(True)  # Overrides any default timeout that the caller has set.
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
        with worker_socket:
            self._connection = Connection(driver_socket.detach())
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    f"from {__name__} import serve_calls; serve_calls({worker_socket.fileno()})",
                ],
                env=environment,
                pass_fds=[worker_socket.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL if quiet else 2,
                stderr=subprocess.DEVNULL if quiet else None,
                start_new_session=True,  # Ctrl-C reaches only the caller, which stops the workers.
            )

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        request = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        try:
            self._connection.send_bytes(request)
            response = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise WorkerCrashError from None
        succeeded, value = pickle.loads(response)
        if not succeeded:
            raise value
        return value

    def wait_until_ready(self) -> None:
        """A call can wait in the socket while the interpreter starts."""

    def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self._process.kill()
        self._process.wait()


def serve_calls(descriptor: int) -> None:
    """A worker's main function. It ends when the caller closes its standard input, or is killed."""
    os.set_inheritable(descriptor, False)
    stdin_descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def interrupt_at_end_of_input() -> None:
        os.read(stdin_descriptor, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    # SIGTERM unwinds the stack, so that a plugin can terminate the programs that it started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    connection = Connection(descriptor)
    with contextlib.suppress(KeyboardInterrupt), contextlib.suppress(EOFError, ConnectionError):
        threading.Thread(target=interrupt_at_end_of_input, daemon=True).start()
        while True:
            connection.send_bytes(_handle_request(connection.recv_bytes()))
    sys.stdout.flush()
    os._exit(0)


def _handle_request(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        return pickle.dumps((True, function(*arguments)), pickle.HIGHEST_PROTOCOL)
    except ConebenchError as error:
        return pickle.dumps((False, ConebenchError(str(error))))
    except (Exception, SystemExit):  # The exception itself may not survive pickling.
        return pickle.dumps((False, RuntimeError(f"A worker raised an exception:\n{traceback.format_exc()}")))
