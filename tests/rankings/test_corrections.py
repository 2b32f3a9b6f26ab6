"""Delay, polarity and level change no ranking, and a metric that does not apply claims no lead."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import conebench
from conebench.audio.files import resample_audio
from conebench.audio.rooms import apply_response, trim_to_onset
from conebench.interfaces import Scene
from conebench_plugins.enhancers.log_mmse import LogMmse
from tests.rankings.signals import (
    RATE,
    add_noise,
    apply_delay,
    generate_utterances,
    get_means,
    map_signals,
    read_views,
    resynthesise_phase,
)

CODECS = ["audiodec_8", "lyra_32", "lyra_6", "prop_13", "prop_13_16k", "prop_55", "prop_55_16k"]


@pytest.fixture
def subset(voicebank):
    return {role: dict(list(signals.items())[:8]) for role, signals in voicebank.items()}


def test_a_late_vocoder_keeps_its_score_and_its_delay_is_reported(subset, write_set, evaluate, capsys):
    vocoded = map_signals(subset["cmgan"], resynthesise_phase)
    systems = {
        f"late{ms}": write_set(f"late{ms}", map_signals(vocoded, lambda x, ms=ms: apply_delay(x, 16 * ms)))
        for ms in (0, 10, 20, 30)
    }
    run = evaluate(systems, write_set("clean", subset["clean"]))
    means = get_means(run, "stoi")
    assert means.tolist() == pytest.approx([means["late0"]] * 4, abs=0.002)
    delays = run.scores.groupby("system").delay.agg(set)
    assert delays["late0"] == {0}
    assert list(delays["late30"]) == pytest.approx([480], abs=16)
    for text in read_views(run, capsys):
        assert "A delay was removed from late10 (" in text


def test_neural_codecs_are_marked_and_no_lead_is_claimed_on_si_sdr(data_directory, evaluate, capsys):
    systems = {name: data_directory / "listening" / name for name in CODECS}
    run = evaluate(systems, data_directory / "listening/clean", metrics="si_sdr,stoi,estoi")
    assert run.scores.error.isna().all()
    summary = pd.read_csv(run.folder / "summary.csv").set_index("system")
    marked = summary.index[~summary.applicable]
    assert set(marked) >= {name for name in CODECS if "lyra" not in name}
    assert set(summary.metric[~summary.applicable]) == {"si_sdr"}
    assert summary[~summary.applicable]["rank"].isna().all()
    pairs = run.differences().query("metric == 'si_sdr'")
    assert not pairs.different[pairs.system.isin(marked) | pairs.other.isin(marked)].any()
    assert "as not applicable to some: si\\_sdr" in (run.folder / "tables/ranks.tex").read_text()
    without = evaluate(systems, data_directory / "listening/clean", metrics="stoi,estoi")
    pd.testing.assert_frame_equal(run.ranks(), without.ranks())
    for text in read_views(run, capsys):
        assert "n/a: si_sdr does not apply to audiodec_8" in text
    single_system = conebench.score(
        clean=data_directory / "listening/clean",
        estimate=systems["prop_55"],
        metrics="si_sdr,stoi",
        workers=0,
    )
    assert [metric_summary.applicable for metric_summary in single_system.summary.values()] == [False, True]


@pytest.mark.parametrize("codec", CODECS)
def test_delaying_a_codec_moves_its_stoi_by_under_a_hundredth(data_directory, write_set, evaluate, codec):
    clean, outputs = (
        {
            path.stem: soundfile.read(path, always_2d=True)[0][:, 0]
            for path in sorted((data_directory / "listening" / name).iterdir())[::3]
        }
        for name in ("clean", codec)
    )
    systems = {
        f"late{ms}": write_set(
            f"late{ms}", map_signals(outputs, lambda x, ms=ms: apply_delay(x, 24 * ms)), 24000
        )
        for ms in (0, 10, 47, 200)
    }
    run = evaluate(systems, write_set("clean", clean, 24000))
    assert run.scores.error.isna().all()
    assert np.ptp(get_means(run, "stoi")) < 0.01


@pytest.mark.parametrize(
    ("factor", "report"),
    [
        (-1, "inverted polarity was corrected"),
        (0.1, "One gain rescaled all outputs of changed (+"),
        (200, "changed (-4"),
        (1000, "changed (-"),
        (32768, "changed (-"),
        (-1 / 32768, "changed (+"),
    ],
)
def test_polarity_and_level_are_corrected_and_reported(subset, write_set, evaluate, capsys, factor, report):
    systems = {
        "same": write_set("same", subset["cmgan"]),
        "changed": write_set("changed", map_signals(subset["cmgan"], lambda x: factor * x)),
    }
    clean = write_set("clean", subset["clean"])
    run = evaluate(systems, clean, metrics="segsnr,lsd")
    assert run.scores.error.isna().all()
    means = get_means(run, "segsnr")
    assert means["changed"] == pytest.approx(means["same"], abs=0.1)
    for text in read_views(run, capsys):
        assert report in text
    single_system = conebench.score(clean=clean, estimate=systems["changed"], metrics="segsnr", workers=0)
    assert single_system.means["segsnr"] == pytest.approx(means["changed"])
    assert not get_means(evaluate(systems, clean, "align=false", metrics="segsnr"), "segsnr")["changed"] > 2


def test_suppressing_the_speech_in_some_files_is_not_repaired(write_set, evaluate):
    speech = generate_utterances()
    outputs = map_signals(speech, lambda x: add_noise(x, 20))
    quiet = outputs | {"u0": 0.05 * outputs["u0"], "u1": 1e-5 * outputs["u1"]}
    scores = evaluate({"a": write_set("quiet", quiet)}, write_set("clean", speech), metrics="segsnr").scores
    assert scores.enhanced[0] < 1
    assert "almost silent" in scores.error[1]


def test_a_small_offset_is_reported_beside_the_metrics_that_depend_on_level(write_set, evaluate):
    speech = generate_utterances()
    outputs = write_set("half", map_signals(speech, lambda x: 0.5 * add_noise(x, 30)))
    run = evaluate({"half": outputs}, write_set("clean", speech), metrics="segsnr,stoi")
    caveats = pd.read_csv(run.folder / "summary.csv").set_index("metric").caveats
    assert "half (-6.0 dB) differs from that of the references, which counts in segsnr" in caveats["segsnr"]
    assert pd.isna(caveats["stoi"])


def test_returning_a_quiet_inverted_input_gains_nothing(write_set, evaluate):
    speech = generate_utterances()
    noisy = write_set("noisy", map_signals(speech, lambda x: -0.05 * apply_delay(add_noise(x, 5), 30)))
    run = evaluate({"same": lambda x, rate: x}, write_set("clean", speech), noisy=noisy, metrics="segsnr")
    assert (run.scores.gain == 0).all()
    assert run.scores.noisy.mean() > -3


def test_pesq_gets_the_aligned_output_unless_align_is_false(subset, write_set, evaluate):
    from pesq import pesq

    late = map_signals(subset["cmgan"], lambda x: apply_delay(x, 24000))
    systems, clean = (
        {"same": write_set("same", subset["cmgan"]), "late": write_set("late", late)},
        write_set("clean", subset["clean"]),
    )
    means = get_means(evaluate(systems, clean, metrics="pesq_wb"), "pesq_wb")
    assert means["late"] == means["same"]
    unaligned = conebench.score(
        clean=clean, estimate=systems["late"], metrics="pesq_wb", align=False, workers=0
    )
    for row in unaligned.rows[:3]:
        assert row.values["pesq_wb"] == pytest.approx(
            pesq(RATE, subset["clean"][row.name], late[row.name], "wb"), abs=1e-4
        )


@pytest.mark.parametrize("room", ["bedroom", "stairway", "typing_room", "st_lawrence"])
def test_in_a_room_the_noisy_files_change_no_score(data_directory, subset, write_set, evaluate, room):
    samples, rate = soundfile.read(next(data_directory.glob(f"rooms/{room}.*")), dtype="float32")
    response = trim_to_onset(resample_audio(np.pad(samples[:, 0], 441), rate, RATE), RATE)
    subset = {role: dict(list(signals.items())[:4]) for role, signals in subset.items()}
    noisy = map_signals(subset["noisy"], lambda x: apply_response(x, response))
    outputs = map_signals(noisy, lambda x: LogMmse()(Scene(noisy=x, rate=RATE)))
    systems = {
        "late": write_set("late", map_signals(outputs, lambda x: apply_delay(x, 140))),
        "prompt": write_set("prompt", outputs),
    }
    clean, inputs = (
        write_set("clean", subset["clean"]),
        write_set("noisy", map_signals(noisy, lambda x: apply_delay(x, 140))),
    )
    without_noisy, with_noisy = (
        get_means(evaluate(systems, clean, noisy=directory), "stoi") for directory in (None, inputs)
    )
    assert with_noisy["late"] == pytest.approx(without_noisy["late"], abs=5e-4)
    assert without_noisy["late"] == pytest.approx(without_noisy["prompt"], abs=0.005)


def test_different_delays_are_reported_as_a_range(write_set, evaluate, capsys):
    speech = generate_utterances(7)
    outputs = speech | {"u0": apply_delay(speech["u0"], -313), "u1": apply_delay(speech["u1"], -152)}
    run = evaluate({"early": write_set("early", outputs)}, write_set("clean", speech))
    assert "early (-313 to -152 samples, in 2 of 7 trials)" in read_views(run, capsys)[0]


def test_an_output_that_does_not_follow_its_input_is_named_in_every_view(
    write_set, working_directory, capsys
):
    pytest.importorskip("speechmos")
    speech = generate_utterances(3, seconds=2)
    outputs = write_set("outputs", speech | {"u0": add_noise(0 * speech["u0"] + 1e-9 * speech["u0"], -150)})
    overrides = [
        f"test_set.noisy={write_set('noisy', speech)}",
        "metrics=[dnsmos_ovrl]",
        "mlflow.enabled=false",
        "ray.workers=0",
    ]
    for text in read_views(conebench.evaluate({"a": outputs}, *overrides), capsys):
        assert "in 1 of 3 trials: the output does not follow its input" in text
