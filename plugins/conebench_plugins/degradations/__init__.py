"""The built-in degradations, after those of the URGENT challenge."""

from collections.abc import Callable

from conebench.hooks import hookimpl
from conebench.interfaces import Degradation
from conebench_plugins.degradations.bandwidth import Bandwidth
from conebench_plugins.degradations.clip import Clipping
from conebench_plugins.degradations.codec import Codec
from conebench_plugins.degradations.packet_loss import PacketLoss


@hookimpl
def conebench_degradations() -> dict[str, Callable[..., Degradation]]:
    return {"clip": Clipping, "bandwidth": Bandwidth, "codec": Codec, "packet_loss": PacketLoss}
