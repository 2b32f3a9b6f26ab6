import sqlite3
from contextlib import closing

import numpy as np
import pytest

from conebench.cli import main
from conebench.engine.blobs import Blob
from conebench.engine.cache import DATABASE_NAME, Cache

GROUP = "ab" * 16


def write_values(directory, values, **options):
    with closing(Cache(directory, **options)) as cache:
        cache.write(GROUP, values)


def read_values(directory):
    with closing(Cache(directory)) as cache:
        return cache.read([GROUP])[GROUP]


def test_values_are_read_back_exactly(tmp_path):
    atoms = np.random.default_rng(0).random((3, 2), np.float32).T
    write_values(tmp_path, {"score": 0.1, "atoms": Blob.from_array(atoms)})
    write_values(tmp_path, {"picks": [1, 4]})
    values = read_values(tmp_path)
    assert (values["score"], values["picks"]) == (0.1, [1, 4])
    np.testing.assert_array_equal(Cache(tmp_path).load_blob(values["atoms"]).load_array(), atoms, strict=True)


def test_a_corrupt_row_is_a_miss_and_can_be_written_again(tmp_path):
    write_values(tmp_path, {"a": 0.1})
    write_values(tmp_path, {"b": 0.2})
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME)) as database, database:
        database.execute("UPDATE entries SET data = substr(data, 2) WHERE rowid = 1")
    assert read_values(tmp_path) == {"b": 0.2}
    write_values(tmp_path, {"a": 0.1})
    assert read_values(tmp_path) == {"a": 0.1, "b": 0.2}


def test_a_corrupt_database_is_replaced(tmp_path):
    (tmp_path / DATABASE_NAME).write_text("not a database " * 100)
    assert read_values(tmp_path) == {}
    write_values(tmp_path, {"a": 0.1})
    assert read_values(tmp_path) == {"a": 0.1}


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-1], lambda data: data[:-1] + b"\1", lambda data: b""]
)
def test_a_corrupt_array_is_a_miss(tmp_path, corrupt):
    write_values(tmp_path, {"a": Blob.from_array(np.ones(4))})
    (path,) = tmp_path.glob("values/*/*")
    path.write_bytes(corrupt(path.read_bytes()))
    assert Cache(tmp_path).load_blob(read_values(tmp_path)["a"]) is None


def test_clearing_leaves_the_users_own_files(tmp_path, capsys):
    write_values(tmp_path, {"a": Blob.from_array(np.ones(4))})
    user_file = tmp_path / "values/ab/notes/thesis.tex"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("mine")
    for action, expected in (("show", "holds 1 "), ("clear", "held 1 "), ("show", "holds 0 ")):
        assert main(["cache", action, "--dir", str(tmp_path)]) == 0
        assert expected in capsys.readouterr().out
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [user_file]


def test_only_the_least_recently_used_audio_is_evicted(tmp_path):
    signals = {name: np.full(250_000, index, np.float32) for index, name in enumerate("abcd")}
    blobs = {name: Blob.from_array(samples, is_evictable=True) for name, samples in signals.items()}
    for name in "abc":
        write_values(tmp_path, {name: blobs[name], f"score of {name}": 1.0}, gigabytes=3.5e-3)
    with closing(Cache(tmp_path, gigabytes=3.5e-3)) as cache:
        np.testing.assert_array_equal(cache.load_blob(blobs["a"]).load_array(), signals["a"])
        cache.write(GROUP, {"d": blobs["d"]})
        values = cache.read([GROUP])[GROUP]
        assert [name for name in "abcd" if cache.load_blob(values[name])] == ["a", "c", "d"]
        assert values["score of b"] == 1.0
        assert sum(cache.measure_usage()[1:]) <= 3.5e6
