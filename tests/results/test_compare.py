import numpy as np
import pytest

from conebench.cli import main
from conebench.results.compare import compare
from tests.results.fabricate import (
    build_mixed_trials,
    build_paired_trials,
    declare_system,
    write_fake_run,
    write_hostile_run,
)

BEFORE = {"same": declare_system(0.3), "better": declare_system(0.1)}
AFTER = {"same": declare_system(0.3), "better": declare_system(0.2), "new": declare_system(0.5)}


@pytest.fixture
def run_command(capsys):
    def run(*args, status=0):
        assert main([str(getattr(arg, "folder", arg)) for arg in args]) == status
        return " ".join("".join(capsys.readouterr()).split())

    return run


def test_a_system_is_compared_with_its_name_or_else_with_the_leader(tmp_path):
    table = compare([write_fake_run(tmp_path / "a", BEFORE), write_fake_run(tmp_path / "b", AFTER)])
    assert list(table.other) == ["same", "better", "same"]
    assert list(table["mean"]) == pytest.approx([0, 0.1, 0.2], abs=0.01)
    assert list(table.different) == [False, True, True]


def test_partly_shared_trials_and_differing_settings_are_shown(tmp_path, run_command):
    first = write_fake_run(
        tmp_path / "a", BEFORE, config={"nmf": {"rank": 20}, "output": "here", "timeout": 9}
    )
    later = write_fake_run(
        tmp_path / "b", AFTER, build_mixed_trials(4), config={"nmf": {"rank": 64}, "output": "there"}
    )
    text = run_command("compare", first, later)
    assert "nmf.rank 20 64" in text
    assert "there" not in text
    assert "timeout" not in text
    assert "Paired on 40 shared trials, of 60 in a and 40 in b." in text
    assert "format 1" not in text


def test_other_mixtures_with_equal_names_and_noisy_scores_are_not_paired(tmp_path, run_command):
    first = write_fake_run(tmp_path / "a", BEFORE)
    later = write_fake_run(
        tmp_path / "b", BEFORE, build_mixed_trials().assign(digest=list(map(str, range(60))))
    )
    assert list(compare([first, later]).n) == [0, 0]
    assert "b and a share no trial with the same audio" in run_command("compare", first, later)


def test_the_same_audio_is_paired_under_other_names_and_in_another_order(tmp_path):
    gains, trials = np.arange(6) / 10, build_paired_trials(6).assign(digest=list("abcdef"))
    renamed = trials.assign(utterance=trials.utterance + "_copy", mic="far")[::-1].reset_index(drop=True)
    first = write_fake_run(tmp_path / "a", {"x": declare_system(gains)}, trials)
    row = compare(
        [first, write_fake_run(tmp_path / "b", {"x": declare_system(gains[::-1] + 0.1)}, renamed)]
    ).iloc[0]
    assert [row.n, row.low, row.high] == pytest.approx([6, 0.1, 0.1])


def test_trials_with_the_same_digest_are_paired_by_their_labels(tmp_path):
    gains, trials = np.arange(6) / 10, build_paired_trials(6).assign(digest=list("aaabbc"))
    first = write_fake_run(tmp_path / "a", {"x": declare_system(gains)}, trials)
    later = write_fake_run(
        tmp_path / "b", {"x": declare_system(gains[2:])}, trials[2:].reset_index(drop=True)
    )
    assert compare([first, later]).loc[0, ["n", "mean"]].tolist() == [4, 0]


def test_failing_in_a_later_run_does_not_beat_a_harmful_system_of_the_first(tmp_path, run_command):
    first = write_fake_run(
        tmp_path / "a", {"x": declare_system([0.1, -0.5] * 4)}, build_paired_trials(8), metrics=["segsnr"]
    )
    later = write_fake_run(
        tmp_path / "b", {"x": declare_system([0.1, np.nan] * 4)}, build_paired_trials(8), metrics=["segsnr"]
    )
    assert compare([first, later]).loc[0, ["n", "mean"]].tolist() == [8, (-10 - 1) / 2]
    assert "(4 failed)" in run_command("compare", first, later)


def test_invalid_comparisons_are_rejected(tmp_path, run_command):
    first, hostile = write_fake_run(tmp_path / "a"), write_hostile_run(tmp_path / "b")
    assert "share no metric" in run_command("compare", first, hostile, status=2)
    assert "given twice" in run_command("compare", first, first, status=2)
    assert "Did you mean segsnr" in run_command(
        "compare", first, write_fake_run(tmp_path / "c"), "--metric=segsn", status=2
    )
    assert "[/bold]\\x1b" in run_command("compare", hostile, write_hostile_run(tmp_path / "d"))


def test_report_rebuilds_the_same_views_from_a_home_path(tmp_path, run_command, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    directory = write_fake_run(tmp_path / "a run", BEFORE, build_mixed_trials(1, 1)).folder
    assert "report.html" in run_command("report", "~/a run")
    before = (directory / "report.html").read_bytes()
    (directory / "report.html").unlink()
    run_command("report", directory)
    assert (directory / "report.html").read_bytes() == before
    assert "not a finished run" in run_command("report", tmp_path, status=2)
