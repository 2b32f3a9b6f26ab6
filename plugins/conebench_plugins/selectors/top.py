"""The conic paper's selection, and the same for several members or several measures."""

from dataclasses import dataclass

import numpy as np

from conebench.errors import ConebenchError
from conebench.interfaces import Array


@dataclass(frozen=True)
class Top:
    """The k members that are most alike: by the one measure, or by their mean rank under several.

    Ties go to the lower index. If the pool has fewer than k members, all are selected.
    """

    k: int = 1

    def __post_init__(self) -> None:
        if self.k < 1:
            raise ValueError(f"k must be at least 1, not {self.k}")

    def __call__(self, affinities: Array) -> list[int]:
        if not len(affinities):
            raise ConebenchError("This selector needs at least one measure.")
        votes = (affinities[:, :, None] > affinities[:, None, :]).sum(axis=0)
        # A member's margin decreases linearly with its mean rank.
        margins = votes.sum(axis=1) - votes.sum(axis=0)
        return np.lexsort((-margins, -self.compute_primary_scores(votes)))[: self.k].tolist()

    def compute_primary_scores(self, votes: Array) -> Array:
        """The sort key that precedes the mean rank, for each member. Higher is better.

        `votes[i, j]` is the number of measures that prefer member i to member j.
        """
        return np.zeros(len(votes))
