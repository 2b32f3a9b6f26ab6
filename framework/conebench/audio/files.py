"""Finding, checking, reading and writing audio files."""

import functools
import io
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import soundfile
import soxr

from conebench.audio.formats import SIGNATURE, AudioFile, Header, Recording
from conebench.errors import ConebenchError, NonFiniteAudioError
from conebench.numerics.arrays import Array
from conebench.text import escape_control_characters, format_count, format_list

CORPUS_EXTENSIONS = frozenset({".mat", ".08"})
"""The formats whose readers belong to corpus plugins; see `load_corpus_readers`."""
EXTENSIONS = CORPUS_EXTENSIONS | frozenset(
    {".wav", ".wave", ".w64", ".rf64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc"}
    | {".au", ".snd", ".caf", ".sph", ".nist", ".voc", ".sf", ".bwf", ".mp2", ".mpga", ".spx"}
    | {".m4a", ".m4b", ".m4r", ".aac", ".wma", ".amr", ".awb", ".3ga", ".weba", ".mka", ".ac3", ".eac3"}
    | {".wv", ".ape", ".tta", ".shn", ".dss", ".qta"}
    | {".mp4", ".m4v", ".mov", ".3gp", ".3gpp", ".3g2", ".webm", ".mkv", ".avi", ".wmv", ".asf", ".ogv"}
)
MAX_SECONDS = 7200
"""The duration limit. Recordings in common corpora last minutes at most."""
_UNSUPPORTED_EXTENSIONS = {
    ".raw",
    ".pcm",
    ".gsm",
    ".vox",
    ".ul",
    ".al",
    ".silk",
    ".ds2",
    ".ra",
    ".m4p",
    ".aa",
    ".aax",
    ".dts",
}
"""Headerless, encrypted or rare formats. A directory search skips them with a warning."""
_TRANSCRIPT_EXTENSIONS = {".txt", ".phn", ".wrd", ".lab", ".json"}
_log = logging.getLogger(__name__)


def iter_audio_files(directory: Path) -> Iterator[Path]:
    """Yield the audio files under `directory` in a deterministic order."""
    return (Path(path) for path, suffix in _iter_files(directory) if suffix in EXTENSIONS)


def list_audio_files(directory: Path) -> list[Path]:
    """The audio files under `directory`, sorted. A warning lists audio with an unsupported extension."""
    files, skipped_paths = [], []
    for path, suffix in _iter_files(directory):
        if suffix in EXTENSIONS:
            files.append(Path(path))
        elif suffix in _UNSUPPORTED_EXTENSIONS or (
            suffix not in _TRANSCRIPT_EXTENSIONS and _has_audio_signature(path)
        ):
            skipped_paths.append(escape_control_characters(path))
    if skipped_paths:
        _log.warning(
            "Left out %s without an extension that conebench reads: %s. Rename or convert any that you need.",
            format_count(len(skipped_paths), "audio file"),
            format_list(skipped_paths),
        )
    return sorted(files)


def _has_audio_signature(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return SIGNATURE.match(file.read(12)) is not None


def _iter_files(directory: Path) -> Iterator[tuple[str, str]]:
    """Yield each file with its lower-case extension, skipping hidden files and `__MACOSX`.

    Each real directory is visited once, by its real path before any symbolic link, so that links cause
    neither cycles nor duplicates.
    """
    seen = set(map(str, directory.resolve().parents))
    pending = deque([str(directory)])
    while pending:
        current = pending.popleft()
        if (real := os.path.realpath(current)) in seen:
            continue
        seen.add(real)
        with os.scandir(current) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        subdirectories: deque[str] = deque()
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                (pending if entry.is_symlink() else subdirectories).append(entry.path)
            else:
                yield entry.path, os.path.splitext(entry.name)[1].lower()
        pending.extendleft(reversed(subdirectories))


def open_recording(path: Path) -> Recording:
    """Choose the reader for `path` by its extension. Nothing is read yet."""
    extension = path.suffix.lower()
    if extension in CORPUS_EXTENSIONS:
        return load_corpus_readers()[extension](path)
    return AudioFile(path)


@functools.cache
def load_corpus_readers() -> dict[str, Callable[[Path], Recording]]:
    """The `readers` that the built-in corpus plugins declare, by extension.

    Their formats are documented as readable in any directory, also by commands that use no corpus plugin.
    The plugins are found by entry point, since the framework must not import them.
    """
    readers: dict[str, Callable[[Path], Recording]] = {}
    for entry_point in distribution("conebench").entry_points.select(group="conebench"):
        for corpus_class in entry_point.load().conebench_corpora().values():
            readers |= getattr(corpus_class, "readers", {})
    return readers


def read_valid_headers(recordings: Iterable[Recording]) -> list[Header]:
    """Each recording's header, or one error that names every bad recording."""
    headers, errors = [], []
    for recording in recordings:
        try:
            headers.append(read_valid_header(recording))
        except ConebenchError as error:
            errors.append(str(error))
    if errors:
        raise ConebenchError(
            "\n  ".join([f"{format_count(len(errors), 'audio file')} cannot be used:", *errors])
        )
    return headers


def resample_audio(samples: Array, rate: int, target_rate: int) -> Array:
    return samples if rate == target_rate else soxr.resample(samples, rate, target_rate)


def read_blocks(recording: Recording, header: Header) -> Iterator[Array]:
    """Yield the samples in blocks of frames x channels. Truncation raises after the last block."""
    if not header.frames:
        raise ConebenchError("the file is empty")
    frames = 0
    for block in recording.iter_blocks() if isinstance(recording, AudioFile) else [recording.read()]:
        if not np.isfinite(block).all():
            raise NonFiniteAudioError("the file holds NaN or infinity")
        frames += len(block)
        yield block
    if frames != header.frames:
        raise ConebenchError(
            f"the file is truncated or damaged: {frames} of {header.frames} samples could be decoded"
        )


def load_audio(recording: Recording, rate: int, channel: int | None = None) -> Array:
    """The samples of `channel`, counted from 0, or the mean of all channels; in float32 at `rate`."""
    header, kept = read_valid_header(recording), slice(None) if channel is None else [channel]
    with wrap_read_errors(recording):
        blocks = [mix_down(block[:, kept]) for block in read_blocks(recording, header)]
    return resample_audio(np.concatenate(blocks), header.rate, rate)


def load_channels(recording: Recording, rate: int) -> Array:
    """Channels x samples, in float32 at `rate`."""
    header = read_valid_header(recording)
    with wrap_read_errors(recording):
        frames = np.concatenate(list(read_blocks(recording, header)), dtype=np.float32)
    return np.ascontiguousarray(resample_audio(frames, header.rate, rate).T)


def mix_down(block: Array) -> Array:
    """The mean of the channels of frames x channels, in float32."""
    # Adding zero turns -0.0 into 0.0, as the mean does, which keeps digests the same.
    return (
        np.add(block[:, 0], 0, dtype=np.float32)
        if block.shape[1] == 1
        else block.mean(axis=1, dtype=np.float32)
    )


def encode_wav(samples: Array, rate: int) -> bytes:
    """A float WAV, which does not clip samples beyond full scale."""
    soundfile.write(buffer := io.BytesIO(), samples, rate, subtype="FLOAT", format="WAV")
    return buffer.getvalue()


def write_wav(path: Path, samples: Array, rate: int) -> None:
    """Writes through Python, whose `OSError` gives the cause of a failure, unlike libsndfile's error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_wav(samples, rate))


def read_valid_header(recording: Recording) -> Header:
    with wrap_read_errors(recording):
        header = recording.header()
        if not header.frames:
            raise ConebenchError("the file is empty")
        if (seconds := header.frames / header.rate) > MAX_SECONDS:
            raise ConebenchError(f"the file lasts {seconds:.0f} s, and the limit is {MAX_SECONDS} s")
    return header


@contextmanager
def wrap_read_errors(recording: Recording) -> Iterator[None]:
    """Re-raise any error as a `ConebenchError` that starts with the name of `recording`."""
    try:
        yield
    except Exception as error:  # A corpus plugin's reader may raise anything.
        error_class = NonFiniteAudioError if isinstance(error, NonFiniteAudioError) else ConebenchError
        raise error_class(
            escape_control_characters(f"{recording}: {getattr(error, 'strerror', None) or error}")
        ) from error
