"""A failure never improves a system's mean or rank."""

import numpy as np
import pandas as pd
import pytest

from conebench.cli import main
from conebench.provenance import MetricMetadata
from conebench.results.failures import get_failure_score, is_ranked
from tests.results.fabricate import (
    UNBOUNDED_METRIC,
    UNSEEN_NOISE,
    build_mixed_trials,
    build_paired_trials,
    declare_system,
    write_fake_run,
)

NAN = np.nan


def test_a_weak_system_that_fails_its_hard_trials_does_not_win(tmp_path, capsys):
    steady, flaky = declare_system([0.484, 0.5] * 10), declare_system([0.565, NAN] * 10)
    run = write_fake_run(
        tmp_path, {"flaky": flaky, "steady": steady}, build_paired_trials(20), metrics=["pesq_raw"]
    )
    assert main(["report", str(tmp_path)]) == 0
    summary = pd.read_csv(tmp_path / "summary.csv")
    for column in ("mean", "common_mean"):
        assert list(summary[column]) == pytest.approx([0.2825, 0.492])
    assert summary[["rank", "n", "failed", "common_n"]].to_numpy().tolist() == [
        [2, 10, 10, 20],
        [1, 20, 0, 20],
    ]
    assert pd.read_csv(tmp_path / "differences.csv")["mean"][0] == pytest.approx(0.2825 - 0.492)
    for text in (" ".join(capsys.readouterr().out.split()), (tmp_path / "report.html").read_text()):
        assert "steady has the highest mean gain in pesq_raw: +0.492" in text
        assert "flaky failed 10 of 20 trials" in text
        assert "+0.565" not in text
    assert run.scores.enhanced.isna().sum() == 10


@pytest.mark.parametrize(
    ("higher", "declared", "expected"), [(True, 0, 0), (True, None, 1), (False, None, 4)]
)
def test_only_a_metric_with_no_failure_score_takes_the_worst_in_the_run(higher, declared, expected):
    metric = MetricMetadata(**UNBOUNDED_METRIC | {"higher_is_better": higher, "failure_score": declared})
    assert get_failure_score(metric, np.array([[NAN, NAN], [1, 3]]), np.array([2, 4])) == expected


def test_a_system_is_ranked_unless_it_failed_most_trials():
    scores = np.array([[1, 1, NAN], [NAN, 1, NAN], [NAN, NAN, 1]])
    assert list(is_ranked(scores[:2])) == [True, True, False]
    assert list(is_ranked(scores)) == [False, True, False]
    assert not is_ranked(scores[:0]).any()


def test_a_system_that_failed_most_trials_has_no_mean_and_changes_no_other(tmp_path):
    complete = write_fake_run(tmp_path / "whole").summary().set_index("system")
    run = write_fake_run(tmp_path / "run", lose="system == 'distance' and speaker != 's00'")
    summary = run.summary().set_index("system")
    assert summary.loc["distance", ["mean", "enhanced", "rank"]].isna().all(axis=None)
    assert list(summary["mean"].drop("distance")) == list(complete["mean"].drop("distance"))
    assert "distance" not in set(run.selectors().system)


def test_a_trial_fault_excludes_the_trial_for_all_systems_in_that_metric_only(tmp_path):
    run = write_fake_run(tmp_path, unfit="speaker == 's00' and metric == 'segsnr'")
    counts = run.summary().groupby("metric")[["n", "missing", "failed"]].max()
    assert counts.loc[["pesq_raw", "segsnr"]].to_numpy().tolist() == [[60, 0, 0], [50, 10, 0]]


def test_selecting_a_failing_member_increases_regret(tmp_path):
    complete = write_fake_run(tmp_path / "whole", UNSEEN_NOISE, build_mixed_trials(noises=3)).selectors(
        "pesq_raw"
    )
    run = write_fake_run(
        tmp_path / "run",
        UNSEEN_NOISE,
        build_mixed_trials(noises=3),
        lose="system == 'distance' and snr_db == 0",
    )
    run.pool.loc[(run.pool.member == "noise0") & (run.pool.snr_db == 0), "gain"] = NAN
    distance, cosine, _ = run.selectors("pesq_raw").itertuples()
    assert (distance.n, distance.failed, cosine.n, cosine.failed) == (36, 18, 36, 0)
    assert distance.regret - cosine.regret > complete.regret[0] - complete.regret[1] + 0.1
