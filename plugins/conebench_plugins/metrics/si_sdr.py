"""SI-SDR (Le Roux, Wisdom, Erdogan and Hershey, 2019, equation 5)."""

import math
from dataclasses import dataclass

from conebench.interfaces import Pair
from conebench_plugins.metrics.validation import require_min_duration, require_nonsilent_estimate

LIMIT_DB = 100.0
"""The finite substitute for infinity. A full-scale signal quantised to 16 bits scores less."""
BLOCK_LENGTH = 16384
"""Samples processed at once, so that memory does not grow with the length."""


@dataclass(frozen=True)
class SiSdr:
    """Scale-invariant signal-to-distortion ratio, held between -100 and 100 dB.

    10 log10(|t|^2 / |estimate - t|^2), where t is the estimate's projection on the clean signal.
    """

    unit = "dB"
    bounds = (-LIMIT_DB, LIMIT_DB)
    higher_is_better = True
    failure_score = -50.0
    phase_sensitive = True
    level_sensitive = False

    def __call__(self, pair: Pair) -> float:
        require_min_duration(pair, seconds=0.04)
        require_nonsilent_estimate(pair)
        clean_energy = float(pair.clean @ pair.clean)
        scale = float(pair.estimate @ pair.clean / clean_energy)
        speech, distortion = scale * scale * clean_energy, 0.0
        # Subtracting the energies instead would lose the precision of a high score.
        for start in range(0, len(pair.clean), BLOCK_LENGTH):
            block = slice(start, start + BLOCK_LENGTH)
            error = pair.estimate[block] - scale * pair.clean[block]
            distortion += float(error @ error)
        floor = 10 ** (-LIMIT_DB / 10) * max(speech, distortion)
        decibels = 10 * math.log10(max(speech, floor) / max(distortion, floor))
        return min(max(decibels, -LIMIT_DB), LIMIT_DB)
