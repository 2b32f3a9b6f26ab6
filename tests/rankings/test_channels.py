"""Files with several channels are scored on a reference channel, or channel by channel."""

import numpy as np
import pytest

import conebench
from conebench.cli import main
from conebench.errors import ConebenchError
from tests.rankings.signals import add_noise, apply_delay, generate_utterances, get_means, map_signals

SPEECH = generate_utterances()
STEREO = map_signals(SPEECH, lambda x: np.column_stack([x, 0.7 * apply_delay(x, 7)[: len(x)]]))


def test_mono_outputs_against_two_microphones_need_a_channel(write_set, evaluate, capsys):
    clean = write_set("clean", STEREO)
    systems = {
        "first": write_set("first", map_signals(STEREO, lambda x: add_noise(x[:, 0], 25))),
        "average": write_set("average", map_signals(STEREO, lambda x: add_noise(x.mean(axis=1), 20))),
    }
    with pytest.raises(ConebenchError, match=r"channel=1 .* channel=mean"):
        evaluate(systems, clean, metrics="si_sdr")
    assert main(["score", str(clean), str(systems["first"]), "--metrics", "si_sdr"]) == 2
    assert "--channel" in capsys.readouterr().err
    first, mean = (
        get_means(evaluate(systems, clean, f"channel={k}", metrics="si_sdr"), "si_sdr") for k in (1, "mean")
    )
    assert first["first"] == pytest.approx(25, abs=0.1)
    assert first["average"] < 15
    assert mean["average"] == pytest.approx(20, abs=0.1)
    assert main(["score", str(clean), str(systems["first"]), "--metrics", "si_sdr", "--channel", "1"]) == 0
    assert "channel 1 of 2 was used" in capsys.readouterr().err


def test_each_ear_is_scored_against_its_own_with_one_correction_for_the_file(write_set, evaluate):
    right = map_signals(STEREO, lambda x: add_noise(x, 20))
    defects = {
        "right": lambda x: x,
        "late": lambda x: np.pad(x, ((300, 0), (0, 0))),
        "swapped": lambda x: x[:, ::-1],
        "antiphase": lambda x: x + (add_noise(x[:, 0], 0, seed=1) - x[:, 0])[:, None] * [1, -1],
        "one_ear_inverted": lambda x: x * [1, -1],
        "one_ear_late": lambda x: np.column_stack([x[:, 0], apply_delay(x[:, 1], 9)[: len(x)]]),
    }
    systems = {name: write_set(name, map_signals(right, defect)) for name, defect in defects.items()}
    run = evaluate(systems, write_set("clean", STEREO), metrics="si_sdr,segsnr")
    means = get_means(run, "si_sdr")
    assert means["late"] == means["right"] == pytest.approx(20, abs=0.5)
    assert (means[["swapped", "antiphase", "one_ear_late"]] < 14).all()
    assert get_means(run, "segsnr")["one_ear_inverted"] < get_means(run, "segsnr")["right"] - 3
    assert (set(run.scores.channel), len(run.trials), run.trials.reference.nunique()) == ({1, 2}, 12, 6)
    single_system = conebench.score(clean="clean", estimate="swapped", metrics="si_sdr", workers=0)
    assert single_system.means["si_sdr"] == pytest.approx(means["swapped"])
    assert [row.name for row in single_system.rows[:2]] == ["u0_ch1", "u0_ch2"]


def test_with_mono_references_an_enhancer_gets_the_first_channel(data_directory, evaluate):
    root = data_directory / "two-microphones"
    run = evaluate({"same": lambda x, rate: x}, root / "clean", noisy=root / "noisy", metrics="si_sdr")
    assert run.scores.notes.str.contains("in the noisy signal, channel 1 of 2 was used").all()
    first = conebench.score(
        clean=root / "clean", estimate=root / "noisy", metrics="si_sdr", channel=1, workers=0
    )
    assert get_means(run, "si_sdr")["same"] == pytest.approx(first.means["si_sdr"])


def test_an_enhancer_runs_on_each_scored_channel(write_set, evaluate):
    noisy = write_set("noisy", map_signals(STEREO, lambda x: add_noise(x, 10)))
    run = evaluate({"same": lambda x, rate: x}, write_set("clean", STEREO), noisy=noisy, metrics="si_sdr")
    by_channel = run.scores.groupby("channel").enhanced.mean()
    assert by_channel[1] - by_channel[2] == pytest.approx(-20 * np.log10(0.7), abs=0.2)


def test_identical_channels_count_as_one(write_set, evaluate):
    doubled = map_signals(SPEECH, lambda x: np.column_stack([x, x]))
    outputs = write_set("outputs", map_signals(SPEECH, lambda x: add_noise(x, 10)))
    mono, stereo = (
        evaluate({"a": outputs}, write_set(k, v)).scores for k, v in (("mono", SPEECH), ("stereo", doubled))
    )
    assert mono.equals(stereo)


def test_one_silent_file_among_stereo_outputs_is_a_failure_and_no_error(write_set, evaluate):
    run = evaluate({"a": write_set("a", STEREO | {"u0": 0 * STEREO["u0"]})}, write_set("clean", STEREO))
    assert run.scores.error.count() == 2


@pytest.mark.parametrize(
    ("channel", "cause"),
    [(3, "has 2 channels, but channel=3"), (0, "a number from 1"), ("left", "mean or all")],
)
def test_a_channel_that_does_not_exist_is_rejected(write_set, evaluate, channel, cause):
    with pytest.raises(ConebenchError, match=cause):
        evaluate({"a": write_set("a", STEREO)}, write_set("clean", STEREO), f"channel={channel}")
