"""Enhancing files and directories. Each output is written atomically."""

import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import soundfile

from conebench.api import PathLike
from conebench.api.enhance.output_format import FileFormat, select_output_format
from conebench.api.enhance.output_paths import resolve_output_paths
from conebench.api.enhance.system import System
from conebench.audio.files import AudioFile, open_recording, read_blocks
from conebench.audio.formats import BLOCK_FRAME_COUNT
from conebench.engine.executors import TASKS_PER_WORKER, LocalExecutor, TaskExecutor
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array

TYPICAL_BYTES_PER_SAMPLE = 2
"""For estimating the amount of audio from the sizes of the files."""


@dataclass(frozen=True)
class FileOutcome:
    source: Path
    target: Path
    notes: tuple[str, ...] = ()
    error: str | None = None
    """Why nothing was written."""


def enhance_files(
    noisy: PathLike, out: PathLike, system: System | None = None, *, overwrite: bool = False
) -> list[FileOutcome]:
    """Enhance a file, or every audio file under a directory to the same relative path under `out`."""
    system = system or System()
    return list(enhance_pairs(resolve_output_paths(noisy, out, system, overwrite=overwrite), system))


def enhance_pairs(pairs: list[tuple[Path, Path]], system: System) -> Iterator[FileOutcome]:
    """Each source and target's outcome, in order. Threads read and write while workers enhance the blocks."""
    byte_count = sum(source.stat().st_size for source, _ in pairs if source.exists())
    worker_count = system.select_worker_count(byte_count // TYPICAL_BYTES_PER_SAMPLE)
    task_count = TASKS_PER_WORKER * worker_count
    thread_count = max(min(len(pairs), task_count), 1)
    with ExitStack() as stack:
        # The workers stop first, so that an interrupted thread stops waiting and removes its temporary file.
        threads = ThreadPoolExecutor(thread_count)
        stack.callback(threads.shutdown, cancel_futures=True)
        executor = stack.enter_context(closing(LocalExecutor(worker_count)))
        enhance_pair = functools.partial(_enhance_file, system, executor, task_count // thread_count)
        yield from threads.map(enhance_pair, pairs) if worker_count else map(enhance_pair, pairs)


def _enhance_file(
    system: System, executor: TaskExecutor, lookahead_count: int, pair: tuple[Path, Path]
) -> FileOutcome:
    source, target = pair
    temporary_path = target.with_name(f".conebench-{os.urandom(8).hex()}.tmp")
    try:
        recording = open_recording(source)
        header = recording.header()
        output_format = select_output_format(source, target)
        stream = system.open_stream(header.rate, executor, lookahead_count)
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()  # Unlike libsndfile's error, Python's says why a file cannot be created.
        try:
            outputs = stream.enhance_chunks(read_blocks(recording, header))
            clipped_count = _write_chunks(temporary_path, outputs, header.rate, output_format)
            if (
                AudioFile(temporary_path).header().frames < header.frames
            ):  # Encoders do not report a full disk.
                raise ConebenchError(f"{target} could not be written completely")
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except soundfile.LibsndfileError as error:
        return FileOutcome(
            source, target, error=f"{target} cannot be written; is its disk full? {error.error_string}"
        )
    except (ConebenchError, OSError) as error:
        return FileOutcome(source, target, error=str(error))
    notes = [*output_format.notes, *stream.notes]
    if clipped_count:
        notes.append(
            f"{clipped_count} samples exceeded full scale, and were clipped; lower the input's level"
        )
    return FileOutcome(source, target, tuple(notes))


def _write_chunks(path: Path, chunks: Iterator[Array], rate: int, output_format: FileFormat) -> int:
    """Return the number of samples that were clipped."""
    first_chunk = next(chunks)  # A multichannel enhancer may return one channel.
    channel_count, clipped_count = first_chunk.shape[1], 0
    with soundfile.SoundFile(
        os.fsencode(path), "w", rate, channel_count, output_format.subtype, format=output_format.container
    ) as file:
        for chunk in chain([first_chunk], chunks):
            if file.subtype not in ("FLOAT", "DOUBLE"):
                clipped_count += int(np.count_nonzero(np.abs(chunk) > 1))
                chunk = np.clip(chunk, -1, 1)
            # The Vorbis encoder overflows its stack on long writes.
            for start in range(0, len(chunk), BLOCK_FRAME_COUNT):
                file.write(chunk[start : start + BLOCK_FRAME_COUNT])
    return clipped_count
