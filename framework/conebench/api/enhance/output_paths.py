"""The path of each enhanced file, and the checks that protect existing files."""

import os
from collections import Counter
from pathlib import Path

from conebench.api import PathLike
from conebench.api.enhance.inputs import find_existing_audio
from conebench.api.enhance.output_format import CONTAINERS
from conebench.api.enhance.system import System
from conebench.errors import ConebenchError


def resolve_output_paths(
    noisy: PathLike, out: PathLike, system: System, *, overwrite: bool
) -> list[tuple[Path, Path]]:
    """Each source with its target. Raise if a target is an input, or exists and `overwrite` is false."""
    input_path, output_path = Path(noisy).expanduser(), Path(out).expanduser()
    sources = find_existing_audio(input_path)
    if input_path.is_dir():
        targets = _resolve_directory_targets(sources, input_path, output_path)
    elif output_path.is_dir() or os.fspath(out).endswith(os.sep):
        targets = [output_path / _make_writable_path(input_path).name]
    else:
        targets = [output_path]
    _check_targets(targets, [*sources, *system.files], overwrite=overwrite)
    return list(zip(sources, targets, strict=True))


def _resolve_directory_targets(
    sources: list[Path], input_directory: Path, output_directory: Path
) -> list[Path]:
    if output_directory.resolve().is_relative_to(input_directory.resolve()):
        raise ConebenchError(
            f"{output_directory} is within the input directory. Choose a directory outside it."
        )
    if output_directory.exists() and not output_directory.is_dir():
        raise ConebenchError(f"{output_directory} is a file. The output for a directory must be a directory.")
    # a.m4a becomes a.wav, or a.m4a.wav if that name collides on a case-insensitive file system.
    names = [str(_make_writable_path(source)).casefold() for source in sources]
    name_counts = Counter(names)
    return [
        output_directory
        / _make_writable_path(source, keep_suffix=name_counts[name] > 1).relative_to(input_directory)
        for source, name in zip(sources, names, strict=True)
    ]


def _check_targets(targets: list[Path], input_paths: list[Path], *, overwrite: bool) -> None:
    for target, count in Counter(targets).items():
        if count > 1:
            raise ConebenchError(f"Two inputs would both be written to {target}.")
    input_ids = {_get_file_id(path) for path in input_paths if path.exists()}
    for target in filter(Path.exists, targets):
        if _get_file_id(target) in input_ids:
            raise ConebenchError(f"{target} is an input, and inputs are never overwritten.")
        if not target.is_file():
            raise ConebenchError(f"{target} exists, and is not a regular file.")
        if not overwrite:
            raise ConebenchError(
                f"{target} exists. Choose another output, or pass --overwrite (overwrite=True)."
            )


def _get_file_id(path: Path) -> tuple[int, int]:
    """Equal for all links to one file."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _make_writable_path(source: Path, *, keep_suffix: bool = False) -> Path:
    """A format that conebench can only read gets the extension .wav."""
    if source.suffix.lower() in CONTAINERS:
        return source
    return source.with_name(f"{source.name if keep_suffix else source.stem}.wav")
