"""Packet loss without concealment, as in a call over an unreliable network."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Scene


@dataclass(frozen=True)
class PacketLoss:
    """Short packets of the audio are silenced at random."""

    share: float = 0.15
    """The fraction of the packets that is set to zero."""
    packet_ms: float = 20.0

    def __post_init__(self) -> None:
        if not 0 <= self.share < 1:
            raise ValueError(f"share must be at least 0 and below 1, not {self.share}")
        if self.packet_ms < 1:
            raise ValueError(f"packet_ms must be at least 1, not {self.packet_ms}")

    def __call__(self, scene: Scene) -> Array:
        packet_indices = np.arange(len(scene.noisy)) // round(self.packet_ms * scene.rate / 1000)
        packet_count = packet_indices[-1] + 1
        lost_count = round(self.share * packet_count)
        is_lost = np.random.default_rng(scene.seed).permutation(packet_count) < lost_count
        return np.where(is_lost[packet_indices], np.float32(0), scene.noisy)
