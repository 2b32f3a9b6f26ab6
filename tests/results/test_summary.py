import json

import numpy as np
import pytest

from conebench.errors import ConebenchError
from conebench.report.run import load_run
from tests.results.fabricate import (
    LABELS,
    UNSEEN_NOISE,
    UNSEEN_SPEAKER,
    build_mixed_trials,
    declare_system,
    write_fake_run,
)


def test_the_summary_and_the_differences_agree_with_the_scores(tmp_path):
    run = write_fake_run(tmp_path)
    summary = run.summary().set_index(["system", "metric"]).sort_index()
    grouped = run.scores.groupby(["system", "metric"])
    for column, source in (("mean", "gain"), ("noisy", "noisy"), ("enhanced", "enhanced")):
        assert summary[column].to_numpy() == pytest.approx(grouped[source].mean().to_numpy())
    assert list(summary.n) == list(grouped.size())
    assert ((summary.low < summary["mean"]) & (summary["mean"] < summary.high)).all()
    pairs = run.get_panel().differences.set_index(["system", "other"])
    far, near = pairs.loc["distance", "volume"], pairs.loc["distance", "cosine"]
    means = summary["mean"][:, "pesq_raw"]
    assert far["mean"] == pytest.approx(means.distance - means.volume)
    assert (far.different, near.different) == (True, False)
    assert (pairs.p_holm >= pairs.p).all()


def test_selector_statistics_of_a_perfect_and_of_a_fixed_choice(tmp_path):
    run = write_fake_run(tmp_path, trials=build_mixed_trials(noises=3), metrics=["pesq_raw"])
    pool = run.pool.sort_values(LABELS)
    best, first = pool.loc[pool.groupby(LABELS).gain.idxmax()], pool.groupby(LABELS).head(1)
    for name, picks in (("distance", best), ("cosine", first)):
        run.scores.loc[run.scores.system == name, "enhanced"] = picks.value.to_numpy()
        run.scores.loc[run.scores.system == name, "choice"] = picks.member.to_numpy()
    run.scores.loc[run.scores.system == "volume", "choice"] = "noise0+noise1"
    statistics = run.selectors().set_index("system")
    columns = ["picked_best", "chance", "regret", "gap_closed"]
    assert list(statistics.loc["distance", columns]) == pytest.approx([1, 0.5, 0, 1])
    regret, gap = best.gain.mean() - first.gain.mean(), best.gain.mean() - pool.gain.mean()
    hits = np.mean(best.index == first.index)
    assert list(statistics.loc["cosine", columns]) == pytest.approx([hits, 0.5, regret, 1 - regret / gap])
    assert statistics.gap_low.cosine < statistics.gap_closed.cosine < statistics.gap_high.cosine
    assert np.isnan(statistics.picked_best.volume)


def test_the_finding_names_no_control_as_leader_and_reports_no_tie_as_a_win(tmp_path):
    finding = write_fake_run(
        tmp_path, UNSEEN_NOISE | {"cosine": UNSEEN_NOISE["cosine"] | {"gain": 0.295}}
    ).finding()
    assert "distance has the highest" in finding
    assert "reliably ahead of random_pick (+0.2" in finding
    assert "and volume (+0.154), and tied with cosine (+0.009)." in finding


def test_an_oracle_does_not_win_when_all_others_fail(tmp_path):
    assert "no winner" in write_fake_run(tmp_path, lose="system != 'oracle'").finding()


def test_the_finding_on_adaptation_excludes_the_ceiling(tmp_path):
    finding = write_fake_run(tmp_path, UNSEEN_SPEAKER, build_mixed_trials(noises=1)).finding()
    assert finding.startswith("With the true noise given to every system")
    assert "esm_lcb_50 has the highest" in finding
    assert "speaker_independent (+0.2" in finding


def test_the_finding_reports_harm(tmp_path):
    assert "worse than the noisy signal" in write_fake_run(tmp_path, {"bad": declare_system(-0.5)}).finding()


def test_loading_errors_name_the_cause(tmp_path):
    directory = write_fake_run(tmp_path / "run").folder
    with pytest.raises(ConebenchError, match="the directory does not exist"):
        load_run(tmp_path / "absent")
    with pytest.raises(ConebenchError, match="contains runs, such as"):
        load_run(tmp_path)
    with pytest.raises(ConebenchError, match="Did you mean segsnr"):
        load_run(directory).get_panel("segsnrr")
    (directory / "scores.parquet").write_bytes(b"PAR1")
    with pytest.raises(ConebenchError, match=r"Cannot read .*scores\.parquet"):
        load_run(directory)
    (directory / "provenance.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(ConebenchError, match=r"format 4.*Upgrade"):
        load_run(directory)
