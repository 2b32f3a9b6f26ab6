"""The `Recording` protocol, and the reader of common audio formats. `files.py` adds file names to errors."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
import soundfile

from conebench.audio.truncation import check_flac_end, has_true_length
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array

BLOCK_FRAME_COUNT = 2**16
"""Frames read or written at a time."""
SIGNATURE = re.compile(
    rb"RIFF....WAVE|RF64|riff|FORM....AIF|NIST_1A|\.snd|caff|fLaC|OggS|ID3|\xff[\xe2-\xfd]|#!AMR"
    rb"|....ftyp(?!hei|mif|avi)|\x1aE\xdf\xa3|0&\xb2u",
    re.DOTALL,
)
"""The magic numbers of common audio formats."""


@dataclass(frozen=True)
class Header:
    rate: int
    frames: int
    channels: int = 1


class Recording(Protocol):
    """Audio that is described before it is loaded. `str()` names it in messages.

    Workers receive the bytes of an `AudioFile`, or of a built-in corpus plugin's file, and decode them. For
    other classes, the driver calls `read` and sends the samples. A class that reads no file, and whose `repr`
    determines its samples, may set `is_generated = True`, so that workers call `read`.
    """

    def header(self) -> Header: ...

    def read(self) -> Array:
        """Float samples at the header's rate, frames x channels."""


@dataclass(frozen=True)
class FileRecording:
    """The base class of readers whose only input is the file at `path`."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def get_valid_size(self) -> int:
        """The size in bytes. Raise unless `path` is a regular, non-empty file."""
        status = self.path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ConebenchError("the path is not a regular file")
        if not status.st_size:
            raise ConebenchError("the file is empty")
        return status.st_size


class _SequentialSoundFile(soundfile.SoundFile):
    """soundfile seeks after each read if it can, which resets a lossy decoder and hides missing samples."""

    def seekable(self) -> bool:
        return False


@dataclass(frozen=True)
class AudioFile(FileRecording):
    """The format is detected from the content. FFmpeg reads it if libsndfile cannot read its full length."""

    def header(self) -> Header:
        with self._open() as sound:
            if sound is not None:
                if sound.format == "FLAC":
                    check_flac_end(sound)
                return Header(sound.samplerate, sound.frames, sound.channels)
            status = self.path.stat()
            return _decode_header(self.path, (status.st_ino, status.st_size, status.st_ctime_ns))

    def read(self) -> Array:
        return np.concatenate(list(self.iter_blocks()) or [np.empty((0, 1), np.float32)])

    def iter_blocks(self, size: int = BLOCK_FRAME_COUNT) -> Iterator[Array]:
        """The samples in blocks of about `size` frames."""
        with self._open() as sound:
            if sound is not None:
                for start in range(0, sound.frames, size):
                    yield sound.read(min(size, sound.frames - start), dtype="float32", always_2d=True)
                return
            from conebench.audio import ffmpeg

            pieces, buffered_count = [], 0
            for _, piece in ffmpeg.decode_file(self.path):
                pieces.append(piece)
                if (buffered_count := buffered_count + len(piece)) >= size:
                    yield np.concatenate(pieces)
                    pieces, buffered_count = [], 0
            if pieces:
                yield np.concatenate(pieces)

    @contextmanager
    def _open(self) -> Iterator[soundfile.SoundFile | None]:
        """Yield None if FFmpeg must read the file. Convert either library's errors to `ConebenchError`."""
        self.get_valid_size()
        with ExitStack() as stack:
            file = stack.enter_context(self.path.open("rb"))
            start, sound = file.peek(12), None
            # For a possible MP3, libsndfile would print warnings and only estimate the length.
            if not start.startswith((b"ID3", b"\xff", b"\0\0")):
                with suppress(soundfile.LibsndfileError, TypeError):  # TypeError: the name ends in .raw.
                    sound = stack.enter_context(_SequentialSoundFile(os.fsencode(self.path)))
            try:
                yield sound if has_true_length(file, sound) else None
            except (ConebenchError, ImportError, MemoryError):
                raise
            except Exception as error:
                if not SIGNATURE.match(start):
                    raise ConebenchError("the file is not audio in a known format") from error
                detail = getattr(error, "error_string", None) or getattr(error, "strerror", error)
                raise ConebenchError(f"the file is truncated or damaged ({detail})") from error


@lru_cache(maxsize=2**16)
def _decode_header(path: Path, version: object) -> Header:
    """Count the frames by decoding. `version` only invalidates the cache when the file changes."""
    from conebench.audio import ffmpeg

    header = Header(1, 0)
    for rate, piece in ffmpeg.decode_file(path):
        header = Header(rate, header.frames + len(piece), piece.shape[1])
    return header
