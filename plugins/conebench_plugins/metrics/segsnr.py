"""Segmental SNR (Hansen and Pellom, 1998)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from conebench.interfaces import Array, Pair
from conebench_plugins.metrics.frames import EPS, SNR_RANGE_DB, FrameLayout, compute_frame_layout

BLOCK_FRAME_COUNT = 512
"""Frames processed at once, so that no full-length array is allocated."""


@dataclass(frozen=True)
class SegSnr:
    """Segmental SNR: the mean of each 30 ms frame's SNR, held between -10 and 35 dB.

    A frame scores 10 log10(|w clean|^2 / |w (clean - estimate)|^2), where w is a Hann window.
    """

    unit = "dB"
    bounds = SNR_RANGE_DB
    higher_is_better = True
    phase_sensitive = True

    def __call__(self, pair: Pair) -> float:
        return pair.shared(compute_segsnr)


def compute_segsnr(pair: Pair) -> float:
    layout = compute_frame_layout(pair)
    total_db = 0.0
    for first_frame in range(0, layout.count, BLOCK_FRAME_COUNT):
        block_layout = replace(layout, count=min(BLOCK_FRAME_COUNT, layout.count - first_frame))
        start = first_frame * layout.hop
        block = slice(start, start + block_layout.count * layout.hop + len(layout.window))
        speech = _compute_frame_energies(np.square(pair.clean[block]), block_layout)
        noise = _compute_frame_energies(np.square(pair.clean[block] - pair.estimate[block]), block_layout)
        total_db += float(np.clip(10 * np.log10(speech / (noise + EPS) + EPS), *SNR_RANGE_DB).sum())
    return total_db / layout.count


def _compute_frame_energies(squares: Array, layout: FrameLayout) -> Array:
    """Each windowed frame's energy, summed from blocks of one hop so that no frame is ever copied."""
    hops_per_frame = math.ceil(len(layout.window) / layout.hop)
    weights = np.zeros(hops_per_frame * layout.hop)
    weights[: len(layout.window)] = np.square(layout.window)
    blocks = squares[: (layout.count + hops_per_frame - 1) * layout.hop].reshape(-1, layout.hop)
    partial_energies = blocks @ weights.reshape(hops_per_frame, layout.hop).T
    return np.sum(
        [partial_energies[part : part + layout.count, part] for part in range(hops_per_frame)], axis=0
    )
