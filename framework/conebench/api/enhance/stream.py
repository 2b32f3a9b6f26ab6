"""Streaming one recording through an enhancer, with a task of the engine for each block.

The tasks go straight to an executor. `Scheduler` would read many blocks ahead and return them out of order.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conebench.api.enhance.blocks import process_in_blocks
from conebench.api.enhance.inputs import MIN_SECONDS
from conebench.api.enhance.learning import SelectedNoise
from conebench.api.enhance.stage import BlockOutput, BlockSettings, enhance_block
from conebench.engine.crashes import build_crash_failure
from conebench.engine.executors import TaskExecutor
from conebench.engine.process_pool import WorkerCrashError
from conebench.engine.scheduler import DEFAULT_TIMEOUT
from conebench.engine.steps import Failure, Step
from conebench.engine.worker import Task, TaskItem, TaskResult
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array
from conebench.plugin import Plugin

_SEED_MODULUS = 2**32
"""NumPy's global generator accepts only smaller seeds."""


class _PendingBlock(NamedTuple):
    frames: Array
    assumed_delay: int
    step: Step
    timeout: float
    start_time: float
    future: Future[TaskResult]


class RecordingStream:
    """Call `enhance_chunks` once, and read `notes` after its last output.

    The first block that is not silent selects the noise. The first measured delay applies to all blocks.
    """

    def __init__(
        self,
        enhancer: Plugin,
        settings: BlockSettings,
        select_noise: Callable[[Array], SelectedNoise],
        notes: Iterable[str],
        executor: TaskExecutor,
        lookahead_count: int,
    ) -> None:
        """`lookahead_count` is the number of blocks in flight besides the one that is awaited."""
        self._enhancer, self._settings, self._select_noise = enhancer, settings, select_noise
        self._executor, self._lookahead_count = executor, lookahead_count
        self.notes = list(notes)
        self._follows_input = False
        self._unrelated_reason: str | None = None

    def enhance_chunks(self, chunks: Iterable[Array]) -> Iterator[Array]:
        """The input and the output are consecutive chunks of frames x channels."""
        yield from process_in_blocks(chunks, self._settings.rate, self._process_blocks)

    def _process_blocks(self, blocks: Iterator[Array]) -> Iterator[Array]:
        yield from self._match_channel_counts(self._enhance_blocks(blocks))
        # One block may contain no speech, but in some block the output must follow the input.
        if self._unrelated_reason and not self._follows_input:
            raise self._create_error(self._unrelated_reason)

    def _enhance_blocks(self, blocks: Iterator[Array]) -> Iterator[Array]:
        pending: deque[_PendingBlock] = deque()
        for frames in blocks:
            if not np.isfinite(frames).all():
                raise ConebenchError("The audio contains NaN or infinity.")
            if len(frames) < MIN_SECONDS * self._settings.rate:
                self.notes.append(f"the recording is shorter than {MIN_SECONDS} s, and was left unchanged")
                yield frames.copy()
                continue
            if self._settings.noise is None and frames.any():
                first_audible_channel = frames[:, frames.any(axis=0).argmax()]
                noise = self._select_noise(np.ascontiguousarray(first_audible_channel))
                self._settings = replace(self._settings, noise=noise.dictionary)
                self.notes += noise.notes
            pending.append(self._submit_block(frames))
            if len(pending) > self._lookahead_count:
                yield self._collect_block(pending.popleft())
        while pending:
            yield self._collect_block(pending.popleft())

    def _submit_block(self, frames: Array) -> _PendingBlock:
        settings = self._settings
        step = Step("block", enhance_block, (frames, settings), self._enhancer)
        item = TaskItem([step], {step.key}, settings.seed % _SEED_MODULUS, frames.size)
        timeout = DEFAULT_TIMEOUT * frames.shape[1]  # Each channel may be a call of its own.
        future = self._executor.submit(Task([item], timeout), None)
        return _PendingBlock(frames, settings.delay, step, timeout, time.monotonic(), future)

    def _collect_block(self, block: _PendingBlock) -> Array:
        if block.assumed_delay != self._settings.delay:  # It was submitted before the delay was measured.
            block = self._submit_block(block.frames)
        output: BlockOutput | Failure
        try:
            output = block.future.result().values[0][block.step.key]
        except WorkerCrashError:
            output = build_crash_failure(block.step, time.monotonic() - block.start_time, block.timeout)
        if isinstance(output, Failure):
            raise self._create_error(output.reason)
        if output.delay != self._settings.delay:
            self._settings = replace(self._settings, delay=output.delay)
            self.notes.append(
                f"the enhancer's delay of {output.delay} samples at {self._settings.working_rate} Hz "
                "was removed"
            )
        self._follows_input |= output.follows_input
        self._unrelated_reason = output.unrelated_reason or self._unrelated_reason
        return output.frames

    def _match_channel_counts(self, outputs: Iterator[Array]) -> Iterator[Array]:
        """Give silent blocks, which bypass the enhancer, the channel count of the other blocks."""
        channel_count, silent_shapes = 0, []
        for output in outputs:
            if is_silent := not output.any():
                silent_shapes.append(output.shape)
            elif not channel_count:
                channel_count = output.shape[1]
            elif output.shape[1] != channel_count:
                raise self._create_error(
                    f"the output's channel count changed from {channel_count} to {output.shape[1]}"
                )
            if channel_count:
                yield from (np.zeros((length, channel_count), np.float32) for length, _ in silent_shapes)
                silent_shapes.clear()
            if not is_silent:
                yield output
        yield from (np.zeros((length, silent_shapes[0][1]), np.float32) for length, _ in silent_shapes)

    def _create_error(self, reason: str) -> ConebenchError:
        return ConebenchError(f"The {self._enhancer.label} failed: {reason}")
