"""Running MLflow's server on an SQLite store. It listens only on the loopback interface."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from conebench.engine.process_pool import create_process_pool
from conebench.errors import ConebenchError
from conebench.text import redact_passwords
from conebench.tracking import store, worker

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
POLL_SECONDS = 0.1
REQUEST_TIMEOUT_SECONDS = 60
LOG_TAIL_LINE_COUNT = 5
# The job runner and the gateway add gigabytes of memory and many seconds, and browsing needs neither.
SERVER_ENV = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


def serve_ui(uri: str | None, port: int | None, report_url: Callable[[str], None]) -> None:
    """Call `report_url` once the server listens, and serve until interrupted or terminated."""
    uri = store.resolve_store_uri(uri)
    database_path = _require_database(uri)
    port = _find_available_port(port)
    _prepare_schema(uri, database_path)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += [
        "--no-serve-artifacts",
        "--default-artifact-root",
        (database_path.parent / "artifacts").as_uri(),
    ]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--app-name", "conebench"]
    environment = dict(os.environ) | store.OFFLINE_ENV | SERVER_ENV
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, cwd=database_path.parent
        ) as server,
    ):
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(POLL_SECONDS)
            if server.poll() is None:
                report_url(f"http://{HOST}:{port}/{_find_latest_experiment_page(port)}")
            if server.wait():
                log.seek(0)
                log_tail = "\n".join(log.read().decode(errors="replace").splitlines()[-LOG_TAIL_LINE_COUNT:])
                raise ConebenchError(f"The MLflow server stopped:\n{log_tail}")
        except KeyboardInterrupt:
            pass
        finally:
            server.terminate()


def _require_database(uri: str) -> Path:
    database_path = store.get_database_path(uri)
    if database_path is None:
        raise ConebenchError(
            f"{redact_passwords(uri)} is not an SQLite store (sqlite:///PATH). "
            "A tracking server has its own pages: open its address in a browser."
        )
    if not database_path.is_file():
        raise ConebenchError(
            f"Nothing has been logged to {database_path} yet. Use conebench run, or conebench log RUN."
        )
    return database_path


def _prepare_schema(uri: str, database_path: Path) -> None:
    """Upgrade the default store if its schema is outdated. Raise for any other mismatch."""
    revision = store.read_schema_revision(database_path)
    if revision and store.compare_schema_revision(revision) != "current":
        with create_process_pool(1, store.OFFLINE_ENV, quiet=True) as pool:
            if error := pool.submit(worker.prepare_store, uri).exception():
                raise ConebenchError(f"Could not open the MLflow store {database_path}: {error}.")


def _find_latest_experiment_page(port: int) -> str:
    """The URL fragment of the experiment that was last logged to, in conebench's saved view."""
    experiments = _search_server(port, "experiments", max_results=1000)
    experiment_ids = [experiment["experiment_id"] for experiment in experiments]
    is_complete = f"tags.`{store.CONTENT_TAG}` != ''"
    runs = _search_server(port, "runs", experiment_ids=experiment_ids, filter=is_complete, max_results=1)
    if not runs:
        return ""
    query = "workflowType=machine_learning&viewStateShareKey=conebench"
    return f"#/experiments/{runs[0]['info']['experiment_id']}/runs?{query}"


def _search_server(port: int, resource: str, **query: object) -> list[Any]:
    with contextlib.closing(
        http.client.HTTPConnection(HOST, port, timeout=REQUEST_TIMEOUT_SECONDS)
    ) as connection:
        path = f"/api/2.0/mlflow/{resource}/search"
        connection.request("POST", path, json.dumps(query), {"Content-Type": "application/json"})
        return list(json.load(connection.getresponse()).get(resource, []))


def _find_available_port(requested_port: int | None) -> int:
    """With `requested_port=None`, `DEFAULT_PORT` or else any available port."""
    for port in (DEFAULT_PORT, 0) if requested_port is None else (requested_port,):
        if 0 <= port < 2**16:
            with contextlib.suppress(OSError), socket.create_server((HOST, port)) as probe:
                return int(probe.getsockname()[1])
    raise ConebenchError(f"Port {requested_port} is in use, or not allowed. Choose another with --port.")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
