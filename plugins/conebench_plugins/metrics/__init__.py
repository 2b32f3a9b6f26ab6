"""The built-in metrics."""

from collections.abc import Callable

from conebench.hooks import hookimpl
from conebench.interfaces import Metric
from conebench_plugins.metrics.composite import Cbak, Covl, Csig
from conebench_plugins.metrics.distances import Lsd, Mcd
from conebench_plugins.metrics.dnsmos_p808 import DnsmosP808
from conebench_plugins.metrics.dnsmos_p835 import DnsmosBak, DnsmosOvrl, DnsmosSig
from conebench_plugins.metrics.fwsegsnr import FwSegSnr
from conebench_plugins.metrics.llr import Llr
from conebench_plugins.metrics.pesq import PesqByRate, PesqNarrowband, PesqRaw, PesqWideband
from conebench_plugins.metrics.segsnr import SegSnr
from conebench_plugins.metrics.si_sdr import SiSdr
from conebench_plugins.metrics.stoi import Estoi, Stoi
from conebench_plugins.metrics.wer import Wer
from conebench_plugins.metrics.wss import Wss


@hookimpl
def conebench_metrics() -> dict[str, Callable[..., Metric]]:
    return {
        "pesq_raw": PesqRaw,
        "pesq_nb": PesqNarrowband,
        "pesq_wb": PesqWideband,
        "pesq_by_rate": PesqByRate,
        "segsnr": SegSnr,
        "si_sdr": SiSdr,
        "stoi": Stoi,
        "estoi": Estoi,
        "fwsegsnr": FwSegSnr,
        "llr": Llr,
        "wss": Wss,
        "csig": Csig,
        "cbak": Cbak,
        "covl": Covl,
        "lsd": Lsd,
        "mcd": Mcd,
        "dnsmos_ovrl": DnsmosOvrl,
        "dnsmos_sig": DnsmosSig,
        "dnsmos_bak": DnsmosBak,
        "dnsmos_p808": DnsmosP808,
        "wer": Wer,
    }
