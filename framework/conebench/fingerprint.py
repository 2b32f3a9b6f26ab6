"""Digests of settings, arrays and files, for cache keys and seeds."""

import functools
import hashlib
import importlib.metadata
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array

CACHE_VERSION = 1
"""conebench's own part of every cache key. Raise it whenever a change to the framework or to a built-in
plugin changes a result. `tests/frozen` fails if the scores change and this does not."""
MAX_FILES = 20_000
MAX_BYTES = 20 * 10**9
"""The limits on a directory that is hashed. A larger one is probably a data set, named by accident."""
_PLAIN_WORD = re.compile(r"\w[\w-]*")
_PATH_OPTION = re.compile(
    "path|dir|folder|root|file|weight|checkpoint|ckpt|model|data|config|repo|source|argv", re.I
)


def compute_digest(*parts: object) -> str:
    """Hash the `repr` of `parts`, which must be complete: strings, numbers, tuples or dataclasses."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def derive_seed(*identity: object) -> int:
    return int(compute_digest(*identity)[:8], 16)


def hash_array(array: Array) -> str:
    return hashlib.sha256(array.ravel().data).hexdigest()[:32]


def find_option_paths(
    options: object, ignored: Collection[Path], path_options: Collection[str] = ()
) -> list[Path]:
    """Each existing file or directory that a value in `options` names, whole or after `=`, made absolute.

    A plain word, such as the `en` of `language: en`, names a directory only in an option that takes a path:
    one among `path_options`, or one with a name such as `weights` or `model_dir`.
    """
    skipped = _resolve_paths([*ignored, Path("/"), Path("~")])
    path_values = (
        [options[name] for name in path_options if name in options] if isinstance(options, Mapping) else []
    )
    paths: dict[Path, None] = {}
    for text, is_path in (*_iterate_strings(options), *_iterate_strings(path_values, is_path=True)):
        path = Path(os.path.expanduser(text)).absolute()
        if text and (
            os.path.isfile(path) or (os.path.isdir(path) and (is_path or not _PLAIN_WORD.fullmatch(text)))
        ):
            paths[path] = None
    return [
        path
        for path in paths
        if os.path.realpath(path) not in skipped
        and not str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))  # Each process has its own.
    ]


def hash_path(path: Path, ignored: Collection[Path] = ()) -> str:
    """Hash the content of a file, or the names and content of the files in a directory."""
    if path.is_dir():
        return compute_digest(
            [(str(file.relative_to(path)), hash_path(file)) for file in _list_files(path, ignored)]
        )
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_file_stats(paths: Iterable[Path], ignored: Collection[Path] = ()) -> str:
    """A digest that changes when a file that `hash_path` reads is written, replaced, added or removed."""
    file_stats = []
    for path in paths:
        try:
            for file in _list_files(path, ignored) if path.is_dir() else [path]:
                stat = file.stat()
                file_stats.append((str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        except OSError:
            file_stats.append((str(path), 0, 0, 0, 0))
    return compute_digest(file_stats)


@functools.cache
def describe_installation() -> dict[str, str]:
    """What must be equal on every node: conebench's code, and the libraries that its stages use."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    libraries = ("numpy", "scipy", "soxr", "soundfile", "av", "numba")
    code = compute_digest([hash_path(path) for path in sources])
    return {"conebench": code} | {name: importlib.metadata.version(name) for name in libraries}


def _iterate_strings(value: object, is_path: bool = False) -> Iterator[tuple[str, bool]]:
    """Yield each string in `value` and its suffix after each `=`, with whether its option takes a path."""
    if isinstance(value, str | os.PathLike):
        parts = str(value).split("=")
        yield from (("=".join(parts[start:]), is_path) for start in range(len(parts)))
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from _iterate_strings(value[key], is_path or bool(_PATH_OPTION.search(str(key))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_strings(item, is_path)


def _resolve_paths(paths: Iterable[Path]) -> set[str]:
    return {os.path.realpath(os.path.expanduser(path)) for path in paths}


def _list_files(directory: Path, ignored: Collection[Path]) -> list[Path]:
    """List the files under `directory`. Raise if they exceed `MAX_FILES` or `MAX_BYTES`."""
    skipped = _resolve_paths([*ignored, *directory.resolve().parents])
    files = list(islice(_walk_files(directory, skipped), MAX_FILES + 1))
    if len(files) > MAX_FILES or sum(map(os.path.getsize, files)) > MAX_BYTES:
        raise ConebenchError(
            f"The directory {directory} has more than {MAX_FILES:,} files or {MAX_BYTES / 1e9:g} GB, "
            "which is too much to check for changes. Name only the files that the plugin reads, "
            "or list the directory in the plugin's `scratch` if it does not affect the results."
        )
    return files


def _walk_files(directory: Path, skipped: set[str]) -> Iterator[Path]:
    """Follow symbolic links, except those to an ancestor directory."""
    real_directory = os.path.realpath(directory)
    for name in sorted(os.listdir(directory)):
        path = directory / name
        real_path = os.path.realpath(path) if path.is_symlink() else os.path.join(real_directory, name)
        if name in ("__pycache__", ".git") or real_path == real_directory or real_path in skipped:
            continue
        if os.path.isfile(real_path):
            yield path
        elif os.path.isdir(real_path):
            yield from _walk_files(path, skipped | {real_directory})
