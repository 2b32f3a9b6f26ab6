"""Reading a run's files, and writing a set of files so that a reader finds all of them or none."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from conebench.errors import ConebenchError
from conebench.text import escape_csv_formula

MAX_SLUG_LENGTH = 80
"""Leaves space for a prefix and a suffix within the limits on file names (255) and MLflow keys (250)."""


class UnwritableDirectoryError(ConebenchError):
    """Files cannot be written to a directory, for example because the disk is full."""

    def __init__(self, directory: Path, error: OSError) -> None:
        super().__init__(
            f"{directory} cannot be written: {error.strerror or error}. "
            "Fix that or set another output directory, and run the same command again."
        )


def read_file(path: Path, parse: Callable[[bytes], Any], *required_keys: str) -> Any:
    """Parse the file at `path`. Raise `ConebenchError` if that fails or any of `required_keys` is missing."""
    try:
        content = parse(path.read_bytes())
        if missing_keys := [key for key in required_keys if key not in content]:
            raise ValueError(f"missing {', '.join(missing_keys)}")
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise ConebenchError(f"Cannot read {path}: {error}") from error
    return content


@contextmanager
def create_directories(*directories: Path) -> Iterator[None]:
    """Create the `directories` and their parents. On exit, remove those that are new and still empty."""
    new_paths = {
        path for directory in directories for path in (directory, *directory.parents) if not path.exists()
    }
    try:
        for directory in directories:
            directory.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for path in sorted(new_paths, reverse=True):
            with suppress(OSError):
                path.rmdir()


def write_files(
    directory: Path, contents: Mapping[str, str | bytes], moves: Mapping[Path, Path | None] | None = None
) -> None:
    """Write all `contents` to temporary files, and then rename those into `directory`, in order.

    Before the renaming, each source in `moves` is moved to its destination, or deleted if that is None.
    """
    paths, moves = [directory / name for name in contents], moves or {}
    try:
        with (
            create_directories(directory, *{path.parent for path in (*paths, *moves.values()) if path}),
            tempfile.TemporaryDirectory(dir=directory, prefix=".drafts-") as temporary_directory,
        ):
            temporary_paths = [Path(temporary_directory, str(index)) for index in range(len(paths))]
            for path, content in zip(temporary_paths, contents.values(), strict=True):
                path.write_bytes(content if isinstance(content, bytes) else content.encode(errors="replace"))
            for source, destination in moves.items():
                shutil.move(source, destination or Path(temporary_directory, "deleted"))
            for temporary_path, path in zip(temporary_paths, paths, strict=True):
                temporary_path.replace(path)
    except OSError as error:
        raise UnwritableDirectoryError(directory, error) from error


def encode_csv(table: pd.DataFrame) -> bytes:
    """Encode `table` with every text cell escaped that a spreadsheet would evaluate as a formula."""
    escaped = table.rename(columns=escape_csv_formula)
    for name in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = escaped[name].map(
            lambda cell: escape_csv_formula(cell) if isinstance(cell, str) else cell
        )
    # With this line terminator, the writer quotes a cell that contains a carriage return or a newline.
    return escaped.to_csv(index=False, lineterminator="\r\n").encode(errors="replace")


def make_slug(name: str) -> str:
    """A form of `name` that file systems and MLflow accept. A hash keeps changed names distinct."""
    slug = re.sub(r"[^A-Za-z0-9_.-]|^\.|\.$", "_", name)[:MAX_SLUG_LENGTH]
    return name if slug == name else f"{slug}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"
