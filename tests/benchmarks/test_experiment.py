"""Whole experiments beside the plain script, on real speech."""

import multiprocessing
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from conebench.api.engine import Engine
from conebench.api.fits import compute_fits
from conebench.api.record import build_tables
from conebench.api.session import Session
from conebench.api.trials import score_trials
from conebench.engine.scheduler import Scheduler
from conebench.engine.worker import _StepRunner
from tests.benchmarks import plain
from tests.runs import create_plan, load_signal

PAPER_SYSTEMS = "only=[distance,cosine,hausdorff,volume,combined,oracle,best_in_pool,random_pick]"


@pytest.fixture
def grid(data_directory):
    return [
        "experiment=unseen_noise",
        f"speech.root={data_directory}/speech",
        f"noise.root={data_directory}/noise",
        PAPER_SYSTEMS,
    ]


def run_plan(experiment_plan, fit_values, scheduler):
    """The scores of the trials."""
    results = score_trials(experiment_plan, fit_values, scheduler, Session())
    return build_tables(experiment_plan, results).scores


def time_trials(overrides, worker_count, cache_directory):
    """The plan, its scores and its wall time, once a warm-up has fitted the dictionaries."""
    with Engine(None, worker_count) as engine:
        cache = engine.open_cache(cache_directory, 10)
        for experiment_plan in (
            create_plan(*overrides, "snr_db=[20]", "only=[distance,cosine,oracle]"),
            create_plan(*overrides),
        ):
            start = time.perf_counter()
            scheduler = engine.create_scheduler(cache, experiment_plan.plugins, has_fits=True)
            fit_values = compute_fits(experiment_plan, scheduler, Session())
            scores = run_plan(experiment_plan, fit_values, scheduler)
        return experiment_plan, scores, time.perf_counter() - start


def time_plain_trials(experiment_plan, rank):
    """The plain script's gains on the same trials, and its seconds, once its dictionaries are learned."""
    splits = experiment_plan.test_set.splits
    sources = {
        speaker.name: [clip.load_samples() for clip in speaker.train.values()] for speaker in splits.speakers
    }
    sources |= {noise.name: [np.array(noise.audio.load_train_segment())] for noise in splits.noises}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), plain.start_worker) as pool:
        learned = dict(
            zip(
                sources,
                pool.map(plain.learn_dictionary, sources.values(), [rank] * len(sources)),
                strict=True,
            )
        )
        trial_signals = [
            (load_signal(trial.clean), load_signal(trial.noisy)) for trial in experiment_plan.trials
        ]
        start, futures = time.perf_counter(), []
        for trial, signals in zip(experiment_plan.trials, trial_signals, strict=True):
            noise = trial.labels["noise"]
            members = [learned[other.name] for other in splits.noises if other.name != noise]
            dictionaries = (learned[trial.labels["speaker"]], learned[noise], members)
            futures.append(pool.submit(plain.run_trial, *signals, *dictionaries))
        return [future.result() for future in futures], time.perf_counter() - start


@pytest.mark.parametrize("rank", [257, 64, 20])
def test_unseen_noise_beside_the_plain_script(grid, rank, record_row, tmp_path):
    # PESQ's cost doubles at lengths such as 3.2 s, so a fair sample needs many utterances.
    overrides = [*grid, f"nmf.rank={rank}", f"speech.max_speakers={8 if rank == 257 else 24}"]
    overrides.append("noise.test=[m109]")
    experiment_plan, scores, seconds = time_trials(overrides, 2, tmp_path)
    gains, peer_seconds = time_plain_trials(experiment_plan, rank)
    oracle = scores.query("system == 'oracle' and metric == 'pesq_raw'")["gain"].mean()
    plain_oracle = np.mean([gain["oracle"][0] for gain in gains])
    assert oracle == pytest.approx(plain_oracle, abs=0.05)
    count, length = len(gains), np.mean([trial.speech.length / 16000 for trial in experiment_plan.trials])
    note = f"{length:.1f} s each; oracle gains {oracle:.3f} against {plain_oracle:.3f}"
    record_row(f"one mixture, {rank} atoms", seconds / count, "plain script", peer_seconds / count, note)


@pytest.mark.parametrize(("noises", "length"), [(6, 8), (51, 1.5)])
def test_small_and_large_pools_on_long_and_short_utterances(noises, length, record_row, tmp_path):
    sizes = {"speech.options.speakers": 1, "speech.options.utterance_seconds": length}
    sizes |= {"noise.options.noise_count": noises, "noise.options.noise_seconds": 3 * length}
    overrides = [PAPER_SYSTEMS, "nmf.rank=64", "noise.test=[hiss1,whine1]", "snr_db=[0,5]"]
    experiment_plan, _, seconds = time_trials(
        [*overrides, *(f"+{key}={value}" for key, value in sizes.items())], 2, tmp_path
    )
    feature = f"one synthetic {length} s mixture, 64 atoms, pool of {noises - 1}"
    record_row(feature, seconds / 4, "plain script", time_plain_trials(experiment_plan, 64)[1] / 4)


def test_two_workers_beside_one(grid, record_row, tmp_path):
    overrides = [*grid, "nmf.rank=64", "speech.max_speakers=1"]
    one, two = (
        time_trials(overrides, worker_count, tmp_path / str(worker_count))[2] for worker_count in (1, 2)
    )
    record_row("30 mixtures, 64 atoms, two workers", two, "one worker", one)


@pytest.mark.parametrize("rank", [257, 64])
def test_time_by_plugin(grid, rank, record_row, time_call, monkeypatch):
    seconds_by_label, call_stage = Counter(), _StepRunner._call_stage

    def time_stage(runner, calls):
        start, step = time.perf_counter(), calls[0].step
        values = call_stage(runner, calls)
        seconds_by_label[step.plugin.label if step.plugin else step.stage.__name__] += (
            time.perf_counter() - start
        )
        return values

    monkeypatch.setattr(_StepRunner, "_call_stage", time_stage)
    experiment_plan = create_plan(
        *grid, f"nmf.rank={rank}", "speech.max_speakers=2", "noise.test=[boat,m109]"
    )
    scheduler = Scheduler()
    fit_values = compute_fits(experiment_plan, scheduler, Session())
    for _ in range(2):  # The first pass loads the plugins and their kernels.
        seconds_by_label.clear()
        time_call(lambda: run_plan(experiment_plan, fit_values, scheduler), 1)
    for label, seconds in seconds_by_label.most_common(7):
        note = f"{seconds / seconds_by_label.total():.0%}"
        record_row(f"{rank} atoms, one core: {label}", seconds / len(experiment_plan.trials), note=note)
