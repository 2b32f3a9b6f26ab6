"""The score and the weight that a failed output gets in every statistic, so that failing never helps."""

import numpy as np

from conebench.numerics.arrays import Array
from conebench.provenance import MetricMetadata


def get_failure_score(metric: MetricMetadata, *scores: Array) -> float:
    """The metric's `failure_score` or, if it declares none, the worst of the run's `scores`."""
    if metric.failure_score is not None:
        return float(metric.failure_score)
    select_worse = np.fmin if metric.higher_is_better else np.fmax
    return float(select_worse.reduce(np.concatenate([part.ravel() for part in scores]), initial=np.nan))


def fill_missing_weights(weights: Array) -> Array:
    """Replace each NaN in trials x signals with its trial's largest weight, or else with the overall mean."""
    mean_weight = float(np.nanmean(weights)) if np.isfinite(weights).any() else 1.0
    largest_weights = np.nan_to_num(np.fmax.reduce(weights, axis=1, keepdims=True), nan=mean_weight)
    return np.where(np.isnan(weights), largest_weights, weights)


def is_ranked(scores: Array) -> Array:
    """For each system of trials x systems, whether it scored at least half the trials, and so has a mean."""
    is_scored = np.isfinite(scores)
    return is_scored.any(axis=0) & (2 * is_scored.sum(axis=0) >= len(is_scored))
