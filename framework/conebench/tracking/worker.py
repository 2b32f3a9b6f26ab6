"""The functions that `Tracker` calls in its worker process. Only calling them imports MLflow."""

import contextlib
import gc
import os
import shlex
import sqlite3
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from conebench.errors import ConebenchError
from conebench.tracking import store

MAX_MESSAGE_LENGTH = 1000
MAX_RETRIES_VARIABLE = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"


def prepare_store(uri: str) -> None:
    """Import MLflow and conebench's reports, and create or upgrade an SQLite store."""
    with _convert_errors(), _disable_garbage_collection():
        import conebench.tracking.dashboard  # noqa: F401

        if database_path := store.get_database_path(uri):
            with _open_database(database_path):
                pass


def log_directory(uri: str, directory: Path, experiment: str | None) -> None:
    with _convert_errors():
        from conebench.report.run import is_sweep, load_run, load_sweep
        from conebench.tracking.dashboard import Dashboard

        database_path = store.get_database_path(uri)
        with _open_database(database_path) if database_path else _open_server(uri) as client:
            dashboard = Dashboard(client, database_path, experiment)
            if is_sweep(directory):
                dashboard.log_sweep(load_sweep(directory))
            else:
                dashboard.log_run(load_run(directory))


@contextlib.contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Imports allocate millions of permanent objects, which every full collection would traverse."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _open_server(uri: str) -> Iterator[Any]:
    """A client for a server that responds.

    MLflow has one retry count for HTTP errors and connection errors. The first request is therefore sent
    without retries, so that a server that is down costs one timeout.
    """
    from mlflow import MlflowClient

    if "://" not in uri and not uri.startswith("databricks"):
        raise ConebenchError("the value is not a URI such as http://localhost:5000 or sqlite:///mlflow.db")
    client, retry_count = MlflowClient(uri), os.environ[MAX_RETRIES_VARIABLE]
    os.environ[MAX_RETRIES_VARIABLE] = "0"
    try:
        client.get_experiment_by_name("Default")
    except Exception as error:
        if _describe_connection_error(error):
            raise
    finally:
        os.environ[MAX_RETRIES_VARIABLE] = retry_count
    yield client


@contextlib.contextmanager
def _open_database(path: Path) -> Iterator[Any]:
    """A client for an SQLite store with the current schema, locked against other conebench processes."""
    from mlflow import MlflowClient

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _create_database(path)
        elif revision := store.read_schema_revision(path):
            _ensure_current_schema(path, revision)
        yield MlflowClient(f"{store.SQLITE_PREFIX}{path}")


def _ensure_current_schema(path: Path, revision: str) -> None:
    """MLflow itself would migrate a store that lacks a table in place, without a backup."""
    import mlflow

    status = store.compare_schema_revision(revision)
    if status == "current":
        return
    mismatch = (
        f"the store's schema (revision {revision}) is {status} than that of MLflow {mlflow.__version__}"
    )
    if status == "newer":
        raise ConebenchError(f"{mismatch}. Upgrade MLflow, or use another store")
    if path != store.get_default_database_path():
        command = shlex.join(["mlflow", "db", "upgrade", f"{store.SQLITE_PREFIX}{path}"])
        raise ConebenchError(f"{mismatch}. Back up the file, then run `{command}`")
    from mlflow.db import commands

    _copy_database(path, path.with_name(f"{path.name}.{revision}.backup"))
    with _use_staging_path(path) as staging_path:
        _copy_database(path, staging_path)
        commands.main(["upgrade", f"{store.SQLITE_PREFIX}{staging_path}"], standalone_mode=False)
        _copy_database(staging_path, path)


def _create_database(path: Path) -> None:
    from mlflow import MlflowClient

    with _use_staging_path(path) as staging_path:
        MlflowClient(f"{store.SQLITE_PREFIX}{staging_path}").search_experiments()
        staging_path.replace(path)


@contextlib.contextmanager
def _use_staging_path(path: Path) -> Iterator[Path]:
    """Migrations run on another file, because MLflow cannot open a database whose migration was killed."""
    staging_path = path.with_name(f"{path.name}.new")
    for stale_path in (staging_path, Path(f"{staging_path}-journal")):
        stale_path.unlink(missing_ok=True)
    try:
        yield staging_path
    finally:
        staging_path.unlink(missing_ok=True)


def _copy_database(source_path: Path, target_path: Path) -> None:
    """Copy in one transaction, which is safe while a server has either file open."""
    with (
        contextlib.closing(sqlite3.connect(source_path)) as source,
        contextlib.closing(sqlite3.connect(target_path)) as target,
    ):
        source.backup(target)


@contextlib.contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except ConebenchError:
        raise
    except Exception as error:
        message = textwrap.shorten(str(error), MAX_MESSAGE_LENGTH, break_on_hyphens=False)
        raise ConebenchError(_describe_connection_error(error) or message or type(error).__name__) from error


def _describe_connection_error(error: Exception) -> str | None:
    """MLflow keeps only the text of urllib3's exceptions."""
    message = str(error)
    if "timed out" in message:
        return "the server did not answer in time"
    if "NewConnectionError" in message or "NameResolutionError" in message:
        return "the server cannot be reached"
    return None
