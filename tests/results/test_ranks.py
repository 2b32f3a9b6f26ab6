"""The rank across metrics, and the robustness tests, on generated scores."""

import numpy as np
import pytest

from conebench.report.finding import format_finding
from tests.results.fabricate import (
    UNBOUNDED_METRIC,
    build_mixed_trials,
    build_paired_trials,
    build_record,
    declare_system,
    write_fake_run,
)


def test_a_category_weighs_the_same_however_many_metrics_it_has():
    run = build_record(
        {"a": declare_system(0.5), "b": declare_system(0.4), "c": declare_system(0.3)},
        build_paired_trials(),
        metrics=list("wxyz"),
    )
    run.provenance["metrics"]["z"] = UNBOUNDED_METRIC | {"category": "no reference"}
    run.scores.loc[(run.scores.metric == "z") & (run.scores.system == "a"), "enhanced"] -= 1
    ranks = run.ranks().set_index("system")
    assert ranks.mean_rank.to_dict() == {"b": 1.5, "a": 2, "c": 2.5}
    assert ranks["first"].tolist() == [1, 0, 0]


def test_tied_systems_share_rank_one_and_a_failing_system_is_last(tmp_path):
    gains = np.random.default_rng(0).normal(0.5, 0.2, 40)
    systems = {"a": declare_system(gains), "b": declare_system(gains[::-1] + 0.001), "c": declare_system(9)}
    run = write_fake_run(
        tmp_path, systems, build_paired_trials(), lose="system == 'c' and utterance > 'file009'"
    )
    ranks = run.ranks().set_index("system")
    assert ranks["first"].tolist() == [0.5, 0.5, 0]
    assert ranks[["place", "place_low", "place_high"]].to_numpy().tolist() == [
        [1, 1, 2],
        [1, 1, 2],
        [3, 3, 3],
    ]


def test_breaking_and_harm_need_reliable_evidence():
    trials = build_mixed_trials(8, 6, snrs=[5])
    trials = trials.loc[trials.index.repeat(5)].assign(
        degradation=["none", "mild", "bad", "worse", "wild"] * 48
    )
    noise = np.random.default_rng(0).normal(0, 1, (48, 5)) * [0.05, 0.05, 0.05, 0.05, 2]
    gains = noise - noise.mean(axis=0) + [0.5, 0.4, 0.1, -0.2, -0.2]
    run = build_record(
        {"a": declare_system(gains.ravel())}, trials.reset_index(drop=True), metrics=["m"], undamaged="none"
    )
    table = run.robustness()
    assert table.loss.tolist()[1:] == pytest.approx([0.1, 0.4, 0.7, 0.7])
    assert table.breaks.tolist() == [False, False, True, True, False]
    assert table.harm.tolist() == [False, False, False, True, False]
    assert "breaks under worse (-0.200) and bad (+0.100), may break under wild" in format_finding(
        run, run.get_panel()
    )
