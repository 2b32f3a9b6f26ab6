"""References to the driver's files and to stored arrays, which a task holds instead of their content."""

import hashlib
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from conebench.errors import FatalError

SKETCH_SIZE = 31

transferred_files: dict[str, Callable[[], Any]] = {}
"""In a worker on a cluster, a getter for the content of each of the current task's files, by path."""


@dataclass(frozen=True, slots=True)
class DriverFile:
    """A worker on the driver's machine opens it. A worker on a cluster is sent its bytes."""

    path: str
    is_immutable: bool = False
    """Whether it needs to be sent only once."""
    stamp: tuple[int, ...] | None = None
    """Its inode, size and times when it was listed, if it must not change afterwards."""

    @classmethod
    def from_path(cls, path: str) -> "DriverFile":
        return cls(path, stamp=_read_stamp(path))

    def check_unchanged(self) -> None:
        if self.stamp is not None and _read_stamp(self.path) != self.stamp:
            raise FatalError(f"{self.path} changed during the run.")

    def read_buffer(self) -> Any:
        if self.path in transferred_files:
            return transferred_files[self.path]()
        with open(self.path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    @contextmanager
    def open_local_path(self) -> Iterator[str]:
        """A path at which this process can read the file, with the same base name."""
        if self.path not in transferred_files:
            self.check_unchanged()
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="conebench-") as directory:
            (path := Path(directory, os.path.basename(self.path))).write_bytes(self.read_buffer())
            yield str(path)


@dataclass(frozen=True, slots=True)
class Blob:
    """A stored array. One that comes from the cache has neither `content` nor `file` until it is loaded."""

    digest: str
    dtype: str
    shape: tuple[int, ...]
    is_evictable: bool = False
    sketch: tuple[float, ...] | None = None
    """For comparing it with another array after its content is evicted; see `compute_sketch`."""
    content: bytes | None = None
    file: DriverFile | None = None

    @classmethod
    def from_array(cls, array: Any, *, is_evictable: bool = False, with_sketch: bool = False) -> "Blob":
        content, sketch = array.tobytes(), compute_sketch(array) if with_sketch else None
        return cls(hash_bytes(content), array.dtype.str, array.shape, is_evictable, sketch, content)

    @property
    def is_loaded(self) -> bool:
        return self.content is not None or self.file is not None

    def load_array(self) -> Any:
        """Read-only."""
        buffer = self.file.read_buffer() if self.file and self.content is None else self.content
        return np.frombuffer(buffer, self.dtype).reshape(self.shape)  # type: ignore[arg-type]


def _read_stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def load_value(value: Any) -> Any:
    return value.load_array() if isinstance(value, Blob) else value


def hash_bytes(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def compute_sketch(array: Any) -> tuple[float, ...]:
    """A random projection, whose distance from another array's is about that between the arrays."""
    padded = np.zeros((-(-array.size // SKETCH_SIZE), SKETCH_SIZE), np.float32)
    padded.ravel()[: array.size] = array.ravel()
    return tuple(np.einsum("ij,ij->j", padded, _generate_signs(len(padded))).tolist())


_signs = np.empty((0, SKETCH_SIZE), np.int8)


def _generate_signs(row_count: int) -> Any:
    """The first rows of one fixed random matrix of 1 and -1."""
    global _signs
    if len(_signs) < row_count:
        bits = np.unpackbits(np.frombuffer(np.random.default_rng(0).bytes(4 * row_count), np.uint8))
        _signs = (bits.astype(np.int8) * 2 - 1).reshape(row_count, 32)[:, :SKETCH_SIZE]
    return _signs[:row_count]
