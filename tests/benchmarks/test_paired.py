"""Whole commands on a paired test set, each beside a plain script on two processes, with an empty cache."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

import conebench
from tests.benchmarks.measurement import measure_command
from tests.benchmarks.versions import BASELINE_NAME

PAIR_COUNT = 824
"""The size of VoiceBank-DEMAND's test set."""
PESQ_AND_STOI = "pesq_wb,stoi,estoi"


def parse_measurement(measurement):
    """The command's wall time, and its JSON output."""
    return measurement.wall_seconds, json.loads(measurement.stdout)


def run_loop(*arguments):
    return parse_measurement(measure_command(Path(__file__).with_name("loops.py"), *arguments))


def run_score(*arguments):
    return parse_measurement(
        measure_command("-m", "conebench", "score", *arguments, "--json", "--cache", "cache")
    )


def list_means(scores):
    return [summary["mean"] for summary in scores["summary"].values()]


@pytest.mark.parametrize("pair_count", [30, PAIR_COUNT])
def test_score_beside_loop(versions, link_pairs, pair_count, record_row):
    def score_pairs(version, directory):
        arguments = [f"{directory}/clean", f"{directory}/noisy", "--metrics", PESQ_AND_STOI, "--json"]
        return parse_measurement(
            version.run_command("score", *arguments, "--cache", f"{directory}/{version.name}")
        )

    link_pairs(2, "warm_up")
    link_pairs(pair_count)
    for version in versions:
        score_pairs(version, "warm_up")
    loop_seconds, expected = run_loop("compute_pesq_and_stoi", "clean", "noisy")
    (baseline_seconds, baseline_scores), (seconds, scores) = (
        score_pairs(version, ".") for version in versions
    )
    assert list_means(scores) == pytest.approx(expected, abs=1e-6)
    assert list_means(baseline_scores) == pytest.approx(expected, abs=1e-6)
    note = f"{BASELINE_NAME}: {baseline_seconds:.3g} s, {loop_seconds / baseline_seconds:.2f}x"
    if pair_count == PAIR_COUNT:
        note += "; target: 1.75x"
    record_row(
        f"score, {pair_count} pairs, {PESQ_AND_STOI}",
        seconds,
        "a loop over pesq and pystoi",
        loop_seconds,
        note,
    )


def test_the_composites(link_pairs, record_row):
    link_pairs(PAIR_COUNT)
    peer_seconds, expected = run_loop("compute_pesq", "clean", "noisy")
    seconds, scores = run_score("clean", "noisy", "--metrics", "pesq_wb,stoi,segsnr,csig,cbak,covl")
    assert list_means(scores)[:1] == pytest.approx(expected, abs=1e-6)
    record_row(
        "the same with pesq_wb, stoi, segsnr and the composites",
        seconds,
        "PESQ alone",
        peer_seconds,
        f"{seconds / peer_seconds:.2f} times its time",
    )


def test_one_pair(link_pairs, record_row):
    link_pairs(1)
    (name,) = os.listdir("clean")
    peer_seconds, expected = min(run_loop("compute_pesq_and_stoi", "clean", "noisy") for _ in range(3))
    runs = [run_score(f"clean/{name}", f"noisy/{name}") for _ in range(3)]
    seconds, scores = min(runs, key=lambda run: run[0])
    assert [scores[metric] for metric in PESQ_AND_STOI.split(",")] == pytest.approx(expected, abs=1e-6)
    record_row("score, one pair, all 13 metrics", seconds, "a script for three of them", peer_seconds)


def test_a_fifth_system(link_pairs, working_directory, record_row):
    link_pairs(PAIR_COUNT)
    for k, system in enumerate("abcde", 1):
        (working_directory / system).mkdir()
        for path in (working_directory / "noisy").iterdir():
            clean, noisy = soundfile.read(f"clean/{path.name}")[0], soundfile.read(path)[0]
            soundfile.write(
                working_directory / system / path.name, clean + (noisy - clean) * k / 6, 16000, "FLOAT"
            )
    first, before = run_score("clean", *"abcd", "--noisy", "noisy", "--metrics", PESQ_AND_STOI)
    fifth, after = run_score("clean", *"abcde", "--noisy", "noisy", "--metrics", PESQ_AND_STOI)
    assert all(list_means(before[system]) == list_means(after[system]) for system in "abcd")
    record_row(
        "a fifth system, with the report and MLflow",
        fifth,
        "the first four",
        first,
        f"{fifth / first:.0%} of it",
    )


def test_gtcrn_with_dnsmos(link_pairs, data_directory, record_row):
    link_pairs(48)
    weights = data_directory / "models/gtcrn_simple.onnx"
    peer_seconds, expected = run_loop("score_gtcrn_with_dnsmos", "clean", "noisy", weights)
    arguments = ["experiment=paired", "test_set.noisy=noisy", "output=run", "cache=cache"]
    arguments += [
        f"+systems.g.enhancer={{name:gtcrn,weights:{weights}}}",
        "metrics=[dnsmos_ovrl,dnsmos_sig,dnsmos_bak,dnsmos_p808]",
    ]
    seconds = measure_command("-m", "conebench", "run", *arguments).wall_seconds
    summary = conebench.load_run("run").summary()
    assert [*summary.noisy, *summary.enhanced] == pytest.approx(expected, abs=1e-4)
    record_row(
        "gtcrn with DNSMOS, 48 files, with the report and MLflow",
        seconds,
        "a loop over the same models",
        peer_seconds,
    )


@pytest.mark.parametrize("count", [1, 800])
def test_enhance(link_pairs, working_directory, record_row, count):
    """The two are different methods, so all that they share is the length of what they write."""
    link_pairs(800)
    source, title = "noisy", "800 clips"
    if count == 1:
        (working_directory / (source := "hour")).mkdir()
        clips = [soundfile.read(path, dtype="float32")[0] for path in (working_directory / "noisy").iterdir()]
        soundfile.write("hour/a.wav", np.resize(np.concatenate(clips), 3600 * 16000) / 2, 16000)
        title = "one hour"
    (working_directory / "peer_output").mkdir()
    peer_seconds, (length,) = run_loop("denoise_file", source, "peer_output")
    seconds = measure_command("-m", "conebench", "enhance", source, "output").wall_seconds
    assert (
        np.mean([soundfile.info(path).frames for path in (working_directory / "output").iterdir()]) == length
    )
    record_row(f"enhance, {title}", seconds, "noisereduce", peer_seconds)
