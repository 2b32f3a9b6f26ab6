"""The control that separates the effect of adaptation from that of the extra training of each cluster."""

from dataclasses import dataclass

from conebench.interfaces import Adaptation, Array


@dataclass(frozen=True)
class ClusterMean:
    """A control: every cluster at the same weight, whatever the frames.

    W = mean_i W_i, bins x atoms.
    """

    def __call__(self, adaptation: Adaptation) -> Array:
        return adaptation.clusters.mean(axis=0)
