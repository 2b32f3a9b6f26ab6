"""What a sweep says about the noisy signal, controls and failures."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from conebench.report import sweep_wording
from conebench.report.latex import format_latex
from conebench.report.run import Sweep
from conebench.report.sweep import print_sweep, write_sweep
from tests.report.test_views import capture_output, read_page_text
from tests.results.fabricate import build_paired_trials, declare_system, write_fake_run

TRIAL_COUNT = 30


def build_system(mean, deviation=0.01, seed=0, **fields):
    residuals = np.random.default_rng(seed).normal(size=TRIAL_COUNT)
    return declare_system(mean + deviation * (residuals - residuals.mean()) / residuals.std(ddof=1), **fields)


def build_sweep(directory, points, metric="stoi", **options):
    """`points` holds the systems of each point."""
    options |= {"trials": build_paired_trials(TRIAL_COUNT), "metrics": [metric], "level": 0.5, "seconds": 0.1}
    runs = [
        write_fake_run(directory / str(index), systems, sweep={"id": "a", "point": {"k": index}}, **options)
        for index, systems in enumerate(points)
    ]
    return Sweep(directory, runs)


def get_finding(sweep):
    return ". ".join(sweep_wording.list_sweep_findings(sweep, sweep.points.metrics[0]))


def build_losing_points():
    oracle = build_system(0.3, knows=["noise"])
    return [{"distance": build_system(mean), "oracle": oracle} for mean in (-0.1, -0.043)]


@pytest.mark.parametrize("metric", ["stoi", "llr"])
def test_a_sweep_of_losses_says_that_no_setting_beats_the_noisy_signal(tmp_path, metric):
    finding = get_finding(build_sweep(tmp_path, build_losing_points(), metric))
    assert finding.startswith(f"No setting beats the noisy signal in {metric}")
    assert "distance has the highest mean gain, at k=1: -0.043" in finding
    assert "does best" not in finding


@pytest.mark.parametrize(("setting_count", "t_statistic"), [(2, 1.0), (10, 2.3)])
def test_a_gain_must_be_reliable_after_correcting_for_the_setting_count(tmp_path, setting_count, t_statistic):
    means = [0.0] * (setting_count - 1) + [t_statistic * 0.1 / np.sqrt(TRIAL_COUNT)]
    points = [{"net": build_system(mean, 0.1, seed)} for seed, mean in enumerate(means)]
    assert get_finding(build_sweep(tmp_path, points)).startswith("No setting reliably beats the noisy signal")


@pytest.mark.parametrize("noisy", [True, False])
def test_the_best_setting_is_named_if_it_gains_or_there_is_no_noisy_signal(tmp_path, noisy):
    points = [{"net": build_system(mean)} for mean in (0.1, 0.2)]
    assert get_finding(build_sweep(tmp_path, points, "llr", noisy=noisy)).startswith(
        "net does best in llr, at k=1"
    )


def test_every_table_marks_controls_and_states_failures(tmp_path):
    sweep = build_sweep(
        tmp_path, build_losing_points(), lose="system == 'distance' and utterance < 'file003'"
    )
    write_sweep(sweep)
    views = [
        capture_output(print_sweep, sweep),
        capture_output(partial(print_sweep, full=True), sweep),
        read_page_text(tmp_path),
    ]
    for table in (
        sweep_wording.build_best_table(sweep, "stoi"),
        sweep_wording.build_settings_table(sweep, "stoi"),
    ):
        assert {row[0] for row in table.rows} == {"oracle *", "distance"}
        views.append(format_latex(table).replace("{*}", "*"))
    for text in (" ".join(view.split()) for view in views):
        assert "oracle *" in text
        assert "* A control or a ceiling." in text
        assert "distance at k=1 (3)" in text
    for name in ("sweep", "sweep_best", "sweep_settings"):
        table = pd.read_csv(tmp_path / f"{name}.csv")
        assert table.control.tolist() == (table.system == "oracle").tolist()
        assert table.failed.tolist() == (3 * (table.system == "distance")).tolist()


def test_a_caption_states_that_a_test_speaker_was_not_held_out(tmp_path):
    points = [{"net": build_system(mean)} for mean in (0.1, 0.2)]
    note = "No test speaker was found by name in the training corpora, so none was held out of net."
    assert sweep_wording.build_best_table(build_sweep(tmp_path, points, notes=[note]), "stoi").caption == note


def test_the_mlflow_summary_has_no_leader_without_a_gain_and_lists_the_controls(tmp_path):
    from conebench.tracking.dashboard import summarize_sweep  # Importing MLflow takes seconds.

    parameters, note = summarize_sweep(build_sweep(tmp_path, build_losing_points()))
    assert parameters == {"leader": "none", "controls": "oracle"}
    assert "Controls and ceilings: oracle." in note


@pytest.mark.parametrize("knows", ["clean", "noise"])
def test_a_setting_that_makes_a_system_a_ceiling_is_not_its_best(tmp_path, knows):
    systems = [build_system(0.1), build_system(0.2), build_system(0.4, knows=[knows])]
    sweep = build_sweep(tmp_path, [{"net": net} for net in systems])
    assert get_finding(sweep).startswith("net does best in stoi, at k=1")
    assert sweep.best().cv_mean[0] == pytest.approx(0.2)
    assert sweep.settings().control.tolist() == [False, False, True]
