"""Locking a run's directory, and writing its record."""

import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pytest

from conebench.errors import ConebenchError
from conebench.report.run import Sweep, load_completed_run, load_run
from conebench.report.sweep import write_sweep
from conebench.report.views import write_views
from conebench.results.writer import has_equal_scores, lock_run_directory, write_run
from tests.results.fabricate import MODELS, build_paired_trials, generate_run_data, write_fake_run
from tests.runs import wait_until


def interrupt_run(directory, work=lambda: None):
    with lock_run_directory(directory, "run", print):
        work()
        raise KeyboardInterrupt


def test_a_failed_run_removes_the_empty_directories_that_it_created_and_no_others(tmp_path):
    (tmp_path / "mine").mkdir()
    for name in ("mine", "mine/runs/new"):
        with pytest.raises(KeyboardInterrupt):
            interrupt_run(tmp_path / name)
    with pytest.raises(KeyboardInterrupt):
        interrupt_run(tmp_path / "begun", (tmp_path / "begun/provenance.json").touch)
    assert {path.name for path in tmp_path.rglob("[!.]*")} == {"mine", "begun", "provenance.json"}


def test_a_waiting_run_acquires_the_lock_of_one_that_fails(tmp_path):
    directory, messages, futures = tmp_path / "run", [], []

    def write_second_run():
        with lock_run_directory(directory, "run", messages.append):
            (directory / "scores").touch()

    def start_second_run():
        futures.append(pool.submit(write_second_run))
        wait_until(lambda: messages)

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        interrupt_run(directory, start_second_run)
    futures[0].result()
    assert (directory / "scores").exists()


@contextmanager
def limit_file_size(size):
    """Simulate a full disk: no file can grow beyond `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_bytes()
        for path in directory.rglob("[!.]*")
    }


def generate_small_run(**options):
    return generate_run_data(MODELS, build_paired_trials(6, mic=["a", None]), metrics=["pesq_wb"], **options)


def write_run_with_views(directory, record):
    with lock_run_directory(directory, record["metadata"].identity, print):
        backup_directory = write_run(directory, **record)
        write_views(load_run(directory))
    return backup_directory


@pytest.mark.parametrize(
    "size", [0, 5_000, 20_000, 100_000], ids=["provenance", "scores", "examples", "views"]
)
def test_a_full_disk_gives_one_error_and_leaves_nothing(tmp_path, size):
    directory, record = tmp_path / "runs" / "new", generate_small_run()
    with pytest.raises(ConebenchError, match="new cannot be written: File too large"), limit_file_size(size):
        write_run_with_views(directory, record)
    assert list(tmp_path.iterdir()) == []
    write_run_with_views(directory, record)
    assert load_completed_run(directory).finding().startswith("large has the highest")


def test_a_directory_that_cannot_be_created_gives_one_error(tmp_path):
    with pytest.raises(ConebenchError, match="cannot be written: File name too long"):
        write_run_with_views(tmp_path / "runs" / ("long" * 100), generate_small_run())
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_leaves_an_earlier_run_and_sweep_unchanged(tmp_path):
    write_run_with_views(tmp_path / "run", generate_small_run())
    write_sweep(Sweep(tmp_path, [load_run(tmp_path / "run")]))
    other, before = write_fake_run(tmp_path / "other"), read_tree(tmp_path)
    for rewrite in (
        lambda: write_run_with_views(tmp_path / "run", generate_small_run(level=2)),
        lambda: write_views(load_run(tmp_path / "run")),
        lambda: write_sweep(Sweep(tmp_path, [other])),
    ):
        with pytest.raises(ConebenchError, match="cannot be written"), limit_file_size(5_000):
            rewrite()
        assert read_tree(tmp_path) == before
    assert [path.name for path in tmp_path.rglob(".*")] in ([], [".lock"])


def test_an_earlier_run_is_moved_only_if_one_of_its_scores_would_be_lost(tmp_path):
    directory, partial = tmp_path / "run", generate_small_run(lose="utterance == 'file001'")
    assert write_run_with_views(directory, partial) is None
    assert load_completed_run(directory) is None
    assert write_run_with_views(directory, generate_small_run()) is None
    before = read_tree(directory)
    assert write_run_with_views(directory, generate_small_run(level=2)) == tmp_path / "run-earlier-1"
    assert read_tree(tmp_path / "run-earlier-1") == before
    assert load_completed_run(directory).scores.noisy.max() == 2
    assert (
        write_run_with_views(directory, generate_small_run(level=2, lose="utterance == 'file001'"))
        == tmp_path / "run-earlier-2"
    )


def test_scores_are_equal_regardless_of_rounding_order_and_storage(tmp_path):
    record = generate_small_run(lose="utterance == 'file001'")
    write_run(tmp_path, **record)
    stored, scores = load_run(tmp_path).scores, record["scores"]
    assert has_equal_scores(stored, scores.assign(enhanced=scores.enhanced + 1e-6)[::-1])
    for other in (
        scores.assign(enhanced=scores.enhanced + 1e-3),
        scores.assign(delay=pd.array([3] * len(scores), "Int64")),
        scores.replace("<b>ValueError</b>", "another reason"),
        scores[1:],
        generate_small_run()["scores"],
    ):
        assert not has_equal_scores(stored, other)
