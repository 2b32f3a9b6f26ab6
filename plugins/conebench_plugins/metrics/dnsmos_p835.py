"""DNSMOS P.835: three scores from one pass of a network."""

from pathlib import Path

from conebench_plugins.metrics.dnsmos import Dnsmos, Network


class _DnsmosP835(Dnsmos):
    model = "sig_bak_ovr.onnx"

    @staticmethod
    def load_network(path: Path, gpu: bool) -> Network:
        from conebench_plugins.metrics.dnsmos_overlap import OverlappingWindows

        return OverlappingWindows(path, gpu=gpu)


class DnsmosSig(_DnsmosP835):
    """DNSMOS: a network's prediction, with no reference, of how listeners rate the speech itself."""

    calibration = (-0.08397278, 1.22083953, 0.0052439)


class DnsmosBak(_DnsmosP835):
    """DNSMOS: a network's prediction, with no reference, of how listeners rate the background."""

    output_index = 1
    calibration = (-0.13166888, 1.60915514, -0.39604546)


class DnsmosOvrl(_DnsmosP835):
    """DNSMOS: a network's prediction, with no reference, of how listeners rate the overall quality."""

    output_index = 2
    calibration = (-0.06766283, 1.11546468, 0.04602535)
