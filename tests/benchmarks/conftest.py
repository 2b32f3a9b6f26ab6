"""Benchmarks print each row when it is measured, and one table at the end. None fails on time."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from rich.table import Table
from threadpoolctl import threadpool_limits

import conebench
from tests.benchmarks.measurement import measure_command
from tests.benchmarks.versions import copy_working_tree, extract_baseline

ROWS = []


@pytest.fixture
def time_call():
    """The minimum wall time of a call, on one thread."""

    def time_call(function, repeats=3):
        times = []
        with threadpool_limits(1):
            for _ in range(repeats):
                start = time.perf_counter()
                function()
                times.append(time.perf_counter() - start)
        return min(times)

    return time_call


@pytest.fixture
def time_command():
    """The wall time of one whole `conebench` command."""
    return lambda *arguments, **options: (
        measure_command("-m", "conebench", *arguments, **options).wall_seconds
    )


@pytest.fixture(scope="session")
def versions(private_directories, tmp_path_factory):
    """The baseline and the current version, in that order."""
    directory = tmp_path_factory.mktemp("versions")
    return extract_baseline(directory), copy_working_tree(directory)


@pytest.fixture(scope="session")
def paired_set(data_directory, tmp_path_factory):
    """The directory of a paired test set of 1,080 distinct mixtures."""
    corpora = f"speech.root={data_directory}/speech", f"noise.root={data_directory}/noise"
    return conebench.mix(*corpora, "snr_db=[5,10,15]", f"output={tmp_path_factory.mktemp('paired_set')}")


@pytest.fixture
def link_pairs(paired_set, working_directory):
    """Hard-link a fixed sample of `pair_count` pairs into `directory`/clean and `directory`/noisy."""

    def link_pairs(pair_count, directory="."):
        names = np.random.default_rng(0).permutation(sorted(os.listdir(paired_set / "clean")))
        for role in ("clean", "noisy"):
            Path(directory, role).mkdir(parents=True)
            for name in names[:pair_count]:
                Path(directory, role, name).hardlink_to(paired_set / role / name)

    return link_pairs


@pytest.fixture
def record_row(capsys):
    """Add and print a row. A ratio above 1 means that `value` is better than `peer_value`."""

    def record_row(feature, value, peer="", peer_value=None, note="", *, unit="s", higher_is_better=False):
        def format_value(number):
            return f"{number:,.0f} {unit}" if number >= 100 else f"{number:.3g} {unit}"

        comparison = ["", ""]
        if peer_value is not None:
            dividend, divisor = (value, peer_value) if higher_is_better else (peer_value, value)
            comparison = [format_value(peer_value), f"{dividend / divisor:.2f}x" if divisor > 0 else ""]
        ROWS.append([feature, format_value(value), peer, *comparison, note])
        with capsys.disabled():
            print("\n" + " | ".join(filter(None, ROWS[-1])), flush=True)

    return record_row


def pytest_terminal_summary():
    table = Table("feature", "value", "peer", "peer's value", "ratio", "note")
    for row in ROWS:
        table.add_row(*row)
    Console(width=170, markup=False).print(table)
