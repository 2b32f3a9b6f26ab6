"""The cache: values by step key, stored by group in an SQLite database, and arrays as files beside it.

An array's file is named by the digest of its bytes, and each row has a checksum. So a truncated or corrupt
value is detected, and computed again.
"""

import contextlib
import os
import re
import shutil
import sqlite3
import time
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgpack
import platformdirs

from conebench.engine.blobs import Blob, DriverFile, hash_bytes
from conebench.errors import ConebenchError

CACHE_GB = 10
FLUSH_SECONDS = 0.25
"""Values are committed this often, so a run that is killed loses no more than that."""
LOCK_TIMEOUT_SECONDS = 600
DATABASE_NAME = "values.sqlite"
_BLOB_DIRECTORIES = {True: "audio", False: "values"}
"""By whether the blob is evictable."""
_DIGEST = re.compile("[0-9a-f]{32}")


def get_cache_directory(directory: str | Path | None) -> Path:
    return Path(directory).expanduser().absolute() if directory else platformdirs.user_cache_path("conebench")


class Cache:
    def __init__(self, directory: str | Path | None = None, gigabytes: float = CACHE_GB) -> None:
        """Above `gigabytes`, the least recently used evictable arrays are deleted."""
        self.directory = get_cache_directory(directory)
        self.pins_blobs = False
        """While true, each array that is written or loaded is exempt from eviction until `close`."""
        self._max_bytes, self._total_bytes = gigabytes * 1e9, 0
        self._pinned: set[str] = set()
        self._deferred_evictions: set[str] = set()
        """The pinned files that would have been evicted."""
        self._unflushed: dict[str, dict[str, Any]] = defaultdict(dict)
        self._flush_time = 0.0
        self._connection: sqlite3.Connection | None = None

    def read(self, groups: Collection[str]) -> dict[str, dict[str, Any]]:
        """The values of each group, with arrays as blobs that are not loaded."""
        values: dict[str, dict[str, Any]] = {group: {} for group in groups}
        if self._connection or (self.directory / DATABASE_NAME).exists():
            query = f"SELECT name, checksum, data FROM entries WHERE name IN ({','.join('?' * len(values))})"
            rows = []
            with self._use_database() as connection:
                rows = connection.execute(f"{query} ORDER BY rowid", list(values)).fetchall()
            for group, checksum, data in rows:
                if isinstance(data, bytes) and zlib.crc32(data) == checksum:
                    values[group].update(msgpack.unpackb(data, ext_hook=_decode_blob))
        for group in values.keys() & self._unflushed.keys():
            values[group].update(self._unflushed[group])
        return values

    def write(self, group: str, values: dict[str, Any]) -> None:
        for key, value in values.items():
            if isinstance(value, Blob):
                self._write_blob(value)
                value = unload_blob(value)
            self._unflushed[group][key] = value

    def flush(self, *, if_due: bool = False) -> None:
        if not self._unflushed or (if_due and time.monotonic() < self._flush_time + FLUSH_SECONDS):
            return
        packed = {
            group: msgpack.packb(values, default=_encode_blob) for group, values in self._unflushed.items()
        }
        self._unflushed.clear()
        with self._use_database() as connection, connection:
            rows = ((group, zlib.crc32(data), data) for group, data in packed.items())
            connection.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
        self._flush_time = time.monotonic()

    def load_blob(self, blob: Blob) -> Blob | None:
        """The blob with its content, or None if that is evicted or corrupt."""
        try:
            with open(path := self._get_blob_path(blob), "rb") as file:
                content = file.read()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        if hash_bytes(content) != blob.digest:
            return None
        if blob.is_evictable:
            with contextlib.suppress(OSError):
                os.utime(path)
            self._mark_used(path, len(content))
        return replace(blob, content=content)

    def share_blob(self, blob: Blob) -> Blob:
        """A loaded blob that refers to its file here, so that many tasks can hold it at no cost."""
        if not blob.content:
            return blob
        self._pinned.add(path := self._get_blob_path(blob))
        if not os.path.exists(path):
            self._write_blob(blob)
        return replace(blob, content=None, file=DriverFile(path, is_immutable=True))

    def close(self) -> None:
        try:
            self.flush()
            self._pinned.clear()
            while self._deferred_evictions:
                Path(self._deferred_evictions.pop()).unlink(missing_ok=True)
        finally:
            if self._connection:
                self._connection.close()
                self._connection = None

    def measure_usage(self) -> tuple[int, int, int]:
        """How many groups it holds, the bytes of their permanent values, and the evictable bytes."""
        group_count = 0
        if (database := self.directory / DATABASE_NAME).exists():
            with self._use_database() as connection:
                (group_count,) = connection.execute("SELECT COUNT(DISTINCT name) FROM entries").fetchone()
        permanent, evictable = (
            sum(_read_mtime_and_size(path)[1] for path in self._list_blob_files(is_evictable))
            for is_evictable in (False, True)
        )
        return group_count, permanent + _read_mtime_and_size(str(database))[1], evictable

    def clear(self) -> None:
        """Remove what conebench wrote, and nothing else that the directory holds."""
        self.close()
        self._delete_database()
        for path in [*self._list_blob_files(False), *self._list_blob_files(True)]:
            (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)

    @contextlib.contextmanager
    def _use_database(self) -> Iterator[sqlite3.Connection]:
        """A corrupt database is deleted, and the statements that encountered it have no effect."""
        try:
            try:
                connection = self._connection or self._connect()
            except sqlite3.DatabaseError as error:
                if not _is_corruption(error):
                    raise
                self._delete_database()
                connection = self._connect()
            yield connection
        except (sqlite3.Error, OSError) as error:
            if not _is_corruption(error):
                raise self._build_write_error(error) from error
            self._delete_database()

    def _connect(self) -> sqlite3.Connection:
        self.directory.mkdir(parents=True, exist_ok=True)
        # The default rollback journal, unlike a write-ahead log, works on a network file system.
        self._connection = sqlite3.connect(self.directory / DATABASE_NAME, timeout=LOCK_TIMEOUT_SECONDS)
        self._connection.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;"
            "CREATE TABLE IF NOT EXISTS entries (name TEXT, checksum INTEGER, data BLOB);"
            "CREATE INDEX IF NOT EXISTS entries_by_name ON entries (name);"
        )
        return self._connection

    def _delete_database(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
        for suffix in ("", "-journal"):
            (self.directory / f"{DATABASE_NAME}{suffix}").unlink(missing_ok=True)

    def _write_blob(self, blob: Blob) -> None:
        """Write to a temporary path first, since another run's workers may be reading the same content."""
        assert blob.content is not None
        temporary_path = f"{(path := self._get_blob_path(blob))}.{os.getpid()}"
        try:
            if not os.path.isdir(directory := os.path.dirname(path)):
                os.makedirs(directory, exist_ok=True)
            with open(temporary_path, "wb") as file:
                file.write(blob.content)
            os.replace(temporary_path, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(temporary_path)
            raise self._build_write_error(error) from error
        if blob.is_evictable:
            self._mark_used(path, len(blob.content))
            self._evict_blobs()

    def _mark_used(self, path: str, size: int) -> None:
        previous_size = self._evictable_sizes.pop(path, 0)
        self._total_bytes += size - previous_size
        self._evictable_sizes[path] = size
        if self.pins_blobs:
            self._pinned.add(path)

    def _evict_blobs(self) -> None:
        sizes = self._evictable_sizes
        while sizes and self._total_bytes > self._max_bytes:
            size = sizes.pop(path := next(iter(sizes)))
            self._total_bytes -= size
            if path in self._pinned:
                self._deferred_evictions.add(path)
            else:
                Path(path).unlink(missing_ok=True)

    @cached_property
    def _evictable_sizes(self) -> OrderedDict[str, int]:
        """By path, from the least recently used to the most."""
        files = sorted((*_read_mtime_and_size(path), path) for path in self._list_blob_files(True))
        permanent = [str(self.directory / DATABASE_NAME), *self._list_blob_files(False)]
        self._total_bytes = sum(size for _, size, _ in files) + sum(
            _read_mtime_and_size(path)[1] for path in permanent
        )
        return OrderedDict((path, size) for _, size, path in files)

    def _get_blob_path(self, blob: Blob) -> str:
        return f"{self.directory}/{_BLOB_DIRECTORIES[blob.is_evictable]}/{blob.digest[:2]}/{blob.digest}"

    def _list_blob_files(self, is_evictable: bool) -> list[str]:
        directories = self.directory.glob(f"{_BLOB_DIRECTORIES[is_evictable]}/??/")
        return [
            f"{directory}/{name}"
            for directory in directories
            for name in os.listdir(directory)
            if _DIGEST.match(name)
        ]

    def _build_write_error(self, error: Exception) -> ConebenchError:
        return ConebenchError(
            f"The cache in {self.directory} cannot be written: {getattr(error, 'strerror', None) or error}. "
            "Its content is intact. Fix the cause, or set cache=DIR (--cache in score), and run the same "
            "command again."
        )


def unload_blob(blob: Blob) -> Blob:
    return Blob(blob.digest, blob.dtype, blob.shape, blob.is_evictable, blob.sketch)


def _encode_blob(blob: Blob) -> msgpack.ExtType:
    return msgpack.ExtType(
        0, msgpack.packb([blob.digest, blob.dtype, blob.shape, blob.is_evictable, blob.sketch])
    )


def _decode_blob(_: int, data: bytes) -> Blob:
    return Blob(*msgpack.unpackb(data, use_list=False))


def _is_corruption(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _read_mtime_and_size(path: str) -> tuple[int, int]:
    """When it was last used, and its size. Another run may just have removed it."""
    with contextlib.suppress(FileNotFoundError):
        return (status := os.stat(path)).st_mtime_ns, status.st_size
    return 0, 0
