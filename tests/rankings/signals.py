"""Signals with a known defect, and helpers that read a run's results."""

import numpy as np
from scipy import signal

from tests.scenes import generate_noise, generate_speech

RATE = 16000


def map_signals(signals, function):
    return {name: function(samples) for name, samples in signals.items()}


def apply_delay(samples, count):
    return np.pad(samples, (count, 0)) if count >= 0 else samples[-count:]


def resynthesise_phase(samples, iteration_count=8):
    """The same magnitudes with new phases, by Griffin and Lim's method."""
    options = {"nperseg": 512, "noverlap": 384}
    magnitudes = np.abs(signal.stft(samples, **options)[2])
    phases = 2 * np.pi * np.random.default_rng(0).random(magnitudes.shape)
    for _ in range(iteration_count):
        output = signal.istft(magnitudes * np.exp(1j * phases), **options)[1]
        phases = np.angle(signal.stft(output, **options)[2])
    return output[: len(samples)].astype(np.float32)


def generate_utterances(count=6, seconds=1.5):
    return {f"u{index}": generate_speech(seconds, take=index, speaker=index) for index in range(count)}


def add_noise(samples, snr_db, seed=0):
    noise = generate_noise(samples.size, seed).reshape(samples.shape)
    return samples + noise * samples.std() * 10 ** (-snr_db / 20)


def get_means(run, metric):
    return run.summary().query("metric == @metric").set_index("system").enhanced


def read_views(run, capsys, table="scores"):
    """The text of the terminal, the report, summary.csv and a LaTeX table."""
    from rich.console import Console

    from conebench.cli.run import show_run

    show_run(run, Console(width=200))
    files = ["report.html", "summary.csv", f"tables/{table}.tex"]
    texts = [capsys.readouterr().out, *((run.folder / file).read_text() for file in files)]
    return [" ".join(text.replace("\\_", "_").split()) for text in texts]
