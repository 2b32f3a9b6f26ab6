"""Calls into the ITU's code, as the pesq package compiled it.

The package's Python wrapper returns only the mapped score. `pesq_limits` also needs the voice activity and
the alignment, so the same functions are called here directly. The structures are those of pesq 0.0.4, the
one version that conebench installs.
"""

import ctypes
import functools
from ctypes import POINTER, byref, c_char, c_char_p, c_float, c_long, c_short, c_ulong
from typing import Literal

import numpy as np

from conebench.interfaces import Array, Pair, Unscorable

Mode = Literal["nb", "wb"]

BURST_CAPACITY = 50
"""MAXNUTTERANCES in the ITU's code, which calls a burst of speech an utterance."""
WINDOWS_PER_SECOND = 250
"""Voice activity is detected in windows of 4 ms."""
PADDING_WINDOWS = 75
"""The windows of zeros that PESQ adds at either end of a signal."""
NO_UTTERANCES_ERROR = -7


class _SignalInfo(ctypes.Structure):
    """SIGNAL_INFO."""

    _fields_ = (
        ("names", c_char * 640),
        ("length", c_long),
        ("swap", c_long),
        ("filter", c_long),
        ("data", POINTER(c_float)),
        ("activity", POINTER(c_float)),
        ("log_activity", POINTER(c_float)),
    )


class PesqResult(ctypes.Structure):
    """ERROR_INFO. The first `count` of `starts` and `ends` bound the aligned bursts, in windows."""

    _fields_ = (
        ("count", c_long),
        ("sizes", c_long * 2),
        ("crude_delay", c_long),
        ("crude_confidence", c_float),
        ("searches_and_delays", c_long * (4 * BURST_CAPACITY)),
        ("confidences", c_float * BURST_CAPACITY),
        ("starts", c_long * BURST_CAPACITY),
        ("ends", c_long * BURST_CAPACITY),
        ("raw", c_float),
        ("mos_lqo", c_float),
        ("wideband", c_short),
    )


def run_pesq(pair: Pair, mode: Mode) -> PesqResult:
    """Run PESQ without checks. This is memory-safe only within the limits that `pesq_limits` enforces."""
    result, code = PesqResult(wideband=mode == "wb"), c_long()
    clean, estimate = _prepare_signals(pair, mode)
    _load_library().pesq_measure(byref(clean), byref(estimate), byref(result), byref(code), byref(c_char_p()))
    if code.value == NO_UTTERANCES_ERROR:
        raise Unscorable("PESQ finds no speech in the reference")
    if code.value:
        raise Unscorable(f"PESQ failed with the code {code.value}")
    return result


def detect_voice_activity(pair: Pair, mode: Mode) -> Array:
    """The voice activity in each window of the reference, by the same calls as `pesq_measure` makes."""
    itu, window = _load_library(), pair.rate // WINDOWS_PER_SECOND
    signal, estimate = _prepare_signals(pair, mode)
    itu.load_src(byref(c_long()), byref(c_char_p()), byref(signal))
    try:  # `load_src` allocated the signal's arrays, which must be freed.
        length = c_long(signal.length)
        longest = max(signal.length, estimate.length + 2 * PADDING_WINDOWS * window)
        itu.fix_power_level(byref(signal), b"", c_long(longest))
        if mode == "nb":
            itu.apply_filter(signal.data, length, 26, itu.standard_IRS_filter_dB)
        else:
            data = np.ctypeslib.as_array(signal.data, (signal.length,))
            start, fade = PADDING_WINDOWS * window, np.arange(16, dtype=np.float32) / 16
            data[start - 1 :][:16] *= fade
            data[-start::-1][:16] *= fade
            body = data[start:].ctypes.data_as(POINTER(c_float))
            itu.IIRFilt(itu.WB_InIIR_Hsos_16k, c_ulong(1), None, body, c_ulong(len(pair.clean)), None)
        itu.DC_block(signal.data, length)
        itu.apply_filters(signal.data, length)
        itu.calc_VAD(byref(signal))
        # Only an exact zero ends a burst.
        return np.ctypeslib.as_array(signal.activity, (signal.length // window,)) != 0
    finally:
        for array in (signal.data, signal.activity, signal.log_activity):
            itu.safe_free(array)


def _prepare_signals(pair: Pair, mode: Mode) -> list[_SignalInfo]:
    """The reference and the estimate, scaled as the package scales them. Sets the library to their rate."""
    if pair.rate != 16000 and (pair.rate, mode) != (8000, "nb"):
        raise Unscorable(f"this variant of PESQ is not defined at {pair.rate} Hz")
    peak = max(np.abs(pair.clean).max(), np.abs(pair.estimate).max())
    signals = [
        _SignalInfo(
            length=len(samples),
            filter=2 if mode == "wb" else 1,
            data=np.ctypeslib.as_ctypes((samples / peak).astype(np.float32)),
        )
        for samples in (pair.clean, pair.estimate)
    ]
    _load_library().select_rate(c_long(pair.rate), byref(c_long()), byref(c_char_p()))
    return signals


@functools.cache
def _load_library() -> ctypes.PyDLL:
    from pesq import cypesq

    return ctypes.PyDLL(cypesq.__file__)
