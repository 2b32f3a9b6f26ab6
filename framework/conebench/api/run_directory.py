"""Naming and locking a run's directory, and deciding whether it already holds the run.

The imports of `results` and `report` are local, because they load pandas, which `score` must not need.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conebench.api.experiment import RecordOptions
from conebench.api.session import Session
from conebench.config.schema import EXECUTION_KEYS, Config
from conebench.engine.cache_validation import VALIDATION_COUNT
from conebench.engine.scheduler import Scheduler
from conebench.experiment.plan import Plan
from conebench.fingerprint import CACHE_VERSION, compute_digest
from conebench.provenance import serialize_metadata

if TYPE_CHECKING:
    import pandas as pd

    from conebench.report.run import Run

AUDIO_DIRECTORY_NAME = "audio"
AUDIO_STAGING_DIRECTORY_NAME = ".audio"
ID_LENGTH = 8
"""The number of hexadecimal digits that distinguish the directories of one experiment's runs."""
MAX_NAME_LENGTH = 100
"""Keeps a directory name with its suffixes under the 255 bytes that file systems allow."""
PATH_KEYS: dict[str, Any] = {
    "speech": {"root", "background"},
    "noise": {"root"},
    "rooms": {"root"},
    "plugins": True,
    "test_set": True,
    "systems": {"__all__": {"outputs"}},
}
"""The config keys that hold paths, in the form of pydantic's `exclude`."""


@dataclass(frozen=True)
class RunDirectory:
    """A locked run directory."""

    path: Path
    options: RecordOptions
    identity: str
    previous_run: "Run | None"
    """The completed run in the directory, if it has the same data sources and notes."""

    @property
    def audio_staging_directory(self) -> Path | None:
        """With `save_audio`, holds the outputs until the record is written."""
        return self.path / AUDIO_STAGING_DIRECTORY_NAME if self.options.config.save_audio else None

    def is_up_to_date(self, plan: Plan, scheduler: Scheduler) -> bool:
        """Whether `previous_run` is valid. Each untrusted plugin must first have passed cache validation."""
        if self.previous_run is None or self.options.config.recompute:
            return False
        untrusted_plugins = [plugin for plugin in plan.plugins if not plugin.is_trusted]
        if not untrusted_plugins:
            return True
        pending = scheduler.generations.pending if scheduler.generations else {}
        are_validated = all(
            plugin in pending and pending[plugin].remaining_count < VALIDATION_COUNT
            for plugin in untrusted_plugins
        )
        return are_validated and self.previous_run.metadata.generations == compute_generations_digest(plan)

    def has_same_scores(self, scores: "pd.DataFrame") -> bool:
        from conebench.results.writer import has_equal_scores

        return self.previous_run is not None and has_equal_scores(self.previous_run.scores, scores)


@contextmanager
def open_run_directory(
    options: RecordOptions | None, plan: Plan, session: Session
) -> Iterator[RunDirectory | None]:
    """Lock the run's directory, after any other process that holds it. Without `options`, yield None."""
    if options is None:
        yield None
        return
    from conebench.results.writer import lock_run_directory

    config, identity = options.config, compute_identity(options.config, plan)
    path = _resolve_path(options, plan, identity)
    with lock_run_directory(path, identity, session.print_message):
        previous_run = _load_previous_run(path, config, plan)
        try:
            yield RunDirectory(path, options, identity, previous_run)
        finally:
            shutil.rmtree(path / AUDIO_STAGING_DIRECTORY_NAME, ignore_errors=True)


def compute_identity(config: Config, plan: Plan) -> str:
    """The digest of all that can change a score. Data and plugins count by content, not by path."""
    settings = config.model_dump(exclude=dict.fromkeys(EXECUTION_KEYS, True) | PATH_KEYS)
    data_fingerprints = [source.fingerprint for source in plan.data_sources.values()]
    plugin_fingerprints = [plugin.fingerprint for plugin in plan.plugins if plugin.is_cacheable]
    return compute_digest(CACHE_VERSION, settings, data_fingerprints, plugin_fingerprints)


def compute_generations_digest(plan: Plan) -> str:
    """Identifies the cache generations that the scores come from; see `engine.cache_validation`."""
    return compute_digest([plugin.key for plugin in plan.plugins if plugin.is_cacheable])


def sanitize_name(name: str) -> str:
    """Make `name` valid as a directory name on any platform, and safe in a shell without quotes."""
    return re.sub(r"[^\w.=-]+", "_", name).strip("._")[:MAX_NAME_LENGTH]


def _resolve_path(options: RecordOptions, plan: Plan, identity: str) -> Path:
    if options.config.output and not options.directory_prefix:
        return Path(options.config.output)
    prefix = options.directory_prefix or f"runs/{sanitize_name(options.config.experiment)}"
    # An enhancer object has no fingerprint, so each of its runs gets a new directory.
    has_enhancer_objects = any(plugin.is_local for plugin in plan.plugins)
    run_id = os.urandom(ID_LENGTH).hex() if has_enhancer_objects else identity
    return Path(f"{prefix}-{run_id[:ID_LENGTH]}")


def _load_previous_run(path: Path, config: Config, plan: Plan) -> "Run | None":
    from conebench.report.run import load_completed_run

    if config.save_audio and not (path / AUDIO_DIRECTORY_NAME).is_dir():
        return None
    if (run := load_completed_run(path)) is None:
        return None
    # The identity omits paths and unmatched files, but the record states them.
    has_same_data = serialize_metadata(run.metadata.data) == serialize_metadata(plan.data_sources)
    return run if has_same_data and run.metadata.notes == (*plan.notes, *plan.unmatched) else None
