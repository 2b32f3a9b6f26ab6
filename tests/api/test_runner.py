"""Complete experiments, from Python and from the command line."""

import numpy as np
import pandas as pd
import pytest

import conebench
from conebench.cli import main
from tests import trees
from tests.runs import SMALL_OVERRIDES

pytestmark = pytest.mark.usefixtures("ray_instance")
TRIAL_LABELS = ["speaker", "utterance", "noise", "snr_db"]


@pytest.fixture(scope="module")
def demo(ray_instance, tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    overrides = ["speech.max_speakers=2", "metrics=[pesq_raw,llr]", "mlflow.enabled=false"]
    overrides += ["speech.train_utterances=3", "nmf.rank=12"]
    overrides += [f"cache={directory}/cache", f"output={directory}/run"]
    return conebench.run(*overrides), overrides


def pivot_gains(run, metric):
    return run.scores[run.scores["metric"] == metric].pivot(
        index=TRIAL_LABELS, columns="system", values="gain"
    )


def test_the_demo_writes_a_complete_record_in_which_the_oracle_beats_a_random_pick(demo):
    run, _ = demo
    names = {
        "scores.parquet",
        "pool.parquet",
        "examples",
        "summary.csv",
        "report.html",
        "config.yaml",
        "provenance.json",
    }
    assert names <= {path.name for path in run.folder.iterdir()}
    assert list(run.scores)[:11] == [
        *TRIAL_LABELS,
        "digest",
        "reference",
        "system",
        "metric",
        "noisy",
        "enhanced",
        "gain",
    ]
    assert len(run.scores) == 12 * len(run.systems) * 2
    assert run.scores["error"].isna().all()
    means = pivot_gains(run, "pesq_raw").mean()
    assert means["oracle"] > means["random_pick"] + 0.2
    assert len(list(run.folder.glob("examples/*.wav"))) == 12
    assert len(list(run.folder.glob("examples/worst/*.wav"))) == 11


@pytest.mark.parametrize(("metric", "sign"), [("pesq_raw", 1), ("llr", -1)])
def test_controls_and_picks_follow_from_the_pool(demo, metric, sign):
    run, _ = demo
    scores, table = run.scores[run.scores["metric"] == metric], pivot_gains(run, metric)
    np.testing.assert_allclose(scores["gain"], sign * (scores["enhanced"] - scores["noisy"]))
    members, distances = (
        run.pool[run.pool["name"] == name].pivot(index=TRIAL_LABELS, columns="member", values=values)
        for name, values in ((metric, "gain"), ("distance", "value"))
    )
    assert not (run.pool["member"] == run.pool["noise"]).any()
    np.testing.assert_allclose(table["best_in_pool"], members.max(axis=1))
    np.testing.assert_allclose(table["random_pick"], members.mean(axis=1))
    by_noise = members.groupby("noise").mean().max(axis=1)
    np.testing.assert_allclose(table["best_per_noise"].groupby("noise").mean(), by_noise)
    for row in scores[scores["system"] == "distance"].itertuples():
        trial = (row.speaker, row.utterance, row.noise, row.snr_db)
        assert row.choice == distances.loc[trial].idxmin()
        assert row.gain == members.loc[trial, row.choice]


def test_a_finished_run_is_reused_and_a_different_one_is_rejected(demo, capsys):
    run, overrides = demo
    before = {path: path.stat().st_mtime_ns for path in run.folder.rglob("[!.]*")}
    assert main(["run", *overrides]) == 0
    assert "The data is synthetic" in capsys.readouterr().out
    assert main(["run", *overrides, "seed=1"]) == 2
    assert "holds a run with other settings" in capsys.readouterr().err
    assert main(["run", *overrides, f"output={run.folder / 'examples'}"]) == 2
    assert "holds other files" in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in run.folder.rglob("[!.]*")}


def test_a_runs_config_repeats_it(demo, tmp_path, capsys):
    run, _ = demo
    repeated_run = conebench.run(f"output={tmp_path}", config=run.folder / "config.yaml")
    assert "trials: 0 computed, 12 cached" in capsys.readouterr().err
    assert repeated_run.provenance["identity"] == run.provenance["identity"]
    pd.testing.assert_frame_equal(repeated_run.scores, run.scores)


def test_a_dry_run_counts_what_is_cached(demo, capsys):
    assert main(["run", "--dry-run", *demo[1], "speech.max_speakers=3"]) == 0
    captured = capsys.readouterr().out
    assert "dictionaries: 9, of which 8 cached" in captured
    assert "trials: 18, of which 12 cached" in captured


def test_a_failed_point_does_not_stop_a_sweep(small_overrides, tmp_path, capsys):
    arguments = [
        "run",
        "-m",
        *small_overrides,
        "only=[oracle]",
        "nmf.mask=none,wiener",
        "speech.train_utterances=99,2",
    ]
    assert main(arguments) == 1
    captured = capsys.readouterr()
    assert captured.out.count("failed: Too few utterances") == 2
    assert "dictionaries: 0 computed, 5 cached" in captured.err
    table = pd.read_csv(tmp_path / "run/sweep.csv")
    assert table["nmf.mask"].tolist() == ["none", "wiener"]
    assert table["mean"].nunique() == 2
    assert (tmp_path / "run/sweep.pdf").exists()


@pytest.mark.parametrize("experiment", ["unseen_speaker", "unseen_both", "leaderboard"])
def test_every_experiment_scores_every_system(small_overrides, experiment):
    data = ["speech.root=<synthetic>", "noise.root=<synthetic>", "noise.test=[hiss1]", "snr_db=[5]"]
    sizes = [
        "speech.options.speakers=3",
        "speech.options.utterance_seconds=2",
        "noise.options.noise_seconds=12",
    ]
    run = conebench.run(f"experiment={experiment}", *small_overrides, *data, *sizes)
    assert run.scores["error"].isna().all()
    means = pivot_gains(run, "segsnr").mean()
    assert means.is_unique
    assert means["speaker_dependent" if experiment == "unseen_speaker" else "oracle"] > 2
    (example_system,) = {example["system"] for example in run.provenance["examples"]}
    assert f"{example_system} has the highest" in run.finding()


def test_a_silent_reference_is_missing_with_its_reason(tmp_path):
    speakers = trees.generate_speakers()
    speakers["FABC0"]["SI648"][:] = 0
    speech = trees.write_plain_corpus(tmp_path / "speech", speakers)
    run = conebench.run(
        *SMALL_OVERRIDES[2:],
        f"speech.root={speech}",
        "only=[distance,best_in_pool]",
        f"output={tmp_path}/run",
    )
    scores = run.scores.set_index("speaker")
    assert scores.loc["FABC0", "error"].str.contains("silent").all()
    assert scores.loc["MABC1", "gain"].notna().all()


def test_the_layout_on_disk_changes_no_score(tmp_path):
    speakers, noises = trees.generate_speakers(), trees.generate_noises(3)
    for name, samples in noises.items():
        trees.write_file(tmp_path / "wav" / f"{name}.wav", samples, trees.NOISEX_RATE)
    corpora = [
        (trees.write_plain_corpus(tmp_path / "plain", speakers), tmp_path / "wav"),
        (
            trees.write_timit(tmp_path / "timit", speakers, duplicates=True),
            trees.write_noisex(tmp_path / "mat", noises),
        ),
        (trees.write_manifest(tmp_path / "sheet", speakers), tmp_path / "wav"),
    ]
    runs = [
        conebench.run(
            *(
                f"speech.root={speech}",
                f"noise.root={noise}",
                f"output={tmp_path}/{i}",
                f"cache={tmp_path}/c{i}",
            ),
            *("nmf.rank=6", "only=[distance]", "metrics=[segsnr]", "mlflow.enabled=false"),
        )
        for i, (speech, noise) in enumerate(corpora)
    ]
    for run in runs:
        pd.testing.assert_frame_equal(run.scores, runs[0].scores, check_exact=True)
        assert run.provenance["data"]["noise"]["noises"]["volvo"]["source_rates"] == [19980]
