"""Removing an output's delay, polarity and level, none of which is audible as damage.

The level is decided for a whole system, so that suppressing the speech in hard files is not repaired.
"""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from conebench.audio.alignment import Alignment, SilentOutputError
from conebench.numerics.arrays import Array

MAX_CUT_MS = 100
MAX_LEVEL_OFFSET_DB = 12
"""A system whose median speech level is further than this from the references' is rescaled."""
SILENCE_DB = -80
"""An output whose peak is this far below the reference's, after any rescaling, is silent."""
SHARED_DELAY_SECONDS = 0.003
"""A system has a shared delay if most of its measured delays are this close to their median."""
MIN_INEXACT_DELAY_SECONDS = 0.001
"""A shared delay below this, which no waveform confirms, is within the error of the estimate."""
MAX_DELAY_TOLERANCE_MULTIPLE = 3
"""An output contradicts the shared delay if its own differs by more than this many tolerances."""

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Correction:
    """What is removed from one output. The default leaves it as it is."""

    delay: int = 0
    inverted: bool = False
    gain_db: float = 0.0


@dataclass(frozen=True)
class SystemAlignment:
    """What most of a system's outputs have in common."""

    level_db: float | None = None
    """The median level of its speech, relative to the references."""
    inverted: bool = False
    preserves_waveform: bool = True
    delays: dict[int, int] = field(default_factory=dict)
    """The shared delay at each sample rate that has one."""

    @property
    def gain_db(self) -> float:
        return -self.level_db if self.level_db and abs(self.level_db) > MAX_LEVEL_OFFSET_DB else 0.0


class AlignedOutput(NamedTuple):
    alignment: Alignment
    rate: int
    file: Hashable
    """The channels of one file share it."""


def compute_corrections(
    outputs: Mapping[Key, AlignedOutput],
) -> tuple[SystemAlignment, dict[Key, Correction]]:
    """What one system's outputs have in common, and the correction of each."""
    system = _summarize_alignments(list(outputs.values()))
    by_file = defaultdict(list)
    for output in outputs.values():
        by_file[output.file].append(resolve_correction(output.alignment, output.rate, system))
    merged = {file: _merge_channel_corrections(corrections) for file, corrections in by_file.items()}
    return system, {key: merged[output.file] for key, output in outputs.items()}


def resolve_correction(alignment: Alignment, rate: int, system: SystemAlignment) -> Correction:
    """The system's shared delay and polarity, unless the output's own alignment clearly contradicts them."""
    delay, shared_delay, measured = alignment.delay, system.delays.get(rate), alignment.measured_delay
    if shared_delay is not None and (
        measured is None or abs(measured - shared_delay) <= MAX_DELAY_TOLERANCE_MULTIPLE * alignment.tolerance
    ):
        delay = shared_delay
    inverted = system.inverted if alignment.inverted is None else alignment.inverted
    return Correction(delay, inverted, system.gain_db)


def needs_system_alignment(alignment: Alignment) -> bool:
    """Whether the output's correction is likely to be decided by its system's other outputs."""
    return bool(alignment.tolerance) or abs(alignment.level_db or 0) > MAX_LEVEL_OFFSET_DB


def check_audible(alignment: Alignment, correction: Correction) -> None:
    if alignment.relative_span_db + correction.gain_db < SILENCE_DB:
        raise SilentOutputError(f"the output is almost silent: over {-SILENCE_DB} dB below its input")


def apply_correction(output: Array, correction: Correction) -> Array:
    """The corrected output at its own length. Zeros replace the start of an output that leads."""
    delay = correction.delay
    output = np.pad(output, (-delay, 0)) if delay < 0 else output[delay:]
    if correction.inverted:
        output = -output
    return output * 10 ** (correction.gain_db / 20) if correction.gain_db else output


def match_lengths(*, reference: Array, output: Array, rate: int, delay: int) -> tuple[Array, Array]:
    """The reference and an output from `apply_correction`, at one length; see `count_missing_samples`."""
    if not delay and len(output) == len(reference):
        return reference, output
    start, end = (
        missing if is_cut(missing, len(reference), rate) else 0
        for missing in count_missing_samples(len(reference), len(output) + delay, delay)
    )
    kept = slice(start, len(reference) - end)
    return reference[kept], np.pad(output, (0, max(len(reference) - len(output), 0)))[kept]


def count_missing_samples(reference_length: int, output_length: int, delay: int) -> tuple[int, int]:
    """How many of the reference's samples an output does not cover, at its start and at its end."""
    start, stop = (min(max(index, 0), reference_length) for index in (-delay, output_length - delay))
    return start, reference_length - stop


def is_cut(missing_count: int, reference_length: int, rate: int) -> bool:
    """Whether a missing end is cut from both signals. A longer one is scored as silence."""
    return 1000 * missing_count <= MAX_CUT_MS * rate and 2 * missing_count < reference_length


def _summarize_alignments(outputs: Sequence[AlignedOutput]) -> SystemAlignment:
    alignments = [output.alignment for output in outputs]
    levels = [alignment.level_db for alignment in alignments if alignment.level_db is not None]
    by_rate = defaultdict(list)
    for output in outputs:
        by_rate[output.rate].append(output.alignment)
    delays = {rate: _find_shared_delay(group, rate) for rate, group in by_rate.items()}
    preserved = [alignment.preserves_waveform for alignment in alignments]
    return SystemAlignment(
        level_db=statistics.median(levels) if levels else None,
        inverted=2 * sum(bool(alignment.inverted) for alignment in alignments) > len(alignments),
        preserves_waveform=preserved.count(False) <= preserved.count(True),
        delays={rate: delay for rate, delay in delays.items() if delay is not None},
    )


def _find_shared_delay(alignments: Sequence[Alignment], rate: int) -> int | None:
    measured = [
        (alignment.measured_delay, alignment.tolerance)
        for alignment in alignments
        if alignment.measured_delay is not None
    ]
    if not measured:
        return None
    median = statistics.median_low(delay for delay, _ in measured)
    close = [
        (delay, tolerance)
        for delay, tolerance in measured
        if abs(delay - median) <= SHARED_DELAY_SECONDS * rate
    ]
    if 2 * len(close) <= len(measured):
        return None
    if exact := [delay for delay, tolerance in close if not tolerance]:
        return statistics.median_low(exact)
    # The error of a median falls with the square root of the count.
    standard_error = statistics.median(tolerance for _, tolerance in close) / len(close) ** 0.5
    if abs(median) > max(MIN_INEXACT_DELAY_SECONDS * rate, standard_error):
        return median
    return median if 2 * sum(bool(alignment.delay) for alignment in alignments) > len(alignments) else 0


def _merge_channel_corrections(corrections: Sequence[Correction]) -> Correction:
    """Only what all channels have in common is removed, so that errors between channels still count."""
    delays = [correction.delay for correction in corrections]
    common_delay = min(delays, key=abs) if min(delays) * max(delays) > 0 else 0
    inverted = all(correction.inverted for correction in corrections)
    return Correction(common_delay, inverted, corrections[0].gain_db)
