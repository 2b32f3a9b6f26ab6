"""How one output relates to its reference: its delay, polarity and level, and whether it keeps the waveform.

`correction.py` decides from the alignments of all of a system's outputs what is removed from each.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from conebench.audio.envelope_delay import EnvelopeMatch, match_envelopes
from conebench.audio.spectra import (
    compute_overlap_spectrograms,
    extract_excerpt,
    find_loudest_start,
    slice_overlap,
)
from conebench.audio.waveform_delay import (
    FILTER_SECONDS,
    REFLECTION_SECONDS,
    WaveformMatch,
    is_aligned,
    match_waveforms,
)
from conebench.errors import Unscorable
from conebench.numerics.arrays import Array

EXCERPT_SECONDS = 16
PRECISE_ENVELOPE_CORRELATION = 0.6
PRECISE_ENVELOPE_SECONDS, ROUGH_ENVELOPE_SECONDS = 0.002, 0.025
"""The tolerance of a delay from envelopes that correlate at least that well, and from those that do not."""
NEGLIGIBLE_LEVEL_DB = 3
"""A level offset below this is not reported."""
QUIET_DB = -50
"""An unrelated output whose peak is this far below the reference's is reported as silent."""
MIN_ALIGNMENT_SECONDS, MIN_SILENT_SECONDS, MIN_UNRELATED_SECONDS = 0.1, 0.25, 1
"""Shorter audio gives too little evidence to align an output, or to fail it as quiet or as unrelated."""


class UnrelatedOutputError(Unscorable):
    """The output is silent, or is other audio. That is acceptable where the input may hold no speech."""


class SilentOutputError(UnrelatedOutputError):
    """The output has no sound, or almost none."""


@dataclass(frozen=True)
class Alignment:
    """Delays are in samples, and positive if the output lags."""

    delay: int = 0
    """The delay to remove on the evidence of this output alone."""
    measured_delay: int | None = None
    """The estimate, even if it is too uncertain to act on. None if there is none."""
    tolerance: int = 0
    """The usual bound on the error of `measured_delay`; 0 if it is exact."""
    inverted: bool | None = None
    """None if the polarity is not clear."""
    preserves_waveform: bool | None = None
    """False if only the envelopes match. None if the audio is too short to tell."""
    level_db: float | None = None
    """The level of the speech in the output, relative to the reference."""
    relative_span_db: float = 0.0
    """The output's peak-to-peak amplitude, relative to the reference's."""


def estimate_alignment(
    *, reference: Array, output: Array, rate: int, noisy: Array | None = None
) -> Alignment:
    """Raise `UnrelatedOutputError` unless the output follows the reference or `noisy`, the system's input.

    `noisy` is consulted only if the output's waveform does not match the reference's.
    """
    span, reference_span = (float(np.ptp(signal)) if len(signal) else 0.0 for signal in (output, reference))
    if not reference_span:
        return Alignment()
    if not span:
        raise SilentOutputError("the output is silent")
    relative_span_db = 20 * math.log10(span / reference_span)
    seconds = min(len(reference), 4 * len(output)) / rate  # A wrong rate can leave the output far shorter.
    if seconds < MIN_ALIGNMENT_SECONDS:
        return Alignment(relative_span_db=relative_span_db)
    alignment = _match_signals(reference, output, rate)
    if noisy is not None and not (alignment and alignment.preserves_waveform):
        alignment = _match_through_input(reference, noisy, output, rate, alignment)
    if alignment:
        return replace(
            alignment,
            level_db=_measure_level(reference, output, rate, alignment),
            relative_span_db=relative_span_db,
        )
    if seconds >= MIN_SILENT_SECONDS and relative_span_db < QUIET_DB:
        raise SilentOutputError("the output is silent")
    if seconds >= MIN_UNRELATED_SECONDS:
        raise UnrelatedOutputError(
            "the output does not follow its input at any lag: other audio, or a wrong rate"
        )
    return Alignment(relative_span_db=relative_span_db)


def _match_signals(source: Array, output: Array, rate: int) -> Alignment | None:
    """By the waveforms if they match, and otherwise by the envelopes. None if the signals are unrelated."""
    if is_aligned(source, output, rate):
        return _convert_waveform_match(WaveformMatch(0, inverted=False), rate)
    length, unmatched = EXCERPT_SECONDS * rate, []
    for start in dict.fromkeys(find_loudest_start(signal, length) for signal in (source, output)):
        first, second = (extract_excerpt(signal, start, length, rate) for signal in (source, output))
        if first.any() and second.any():
            match, has_phase_hint = match_waveforms(first, second, rate)
            if match:
                return _convert_waveform_match(match, rate)
            unmatched.append((first, second, has_phase_hint))
    for first, second, has_phase_hint in unmatched:
        envelope_match = match_envelopes(first, second, rate)
        if envelope_match and envelope_match.is_significant:
            return _convert_envelope_match(envelope_match, rate)
        if envelope_match and has_phase_hint:
            return Alignment()
    return None


def _match_through_input(
    reference: Array, noisy: Array, output: Array, rate: int, direct: Alignment | None
) -> Alignment | None:
    """The output's delay against the input, plus the input's against the reference.

    `direct` is the output's own match with the reference, which is returned unless this one is better.
    """
    relative = _match_signals(noisy, output, rate)
    if relative is None or (direct and direct.measured_delay is not None and not relative.preserves_waveform):
        return direct
    base = _match_signals(reference, noisy, rate) or Alignment()
    if relative.measured_delay is None:
        return relative
    return Alignment(
        delay=base.delay + relative.delay,
        measured_delay=base.delay + relative.measured_delay,
        tolerance=base.tolerance + relative.tolerance,
        inverted=None if relative.inverted is None else relative.inverted != bool(base.inverted),
        preserves_waveform=relative.preserves_waveform and base.preserves_waveform is not False,
    )


def _convert_waveform_match(match: WaveformMatch, rate: int) -> Alignment:
    if match.is_exact:
        return Alignment(match.delay, match.delay, 0, match.inverted, preserves_waveform=True)
    delay = match.delay if abs(match.delay) > FILTER_SECONDS * rate else 0
    return Alignment(delay, match.delay, round(REFLECTION_SECONDS * rate), preserves_waveform=True)


def _convert_envelope_match(match: EnvelopeMatch, rate: int) -> Alignment:
    is_precise = match.correlation >= PRECISE_ENVELOPE_CORRELATION
    tolerance = round(rate * (PRECISE_ENVELOPE_SECONDS if is_precise else ROUGH_ENVELOPE_SECONDS))
    delay = match.delay if abs(match.delay) > tolerance else 0
    return Alignment(delay, match.delay, tolerance, preserves_waveform=False)


def _measure_level(reference: Array, output: Array, rate: int, alignment: Alignment) -> float | None:
    """The gain of the reference within the output, in dB. Residual noise does not count as speech."""
    if alignment.measured_delay is None:
        return None
    reference, output = slice_overlap(reference, output, alignment.delay)
    if not reference.any():
        return None
    energy, product = (np.einsum("i,i", reference, signal, dtype=float) for signal in (reference, output))
    if product and abs(level_db := 20 * math.log10(abs(product) / energy)) < NEGLIGIBLE_LEVEL_DB:
        return level_db  # The projection is cheap, but too low after a filter or a room.
    length = EXCERPT_SECONDS * rate
    excerpt = slice(start := find_loudest_start(reference, length), start + length)
    first, second = compute_overlap_spectrograms(reference[excerpt], output[excerpt], 0, rate)
    cross, powers = second.astype(complex) * first.conj(), np.square(np.abs(first), dtype=float).sum(axis=0)
    if alignment.preserves_waveform:  # Through the best fixed filter.
        gain = math.sqrt((np.abs(cross.sum(axis=0)) ** 2 / (powers + 1e-300)).sum() / powers.sum())
    else:
        gain = np.abs(cross).sum() / powers.sum()
    return 20 * math.log10(gain) if gain > 0 else None
