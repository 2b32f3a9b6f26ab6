"""Schulze's method, which the conic paper names as future work."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array
from conebench_plugins.selectors.top import Top


@dataclass(frozen=True)
class Schulze(Top):
    """The k winners of a Schulze vote, in which each measure ranks the members.

    A member beats another if its strongest path of pairwise wins to it is stronger than the path back.
    With few voters ties are common: they go to the better mean rank, and then to the lower index.
    """

    def compute_primary_scores(self, votes: Array) -> Array:
        """The number of members that each one beats, by the Floyd-Warshall algorithm for widest paths."""
        strengths = np.where(votes > votes.T, votes, 0)
        for via in range(len(strengths)):
            strengths = np.maximum(strengths, np.minimum(strengths[:, via, None], strengths[via]))
        return (strengths > strengths.T).sum(axis=1)
