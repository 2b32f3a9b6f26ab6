import numpy as np
import pandas as pd
import pytest

from conebench.report.terminal import print_run
from tests.report.test_views import capture_output, list_figure_names, read_page_text, write_run_views
from tests.results.fabricate import (
    HOSTILE_NAMES,
    build_fold_trials,
    build_nmf_system,
    build_selector_system,
    build_trainable_system,
    write_fake_run,
    write_gaps_run,
)
from tests.results.test_gaps import PILOT, generate_gains


def build_pilot_run(directory, **options):
    """The noise's gap grows with `distance`, and is independent of `volume`."""
    rows, random = build_fold_trials(), np.random.default_rng(0)
    rows["noise"] = rows.noise.replace({"noise3": HOSTILE_NAMES[0], "noise4": HOSTILE_NAMES[2]})
    cost = pd.Series(random.permutation(PILOT), rows.noise.unique())
    values = {"distance": cost + random.normal(0, 0.05, 15), "volume": cost * 0 + random.random(15)}
    affinities = {
        name: {
            "higher_is_alike": False,
            "noises": {n: {"nearest": "x", "value": v} for n, v in noise_values.items()},
        }
        for name, noise_values in values.items()
    }
    gain = generate_gains(rows, rows.noise.map(cost)) + rows.fold / 20
    return write_gaps_run(directory, rows, gain, affinities=affinities, **options)


def test_every_view_shows_the_gaps(tmp_path):
    run = write_run_views(build_pilot_run(tmp_path))
    stored = pd.read_csv(tmp_path / "gaps.csv")
    assert list(stored)[:8] == ["system", "metric", "factor", "seen", "unseen", "gap", "low", "high"]
    assert stored.gap[1] == pytest.approx(PILOT.mean(), abs=0.01)
    lengths = {"gaps": 12, "gaps_by_noise": 30, "gap_affinities": 60, "gap_correlations": 4}
    assert {name: len(pd.read_csv(tmp_path / f"{name}.csv")) for name in lengths} == lengths
    assert list_figure_names(run) == {
        "ranking",
        "by_noise",
        "by_snr",
        "by_speaker",
        "gaps_by_noise",
        "gap_affinities",
    }
    assert f"+{stored.gap[1]:.3f}" in (tmp_path / "tables" / "gaps_pesq_raw.tex").read_text()
    for text in (read_page_text(tmp_path), " ".join(capture_output(print_run, run).split())):
        assert "720 trials: 24 speakers, 15 noises, at 0 and 5 dB SNR, each in 3 folds" in text
        assert f"net reliably loses {stored.gap[1]:.3f}" in text
        assert f"{run.gaps_by_noise().noise[0]} +{run.gaps_by_noise().gap[0]:.3f}" in text
        assert "distance foresees where net breaks. This run does not show that volume foresees" in text
        assert "dictionar" not in text.lower()
    assert HOSTILE_NAMES[0] not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "options",
    [{}, {"lose": "system == 'net'"}, {"unfit": "metric == 'pesq_raw'"}, {"unfit": "speaker == 's00'"}],
)
def test_a_minimal_run_with_missing_scores_has_a_report(tmp_path, options):
    rows = build_fold_trials((1, 1, 1), (1, 1, 1), snrs=[0])
    affinity = {"higher_is_alike": True, "noises": {n: {"nearest": "x", "value": 1.0} for n in rows.noise}}
    run = write_run_views(
        write_gaps_run(tmp_path, rows, generate_gains(rows), affinities={"cosine": affinity}, **options)
    )
    assert not run.gaps().reliable.any()
    assert "Generalisation gaps in pesq_raw" in capture_output(print_run, run)


def test_specialists_and_trained_systems_have_no_dictionaries(tmp_path):
    fits = {"speech": "independent", "fits": 15}
    systems = {"net": build_trainable_system(0.2), "pick": build_selector_system(0.3, "cosine") | fits}
    systems["random_pick"] = build_nmf_system(0.1, role="random_pick", noise="pool") | fits
    run = write_run_views(write_fake_run(tmp_path, systems))
    assert "How well each specialist serves" in read_page_text(tmp_path)
    assert "dictionar" not in read_page_text(tmp_path).lower()
    assert "Trained in this run, 3 times" in read_page_text(tmp_path)
    assert "reliably ahead of random_pick" in run.finding()
