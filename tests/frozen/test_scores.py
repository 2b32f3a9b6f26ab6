"""A change to these scores must raise CACHE_VERSION, or users' caches would serve stale results."""

import json

import pytest

import conebench
from conebench.fingerprint import CACHE_VERSION
from tests.frozen.experiments import SCORES_FILE, extract_scores, list_overrides

FROZEN = json.loads(SCORES_FILE.read_text())


def assert_frozen_scores(name, run):
    scores = extract_scores(run)
    assert scores.keys() == FROZEN[name].keys()
    for key, expected in FROZEN[name].items():
        assert scores[key] == pytest.approx(expected, abs=1e-3), key


def test_the_frozen_scores_belong_to_this_cache_version():
    assert FROZEN["cache_version"] == CACHE_VERSION


@pytest.mark.parametrize("name", ["paired", "mixed", "conic"])
@pytest.mark.parametrize(("workers", "batch_size"), [(0, 4), (1, 1), (2, 100)])
def test_scores_are_unchanged_on_any_number_of_workers_and_at_any_batch_size(
    tmp_path, monkeypatch, name, workers, batch_size
):
    if workers and name != "conic":  # Another test may have left a connection to Ray, which would be used.
        monkeypatch.setattr("ray.is_initialized", lambda: False)
    assert_frozen_scores(
        name, conebench.run(*list_overrides(name, tmp_path, batch_size), f"ray.workers={workers}")
    )


@pytest.mark.parametrize("name", ["paired", "mixed", "generalisation", "conic"])
def test_scores_are_unchanged_on_ray(tmp_path, ray_instance, name):
    assert_frozen_scores(name, conebench.run(*list_overrides(name, tmp_path, batch_size=3)))
