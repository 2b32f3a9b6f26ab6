"""The built-in enhancers."""

from collections.abc import Callable

from conebench.hooks import hookimpl
from conebench.interfaces import Enhancer, Trainable
from conebench_plugins.enhancers.adaptive_nmf import AdaptiveNmf, AdaptiveNmfGeneric
from conebench_plugins.enhancers.command import Command
from conebench_plugins.enhancers.gtcrn import Gtcrn
from conebench_plugins.enhancers.ideal_masks import IdealBinaryMask, IdealRatioMask
from conebench_plugins.enhancers.log_mmse import LogMmse
from conebench_plugins.enhancers.mask_net import MaskNet
from conebench_plugins.enhancers.nmf import SupervisedNmf


@hookimpl
def conebench_enhancers() -> dict[str, Callable[..., Enhancer | Trainable]]:
    return {
        "nmf": SupervisedNmf,
        "log_mmse": LogMmse,
        "adaptive_nmf": AdaptiveNmf,
        "adaptive_nmf_generic": AdaptiveNmfGeneric,
        "mask_net": MaskNet,
        "gtcrn": Gtcrn,
        "ideal_ratio_mask": IdealRatioMask,
        "ideal_binary_mask": IdealBinaryMask,
        "command": Command,
    }
