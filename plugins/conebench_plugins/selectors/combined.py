"""The conic paper's baseline, which selects nothing."""

from dataclasses import dataclass

from conebench.interfaces import Array


@dataclass(frozen=True)
class Combined:
    """Every member of the pool, side by side. It needs no measure."""

    def __call__(self, affinities: Array) -> list[int]:
        return list(range(affinities.shape[1]))
