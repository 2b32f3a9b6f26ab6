"""The composite measures (Hu and Loizou, 2008): listeners' ratings, regressed on four other metrics."""

from dataclasses import dataclass

from conebench.interfaces import Pair
from conebench_plugins.metrics.frames import compute_trimmed_mean
from conebench_plugins.metrics.llr import compute_log_ratios
from conebench_plugins.metrics.pesq import PesqRaw, PesqWideband
from conebench_plugins.metrics.segsnr import SegSnr
from conebench_plugins.metrics.spectra import RATES
from conebench_plugins.metrics.wss import Wss


class _CompositeMetric:
    unit = "MOS"
    bounds = (1.0, 5.0)
    higher_is_better = True
    level_sensitive = False
    rates = RATES

    def _predict(
        self, pair: Pair, offset: float, *, pesq: float, wss: float, llr: float = 0, segsnr: float = 0
    ) -> float:
        """`offset` plus each metric times its keyword argument, which is the regression coefficient.

        By convention, PESQ is wideband at 16 kHz and raw at 8 kHz, and the LLR has no upper limit.
        """
        rating = (
            offset
            + pesq * (PesqWideband() if pair.rate in PesqWideband.rates else PesqRaw())(pair)
            + wss * Wss()(pair)
            + llr * compute_trimmed_mean(pair.shared(compute_log_ratios))
            + segsnr * SegSnr()(pair)
        )
        return min(max(rating, self.bounds[0]), self.bounds[1])


@dataclass(frozen=True)
class Csig(_CompositeMetric):
    """The predicted rating of how undistorted the speech is.

    3.093 + 0.603 PESQ - 0.009 WSS - 1.029 LLR, limited to the range 1 to 5.
    """

    def __call__(self, pair: Pair) -> float:
        return self._predict(pair, 3.093, pesq=0.603, wss=-0.009, llr=-1.029)


@dataclass(frozen=True)
class Cbak(_CompositeMetric):
    """The predicted rating of how unobtrusive the background is.

    1.634 + 0.478 PESQ - 0.007 WSS + 0.063 segSNR, limited to the range 1 to 5.
    """

    # Both follow from the segmental SNR term.
    phase_sensitive = True
    level_sensitive = True

    def __call__(self, pair: Pair) -> float:
        return self._predict(pair, 1.634, pesq=0.478, wss=-0.007, segsnr=0.063)


@dataclass(frozen=True)
class Covl(_CompositeMetric):
    """The predicted rating of overall quality.

    1.594 + 0.805 PESQ - 0.007 WSS - 0.512 LLR, limited to the range 1 to 5.
    """

    def __call__(self, pair: Pair) -> float:
        return self._predict(pair, 1.594, pesq=0.805, wss=-0.007, llr=-0.512)
