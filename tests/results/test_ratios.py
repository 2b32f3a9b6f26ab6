"""Intervals and differences of a ratio of sums, such as a word error rate."""

import numpy as np
import pandas as pd
import pytest

from conebench.provenance import MetricMetadata, RunMetadata
from conebench.results.panel import Panel
from tests.results.fabricate import UNBOUNDED_METRIC

WER = MetricMetadata(
    **UNBOUNDED_METRIC | {"higher_is_better": False, "bounds": (0, None), "failure_score": 1}
)
METADATA = RunMetadata(
    test_set="paired",
    labels=(),
    noisy=False,
    factors={},
    rate=None,
    metrics={"wer": WER},
    systems={},
    data={},
)


def build_ratio_panel(errors, words):
    trials = pd.DataFrame({"reference": range(len(words))})
    rates, weights = (
        pd.DataFrame(errors / words[:, None]),
        pd.DataFrame(words[:, None] + 0 * errors[:, [0, *range(errors.shape[1])]]),
    )
    return Panel(
        metric="wer",
        metadata=METADATA,
        trials=trials,
        raw_scores=rates,
        raw_noisy_scores=trials.reference * np.nan,
        competing_systems=list(rates),
        weights=weights,
    )


def test_an_interval_covers_the_true_ratio_95_times_in_100():
    """Short sentences are harder, so the mean of the files' rates is well above the truth."""
    rng, covered, naive = np.random.default_rng(0), [], []
    lengths = np.arange(3, 31)
    truth = (0.1 * lengths + 0.9).sum() / lengths.sum()
    for _ in range(40):
        words = rng.choice(lengths, 200)
        errors = rng.poisson((0.1 * words + 0.9)[:, None] * rng.gamma(2, 0.5, (200, 100)))
        ranking = build_ratio_panel(errors, words).ranking
        assert ranking["mean"].sort_index().tolist() == pytest.approx(errors.sum(axis=0) / words.sum())
        covered += list((ranking.low < truth) & (truth < ranking.high))
        naive.append((errors / words[:, None]).mean())
    print(f"coverage {np.mean(covered):.1%}")
    assert 0.935 < np.mean(covered) < 0.965
    assert np.mean(naive) > 1.15 * truth


def test_a_difference_is_that_of_the_ratios_and_a_failure_keeps_its_words():
    words = np.array([2, 4, 10, 20, 4])
    errors = np.array([[2, 0], [2, 1], [1, 2], [0, 4], [1, np.nan]])
    (pair,) = build_ratio_panel(errors, words).compute_contrasts([(0, 1)]).itertuples()
    assert pair.mean == pytest.approx((7 + 4 - 6) / 40)
