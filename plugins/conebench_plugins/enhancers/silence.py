"""Detection of near silence, which a noise estimator would mistake for the noise floor.

A pause in speech is quiet too, but must not be detected, because it is the noise floor: the surrounding
signal falls to its level in every band, or has no stationary floor. Frames outside near silence are called
active. Levels are in dB, and frames are 8 ms apart. The thresholds are empirical.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conebench.numerics.arrays import Array

BAND_START_BINS = np.array([0, 2, 6, 10, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192])
"""The lowest band contains any DC offset, so a frame's level excludes it."""
MIN_DEPTH_DB = 33
"""The minimum distance of near silence below the mean power of the active frames."""
MIN_ACTIVE_FRAME_COUNT = 30
"""The fewest active frames from which a noise floor is estimated."""
SHORT_PHRASE_FRAME_COUNT = 190
SHORT_PHRASE_MARGIN_DB = 12
"""A phrase of under 1.5 s may have no pause, so its floor is unreliable and more contrast is required."""
MIN_THRESHOLD_DEPTH_DB = 25
THRESHOLD_STEP_DB = 2
"""The search for a level threshold starts that far below the loudest frame, and descends in these steps."""
QUIETEST_ACTIVE_QUANTILE = 0.03
"""A quantile replaces the minimum, so that a few outliers do not close the gap."""
EDGE_FRAME_COUNT = 9
"""The STFT window is four hops long, so four frames to either side of a quiet frame may overlap it."""
MIN_SIDE_LENGTH = 8
"""The fewest samples from which the variance on one side of a change point is estimated."""


class SilenceRule(NamedTuple):
    """The conditions under which a quiet segment of at least `min_frame_count` frames is near silence."""

    min_frame_count: int
    min_gap_db: float
    """From the level threshold up to the quietest active frames."""
    min_contrast_db: float
    """From the segment to the active frames' floor, less twice the spread: the maximum over bands."""
    max_spread_db: float = np.inf
    """From the active frames' floor up to their 30th percentile, in the median band."""

    def is_satisfied(self, quiet: Array, active: Array) -> bool:
        """Check the contrast and the spread. The arguments are powers, bands x frames."""
        floor, upper_floor = _to_decibels(np.quantile(active, [0.05, 0.3], axis=1))
        spread = upper_floor - floor
        contrast = np.max(np.abs(floor - _to_decibels(np.median(quiet, axis=1))) - 2 * spread)
        margin = SHORT_PHRASE_MARGIN_DB if active.shape[1] < SHORT_PHRASE_FRAME_COUNT else 0
        return bool(contrast > self.min_contrast_db + margin and np.median(spread) < self.max_spread_db)


RULES = (
    SilenceRule(min_frame_count=21, min_gap_db=2, min_contrast_db=28, max_spread_db=9),
    SilenceRule(min_frame_count=25, min_gap_db=2, min_contrast_db=16, max_spread_db=9),
    SilenceRule(min_frame_count=105, min_gap_db=2, min_contrast_db=5, max_spread_db=13),
    SilenceRule(min_frame_count=181, min_gap_db=2, min_contrast_db=2),
    SilenceRule(min_frame_count=181, min_gap_db=-np.inf, min_contrast_db=8),
)
"""Pauses in speech are short, so the conditions on a longer segment are weaker."""


def detect_near_silence(samples: Array, magnitudes: Array, hop: int) -> Array:
    """A boolean mask over `samples`, usually all false. `magnitudes` is their STFT, bins x frames."""
    band_starts = BAND_START_BINS[len(magnitudes) > BAND_START_BINS]
    power = np.add.reduceat(np.square(magnitudes, dtype=np.float64), band_starts)
    quiet = _detect_quiet_frames(power + 1e-15 * power.mean() + 1e-100)
    # Refine each edge to the sample, so that the active part is framed as it would be without the silence.
    starts = np.maximum(np.flatnonzero(np.diff(quiet)) - 2, 0) * hop
    edges = sorted(start + _find_change_point(samples[start : start + 6 * hop]) for start in starts)
    return np.repeat(np.arange(len(edges) + 1) % 2 != quiet[0], np.diff([0, *edges, len(samples)]))


def _detect_quiet_frames(power: Array) -> Array:
    """A mask over the frames of `power`, bands x frames, by the valid threshold that has the widest gap."""
    total = power[1:].sum(axis=0)
    level = _to_decibels(total)
    is_quiet, widest_gap = np.zeros(len(level), bool), -np.inf
    for rule in RULES:
        if len(level) < rule.min_frame_count + MIN_ACTIVE_FRAME_COUNT:
            break
        peaks = _build_centred_windows(level, rule.min_frame_count).max(axis=1)
        # For each frame, the lowest peak level of any segment of that length that contains it.
        segment_level = _build_centred_windows(peaks, rule.min_frame_count).min(axis=1)
        # Frames that overlap an edge are neither quiet nor active.
        eroded_level = _build_centred_windows(segment_level, EDGE_FRAME_COUNT).min(axis=1)
        for threshold in np.arange(level.max() - MIN_THRESHOLD_DEPTH_DB, peaks.min(), -THRESHOLD_STEP_DB):
            quiet, active = segment_level < threshold, eroded_level >= threshold
            if active.sum() < MIN_ACTIVE_FRAME_COUNT:
                continue
            if _to_decibels(total[active].mean()) - np.median(level[quiet]) < MIN_DEPTH_DB:
                continue
            gap = np.quantile(level[active], QUIETEST_ACTIVE_QUANTILE) - threshold
            is_widest_valid_gap = gap > max(rule.min_gap_db, widest_gap)
            if is_widest_valid_gap and rule.is_satisfied(power[:, quiet], power[:, active]):
                is_quiet, widest_gap = segment_level < threshold + max(gap / 2, 0), gap
    return is_quiet


def _find_change_point(samples: Array) -> int:
    """The maximum-likelihood index of a single change in variance."""

    def compute_prefix_costs(values: Array) -> Array:
        counts = np.arange(1, len(values) + 1)
        variances = np.cumsum(values**2) / counts - (np.cumsum(values) / counts) ** 2
        return counts * np.log(np.maximum(variances, 1e-12 * values.var() + 1e-100))

    values = samples.astype(np.float64)
    margin = MIN_SIDE_LENGTH - 1
    total = (compute_prefix_costs(values)[:-1] + compute_prefix_costs(values[::-1])[-2::-1])[margin:-margin]
    return MIN_SIDE_LENGTH + int(total.argmin()) if len(total) else 0


def _build_centred_windows(values: Array, length: int) -> Array:
    """values x length: the window around each value, padded with infinity."""
    return sliding_window_view(np.pad(values, length // 2, constant_values=np.inf), length)


def _to_decibels(power: Array) -> Array:
    return 10 * np.log10(power)
