"""Run directories as 0.1.0 and 0.2.0 wrote them, without their audio. Every later release must open them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import conebench
from conebench import contract
from conebench.cli import main
from conebench.provenance import serialize_metadata
from conebench.registry import Registry
from conebench.results.migration import migrate_provenance

FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_2 = Path(__file__).with_name("format_2")


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "run")


def test_format_1_loads_and_builds_its_report(run_directory):
    run = conebench.load_run(run_directory)
    assert (len(run.scores), len(run.pool)) == (24, 24)
    stored = pd.read_parquet(FORMAT_1 / "scores.parquet")
    pd.testing.assert_frame_equal(run.scores[list(stored)], stored)
    assert run.scores[["digest", "delay", "notes", "fault"]].isna().all(axis=None)
    means = run.summary().set_index("system")["mean"]
    assert means[["distance", "oracle"]].tolist() == pytest.approx([1.829897, 3.327823])
    assert list(run.selectors().system) == ["distance"]
    assert main(["report", str(run_directory)]) == 0
    assert "best_in_pool" in (run_directory / "report.html").read_text()
    assert all(path.read_bytes() == (run_directory / path.name).read_bytes() for path in FORMAT_1.iterdir())


def test_in_format_1_a_missing_noisy_score_is_a_trial_fault(run_directory):
    scores = pd.read_parquet(run_directory / "scores.parquet")
    scores.loc[:3, ["noisy", "gain"]] = scores.loc[4, ["enhanced", "gain"]] = float("nan")
    scores.to_parquet(run_directory / "scores.parquet")
    run = conebench.load_run(run_directory)
    assert list(run.scores.fault.dropna()) == ["trial"] * 4 + ["system"]
    assert run.summary().loc[0, ["n", "missing", "failed", "common_n"]].tolist() == [4, 2, 1, 5]


def test_format_1_is_compared_by_names_and_noisy_score_with_a_note(run_directory, tmp_path, capsys):
    scores = pd.read_parquet(run_directory / "scores.parquet")
    scores.loc[:3, "noisy"] += 0.1
    scores.to_parquet(run_directory / "scores.parquet")
    assert main(["compare", str(FORMAT_1), str(run_directory)]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "Paired on 5 shared trials" in text
    assert "paired by their names and noisy score" in text


def test_the_config_of_format_1_still_runs(capsys):
    assert main(["run", "--dry-run", "--config", str(FORMAT_1 / "config.yaml")]) == 0
    assert "trials: 6," in capsys.readouterr().out


def test_format_2_loads_and_its_failures_count_as_in_a_new_run(tmp_path):
    directory = shutil.copytree(FORMAT_2, tmp_path / "run")
    run = conebench.load_run(directory)
    pd.testing.assert_frame_equal(run.scores, pd.read_parquet(FORMAT_2 / "scores.parquet"))
    stored = json.loads((FORMAT_2 / "provenance.json").read_text())
    assert all(run.provenance[key] == value for key, value in stored.items() if key != "metrics")
    means = run.summary().query("system == 'partial'").set_index("metric").enhanced
    totals = run.scores.query("system == 'partial'").groupby("metric").enhanced.sum()
    for metric, failure_score in {"stoi": 0, "si_sdr": -50, "lsd": 60, "segsnr": -10}.items():
        assert means[metric] == pytest.approx((totals[metric] + failure_score) / 6)
    assert main(["report", str(directory)]) == main(["compare", str(FORMAT_2), str(directory)]) == 0
    assert "late (40 samples, in 6 of 6 trials)" in (directory / "tables/scores.tex").read_text()
    assert all(path.read_bytes() == (directory / path.name).read_bytes() for path in FORMAT_2.iterdir())


def test_old_records_get_the_declarations_of_the_current_metrics():
    keys = ("failure_score", "phase_sensitive")
    metrics = Registry().get_entries("metric")
    expected = {
        name: serialize_metadata(contract.describe_metric(entry.factory))
        for name, entry in metrics.items()
        if entry.is_built_in
    }
    old = {name: {k: v for k, v in metric.items() if k not in keys} for name, metric in expected.items()}
    migrated = migrate_provenance({"format": 2, "metrics": old, "systems": {}, "notes": []})["metrics"]
    for name, metric in expected.items():
        assert [migrated[name][key] for key in keys] == [metric[key] for key in keys], name


def test_a_repeating_noise_is_recovered_from_the_note_of_format_2():
    note = "The test stretch repeats the training stretch in fan and hum. That flatters a system."
    provenance = {
        "format": 2,
        "metrics": {},
        "notes": [note],
        "data": {"noise": {"noises": dict.fromkeys(["fan", "an", "hum"])}},
    }
    provenance["systems"] = {"oracle": {"outputs": None, "knows": ["noise"]}}
    migrated = migrate_provenance(provenance)
    assert migrated["data"]["noise"]["repeating"] == ["fan", "hum"]
    assert "test stretch" in migrated["systems"]["oracle"]["knows"]


def test_format_2_opens_if_a_metric_declared_no_unit(tmp_path):
    path = shutil.copytree(FORMAT_2, tmp_path / "run") / "provenance.json"
    provenance = json.loads(path.read_text())
    for metric in provenance["metrics"].values():
        metric["unit"] = None
    path.write_text(json.dumps(provenance))
    assert {metric.unit for metric in conebench.load_run(path.parent).metadata.metrics.values()} == {""}
