"""Running the search for duplicate recordings on workers. `audio/copies.py` has the algorithm."""

from collections.abc import Sequence
from typing import Any

from conebench.audio import copies
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Step, map_over_batch
from conebench.errors import ConebenchError
from conebench.fingerprint import CACHE_VERSION, compute_digest
from conebench.numerics.arrays import Array

SignalStep = tuple[Step, int]
"""A step that returns single-channel samples, which its key identifies; and their rate."""


def find_copies(scheduler: Scheduler, signals: Sequence[SignalStep]) -> list[tuple[int, int]]:
    """The sorted index pairs i < j of `signals` that share all their audio, or over about two seconds."""
    if len(signals) < 2:
        return []
    key = compute_digest(CACHE_VERSION, "copies", [(step.key, rate) for step, rate in signals])
    cache = scheduler.cache
    if cache and (cached := cache.read([key])[key]):
        return [(first, second) for first, second in cached["pairs"]]
    features = _compute_all(
        scheduler, [Step(f"survey {step.key}", extract_features, (step, rate)) for step, rate in signals]
    )
    ((identical_groups, candidates),) = _compute_all(
        scheduler, [Step("candidates", find_candidates, (features,))]
    )
    steps = [
        Step("verdict", verify_candidate, (*signals[candidate.first], *signals[candidate.second], candidate))
        for candidate in candidates
    ]
    confirmed = [
        candidate
        for candidate, is_copy in zip(candidates, _compute_all(scheduler, steps), strict=True)
        if is_copy
    ]
    pairs = copies.list_pairs(identical_groups, confirmed)
    if cache:
        cache.write(key, {"pairs": pairs})
    return pairs


def _compute_all(scheduler: Scheduler, steps: list[Step]) -> list[Any]:
    values = scheduler.compute("copies", steps)
    if failure := next((value for value in values if isinstance(value, Failure)), None):
        raise ConebenchError(f"The search for copies failed: {failure}")
    return values


@map_over_batch
def extract_features(samples: Array, rate: int) -> copies.RecordingFeatures:
    return copies.extract_features(samples, rate)


@map_over_batch
def find_candidates(
    features: list[copies.RecordingFeatures],
) -> tuple[dict[int, list[int]], list[copies.CopyCandidate]]:
    return copies.find_candidates(features)


@map_over_batch
def verify_candidate(
    first: Array, first_rate: int, second: Array, second_rate: int, candidate: copies.CopyCandidate
) -> bool:
    return copies.verify_candidate((first, first_rate), (second, second_rate), candidate)
