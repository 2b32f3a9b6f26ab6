"""Comparing the points of a sweep."""

import numpy as np
import pytest

from conebench.results.sweeps import SweepComparison, cross_validate_settings
from tests.results.fabricate import build_mixed_trials, build_paired_trials, build_record, declare_system


def build_sweep_run(gains, trials, **swept):
    sweep = {"id": "", "point": swept}
    return build_record({"net": declare_system(gains)}, trials, metrics=["m"], sweep=sweep)


def test_among_equal_points_the_naive_best_is_biased_and_the_cross_validated_gain_is_not():
    rng, speakers, naive, cross_validated = np.random.default_rng(0), np.arange(60) % 12, [], []
    for _ in range(4000):
        gains = rng.normal(0, 0.3, (60, 20))
        naive.append(gains.mean(axis=0).max())
        cross_validated.append(gains[np.arange(60), cross_validate_settings(gains, speakers)].mean())
    assert np.mean(naive) > 0.06
    assert abs(np.mean(cross_validated)) < 3 * np.std(cross_validated) / np.sqrt(4000) < 0.004


def test_points_that_share_trials_are_paired_and_the_best_and_its_ties_are_named():
    rng, trials = np.random.default_rng(0), build_mixed_trials()
    speaker_effects = np.repeat(rng.normal(0, 1, 6), 10)
    residuals = rng.normal(0, 0.01, (3, 60))
    residuals -= residuals.mean(axis=1, keepdims=True)
    comparison = SweepComparison(
        [
            build_sweep_run(speaker_effects + lead + residual, trials, k=k)
            for k, (lead, residual) in enumerate(zip([0, 0.051, 0.05], residuals, strict=True))
        ]
    )
    table, (best,) = comparison.build_settings_table(), comparison.build_best_table().itertuples()
    assert table.result.tolist() == ["behind", "best", "tie"]
    assert (table.high - table.low).min() > 50 * (table.lead_high - table.lead_low).max()
    assert (best.best, best.ties, best.cv_over) == ("k=1", "k=2", "speakers")
    assert best.mean - 0.01 < best.cv_mean <= best.mean + 1e-12


def test_seeds_are_averaged_and_never_chosen():
    gains = {(1, 0): 0.9, (1, 1): -0.5, (2, 0): 0.3, (2, 1): 0.4, (2, 2): 9}
    runs = [
        build_sweep_run([gain] * 8, build_paired_trials(8).assign(digest=f"{seed}"), k=k, seed=seed)
        for (k, seed), gain in gains.items()
    ]
    (best,) = SweepComparison(runs).build_best_table().itertuples()
    assert (best.best, best.mean, best.cv_over) == ("k=2", pytest.approx(0.35), "utterances")


def test_points_with_other_trials_are_not_compared_and_failures_do_not_help():
    runs = [
        build_sweep_run(
            np.where(np.arange(30) < 10, np.nan, 0.6) if k else [0.5] * 30,
            build_mixed_trials(snrs=[snr]),
            snr=snr,
            k=k,
        )
        for snr in (0, 5)
        for k in (0, 1)
    ]
    assert SweepComparison(runs).build_best_table()[["among", "best"]].to_numpy().tolist() == [
        ["snr=0", "snr=0 k=0"],
        ["snr=5", "snr=5 k=0"],
    ]
    assert SweepComparison(runs[::2]).build_best_table().empty
