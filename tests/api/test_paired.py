"""Paired test sets, through `run`, `score`, `evaluate` and `mix`."""

import csv
import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

import conebench
from conebench.api.enhance import System, enhance_files
from conebench.cli import main
from conebench.errors import ConebenchError
from conebench.interfaces import Scene
from conebench.results.compare import compare
from conebench_plugins.enhancers.log_mmse import LogMmse
from tests.runs import SMALL_OVERRIDES, write_plugin_file
from tests.trees import write_file

pytestmark = pytest.mark.usefixtures("working_directory")
MMSE = ["+systems.mmse.enhancer=log_mmse", "only=mmse"]


def test_voicebank_gives_the_published_means_a_report_and_an_mlflow_run(data_directory, working_directory):
    clean, noisy, cmgan = (data_directory / "voicebank" / name for name in ("clean", "noisy", "cmgan"))
    run = conebench.run(
        *("experiment=paired", f"test_set.clean={clean}", f"test_set.noisy={noisy}"),
        *(f"+systems.cmgan.outputs={cmgan}", "+systems.mmse.enhancer=log_mmse"),
        *("metrics=[pesq_wb,stoi,si_sdr]", f"mlflow.uri=sqlite:///{working_directory}/mlflow.db"),
    )
    means = run.summary().set_index(["system", "metric"])
    for actual, published in [
        (means.loc["cmgan", "noisy"], [2.192, 0.932, 8.19]),
        (means.loc["mmse", "enhanced"], [2.527, 0.921, 13.64]),
        (means.loc["cmgan", "enhanced"], [3.515, 0.966, 20.06]),
    ]:
        assert [actual["pesq_wb"], actual["stoi"], round(actual["si_sdr"], 2)] == pytest.approx(
            published, abs=0.002
        )
    assert "reliably ahead of mmse" in run.finding()
    assert (set(run.scores["delay"]), run.scores["notes"].count()) == ({0}, 0)
    assert (run.folder / "report.html").exists()
    with closing(sqlite3.connect(working_directory / "mlflow.db")) as database:
        assert database.execute("select count(*) from runs where status = 'FINISHED'").fetchone() == (3,)


@pytest.mark.parametrize("rate", [16000, 48000])
def test_run_score_evaluate_and_mix_give_the_same_scores(working_directory, rate):
    metrics = ["pesq_wb", "stoi", "si_sdr"]
    mixed = [*SMALL_OVERRIDES, f"rate={rate}", f"metrics=[{','.join(metrics)}]", "ray.workers=0"]
    run = conebench.run(*mixed, *MMSE, "cache=1", "save_audio=true")
    function = conebench.evaluate(
        {"mmse": lambda x, rate: LogMmse()(Scene(noisy=x, rate=rate))}, *mixed, "cache=2"
    )
    assert main(["mix", *mixed, "output=set"]) == 0
    paired = ["experiment=paired", "test_set.clean=set/clean", "test_set.noisy=set/noisy", *mixed[-3:]]
    paired_run = conebench.run(
        *paired, "test_set.labels=set/labels.csv", *MMSE, "mlflow.enabled=false", "cache=3"
    )
    expected = run.scores.set_index(["digest", "metric"]).sort_index()
    for other in (function, paired_run):
        actual = other.scores.set_index(["digest", "metric"]).sort_index()
        assert actual[["speaker", "noise", "snr_db"]].equals(expected[["speaker", "noise", "snr_db"]])
        np.testing.assert_allclose(actual[["noisy", "enhanced"]], expected[["noisy", "enhanced"]], atol=1e-6)
    assert compare([run, paired_run])["n"].tolist() == [6]
    enhance_files("set/noisy", "enhanced", System("log_mmse"))
    table = paired_run.scores.pivot(index="utterance", columns="metric", values="enhanced")[metrics]
    for directory in ("enhanced", run.folder / "audio/mmse"):
        scores = conebench.score(clean="set/clean", estimate=directory, metrics=metrics, workers=0, cache="4")
        np.testing.assert_allclose(scores.frame(), table, atol=1e-6)


def test_dictionaries_use_the_stft_rate_in_a_48_khz_experiment():
    low, high = (
        conebench.run(
            *SMALL_OVERRIDES, "only=[oracle,distance]", "metrics=stoi", "ray.workers=0", f"rate={rate}"
        )
        for rate in (16000, 48000)
    )
    assert soundfile.info(high.folder / "examples/best_enhanced.wav").samplerate == 48000
    assert high.summary()["enhanced"].tolist() == pytest.approx(low.summary()["enhanced"].tolist(), abs=0.03)


def test_an_enhancer_that_declares_its_rate_gets_it(paired_overrides, working_directory):
    source = """
        class Narrow:
            rate = 8000
            def __call__(self, scene):
                assert (scene.rate, len(scene.noisy), len(scene.clean)) == (8000, 12000, 12000)
                return scene.clean
    """
    system = [
        f"plugins={write_plugin_file(working_directory, source, enhancers=['Narrow'])}",
        "+systems.a={enhancer:narrow,clean:true}",
    ]
    run = conebench.run(*paired_overrides, *system, "rate=44100")
    assert (run.scores["enhanced"] > 10).all()
    assert set(run.scores["notes"]) == {"resampled from 16000 to 44100 Hz"}


@pytest.fixture
def outputs(paired_overrides, working_directory):
    """Two systems' outputs, with typical file names. The first lacks one file, and has an extra one."""
    for path in sorted((working_directory / "noisy").iterdir()):
        clean, noisy = (
            soundfile.read(working_directory / role / path.name)[0] for role in ("clean", "noisy")
        )
        write_file(
            working_directory / "a/out" / f"{path.stem}_enhanced.wav", (clean + noisy) / 2, subtype="FLOAT"
        )
        write_file(working_directory / "b/out/deeper" / f"{path.stem.upper()}.flac", (3 * clean + noisy) / 8)
    (working_directory / "a/out/p0_000_enhanced.wav").rename("a/out/stray.wav")
    rows = [f"p{k % 2}_00{k}.wav,{k % 2:03},{'hall' if k < 3 else 'car'}" for k in range(6)]
    write_file(working_directory / "labels.csv", "\n".join(["file,speaker,room", *rows]))


def test_score_compares_several_directories_as_a_run(outputs, capsys):
    arguments = "score clean a/out b/out --noisy noisy --labels labels.csv --baseline a/out --metrics si_sdr"
    assert main([*arguments.split(), "--output", "run"]) == 1
    captured = capsys.readouterr()
    assert "has no output for 1 trial: p0_000" in captured.err
    assert "has 1 file of no trial: stray" in captured.err
    run = conebench.load_run("run")
    assert "b/out has the highest" in run.finding()
    assert (set(run.scores["room"]), set(run.scores["speaker"])) == ({"hall", "car"}, {"000", "001"})
    assert run.scores[["noise", "snr_db"]].isna().all(axis=None)
    assert run.scores.dropna(subset="error")[["utterance", "fault"]].to_numpy().tolist() == [
        ["p0_000", "system"]
    ]
    gains = run.summary().set_index("system")["common_mean"]
    missing_noisy_score = run.scores.query("utterance == 'p0_000'")["noisy"].mean()
    assert gains.tolist() == pytest.approx([(6.02 * 5 - 50 - missing_noisy_score) / 6, 12.04], abs=0.1)

    assert main([*arguments.split(), "--output", "run", "--json"]) == 1
    actual = json.loads(capsys.readouterr().out)
    assert actual["a/out"]["only_clean"] == ["p0_000"]
    assert actual["a/out"]["summary"]["si_sdr"]["mean"] == pytest.approx(2.5 + gains["a/out"], abs=0.1)


def test_without_the_noisy_signals_systems_are_ranked_by_their_scores(outputs, capsys):
    assert (
        main(["score", "clean", "noisy", "b/out", "--metrics", "llr,si_sdr", "--csv", "--output", "run"]) == 0
    )
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [row["system"] for row in rows] == ["noisy"] * 6 + ["out"] * 6
    assert conebench.load_run("run").finding().startswith("out has the")


def test_all_input_errors_are_reported_together_before_the_trials(
    outputs, paired_overrides, working_directory
):
    write_file(working_directory / "noisy/p1_001.wav", "text")
    write_file(working_directory / "a/out/p0_002_enhanced.wav", "text")
    shutil.copy("noisy/p0_000.wav", "noisy/orphan.wav")
    (working_directory / "noisy/p1_005.wav").unlink()
    with pytest.raises(ConebenchError) as error:
        conebench.run(*paired_overrides, "test_set.labels=labels.csv", "+systems.a.outputs=a/out")
    for part in (
        "noisy/p1_001.wav",
        "p0_002_enhanced",
        "orphan.wav has no clean",
        "p1_005.wav has no noisy",
        "matches no file",
        "stray",
    ):
        assert part in str(error.value)
    assert not (working_directory / "runs").exists()


def test_mix_overwrites_nothing_and_needs_an_output(working_directory, capsys):
    write_file(working_directory / "set/mine.txt", "notes")
    for extra, message in (([], "add output=DIR"), (["output=set"], "not an empty directory")):
        assert main(["mix", *SMALL_OVERRIDES, *extra]) == 2
        assert message in capsys.readouterr().err
    assert [path.name for path in (working_directory / "set").iterdir()] == ["mine.txt"]


def test_a_mixed_run_accepts_outputs_named_after_the_files_of_mix():
    conebench.mix(*SMALL_OVERRIDES, "output=set")
    scores = conebench.run(
        *SMALL_OVERRIDES, "+systems.idle.outputs=set/noisy", "only=idle", "ray.workers=0"
    ).scores
    assert scores["gain"].tolist() == [0] * 6


def test_a_noisy_file_of_another_utterance_excludes_the_trial(paired_overrides, working_directory):
    shutil.copy("noisy/p0_002.wav", "noisy/p1_001.wav")
    scores = conebench.run(*paired_overrides, "+systems.perfect.outputs=clean").scores.dropna(subset="error")
    assert scores[["utterance", "fault"]].to_numpy().tolist() == [["p1_001", "trial"]]


def test_a_finished_run_is_rewritten_after_an_unmatched_file_is_deleted(paired_overrides, working_directory):
    shutil.copytree("noisy", "out")
    shutil.copy("out/p0_000.wav", "out/spare.wav")
    assert "spare" in conebench.run(*paired_overrides, "+systems.a.outputs=out").provenance["notes"][0]
    (working_directory / "out/spare.wav").unlink()
    assert conebench.run(*paired_overrides, "+systems.a.outputs=out").provenance["notes"] == []


@pytest.mark.parametrize("arguments", [["mix"], ["run", "+systems.a.outputs=noisy", "save_audio=true"]])
def test_a_full_disk_gives_one_message_and_leaves_no_audio(
    paired_overrides, working_directory, arguments, monkeypatch, capsys
):
    write_bytes, write_counts = Path.write_bytes, itertools.count(1)

    def write_until_disk_is_full(path, content):
        is_full = "out" in path.parts and next(write_counts) > 3
        return write_bytes(Path("/dev/full") if is_full else path, content)

    monkeypatch.setattr(Path, "write_bytes", write_until_disk_is_full)
    assert main([*arguments, *paired_overrides, "output=out"]) == 2
    assert "out cannot be written: No space left on device" in capsys.readouterr().err
    assert not (working_directory / "out").exists()
