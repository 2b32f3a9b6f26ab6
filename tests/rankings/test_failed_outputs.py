"""A failure counts as a fixed score, which depends on no other system."""

import numpy as np
import pandas as pd
import pytest

import conebench
from conebench.interfaces import Scene
from conebench_plugins.enhancers.log_mmse import LogMmse
from tests.rankings.signals import RATE, add_noise, generate_utterances, get_means, map_signals, read_views
from tests.runs import write_plugin_file


def test_silence_scores_no_higher_than_half_a_sentence(voicebank, write_set, evaluate, capsys):
    outputs, hard = voicebank["cmgan"], list(voicebank["cmgan"])[:6]
    half = outputs | {name: outputs[name] * (np.arange(n := len(outputs[name])) < n // 2) for name in hard}
    silent = outputs | {name: 0 * outputs[name] for name in hard}
    clean, noisy = (write_set(role, voicebank[role]) for role in ("clean", "noisy"))
    run = evaluate(
        {"half": write_set("half", half), "silent": write_set("silent", silent)}, clean, noisy=noisy
    )
    means = get_means(run, "stoi")
    assert means["silent"] < means["half"]
    assert run.finding().startswith("half has the highest mean gain")
    for text in read_views(run, capsys):
        assert "A failed trial counts as 0 in stoi: silent (6)." in text


def test_deleting_the_worst_files_lowers_the_mean_whatever_else_is_in_the_run(voicebank, write_set, evaluate):
    outputs = map_signals(voicebank["noisy"], lambda noisy: LogMmse()(Scene(noisy=noisy, rate=RATE)))
    clean, noisy = (write_set(role, voicebank[role]) for role in ("clean", "noisy"))
    complete_run = evaluate({"mmse": write_set("whole", outputs)}, clean, noisy=noisy)
    best = complete_run.scores.nlargest(15, "enhanced").utterance
    systems = {"mmse": write_set("part", {name: outputs[name] for name in best})}
    bad = write_set("bad", map_signals(voicebank["noisy"], lambda noisy: add_noise(noisy, -15)))
    means, means_with_bad_system = (
        get_means(evaluate(s, clean, noisy=noisy), "stoi") for s in (systems, systems | {"bad": bad})
    )
    assert means["mmse"] == means_with_bad_system["mmse"] < get_means(complete_run, "stoi")["mmse"]
    assert conebench.score(clean=clean, estimate=systems["mmse"], metrics="stoi").means[
        "stoi"
    ] == pytest.approx(means["mmse"])


@pytest.mark.parametrize(("metric", "expected"), [("lsd", 60), ("wss", 200), ("si_sdr", -50), ("llr", 2)])
def test_an_exception_counts_as_the_failure_score(write_set, evaluate, metric, expected):
    speech = generate_utterances()
    noisy = map_signals(speech, lambda samples: add_noise(samples, 5))

    def fail_first(samples, rate):
        if np.array_equal(samples, noisy["u0"]):
            raise MemoryError
        return samples

    run = evaluate(
        {"a": fail_first}, write_set("clean", speech), noisy=write_set("noisy", noisy), metrics=metric
    )
    assert get_means(run, metric)["a"] == pytest.approx((run.scores.enhanced.sum() + expected) / 6)


METRIC = """
class Words:
    unit, bounds, higher_is_better, failure_score = "", (0, np.inf), False, 7

    def __call__(self, pair):
        from conebench.interfaces import Score
        return Score(0.5, text="some words")
"""


def test_a_plugin_declares_its_failure_score_and_texts_csv_lists_the_failure(
    write_set, evaluate, working_directory
):
    speech = generate_utterances()
    outputs = write_set("outputs", speech | {"u0": 0 * speech["u0"]})
    plugin = write_plugin_file(working_directory, METRIC, metrics=["Words"])
    run = evaluate({"a": outputs}, write_set("clean", speech), f"plugins='{plugin}'", metrics="words")
    assert get_means(run, "words")["a"] == pytest.approx((5 * 0.5 + 7) / 6)
    texts = pd.read_csv(run.folder / "texts.csv").set_index("utterance")
    assert (len(texts), texts.error["u0"]) == (6, "the output is silent")
