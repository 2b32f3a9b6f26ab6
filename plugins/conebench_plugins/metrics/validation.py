"""Preconditions of the metrics. Each raises `Unscorable` with the reason."""

from conebench.interfaces import Pair, Unscorable


def require_min_duration(pair: Pair, seconds: float) -> None:
    """The estimate must last at least `seconds`, and so must the reference if there is one."""
    if min(len(pair.clean) or len(pair.estimate), len(pair.estimate)) < seconds * pair.rate:
        raise Unscorable(f"the audio is shorter than {seconds:.3g} s")


def require_nonsilent_estimate(pair: Pair) -> None:
    """For metrics that normalise the level of the estimate, which is undefined for silence."""
    if not pair.estimate.any():
        raise Unscorable("the estimate is silent")
