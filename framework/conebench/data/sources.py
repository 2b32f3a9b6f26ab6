"""A source is the picklable description of a recording that the driver sends to a worker to decode."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from conebench.audio.files import load_corpus_readers, read_valid_header
from conebench.audio.formats import AudioFile, Header, Recording
from conebench.engine.blobs import DriverFile
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Step, Storage, map_over_batch
from conebench.errors import ConebenchError
from conebench.fingerprint import CACHE_VERSION, compute_digest
from conebench.numerics.arrays import Array
from conebench.text import escape_control_characters, format_count


@dataclass(frozen=True, slots=True)
class Source:
    recording: Recording
    identity: str
    """Part of cache keys. For a file, it changes with the size, the timestamps or the inode."""
    file: DriverFile | None = None

    def __str__(self) -> str:
        return str(self.recording)

    @contextmanager
    def open_recording(self) -> Iterator[Recording]:
        """On a remote node, the recording reads a temporary copy, but errors name the original."""
        if self.file is None:
            yield self.recording
            return
        with self.file.open_local_path() as path:
            if path == self.file.path:
                yield self.recording
                return
            try:
                yield replace(self.recording, path=Path(path))  # type: ignore[type-var]
            except ConebenchError as error:
                raise type(error)(
                    str(error).replace(escape_control_characters(path), escape_control_characters(str(self)))
                ) from error


def describe_recording(recording: Recording) -> Source:
    # Subclasses do not qualify, since they may read other files that only the driver has.
    if type(recording) is AudioFile or type(recording) in load_corpus_readers().values():
        file = DriverFile.from_path(os.path.abspath(recording.path))  # type: ignore[attr-defined]
        # The class name and the field values of the reader are part of the cache key.
        options = [value for name, value in vars(recording).items() if name != "path"]
        return Source(
            recording,
            compute_digest(CACHE_VERSION, file.path, file.stamp, type(recording).__name__, options),
            file,
        )
    if getattr(recording, "is_generated", False):
        return Source(recording, compute_digest(CACHE_VERSION, recording))
    return Source(_DriverRecording(recording), os.urandom(16).hex())


@dataclass(frozen=True)
class ArrayRecording:
    """Samples in memory, frames x channels; or the message of the error that reading them raised."""

    name: str
    rate: int
    samples: Array | str

    def __str__(self) -> str:
        return self.name

    def header(self) -> Header:
        return Header(self.rate, *self.read().shape)

    def read(self) -> Array:
        if isinstance(self.samples, str):
            raise ConebenchError(self.samples)
        return self.samples


class _DriverRecording:
    """A third-party reader, which may need files that only the driver has. It is pickled as its samples."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self.header, self.read = recording, recording.header, recording.read
        self.path = getattr(recording, "path", None)

    def __str__(self) -> str:
        return str(self._recording)

    def __reduce__(self) -> Any:
        try:
            return ArrayRecording, (str(self), self.header().rate, self.read())
        except Exception as error:
            return ArrayRecording, (str(self), 1, str(getattr(error, "strerror", None) or error))


def describe_failure(source: Source, failure: Failure) -> str:
    """The failure's reason with the recording's name, which the reason lacks after a worker crash."""
    name = escape_control_characters(str(source))
    return failure.reason if name in failure.reason else f"{name}: {failure.reason}"


def read_headers(scheduler: Scheduler, sources: list[Source]) -> list[Header]:
    """Each recording's header, or one error that names every bad recording."""
    steps = [
        Step(f"header {source.identity}", read_header, (source,), None, Storage.PERMANENT)
        for source in sources
    ]
    values = scheduler.compute("headers", steps)
    if errors := [
        describe_failure(source, value)
        for source, value in zip(sources, values, strict=True)
        if isinstance(value, Failure)
    ]:
        raise ConebenchError(
            "\n  ".join([f"{format_count(len(errors), 'audio file')} cannot be used:", *errors])
        )
    return [Header(*value) for value in values]


@map_over_batch
def read_header(source: Source) -> list[int]:
    with source.open_recording() as recording:
        header = read_valid_header(recording)
    return [header.rate, header.frames, header.channels]
