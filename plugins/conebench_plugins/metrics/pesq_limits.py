"""Guards against buffer overflows in the ITU's PESQ code, which does not check array bounds.

Bursts. `id_searchwindows` has 50 slots. It writes to the next slot wherever the reference's voice activity
starts, and moves on if that burst lasts 50 windows of 4 ms. So it overruns only after 50 such bursts.
`apply_VAD` closes pauses of up to 50 windows, then widens each burst by 2 windows at either end, so a pause
lasts at least 47. Fifty bursts and their pauses therefore take 4,850 windows, or 19.4 s, of which padding
supplies at most 0.6 s. Anything shorter is safe. In a longer reference, the package's own functions count
the bursts.

Bad intervals. `pesq_psychoacoustic_model` has 1,000 slots. An interval and its gap take at least 6 frames
of 16 ms, so these suffice for 96 s, less 0.32 s of padding. The frames cover the longer of the two signals.

Alignment. Where the two signals are unrelated, as two noises are, `utterance_split` can move a burst's edge
outside the signal. It then reads out of bounds, and the score changes from call to call. The edges
are checked afterwards, since this cannot be predicted.
"""

import math
import threading

import numpy as np

from conebench.interfaces import Pair, Unscorable
from conebench_plugins.metrics.pesq_library import (
    BURST_CAPACITY,
    PADDING_WINDOWS,
    WINDOWS_PER_SECOND,
    Mode,
    PesqResult,
    detect_voice_activity,
    run_pesq,
)
from conebench_plugins.metrics.validation import require_min_duration, require_nonsilent_estimate

ALWAYS_SAFE_SECONDS = 18
MAX_SECONDS = 95
MAX_BURSTS = BURST_CAPACITY - 1
MIN_BURST_WINDOWS = 50
"""The module docstring derives these four limits."""

_LOCK = threading.Lock()
"""The library stores the sample rate in a global variable."""


def run_pesq_checked(pair: Pair, mode: Mode) -> PesqResult:
    """Run PESQ, or raise `Unscorable` where its result would be undefined.

    PESQ does its own alignment, so it gets the unaligned signals. It scores a truncated end as silence.
    """
    pair = pair.original or pair
    require_min_duration(pair, seconds=0.25)  # The minimum that the pesq package accepts.
    require_nonsilent_estimate(pair)
    if max(len(pair.clean), len(pair.estimate)) > MAX_SECONDS * pair.rate:
        raise Unscorable(f"PESQ takes at most {MAX_SECONDS} s; cut the audio into sentences")
    with _LOCK:
        if (
            len(pair.clean) > ALWAYS_SAFE_SECONDS * pair.rate
            and (burst_count := count_bursts(pair, mode)) > MAX_BURSTS
        ):
            raise Unscorable(
                f"the reference has {burst_count} bursts of speech and PESQ takes at most {MAX_BURSTS}; "
                "cut the audio into sentences"
            )
        result = run_pesq(pair, mode)
    if math.isnan(result.mos_lqo):
        raise Unscorable("one of the signals is too faint for PESQ")
    window_count = len(pair.clean) * WINDOWS_PER_SECOND // pair.rate + 2 * PADDING_WINDOWS
    if min(result.starts[: result.count]) < 0 or max(result.ends[: result.count]) >= window_count:
        raise Unscorable("PESQ cannot align the estimate with the reference")
    return result


def count_bursts(pair: Pair, mode: Mode) -> int:
    """The number of bursts in the reference that are long enough to occupy a slot."""
    edges = np.flatnonzero(np.diff(detect_voice_activity(pair, mode), prepend=False, append=False))
    return int((edges[1::2] - edges[::2] >= MIN_BURST_WINDOWS).sum())
