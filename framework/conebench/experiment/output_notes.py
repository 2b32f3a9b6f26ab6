"""The notes that record how one output was corrected before it was scored."""

from conebench.audio.alignment import Alignment, SilentOutputError, UnrelatedOutputError, estimate_alignment
from conebench.audio.correction import MAX_CUT_MS, Correction, check_audible, count_missing_samples, is_cut
from conebench.errors import Unscorable
from conebench.numerics.arrays import Array
from conebench.provenance import CorrectionCode, CorrectionNote, FailureCode, FailureReason

MIN_LENGTH_RATIO = 0.9
"""The shortest output, relative to its input, that is scored without a reference. A metric that has no
reference cannot penalize an output for omitting the difficult part of its input."""
LENGTH_TOLERANCE_SECONDS = 0.1
"""A further allowance for the frames that an enhancer drops, which are much of a short input."""

_DELAY_NOT_REMOVED = CorrectionNote(CorrectionCode.DELAY_NOT_REMOVED)
_POLARITY_CORRECTED = CorrectionNote(CorrectionCode.POLARITY_CORRECTED)
_POLARITY_NOT_CORRECTED = CorrectionNote(CorrectionCode.POLARITY_NOT_CORRECTED)
_START_CUT = CorrectionNote(CorrectionCode.START_CUT, max_cut_ms=MAX_CUT_MS)
_START_PADDED = CorrectionNote(CorrectionCode.START_PADDED, max_cut_ms=MAX_CUT_MS)
_END_CUT = CorrectionNote(CorrectionCode.END_CUT, max_cut_ms=MAX_CUT_MS)
_END_PADDED = CorrectionNote(CorrectionCode.END_PADDED, max_cut_ms=MAX_CUT_MS)
_EXCESS_DROPPED = CorrectionNote(CorrectionCode.EXCESS_DROPPED)


def list_correction_notes(
    alignment: Alignment, correction: Correction, reference_length: int, output_length: int, rate: int
) -> list[CorrectionNote]:
    """A removed delay and an applied gain get no note, because the record has fields for them."""
    notes = []
    if alignment.delay and not correction.delay:
        notes.append(_DELAY_NOT_REMOVED)
    if correction.inverted:
        notes.append(_POLARITY_CORRECTED)
    elif alignment.inverted:
        notes.append(_POLARITY_NOT_CORRECTED)
    start_count, end_count = count_missing_samples(reference_length, output_length, correction.delay)
    if start_count:
        notes.append(_START_CUT if is_cut(start_count, reference_length, rate) else _START_PADDED)
    if end_count:
        notes.append(_END_CUT if is_cut(end_count, reference_length, rate) else _END_PADDED)
    if output_length - correction.delay > reference_length:
        notes.append(_EXCESS_DROPPED)
    return notes


def check_unreferenced_output(output: Array, noisy: Array | None, rate: int) -> list[CorrectionNote]:
    """Return the notes of an `output` with no reference. Raise if it is silent or omits part of `noisy`."""
    if not len(output) or output.min() == output.max():
        raise SilentOutputError(FailureReason(FailureCode.SILENT_RECORDING).encode())
    if noisy is None:
        return []
    if len(output) < MIN_LENGTH_RATIO * len(noisy) - LENGTH_TOLERANCE_SECONDS * rate:
        raise Unscorable(FailureReason(FailureCode.OUTPUT_TOO_SHORT).encode())
    try:
        check_audible(estimate_alignment(reference=noisy, output=output, rate=rate), Correction())
    except SilentOutputError:
        raise
    except UnrelatedOutputError:  # At a low SNR, correctly resynthesized speech may not match the input.
        return [CorrectionNote(CorrectionCode.UNRELATED_TO_INPUT)]
    return []
