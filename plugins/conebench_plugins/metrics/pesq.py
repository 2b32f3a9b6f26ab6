"""PESQ in its three scales, by the ITU's code in the pesq package. Its terms are in docs/metrics.md."""

from dataclasses import dataclass

from conebench.audio.files import resample_audio
from conebench.interfaces import Pair, Score
from conebench_plugins.metrics.pesq_limits import run_pesq_checked


@dataclass(frozen=True)
class PesqRaw:
    """PESQ, which predicts how listeners rate quality. This is the raw score of ITU-T P.862."""

    unit = "raw MOS"
    # The ITU's code caps both disturbances at 45, so a score can be below the nominal minimum of -0.5.
    bounds = (-1.4, 4.5)
    higher_is_better = True
    level_sensitive = False
    rates = (8000, 16000)

    def __call__(self, pair: Pair) -> float:
        return float(pair.shared(run_pesq_checked, "nb").raw)


@dataclass(frozen=True)
class PesqNarrowband:
    """PESQ, which predicts how listeners rate quality, in the telephone band (ITU-T P.862.1)."""

    unit = "MOS-LQO"
    bounds = (1.0, 4.55)
    higher_is_better = True
    level_sensitive = False
    rates = (8000, 16000)

    def __call__(self, pair: Pair) -> float:
        return float(pair.shared(run_pesq_checked, "nb").mos_lqo)


@dataclass(frozen=True)
class PesqWideband:
    """PESQ, which predicts how listeners rate quality, for wideband speech (ITU-T P.862.2)."""

    unit = "MOS-LQO"
    bounds = (1.0, 4.65)
    higher_is_better = True
    level_sensitive = False
    rates = (16000,)
    low_rate_alternative = "pesq_by_rate"

    def __call__(self, pair: Pair) -> float:
        return float(pair.shared(run_pesq_checked, "wb").mos_lqo)


@dataclass(frozen=True)
class PesqByRate:
    """PESQ for test sets of mixed rates: narrowband at 8 kHz, and wideband above."""

    unit = "MOS-LQO"
    bounds = PesqWideband.bounds
    higher_is_better = True
    level_sensitive = False
    on_request = True
    # With `rates`, the framework would downsample 11,025 or 12,000 Hz to 8 kHz and hide damage above 4 kHz.

    def __call__(self, pair: Pair) -> float | Score:
        metric = PesqNarrowband() if pair.rate <= 8000 else PesqWideband()
        if pair.rate == (rate := metric.rates[0]):
            return metric(pair)
        note = f"for pesq_by_rate, audio at {pair.rate} Hz was resampled to {rate} Hz"
        return Score(metric(_resample_pair(pair, rate)), note=note)


def _resample_pair(pair: Pair, rate: int) -> Pair:
    return Pair(
        clean=resample_audio(pair.clean, pair.rate, rate),
        estimate=resample_audio(pair.estimate, pair.rate, rate),
        rate=rate,
        original=_resample_pair(pair.original, rate) if pair.original else None,
    )
