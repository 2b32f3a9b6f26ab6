"""Seeded properties of turning an output into a failure, in each built-in metric."""

import numpy as np
import pytest

from conebench import contract
from conebench.registry import Registry
from tests.results.fabricate import build_mixed_trials, build_paired_trials, build_record, declare_system

METRICS = {
    name: entry.factory for name, entry in Registry().get_entries("metric").items() if entry.is_built_in
}


def build_random_systems(random, trial_count, spread=0.02):
    shared = random.normal(0, spread, trial_count)
    return {name: shared + random.normal(random.normal(0, spread), spread, trial_count) for name in "abcd"}


def build_run(gains, trials, metric, lose=None):
    """The noisy signal scores near the middle of the metric's range, and so above `failure_score`."""
    metadata = contract.describe_metric(METRICS[metric])
    level = metadata.failure_score + (0.6 if metadata.higher_is_better else -0.6)
    systems = {name: declare_system(gain) for name, gain in gains.items()}
    return build_record(systems, trials, metrics={metric: metadata}, level=level, lose=lose)


@pytest.mark.parametrize("metric", METRICS)
def test_a_failure_lowers_that_systems_mean_and_no_other(metric):
    random, trials = np.random.default_rng(list(metric.encode())), build_paired_trials(20)
    gains, failed = build_random_systems(random, 20), []
    before = build_run(gains, trials, metric).summary().set_index("system")["mean"]
    for _ in range(6):
        name, utterance = random.choice(list(gains)), random.choice(trials.utterance)
        failed.append(f"(system == '{name}' and utterance == '{utterance}')")
        after = build_run(gains, trials, metric, " or ".join(failed)).summary().set_index("system")["mean"]
        assert after[name] <= before[name]
        assert after.drop(name).equals(before.drop(name))
        before = after


@pytest.mark.parametrize("metric", ["stoi", "si_sdr", "wer", "pesq_wb"])
@pytest.mark.parametrize(
    "trials", [build_paired_trials(12), build_mixed_trials(6, 5, snrs=[0])], ids=["paired", "mixed"]
)
def test_a_failure_never_turns_a_reliable_loss_into_a_tie(metric, trials):
    random, loss_count = np.random.default_rng(list(metric.encode())), 0
    trials = trials.assign(utterance=[f"file{index:03}" for index in range(len(trials))])
    for _ in range(12):
        gains = build_random_systems(random, len(trials))
        is_failed = np.isin(range(len(trials)), random.choice(len(trials), random.integers(1, 4)))
        remaining = build_run(
            {k: v[~is_failed] for k, v in gains.items()}, trials[~is_failed].reset_index(drop=True), metric
        )
        failing = build_run(gains | {"a": np.where(is_failed, np.nan, gains["a"])}, trials, metric)
        before, after = (run.get_panel().get_differences_against("a") for run in (remaining, failing))
        winners = before.index[before.different & (before["mean"] > 0)]
        assert after.different[winners].all()
        assert (after["mean"][winners] > 0).all()
        loss_count += len(winners)
    assert loss_count >= 3
