"""Duplicates that would leak held-out audio into training, and models trained on test speakers."""

import shutil

import numpy as np
import pytest
import soxr

import conebench
from conebench.cli import main
from conebench.errors import ConebenchError
from conebench_plugins.enhancers.adaptive_nmf import AdaptiveNmfGeneric
from tests import trees
from tests.runs import create_plan, write_plugin_file

SPEAKERS, NOISES = trees.generate_speakers(3, seconds=1.5), trees.generate_noises(8)


@pytest.fixture
def corpus(working_directory):
    trees.write_plain_corpus(working_directory / "speech", SPEAKERS)
    for name, samples in NOISES.items():
        trees.write_file(working_directory / "noise" / f"{name}.wav", samples)
    return ["speech.root=speech", "noise.root=noise", "mlflow.enabled=false"]


def get_error_message(*overrides):
    with pytest.raises(ConebenchError, match="Copies would not be held out together") as error:
        create_plan(*overrides)
    return str(error.value)


def test_copied_speaker_directory_is_rejected(corpus, working_directory):
    create_plan(*corpus)
    shutil.copytree(working_directory / "speech/FABC0", working_directory / "speech/twin")
    assert f"FABC0/SX397.wav and {working_directory}/speech/twin/SX397.wav" in get_error_message(*corpus)


def test_normalised_copies_of_raw_files_are_rejected(corpus, working_directory):
    shutil.rmtree(working_directory / "speech/FABC0")
    for name, samples in list(SPEAKERS["FABC0"].items())[:5]:
        trees.write_file(working_directory / f"speech/FABC0/raw/{name}.wav", samples // 3)
        trees.write_file(working_directory / f"speech/FABC0/normalised/{name}.wav", samples)
    assert "raw/SI1657.wav are the same recording" in get_error_message(*corpus)


@pytest.mark.parametrize(
    ("name", "change", "rate"),
    [
        ("SX307 (1).wav", lambda x: x, 16000),
        ("SX307b.mp3", lambda x: x, 16000),
        ("SX307b.flac", lambda x: -soxr.resample(x, 16000, 44100) / 2, 44100),
        ("SX307b.wav", lambda x: np.pad(x, (3001, 500)), 16000),
    ],
)
def test_a_copy_of_a_training_utterance_is_not_tested_on(corpus, working_directory, name, change, rate):
    trees.write_file(
        working_directory / "speech/FABC0" / name, change(SPEAKERS["FABC0"]["SX307"] / 32768), rate
    )
    assert name in get_error_message(*corpus)


@pytest.mark.parametrize(("name", "rate"), [("car.mp3", 16000), ("car.wav", 8000), ("van.flac", 48000)])
def test_noise_and_its_copy_must_share_a_group(corpus, working_directory, name, rate):
    trees.write_file(
        working_directory / "noise" / name, soxr.resample(NOISES["volvo"] / 65536, 16000, rate), rate
    )
    copy_name = name.partition(".")[0]
    assert f"{copy_name} and volvo are the same recording" in get_error_message(*corpus)
    test_set = create_plan(*corpus, f"noise.groups=[[volvo,{copy_name}]]").test_set
    assert {member.name for member in test_set.list_pool_noises(test_set.splits.noises[-1])} == {
        "f16",
        "hfchannel",
    }


def test_noise_names_that_differ_only_in_case_share_a_group(corpus, working_directory):
    for seed, name in enumerate(["Rain", "rain"]):
        trees.write_file(
            working_directory / f"noise/{name}.wav", np.random.default_rng(seed).normal(0, 0.1, 128000)
        )
    assert create_plan(*corpus).test_set.groups["noise"] == {"rain": "Rain"}


def test_looped_noise_is_noted_and_copy_within_a_noise_is_rejected(corpus, working_directory):
    trees.write_file(working_directory / "noise/volvo.wav", np.tile(NOISES["volvo"][:64000], 3))
    assert "oracle trained on the tested audio of volvo" in create_plan(*corpus).notes[0]
    for name in ("a.wav", "b.ogg"):
        trees.write_file(
            working_directory / "noise/wind" / name, np.random.default_rng(0).normal(0, 0.1, 64000)
        )
    assert "wind/b.ogg are the same recording" in get_error_message(*corpus)


def test_renamed_test_speaker_in_the_background_corpus_is_rejected(corpus, working_directory):
    trees.write_plain_corpus(working_directory / "others", {"Fx": SPEAKERS["FABC0"]})
    assert "others/Fx/SA1.wav" in get_error_message(*corpus, "speech.background=others")


def test_the_standard_grid_has_no_copies(data_directory):
    planned = create_plan(
        "experiment=unseen_noise",
        f"speech.root={data_directory}/speech",
        f"noise.root={data_directory}/noise",
    )
    assert len(planned.trials) == 720


@pytest.mark.parametrize("chapters", [True, False])
def test_a_shipped_model_is_shown_as_knowing_the_speakers_that_it_was_trained_on(
    corpus, working_directory, chapters, capsys
):
    trained = AdaptiveNmfGeneric().trained_on["librispeech"][0]
    for speaker, voice in ((trained, "FABC0"), ("99999", "MABC1")):
        trees.write_file(
            working_directory / "read" / speaker / ("7" * chapters) / f"{speaker}-7-0001.flac",
            SPEAKERS[voice]["SA1"],
        )
    systems = [
        "+systems.net.enhancer=adaptive_nmf_generic",
        "+systems.mmse.enhancer=log_mmse",
        "only=[net,mmse]",
    ]
    assert (
        main(["run", *corpus, *systems, "speech.root=read", "metrics=segsnr", "output=run", "ray.workers=0"])
        == 0
    )
    assert f"net was trained on 1 test speaker of librispeech ({trained})" in capsys.readouterr().out
    assert [system["knows"] for system in conebench.load_run("run").systems.values()] == [["speaker"], []]
    elsewhere = create_plan(*corpus, *systems).system_metadata["net"]
    assert (elsewhere.knows, elsewhere.trained_on) == ((), "librispeech (24 speakers)")


@pytest.mark.parametrize(
    ("speakers", "knows"), [("all", ["speaker"]), (["P232"], ["speaker"]), (["p226"], [])]
)
def test_speakers_of_a_paired_set_are_detected_from_file_names(working_directory, speakers, knows):
    trees.write_file(working_directory / "clean/p232_001.wav", SPEAKERS["FABC0"]["SA1"])
    source = f"class Net:\n    trained_on = {{'VoiceBank': {speakers!r}}}\n    def __call__(self, scene): ..."
    overrides = [
        "experiment=paired",
        "test_set.clean=clean",
        "test_set.noisy=clean",
        "+systems.net.enhancer=net",
    ]
    planned = create_plan(
        *overrides, f"plugins={write_plugin_file(working_directory, source, enhancers=['Net'])}"
    )
    assert planned.system_metadata["net"].knows == tuple(knows)


def test_upsampled_speech_is_reported(corpus, working_directory, capsys):
    trees.write_file(working_directory / "narrow/a/1.wav", SPEAKERS["FABC0"]["SA1"][::2], 8000)
    systems = ["+systems.mmse.enhancer=log_mmse", "only=mmse", "ray.workers=0"]
    assert main(["run", *corpus, *systems, "speech.root=narrow", "metrics=pesq_wb", "output=run"]) == 0
    for text in (
        " ".join(capsys.readouterr().out.split()),
        (working_directory / "run/report.html").read_text(),
    ):
        assert "raised from 8000 to 16000 Hz" in text


def test_rerun_from_a_config_reports_changed_data(corpus, working_directory, capsys):
    conebench.run(*corpus, "+systems.mmse.enhancer=log_mmse", "only=mmse", "metrics=segsnr", "output=run")
    assert main(["run", "--dry-run", "--config", "run/config.yaml"]) == 0
    assert "not a repeat" not in capsys.readouterr().err
    trees.write_file(working_directory / "speech/MABC1/SX397.wav", SPEAKERS["MABC1"]["SX397"] // 2)
    (working_directory / "noise/f16.wav").unlink()
    notes = conebench.run("output=again", config="run/config.yaml").provenance["notes"]
    assert [note.rpartition("changed ")[2] for note in notes] == ["(MABC1).", "(f16)."]
    assert notes[0] in capsys.readouterr().err
