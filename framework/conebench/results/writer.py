"""Locking a run's directory, and writing the record from which every view can be rebuilt."""

import importlib.metadata
import itertools
import json
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import filelock
import numpy as np
import pandas as pd

from conebench.audio.files import encode_wav
from conebench.columns import OPTIONAL_SCORE_COLUMNS, SCORE_COLUMNS
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array
from conebench.provenance import CURRENT_FORMAT, ExampleMetadata, RunMetadata, serialize_metadata
from conebench.results.files import UnwritableDirectoryError, create_directories, make_slug, write_files
from conebench.results.run import Record
from conebench.text import redact_passwords

RECORD_FILES = ("provenance.json", "config.yaml", "scores.parquet", "pool.parquet")
SCORE_TOLERANCE = 1e-4
"""Two scores that differ by no more than this are equal. Rounding differs between machines."""
_AUDIO_PACKAGES = ("soundfile", "av", "soxr", "pesq", "librosa")
_PACKAGES = ("conebench", "numpy", "scipy", "numba", "pandas", "ray", *_AUDIO_PACKAGES)
_RESULT_COLUMNS = ["gain", *(name for name in SCORE_COLUMNS if name not in ("system", "metric"))]
"""The other columns identify a row."""
_ANNOTATION_COLUMNS = [
    name for name in _RESULT_COLUMNS if name not in ("gain", "noisy", "enhanced", *OPTIONAL_SCORE_COLUMNS)
]


@dataclass(frozen=True)
class ExampleAudio:
    """The signals of one of the report's example trials."""

    metadata: ExampleMetadata
    signals: dict[str, Array]
    """The "enhanced" signal of `metadata.system`, and the "clean" and "noisy" ones if the trial has them."""
    rate: int
    outputs: dict[str, Array] = field(default_factory=dict)
    """The outputs of the other systems, by name."""


def check_run_directory(directory: Path, identity: str) -> None:
    """Raise unless `directory` is absent, is empty, or holds a run with this `identity`."""
    if directory.exists() and not directory.is_dir():
        raise ConebenchError(f"output={directory} is a file. Set output to a directory.")
    if _is_empty(directory):
        return
    try:
        stored_identity = json.loads((directory / "provenance.json").read_bytes())["identity"]
    except (OSError, ValueError, KeyError, TypeError):
        raise ConebenchError(
            f"{directory} holds other files, and was not modified. Set output to another directory."
        ) from None
    if stored_identity != identity:
        raise ConebenchError(
            f"{directory} holds a run with other settings, data or code, and was not modified. "
            "Set output to another directory: results that the two runs share are read from the cache."
        )


@contextmanager
def lock_run_directory(
    directory: Path, identity: str, print_message: Callable[[str], None]
) -> Iterator[None]:
    """Create and lock `directory`. If a new run cannot be written completely, its files are removed."""
    check_run_directory(directory, identity)
    lock = filelock.FileLock(directory / ".lock")
    with ExitStack() as stack:
        for attempt in itertools.count():
            try:
                stack.enter_context(create_directories(directory))
                # The process that holds the lock may fail and remove the directory.
                with suppress(filelock.Timeout, FileNotFoundError):
                    stack.enter_context(lock.acquire(timeout=1 if attempt else 0))
                    break
            except OSError as error:
                raise UnwritableDirectoryError(directory, error) from error
            if not attempt:
                print_message(f"Waiting for another run that is writing to {directory}")
        is_new_run = _is_empty(directory)
        try:
            check_run_directory(directory, identity)
            yield
        except UnwritableDirectoryError:
            if is_new_run:
                shutil.rmtree(directory / "examples", ignore_errors=True)
                for name in reversed(RECORD_FILES):
                    (directory / name).unlink(missing_ok=True)
            raise
        finally:
            # Delete the lock file before releasing it, or it might by then be another run's lock.
            if _is_empty(directory):
                (directory / ".lock").unlink(missing_ok=True)


def _is_empty(directory: Path) -> bool:
    """Hidden files, such as the lock, are ignored."""
    return not any(directory.glob("[!.]*"))


def write_run(
    directory: Path,
    *,
    scores: pd.DataFrame,
    pool: pd.DataFrame,
    config: str,
    metadata: RunMetadata,
    examples: list[ExampleAudio],
) -> Path | None:
    """Write the record. An earlier run that would lose a score is moved, and its new path is returned."""
    encoded_examples = [_encode_example(example) for example in examples]
    metadata = _add_environment(replace(metadata, examples=tuple(entry for entry, _ in encoded_examples)))
    # provenance.json is written first, because it identifies the run that owns the directory.
    contents: dict[str, str | bytes] = {
        "provenance.json": json.dumps(serialize_metadata(metadata), indent=1),
        "config.yaml": redact_passwords(config),
        "scores.parquet": scores.to_parquet(index=False),
        "pool.parquet": pool.to_parquet(index=False),
    }
    for _, audio_files in encoded_examples:
        contents |= audio_files
    if not _would_lose_scores(directory, scores):
        # report.html marks a run as complete, so that of an earlier run is deleted.
        write_files(directory, contents, moves=dict.fromkeys(directory.glob("report.html")))
        return None
    candidates = (Path(f"{directory.resolve()}-earlier-{number}") for number in itertools.count(1))
    backup_directory = next(path for path in candidates if not path.exists())
    earlier_files = [path for path in directory.rglob("[!.]*") if path.is_file()]
    moves = {path: backup_directory / path.relative_to(directory) for path in earlier_files}
    write_files(directory, contents, moves)
    return backup_directory


def _encode_example(example: ExampleAudio) -> tuple[ExampleMetadata, dict[str, bytes]]:
    """The example's metadata with the paths of its audio, and the WAV content of each path."""
    prefix = f"examples/{example.metadata.label}"
    role_paths = {role: f"{prefix}_{role}.wav" for role in example.signals}
    output_paths = {name: f"{prefix}/{make_slug(name)}.wav" for name in example.outputs}
    signals = {path: example.signals[role] for role, path in role_paths.items()}
    signals |= {path: example.outputs[name] for name, path in output_paths.items()}
    metadata = replace(
        example.metadata,
        clean=role_paths.get("clean"),
        noisy=role_paths.get("noisy"),
        enhanced=role_paths["enhanced"],
        outputs={example.metadata.system: role_paths["enhanced"]} | output_paths,
    )
    return metadata, {path: encode_wav(samples, example.rate) for path, samples in signals.items()}


def _add_environment(metadata: RunMetadata) -> RunMetadata:
    """Add the format, the time and the software versions, and redact the command's passwords."""
    return replace(
        metadata,
        format=CURRENT_FORMAT,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=tuple(redact_passwords(argument) for argument in metadata.command),
        python=platform.python_version(),
        platform=platform.platform(),
        packages={
            name: distribution.version
            for name in _PACKAGES
            for distribution in importlib.metadata.distributions(name=name)
        },
    )


def has_equal_scores(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Whether two tables of scores are equal within `SCORE_TOLERANCE`, in any row order.

    Optional columns are not compared, so that a run is kept when a later version adds one.
    """
    old, new = _align_rows(old, new)
    old_annotations, new_annotations = (
        table[["system", *_ANNOTATION_COLUMNS]].astype({"delay": float}).astype("string")
        for table in (old, new)
    )
    return bool(_compare_scores(old, new).all()) and old_annotations.equals(new_annotations)


def _would_lose_scores(directory: Path, scores: pd.DataFrame) -> bool:
    """Whether `directory` holds a score that `scores` lacks or changes, or a run that cannot be read."""
    if not (directory / "scores.parquet").exists():
        return False
    try:
        old, new = _align_rows(Record.load(directory).scores, scores)
    except ConebenchError:
        return True
    return bool((old[["noisy", "enhanced"]].notna().to_numpy() & ~_compare_scores(old, new)).any())


def _align_rows(*tables: pd.DataFrame) -> list[pd.DataFrame]:
    """Reindex the `tables` to one row for each trial, system and metric that any of them has."""
    combined = pd.concat(tables, keys=range(len(tables)))
    keys = combined.columns.difference(_RESULT_COLUMNS)
    row_ids = combined.groupby(list(keys), dropna=False).ngroup()
    return [
        table.set_axis(row_ids.loc[index]).reindex(range(row_ids.max() + 1))
        for index, table in enumerate(tables)
    ]


def _compare_scores(old: pd.DataFrame, new: pd.DataFrame) -> Array:
    """Rows x (noisy, enhanced): whether the scores of two aligned tables are equal."""
    old_scores, new_scores = (table[["noisy", "enhanced"]].to_numpy(float) for table in (old, new))
    return np.isclose(old_scores, new_scores, rtol=0, atol=SCORE_TOLERANCE, equal_nan=True)
