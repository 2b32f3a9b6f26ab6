import functools
import re
from pathlib import Path

import numpy as np
import pytest

import conebench
from conebench.errors import ConebenchError
from conebench_plugins.enhancers.ideal_masks import IdealRatioMask
from conebench_plugins.enhancers.log_mmse import LogMmse

pytestmark = pytest.mark.usefixtures("working_directory")


def apply_lowpass(noisy, rate, weight=0.5):
    return np.convolve(noisy, [weight, 1, weight], "same")


def pivot_enhanced_scores(run):
    return run.scores.pivot(index="utterance", columns="system", values="enhanced")


def test_functions_objects_plugins_and_directories_run_together(paired_overrides):
    systems = {
        "function": apply_lowpass,
        "partial": functools.partial(apply_lowpass, weight=0.5),
        "keyword": lambda noisy, weight=0.5, *, sr: apply_lowpass(noisy, sr, weight),
        "object": LogMmse(),
        "plugin": "log_mmse",
        "folder": Path("noisy"),
        "ceiling": {"enhancer": IdealRatioMask(), "clean": True},
    }
    run = conebench.evaluate(systems, *paired_overrides[1:], "+systems.more.enhancer=log_mmse")
    table = pivot_enhanced_scores(run)
    assert list(run.systems) == [*systems, "more"]
    assert table["function"].equals(table["partial"])
    assert table["function"].equals(table["keyword"])
    np.testing.assert_allclose(table["object"], table["plugin"], atol=1e-4)
    assert set(run.scores.query("system == 'folder'")["gain"]) == {0}
    assert table.mean().idxmax() == "ceiling"


def test_a_pytorch_module_runs_in_eval_mode_and_its_mode_is_restored(paired_overrides):
    import torch

    module = torch.nn.Sequential(
        torch.nn.Conv1d(1, 1, 3, padding=1, bias=False), torch.nn.Dropout(0.5)
    ).double()
    module[0].weight.data = torch.tensor([[[0.5, 1, 0.5]]]).double()
    traced = torch.export.export(module[0], (torch.zeros(1, 24000).double(),)).module()
    table = pivot_enhanced_scores(
        conebench.evaluate({"module": module, "traced": traced, "numpy": apply_lowpass}, *paired_overrides)
    )
    np.testing.assert_allclose(table[["module", "traced"]].T, [table["numpy"]] * 2, atol=1e-4)
    assert module[1].training


def test_an_object_is_run_each_time_and_its_scores_are_cached_by_its_audio(
    paired_overrides, working_directory
):
    state = {"weight": 0.1, "calls": 0}

    def enhance_and_count(noisy, rate):
        state["calls"] += 1
        return apply_lowpass(noisy, rate, state["weight"])

    def list_cache_files():
        return sorted(working_directory.glob("cache/values/*/*/*"))

    first, initial_files = (
        conebench.evaluate({"mine": enhance_and_count}, *paired_overrides),
        list_cache_files(),
    )
    state["calls"] = 0
    assert pivot_enhanced_scores(conebench.evaluate({"mine": enhance_and_count}, *paired_overrides)).equals(
        pivot_enhanced_scores(first)
    )
    assert (state["calls"] >= 6, list_cache_files()) == (True, initial_files)
    state["weight"] = 0.5
    assert (
        pivot_enhanced_scores(conebench.evaluate({"mine": enhance_and_count}, *paired_overrides))
        > pivot_enhanced_scores(first) + 1
    ).all(axis=None)
    assert conebench.load_run(first.folder).scores.equals(first.scores)


def test_a_weak_system_does_not_win_by_raising_on_its_hard_trials(paired_overrides):
    def fail_on_loud_input(noisy, rate):
        if np.std(noisy) > level_threshold:
            raise ValueError("too hard")
        return apply_lowpass(noisy, rate, 0.3)

    levels = []
    conebench.evaluate({"spy": lambda noisy, rate: levels.append(np.std(noisy)) or noisy}, *paired_overrides)
    level_threshold = sorted(set(levels))[3]
    run = conebench.evaluate({"selective": fail_on_loud_input, "steady": apply_lowpass}, *paired_overrides)
    gains = run.scores.pivot(index="utterance", columns="system", values="gain")
    assert gains["selective"].count() == 4
    noisy = run.scores.groupby("utterance")["noisy"].first()
    expected = gains.apply(lambda column: column.fillna(-50 - noisy)).mean()
    assert run.summary()["common_mean"].tolist() == pytest.approx(expected.tolist())
    assert run.finding().startswith("steady has the highest")


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([apply_lowpass], {}, "a dict of systems"),
        ([{}], {}, "a dict of systems"),
        ([{"a": lambda noisy: noisy}], {}, "takes (noisy), not (noisy, rate)"),
        ([{"a": lambda noisy, n_fft=512: noisy}], {}, "not (noisy, rate)"),
        ([{"a": np.tanh}], {}, "The system a"),
        ([{"a": type("Mine", (), {"__call__": lambda self, noisy: noisy})()}], {}, "not (noisy, rate)"),
        ([{"a": LogMmse}], {}, "Pass an instance: LogMmse()"),
        ([{"a": np.zeros(3)}], {}, "cannot be called"),
        ([{"a": apply_lowpass}, ["seed=1"]], {}, "KEY=VALUE"),
        ([{"a": apply_lowpass}], {"metrics": "stoi"}, "not as metrics"),
    ],
)
def test_an_invalid_argument_prints_the_usage(arguments, keywords, message):
    with pytest.raises(ConebenchError, match=re.escape(message)) as error:
        conebench.evaluate(*arguments, **keywords)
    assert 'conebench.evaluate({"mine": function' in str(error.value)
