"""Splitting a recording of any length into overlapping blocks, and joining their outputs."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from conebench.numerics.arrays import Array

BLOCK_SECONDS = 10
OVERLAP_SECONDS = 1
MAX_LAST_BLOCK_RATIO = 1.5
"""The last block absorbs a short remainder, from which an enhancer could not estimate the noise."""


def process_in_blocks(
    chunks: Iterable[Array], rate: int, process: Callable[[Iterator[Array]], Iterator[Array]]
) -> Iterator[Array]:
    """Process overlapping blocks of frames x channels, and cross-fade them. `chunks` may have any lengths."""
    overlap = OVERLAP_SECONDS * rate
    fade = np.sin(np.linspace(0, np.pi / 2, overlap, dtype=np.float32))[:, None] ** 2
    tail: Array | None = None
    for output in process(_split_into_blocks(chunks, BLOCK_SECONDS * rate, overlap)):
        if tail is not None:
            output[:overlap] = tail + fade * (output[:overlap] - tail)
        head, tail = np.split(output, [max(len(output) - overlap, 0)])
        yield head
    if tail is not None:
        yield tail


def _split_into_blocks(chunks: Iterable[Array], block_length: int, overlap: int) -> Iterator[Array]:
    pending: Array | None = None
    for chunk in chunks:
        pending = chunk if pending is None else np.concatenate([pending, chunk])
        while len(pending) > MAX_LAST_BLOCK_RATIO * block_length:
            yield pending[:block_length]
            pending = pending[block_length - overlap :]
    if pending is not None:
        yield pending
