"""The array type of every signature, and the operations on columns that many modules share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def normalize_columns(matrix: Array) -> Array:
    """Scale each column to unit Euclidean norm. A column of zeros is unchanged."""
    norms = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(norms > 0, norms, 1)


def select_quietest_frames(spectrogram: Array, share: float) -> Array:
    """The `share` of the frames with the least energy, in time order; at least one frame."""
    order = np.argsort(np.square(spectrogram).sum(axis=0), kind="stable")
    return spectrogram[:, np.sort(order[: max(1, round(share * len(order)))])]
