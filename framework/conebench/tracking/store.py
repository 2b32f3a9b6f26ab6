"""What can be known about an MLflow store without importing MLflow, which takes seconds."""

import contextlib
import importlib.util
import json
import os
import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import platformdirs

from conebench.fingerprint import compute_digest, hash_path

SQLITE_PREFIX = "sqlite:///"
OFFLINE_ENV = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
CONTENT_TAG = "conebench.logged"
"""The digest of an entry's content. It is set once the entry is complete."""
SOURCE_TAG = "conebench.source"
"""The last tag that an entry gets: `compute_source_digest`, a space, and the name of its experiment."""
_SOURCE_FILES = ("provenance.json", "scores.parquet", "sweep.json", "sweep.csv")


def get_default_database_path() -> Path:
    return (platformdirs.user_data_path("conebench") / "mlflow.db").resolve()


def resolve_store_uri(uri: str | None) -> str:
    """The URI with an absolute path. None means MLFLOW_TRACKING_URI, or else the default store."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE_PREFIX}{get_default_database_path()}"
    path = get_database_path(uri)
    return f"{SQLITE_PREFIX}{path.expanduser().resolve()}" if path else uri


def get_database_path(uri: str) -> Path | None:
    """The file of an SQLite store, or None for any other store."""
    return Path(uri.removeprefix(SQLITE_PREFIX)) if uri.startswith(SQLITE_PREFIX) else None


def read_schema_revision(database_path: Path) -> str | None:
    rows = _fetch_rows(database_path, "select version_num from alembic_version")
    return rows[0][0] if rows else None


def compare_schema_revision(revision: str) -> Literal["older", "current", "newer"]:
    """Compare `revision` with the last of the installed MLflow's Alembic migrations."""
    spec = importlib.util.find_spec("mlflow")
    assert spec
    assert spec.origin
    scripts = Path(spec.origin).parent.glob("store/db_migrations/versions/*.py")
    sources = b"\n".join(script.read_bytes() for script in scripts)
    assignment = rb"\b.*[\"']%s[\"']" % re.escape(revision.encode())
    if re.search(rb"(?m)^down_revision" + assignment, sources):
        return "older"
    return "current" if re.search(rb"(?m)^revision" + assignment, sources) else "newer"


def compute_source_digest(directory: Path, experiment: str | None, point_ids: Sequence[str] = ()) -> str:
    """A digest of the inputs of an entry. `point_ids` are the MLflow run ids of a sweep's points."""
    contents = [hash_path(directory / name) for name in _SOURCE_FILES if (directory / name).is_file()]
    return compute_digest(str(directory.resolve()), experiment, contents, list(point_ids))


def find_logged_run_id(database_path: Path, directory: Path, experiment: str | None) -> str | None:
    """The id of the active, complete and up-to-date entry of the run or sweep in `directory`, if any."""
    try:
        index_path = directory / "sweep.json"
        point_names = json.loads(index_path.read_bytes())["runs"] if index_path.is_file() else []
        point_ids = [
            find_logged_run_id(database_path, directory / name, experiment) or "" for name in point_names
        ]
        source_digest = compute_source_digest(directory, experiment, point_ids)
    except (OSError, ValueError, KeyError, TypeError):
        return None  # The worker reports the error when it loads the directory.
    query = """select run_uuid from tags join runs using (run_uuid) join experiments using (experiment_id)
               where tags.key = ? and tags.value = ? || ' ' || experiments.name
               and runs.lifecycle_stage = 'active' and experiments.lifecycle_stage = 'active'"""
    rows = _fetch_rows(database_path, query, SOURCE_TAG, source_digest)
    return rows[0][0] if rows else None


def _fetch_rows(database_path: Path, query: str, *parameters: str) -> list[Any]:
    """The rows, or none if the file is missing, locked or not an MLflow database."""
    try:
        # With mode=rw, SQLite creates no file, but can roll back the journal of a killed writer.
        with contextlib.closing(sqlite3.connect(f"{database_path.as_uri()}?mode=rw", uri=True)) as database:
            return database.execute(query, parameters).fetchall()
    except sqlite3.Error:
        return []
