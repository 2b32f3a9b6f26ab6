"""Finding the recordings that hold the same audio, at any level, rate, codec or time shift.

An index proposes pairs: three nearby peaks of a spectrogram make a key (after the landmarks of Wang, 2003),
and two recordings are a candidate if the peaks around a key that they share coincide too. The waveforms
then decide. Times are in frames of 16 ms unless a name says otherwise.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from conebench.numerics.arrays import Array

_RATE, _WINDOW, _HOP = 8000, 512, 128
_FRAMES_PER_SECOND = _RATE / _HOP
_TAPER = np.hanning(_WINDOW + 1)[:-1].astype(np.float32)
_BAND = slice(3, 224)  # 47 to 3,500 Hz, which a copy at 8 kHz keeps.
_PEAK = np.dtype([("time", "f4"), ("level", "f2"), ("bin", "u1")])
_MAX_LOUDER_COUNT, _NEIGHBOUR_COUNT = (
    10,
    30,
)  # A peak is kept if fewer than 10 of the 30 on each side are louder.
_LOOKAHEAD_COUNT = 10  # A peak makes keys with the three loudest of this many later ones.
_MAX_KEY_MATCH_COUNT = 8  # Each occurrence of a key is paired with at most this many others, for speed.
_MIN_COINCIDENT_COUNT, _CONTEXT_PEAK_COUNT = (
    12,
    24,
)  # A candidate has 12 coinciding peaks among the 24 on each side of its key.
_STRONG_SCORE_PERCENT = 160  # A candidate with this percentage of the required score is always verified.
_PAUSE_POWER_RATIO = 0.02  # A frame below this fraction of the mean power is a pause.
_MATCH_SECONDS, _MATCH_FRACTION = 0.75, 0.6  # A copy matches this long, or in this part of its active frames.
_MIN_MATCH_SECONDS = 0.4  # One vowel can match another by chance, so a copy must be much longer than a vowel.
_FRAME_AGREEMENT, _SEGMENT_AGREEMENT = 0.5, 0.7  # Phase agreement, as a fraction of that of identical audio.
_SPEEDS = (1, 0.999, 1 / 0.999)  # A rate such as 19,980 Hz is often mislabelled as 20 kHz.
_COMPARED_SAMPLE_COUNT = 4 * _RATE
_BLOCK_SIZE = 2048  # Frames in memory at once.


class RecordingFeatures(NamedTuple):
    digest: bytes
    """Empty for a constant signal, which never counts as a copy."""
    peaks: Array
    pause_power: float
    active_frame_count: int


class CopyCandidate(NamedTuple):
    """Two recordings, by index, and the sample of each at which their most likely common segment starts."""

    first: int
    second: int
    starts: tuple[int, int]
    pause_powers: tuple[float, float]
    required_frame_count: float


def extract_features(samples: Array, rate: int) -> RecordingFeatures:
    """`samples` is one channel."""
    samples = np.ascontiguousarray(samples, np.float32)
    digest = hashlib.sha256(samples.data).digest() if (samples != samples[:1]).any() else b""
    peaks, power = _find_peaks(soxr.resample(samples, rate, _RATE, "LQ"))
    pause_power = _PAUSE_POWER_RATIO * float(power.mean())
    return RecordingFeatures(digest, peaks, pause_power, int((power > pause_power).sum()))


def find_candidates(
    features: Sequence[RecordingFeatures],
) -> tuple[dict[int, list[int]], list[CopyCandidate]]:
    """Each group of identical recordings under its first index, and the pairs of groups worth comparing."""
    by_digest = defaultdict(list)
    for index, recording_features in enumerate(features):
        by_digest[recording_features.digest].append(index)
    identical_groups = {group[0]: group for digest, group in by_digest.items() if digest}
    candidates = []
    for i, j, *starts in _match_peaks(
        [s.peaks if k in identical_groups else s.peaks[:0] for k, s in enumerate(features)]
    ):
        required = min(
            _MATCH_SECONDS * _FRAMES_PER_SECOND,
            _MATCH_FRACTION * features[i].active_frame_count,
            _MATCH_FRACTION * features[j].active_frame_count,
        )
        candidates.append(
            CopyCandidate(
                i, j, (starts[0], starts[1]), (features[i].pause_power, features[j].pause_power), required
            )
        )
    return identical_groups, candidates


def verify_candidate(first: tuple[Array, int], second: tuple[Array, int], candidate: CopyCandidate) -> bool:
    """Whether the waveforms agree. Each recording is its samples and their rate."""
    first_samples, second_samples = (
        soxr.resample(np.asarray(samples, np.float32), rate, _RATE, "LQ")[
            start : start + _COMPARED_SAMPLE_COUNT
        ]
        for (samples, rate), start in zip((first, second), candidate.starts, strict=True)
    )
    versions = (soxr.resample(second_samples, speed, 1, "LQ") for speed in _SPEEDS)
    return any(
        _is_same_waveform(first_samples, version, candidate.pause_powers, candidate.required_frame_count)
        for version in versions
    )


def list_pairs(
    identical_groups: dict[int, list[int]], confirmed: Sequence[CopyCandidate]
) -> list[tuple[int, int]]:
    pairs = [pair for group in identical_groups.values() for pair in combinations(group, 2)]
    pairs += [
        pair
        for candidate in confirmed
        for pair in product(identical_groups[candidate.first], identical_groups[candidate.second])
    ]
    return sorted((min(pair), max(pair)) for pair in pairs)


def _compute_spectra(samples: Array) -> Array:
    """Frames x bins."""
    padded = samples if len(samples) >= _WINDOW else np.zeros(_WINDOW, np.float32)
    return np.fft.rfft(sliding_window_view(padded, _WINDOW)[::_HOP] * _TAPER)[:, _BAND]


def _find_peaks(samples: Array) -> tuple[Array, Array]:
    """The loudest local maxima of the spectrogram, about 25 a second in order, and each frame's power."""
    blocks, powers = [], []
    for start in range(0, len(samples) // _HOP + 1, _BLOCK_SIZE):
        magnitude = np.abs(_compute_spectra(samples[start * _HOP : (start + _BLOCK_SIZE) * _HOP + _WINDOW]))
        local_max = np.pad(magnitude, 3)
        for step in (1, 2, 3):
            local_max = np.maximum(local_max[step:], local_max[:-step])
            local_max = np.maximum(local_max[:, step:], local_max[:, :-step])
        # A steady tone has no distinct time, so a peak must also exceed a nearby frame.
        rises = magnitude[2:-2] > 1.1 * np.minimum(magnitude[:-4], magnitude[4:])
        frame, bins = np.divmod(np.flatnonzero(rises & (magnitude == local_max)[2:-2]), magnitude.shape[1])
        before, top, after = (magnitude[frame + step, bins] for step in (1, 2, 3))
        level = top * np.sqrt(bins + _BAND.start, dtype=np.float32)  # Or low frequencies would dominate.
        neighbours = sliding_window_view(
            np.pad(level, (_NEIGHBOUR_COUNT, _NEIGHBOUR_COUNT + 1)), 2 * _NEIGHBOUR_COUNT + 1
        )[:-1]
        block = np.empty(len(frame), _PEAK)
        block["time"] = start + frame + 2 + (after - before) / (2 * (2 * top - before - after) + 1e-30)
        block["level"], block["bin"] = np.log(level), bins
        block = block[(neighbours > level[:, None]).sum(axis=1) < _MAX_LOUDER_COUNT]
        blocks.append(block[np.argsort(block["time"])])
        powers.append(np.square(magnitude).sum(axis=1))
    return np.concatenate(blocks), np.concatenate(powers)


def _match_peaks(recordings: list[Array]) -> list[list[int]]:
    """Rows of i, j, and the sample of each at which their most likely common segment starts."""
    counts = np.array([len(peaks) for peaks in recordings])
    recording_index = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    time, level, bins = (
        np.concatenate([peaks[key] for peaks in recordings]) for key in ("time", "level", "bin")
    )
    best = np.empty(
        (3, 0), np.int64
    )  # For each pair of recordings, two peaks and a score, in % of the required one.
    for bin_ in np.unique(bins):  # A bin at a time, so that the keys are never all in memory.
        matches, match_blocks = (
            _find_shared_keys(np.flatnonzero(bins == bin_)[:, None], recording_index, time, level, bins),
            [best],
        )
        for block in np.array_split(matches, matches.shape[1] // _BLOCK_SIZE + 1, axis=1):
            # Sorted by bin and then by time, coinciding peaks of the two recordings are adjacent.
            centre = block.T[..., None]
            near = centre + np.arange(-_CONTEXT_PEAK_COUNT, _CONTEXT_PEAK_COUNT)
            line = (
                time.take(near, mode="clip") - time[centre] + bins.take(near, mode="clip") * np.float32(1e3)
            )
            line[
                (near < 0)
                | (near >= len(time))
                | (recording_index.take(near, mode="clip") != recording_index[centre])
            ] = np.nan
            score = (np.diff(np.sort(line.reshape(-1, 4 * _CONTEXT_PEAK_COUNT))) < 0.6).sum(axis=1)
            required_score = np.clip(
                0.4 * counts[recording_index[block]].min(axis=0), 4, _MIN_COINCIDENT_COUNT
            )
            match_blocks.append(
                np.vstack([block, (100 * score / required_score).astype(int)])[:, score >= required_score]
            )
        best = np.hstack(match_blocks)
        best = best[:, np.argsort(-best[2], kind="stable")]
        pair = recording_index[best[0]].astype(np.int64) << 32 | recording_index[best[1]]
        best = best[:, np.sort(np.unique(pair, return_index=True)[1])]
    # Chance matches grow quadratically with the corpus, so a weak one is kept only as a recording's best.
    kept = best[2] >= _STRONG_SCORE_PERCENT
    kept[np.unique(recording_index[best[:2].T], return_index=True)[1] // 2] = True
    best = best[:, kept]
    centres = (time[best[:2]].astype(float) * _HOP).astype(int)
    starts = centres - np.minimum(centres.min(axis=0), _COMPARED_SAMPLE_COUNT // 2)
    return sorted(np.vstack([recording_index[best[:2]], starts]).T.tolist())


def _find_shared_keys(
    anchors: Array, recording_index: Array, time: Array, level: Array, bins: Array
) -> Array:
    """The pairs (2 x pairs) among a column of peaks that start the same key in two recordings."""
    later = np.minimum(anchors + np.arange(1, _LOOKAHEAD_COUNT + 1), len(time) - 1)
    delay = np.where(recording_index[later] == recording_index[anchors], time[later] - time[anchors], 0)
    codes = np.where(delay > 1, delay.astype(np.int64) % 4096 << 8 | bins[later], 0)
    codes = np.take_along_axis(codes, np.argsort(np.where(codes, -level[later], np.inf))[:, :3], 1)
    low, high = np.sort([codes, np.roll(codes, 1, 1)], axis=0)
    key, anchor = (low << 20 | high)[low > 0], np.repeat(anchors, 3, 1)[low > 0]
    # Each recording's first occurrence of a key. The order varies by key, so all copies get paired.
    shuffled = recording_index[anchor] * (key % 999_983 * 2 + 1) % (1 << 22)
    key, first = np.unique(key << 22 | shuffled, return_index=True)
    key, anchor = key >> 22, anchor[first].astype(np.int32)
    pairs = [
        np.array([anchor[n:], anchor[:-n]])[:, key[n:] == key[:-n]]
        for n in range(1, _MAX_KEY_MATCH_COUNT + 1)
    ]
    return np.sort(np.hstack(pairs), axis=0)


def _is_same_waveform(
    first: Array, second: Array, pause_powers: tuple[float, float], required_frame_count: float
) -> bool:
    """Whether two roughly aligned waveforms agree in phase for `required_frame_count` active frames."""
    length = min(len(first), len(second))
    first, second, size = first[:length], second[:length], 1 << (length - 1).bit_length()
    taper = np.minimum(1, 4 * np.hanning(length))
    cross = np.fft.rfft(first * taper, size) * np.fft.rfft(second * taper, size).conj()
    match = np.abs(np.fft.ifft(cross / (np.abs(cross) + 1e-30), size))
    lag = (int(match.argmax()) + size // 2) % size - size // 2
    # Hums and tones match at many lags, and unrelated recordings at none.
    if match[lag] <= 2 * np.roll(match, -lag)[_HOP:-_HOP].max(initial=0):
        return False
    spectra = np.array([_compute_spectra(first), _compute_spectra(np.roll(second, lag))])
    cross, sizes = spectra[0] * spectra[1].conj(), np.abs(spectra)
    cross /= np.sqrt(np.abs(cross)) + 1e-30  # Or the loudest harmonic would dominate.
    agreement = (cross * np.exp(-1j * np.angle(cross.sum()))).real.sum(axis=1)
    possible = np.sqrt(sizes.sum(axis=2).prod(axis=0))
    agrees = agreement > _FRAME_AGREEMENT * possible + 1e-4 * possible.max()
    # Editors paste one pause into many utterances, so pauses count only in a long, fully matching segment.
    loud = np.greater(np.square(sizes).sum(axis=2).T, pause_powers).any(axis=1)
    is_full_match = length > 3 * _RATE and agreement.sum() > _SEGMENT_AGREEMENT * np.sqrt(
        sizes.sum(axis=(1, 2)).prod()
    )
    return bool(
        agrees.sum() > _MIN_MATCH_SECONDS * _FRAMES_PER_SECOND
        and (is_full_match or (agrees & loud).sum() >= required_frame_count)
    )
