"""Whole commands beside the baseline release, which must give the same scores. `score` is in test_paired.py.

Each job first runs untimed on a small input, which fills the Numba caches and creates the MLflow stores.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from conebench_plugins.metrics.hub import resolve_model_directory
from tests.benchmarks.versions import BASELINE_NAME
from tests.runs import write_plugin_file

pytestmark = pytest.mark.usefixtures("working_directory")

DEFAULT_METRICS_PAIR_COUNTS = (40, 400)
CHEAP_METRICS_PAIR_COUNTS = (40, 1000)
OPUS_SPEAKER_COUNTS = (2, 24)
VOICEBANK_REPETITION_COUNT = 2
TRIVIAL_TRIAL_COUNTS = (10_000, 100_000)
WER_FILE_COUNT = 32
CONIC_SPEAKER_COUNT = 2
ENHANCE_FILE_COUNT = 300

NO_MLFLOW = "mlflow.enabled=false"
LOG_MMSE = ["+systems.mmse.enhancer=log_mmse", "only=mmse"]
TRIVIAL_PLUGINS = """
    class Half:
        def __call__(self, scene):
            return scene.noisy / 2

    class Energy:
        unit, bounds, higher_is_better = "", (0, 1), False

        def __call__(self, pair):
            return float(np.mean((pair.clean - pair.estimate) ** 2))
"""


@pytest.fixture(autouse=True)
def remove_caches(tmp_path):
    """A cache can reach 10 GB, and pytest keeps its temporary directories."""
    yield
    shutil.rmtree(tmp_path / "caches", ignore_errors=True)


def run_experiment(version, run_name, overrides):
    """The cache and the output directory are empty, unless `version` has already run `run_name`."""
    directories = [f"output=runs/{version.name}/{run_name}", f"cache=caches/{version.name}/{run_name}"]
    return version.run_command("run", *overrides, *directories)


def read_scores(version, run_name):
    scores = pd.read_parquet(f"runs/{version.name}/{run_name}/scores.parquet")
    labels = [name for name in ("speaker", "utterance", "noise", "snr_db") if name in scores]
    return scores.set_index(["system", "metric", *labels]).sort_index()


def compare_versions(versions, run_name, overrides, columns=("noisy", "enhanced")):
    """Each version's measurement. Asserts that every trial is scored, and that `columns` are equal."""
    measurements = [run_experiment(version, run_name, overrides) for version in versions]
    expected, actual = (read_scores(version, run_name) for version in versions)
    assert actual.enhanced.notna().all()
    pd.testing.assert_frame_equal(actual[list(columns)], expected[list(columns)], atol=1e-5, rtol=1e-5)
    return measurements


def warm_up_versions(versions, overrides):
    for version in versions:
        run_experiment(version, "warm_up", overrides)


def list_paired_overrides(directory):
    return ["experiment=paired", f"test_set.clean={directory}/clean", f"test_set.noisy={directory}/noisy"]


def list_corpus_overrides(data, speaker_count):
    return [f"speech.root={data}/speech", f"noise.root={data}/noise", f"speech.max_speakers={speaker_count}"]


def compute_driver_share(small, large):
    """The driver's percentage of the CPU time that the further trials of `large` add to `small`."""
    driver_seconds = large.driver_cpu_seconds - small.driver_cpu_seconds
    return 100 * driver_seconds / (large.total_cpu_seconds - small.total_cpu_seconds)


@pytest.fixture
def record_wall_time(record_row):
    def record_wall_time(feature, measurements, target):
        baseline, current = (measurement.wall_seconds for measurement in measurements)
        note = f"{current / baseline:.0%} of its time; target: {target}"
        record_row(feature, current, BASELINE_NAME, baseline, note)

    return record_wall_time


@pytest.fixture
def record_driver_share(record_row):
    def record_driver_share(job, small, large, target):
        baseline, current = map(compute_driver_share, small, large)
        added_seconds = large[1].total_cpu_seconds - small[1].total_cpu_seconds
        note = f"of {added_seconds:.1f} added CPU seconds; target: {target}"
        record_row(f"driver's share: {job}", current, BASELINE_NAME, baseline, note, unit="%")

    return record_driver_share


@pytest.mark.parametrize("metric_set", ["default_metrics", "cheap_metrics"])
def test_paired_driver_share(versions, link_pairs, record_driver_share, metric_set):
    metrics, pair_counts, target = {
        "default_metrics": ("pesq_wb,stoi,estoi,si_sdr", DEFAULT_METRICS_PAIR_COUNTS, "2%"),
        "cheap_metrics": ("stoi,si_sdr", CHEAP_METRICS_PAIR_COUNTS, "10%"),
    }[metric_set]

    def prepare_overrides(pair_count):
        link_pairs(pair_count, directory := f"pairs_{pair_count}")
        return [*list_paired_overrides(directory), *LOG_MMSE, f"metrics=[{metrics}]", NO_MLFLOW]

    warm_up_versions(versions, prepare_overrides(2))
    small, large = (compare_versions(versions, count, prepare_overrides(count)) for count in pair_counts)
    job = f"log_mmse on {pair_counts[0]} and {pair_counts[1]} pairs, {metrics}"
    record_driver_share(job, small, large, target)


def test_opus_degradation(versions, data_directory, record_driver_share, record_wall_time):
    def list_overrides(speaker_count):
        overrides = [
            "experiment=unseen_noise",
            *list_corpus_overrides(data_directory, speaker_count),
            *LOG_MMSE,
        ]
        overrides += ["+degradations={opus:[{name:codec,format:opus}]}", "snr_db=[5]"]
        return [*overrides, "metrics=[stoi,si_sdr]", NO_MLFLOW]

    warm_up_versions(versions, [*list_overrides(1), "noise.test=[boat]"])
    small, large = (compare_versions(versions, count, list_overrides(count)) for count in OPUS_SPEAKER_COUNTS)
    small_count, large_count = (len(read_scores(versions[1], count)) // 2 for count in OPUS_SPEAKER_COUNTS)
    job = f"log_mmse on {small_count} and {large_count} Opus mixtures, stoi,si_sdr"
    record_driver_share(job, small, large, "2%")
    record_wall_time(f"log_mmse on {large_count} Opus mixtures, whole", large, "1.8x")


def test_voicebank_comparison(versions, data_directory, record_wall_time):
    overrides = [
        *list_paired_overrides(data_directory / "voicebank"),
        f"+systems.cmgan.outputs={data_directory}/voicebank/cmgan",
    ]
    warm_up_versions(versions, overrides)
    first_runs, repeats = [], []
    for index in range(VOICEBANK_REPETITION_COUNT):
        # MLflow would skip a run that the same experiment already holds.
        arguments = (versions, index, [*overrides, f"mlflow.experiment=repetition_{index}"])
        first_runs.append(compare_versions(*arguments))
        repeats.append(compare_versions(*arguments))
    for feature, runs, target in (
        ("one system on 25 files, with the report and MLflow", first_runs, "60%"),
        ("repeat of the run on 25 files", repeats, "25%"),
    ):
        record_wall_time(feature, map(min, zip(*runs, strict=True)), target)


def test_trivial_trials(versions, record_row, tmp_path):
    plugin_path = write_plugin_file(tmp_path, TRIVIAL_PLUGINS, enhancers=["Half"], metrics=["Energy"])

    def list_overrides(trial_count):
        """Each speaker has 400 trials: 20 noises at 20 SNRs."""
        overrides = [f"+speech.options.speakers={trial_count // 400}", "+noise.options.noise_count=20"]
        overrides += [f"snr_db={list(range(20))}", f"plugins={plugin_path}", "metrics=energy"]
        return [*overrides, "+systems.half.enhancer=half", "only=half"]

    baseline, current = versions
    small_count, large_count = TRIVIAL_TRIAL_COUNTS
    peer = f"{BASELINE_NAME} on {small_count:,} trials"

    def record_throughput(feature, trial_count, measurement, peer_measurement, note):
        rate, peer_rate = trial_count / measurement.wall_seconds, small_count / peer_measurement.wall_seconds
        note = f"{measurement.wall_seconds:.1f} s; {note}"
        record_row(feature, rate, peer, peer_rate, note, unit="trials/s", higher_is_better=True)

    warm_up_versions(versions, [*list_overrides(400), "snr_db=[0]"])
    baseline_run, small_run = compare_versions(versions, small_count, list_overrides(small_count))
    record_throughput(f"{small_count:,} trivial trials", small_count, small_run, baseline_run, "equal sizes")
    baseline_repeat = run_experiment(baseline, small_count, list_overrides(small_count))
    shutil.rmtree("caches")

    feature = f"{large_count:,} trivial trials"
    large_run = run_experiment(current, large_count, list_overrides(large_count))
    assert read_scores(current, large_count).enhanced.count() == large_count
    record_throughput(feature, large_count, large_run, baseline_run, "target: 3x")
    repeat = run_experiment(current, large_count, list_overrides(large_count))
    note = f"{repeat.wall_seconds / large_run.wall_seconds:.0%} of the first run; target: 20%"
    record_throughput(f"repeat of {feature}", large_count, repeat, baseline_repeat, note)
    peak, peer_peak = (
        max(run.driver_peak_bytes for run in runs) / 1e6
        for runs in ((large_run, repeat), (baseline_run, baseline_repeat))
    )
    record_row(f"driver's peak memory, {feature}", peak, peer, peer_peak, "target: 1,000 MB", unit="MB")


def test_whisper_wer(versions, paired_set, link_pairs, record_wall_time):
    model_directory = resolve_model_directory("openai/whisper-tiny", download=True)
    labels = pd.read_csv(paired_set / "labels.csv")[["file", "text"]]

    def prepare_overrides(file_count):
        link_pairs(file_count, directory := f"pairs_{file_count}")
        labels_path = f"{directory}/labels.csv"
        labels[labels.file.isin(os.listdir(f"{directory}/clean"))].to_csv(labels_path, index=False)
        overrides = [*list_paired_overrides(directory), f"test_set.labels={labels_path}", *LOG_MMSE]
        return [*overrides, f"metrics=[{{name:wer,model:'{model_directory}'}}]", NO_MLFLOW]

    warm_up_versions(versions, prepare_overrides(1))
    overrides = prepare_overrides(WER_FILE_COUNT)
    measurements = compare_versions(versions, "wer", overrides, ("noisy_text", "text"))
    record_wall_time(f"wer with whisper-tiny, {WER_FILE_COUNT} files", measurements, "1.15x")


def test_conic_experiment(versions, data_directory, record_wall_time):
    def list_overrides(speaker_count, noises):
        overrides = [
            "experiment=unseen_noise",
            *list_corpus_overrides(data_directory, speaker_count),
            "nmf.rank=64",
        ]
        return [*overrides, f"noise.test=[{noises}]", NO_MLFLOW]

    warm_up_versions(versions, [*list_overrides(1, "boat"), "snr_db=[5]", "nmf.iterations=2"])
    overrides = list_overrides(CONIC_SPEAKER_COUNT, "boat,city,m109,rain")
    feature = f"conic experiment, {8 * CONIC_SPEAKER_COUNT} mixtures, 64 atoms"
    record_wall_time(feature, compare_versions(versions, "conic", overrides), "1x")


def test_enhance_command(versions, link_pairs, record_wall_time):
    def enhance_files(file_count):
        link_pairs(file_count, directory := Path(f"pairs_{file_count}"))
        measurements = [
            version.run_command("enhance", directory / "noisy", directory / version.name)
            for version in versions
        ]
        for name in os.listdir(directory / "noisy"):
            expected, actual = (soundfile.read(directory / version.name / name)[0] for version in versions)
            np.testing.assert_allclose(actual, expected, atol=1e-4)
        return measurements

    enhance_files(2)
    record_wall_time(f"enhance, {ENHANCE_FILE_COUNT} files", enhance_files(ENHANCE_FILE_COUNT), "1x")
