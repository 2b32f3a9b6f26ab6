"""Plugins and disks that fail, on real workers."""

import errno

import pandas as pd
import pytest

import conebench
from conebench.cli import main
from tests.runs import write_plugin_file

pytestmark = pytest.mark.usefixtures("ray_instance")

FAULTY_PLUGINS = """
    import ctypes
    np.seterr("raise")

    class Raises:
        def __call__(self, scene):
            raise RuntimeError("no weights")

    class Exits:
        def __call__(self, scene):
            raise SystemExit(1)

    class Sleeps:
        def __call__(self, scene):
            time.sleep(600)

    class Spins:
        def __call__(self, scene):
            sum(range(10**15))  # Never checks for signals, like a loop in C.

    class Segfaults:
        unit, bounds, higher_is_better = "", (0, 1), True
        def __call__(self, _):
            ctypes.string_at(0)

    class Silent:
        def __call__(self, scene):
            return 0 * scene.noisy

    class Unschedulable:
        resources = {"missing_resource": 1}
        def __call__(self, scene): ...

    class Mutates:
        needs = ("speech",)
        def __call__(self, scene):
            np.zeros(1) / 0
            np.seterr("raise")
            original = scene.noisy.copy()
            scene.noisy[:] = scene.speech.atoms[:] = 0
            return original

    @dataclass
    class Switchable:
        switch: str
        scratch = property(lambda self: [self.switch])
        def __call__(self, scene):
            assert os.path.exists(self.switch), "switched off"
            return scene.noisy / 2
"""
ENHANCERS = [
    "Raises",
    "Exits",
    "Sleeps",
    "Spins",
    "Segfaults",
    "Silent",
    "Unschedulable",
    "Mutates",
    "Switchable",
]


@pytest.fixture
def faulty_overrides(small_overrides, tmp_path):
    file = write_plugin_file(tmp_path, FAULTY_PLUGINS, enhancers=ENHANCERS, metrics=["Segfaults"])
    return [
        *small_overrides,
        f"plugins={file}",
        *(f"+systems.{n}.enhancer={n}" for n in map(str.lower, ENHANCERS[:-1])),
    ]


def select_scores(run, *systems):
    return run.scores[run.scores["system"].isin(systems)].reset_index(drop=True)


def test_a_faulty_plugin_costs_only_its_own_scores(faulty_overrides, tmp_path, capsys):
    reasons = {
        "mutates": None,
        "raises": "enhancer raises: RuntimeError: no weights",
        "exits": "enhancer exits: SystemExit",
        "sleeps": "enhancer sleeps: the call exceeded its timeout of 10 s",
        "spins": "enhancer spins: the call crashed its worker, or exceeded its timeout of 10 s",
        "segfaults": "enhancer segfaults: the call crashed its worker",
        "silent": "the output is silent",
        "unschedulable": "which no node has",
    }
    one_trial = [*faulty_overrides, "speech.max_speakers=1", "noise.test=[hiss1]"]
    expected = conebench.run(
        *one_trial, "only=[oracle,combined]", f"output={tmp_path}/a", f"cache={tmp_path}/c"
    )
    assert main(["run", *one_trial, "timeout=10", f"only=[{','.join(reasons)},oracle,combined]"]) == 1
    assert "7 of 10 scores are missing" in capsys.readouterr().out
    run = conebench.load_run(tmp_path / "run")
    pd.testing.assert_frame_equal(select_scores(run, "oracle", "combined"), expected.scores)
    assert select_scores(run, "mutates")["gain"].tolist() == [0]
    for system, reason in list(reasons.items())[1:]:
        (row,) = select_scores(run, system).itertuples()
        assert reason in row.error
        assert pd.isna(row.enhanced)


def test_a_metric_that_always_crashes_is_skipped_and_does_not_affect_the_others(faulty_overrides):
    scores = conebench.run(*faulty_overrides, "only=[oracle]", "metrics=[segfaults,segsnr]").scores.set_index(
        "metric"
    )
    assert scores.loc["segsnr", "gain"].notna().all()
    assert scores.loc["segfaults", "error"].str.startswith("metric segfaults").all()
    assert scores.loc["segfaults", "error"].str.contains("not run").any()


def test_a_run_in_which_everything_fails_stops_early(faulty_overrides):
    with pytest.raises(conebench.ConebenchError, match=r"first 10 trials.\n.*no weights"):
        conebench.run(*faulty_overrides, "only=[raises]", "snr_db=[0,1,2,3,4,5,6,7,8,9]")


def test_failures_are_not_cached(faulty_overrides, tmp_path):
    switch = tmp_path / "switch"
    overrides = [
        *faulty_overrides,
        f"+systems.switchable.enhancer={{name:switchable,switch:'{switch}'}}",
        "only=[oracle,switchable]",
    ]
    assert select_scores(conebench.run(*overrides), "switchable")["error"].str.contains("switched off").all()
    switch.touch()
    assert conebench.run(*overrides).scores["error"].isna().all()


def test_a_full_disk_and_a_corrupt_entry_lose_no_finished_work(
    small_overrides, tmp_path, monkeypatch, capsys
):
    overrides = [*small_overrides, "only=[oracle,distance]"]
    expected = conebench.run(*overrides, f"output={tmp_path}/a", f"cache={tmp_path}/c").scores
    remaining_writes = iter(range(10))

    def open_on_full_disk(path, mode):
        """Three noises, and then the outputs of a few trials, fit on the disk."""
        if mode == "wb" and "/audio/" in path and next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode)

    with monkeypatch.context() as patch:
        patch.setattr("conebench.engine.cache.open", open_on_full_disk, raising=False)
        with pytest.raises(conebench.ConebenchError, match="cannot be written: No space left on device"):
            conebench.run(*overrides)
    oldest_dictionary = min(tmp_path.glob("cache/values/*/*"), key=lambda path: path.stat().st_mtime_ns)
    oldest_dictionary.write_bytes(oldest_dictionary.read_bytes()[:-1] + b"?")
    capsys.readouterr()
    pd.testing.assert_frame_equal(conebench.run(*overrides).scores, expected)
    messages = capsys.readouterr().err
    assert "dictionaries: 1 computed, 4 cached" in messages
    assert "trials: 3 computed, 3 cached" in messages


def test_a_degradation_has_a_timeout(small_overrides, tmp_path):
    source = "class Hangs:\n    def __call__(self, scene):\n        time.sleep(600)"
    overrides = [
        *small_overrides,
        f"plugins={write_plugin_file(tmp_path, source, degradations=['Hangs'])}",
        "timeout=10",
    ]
    overrides += ["+degradations={none:[],hung:[hangs]}", "+systems.mmse.enhancer=log_mmse", "only=mmse"]
    scores = conebench.run(*overrides, "speech.max_speakers=1", "noise.test=hiss1").scores
    errors = scores.set_index("degradation")["error"]
    assert "degradation hangs: the call exceeded its timeout of 10 s" in errors["hung"]
    assert pd.isna(errors["none"])
