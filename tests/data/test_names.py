"""A test set and the training corpora may spell one speaker, noise or room differently."""

import numpy as np
import pandas as pd
import pytest

import conebench
from conebench.errors import ConebenchError
from conebench.report import tables
from tests import trees
from tests.plans import get_training_data
from tests.runs import create_plan, load_signal, write_plugin_file
from tests.scenes import generate_noise, generate_speech

PLUGINS = """
    class Net:
        def fit(self, training, directory):
            (directory / "weights").touch()

        def load(self, directory):
            return lambda scene: scene.noisy / 2

    class Pretrained:
        trained_on = {"librispeech": ["spk_061"], "voicebank": ["232"]}

        def __call__(self, scene):
            return scene.noisy
"""
OTHER_SPEAKERS, OTHER_NOISES, OTHER_ROOMS = ["p161", "p62"], ["factory1", "volvo"], ["attic", "cellar"]
RATE = 16000


def write_speakers(directory, names, first_index=0):
    for index, name in enumerate(names, first_index):
        trees.write_file(directory / name / "a.wav", generate_speech(1, take=index, speaker=index))


@pytest.fixture
def write_experiment(working_directory):
    """Writes training corpora and a paired set with one trial for each row of labels. Returns overrides."""

    def write_files(labels, speakers=("p61",), noises=("pink",), rooms=()):
        write_speakers(working_directory / "speech", [*speakers, *OTHER_SPEAKERS])
        for seed, name in enumerate([*noises, *OTHER_NOISES]):
            trees.write_file(
                working_directory / f"noise/{name}.wav", generate_noise(2 * RATE, seed), subtype="FLOAT"
            )
        for seed, name in enumerate([*rooms, *OTHER_ROOMS] if rooms else []):
            response = np.random.default_rng(seed).normal(0, 0.1, 2000) * np.exp(-np.arange(2000) / 200)
            trees.write_file(working_directory / f"rooms/{name}.wav", response, subtype="FLOAT")
        for index in range(len(labels)):
            clean = generate_speech(1, take=20 + index, speaker=20 + index)
            trees.write_file(working_directory / f"clean/t{index}x.wav", clean, subtype="FLOAT")
            trees.write_file(
                working_directory / f"noisy/t{index}x.wav",
                clean + generate_noise(RATE, 20 + index) / 10,
                subtype="FLOAT",
            )
        rows = [{"file": f"t{index}x.wav"} | row for index, row in enumerate(labels)]
        pd.DataFrame(rows).to_csv(working_directory / "labels.csv", index=False)
        overrides = ["experiment=paired", "test_set.clean=clean", "test_set.noisy=noisy", "metrics=si_sdr"]
        overrides += ["test_set.labels=labels.csv", "speech.root=speech", "noise.root=noise", "cache=cache"]
        overrides += [
            f"plugins={write_plugin_file(working_directory, PLUGINS, enhancers=['Net'])}",
            "+systems.net.enhancer=net",
        ]
        return [*overrides, "mlflow.enabled=false", *(["rooms.root=rooms"] if rooms else [])]

    return write_files


def get_training_names(planned):
    """The names of the speakers, noises and rooms in the audio that the first trial's fit receives."""
    data, splits = get_training_data(planned, planned.trials[0]), planned.test_set.folds.splits
    names = {noise.audio.load_train_segment().tobytes(): noise.name for noise in splits.noises}
    names |= {room.responses[0].tobytes(): room.name for room in splits.rooms}
    for speaker in splits.speakers + splits.background:
        names |= {load_signal(clip).tobytes(): speaker.name for clip in speaker.train.values()}
    signals = [
        *map(load_signal, data.speech),
        *(noise.load_train_segment() for noise in data.noises),
        *data.rooms,
    ]
    return {names.get(samples.tobytes()) for samples in signals} - {None}


@pytest.mark.parametrize(
    ("speaker_label", "speaker", "noise_label", "noise"),
    [
        ("61", "p61", "pink noise", "pink"),
        ("spk_61", "p061", "Pink-Noise", "pink_noise"),
        ("P61", "0061", "kitchen", "DKITCHEN"),
        ("abc0", "FABC0", "noise_f16", "F-16"),
    ],
)
def test_equivalent_names_are_held_out(write_experiment, speaker_label, speaker, noise_label, noise):
    planned = create_plan(
        *write_experiment([{"speaker": speaker_label, "noise": noise_label}], [speaker], [noise])
    )
    assert get_training_names(planned) == {*OTHER_SPEAKERS, *OTHER_NOISES}
    assert planned.system_metadata["net"].knows == ()
    notes = " ".join(planned.notes)
    assert f"{speaker_label} ({speaker})" in notes
    assert f"{noise_label} ({noise})" in notes


def test_every_name_that_matches_a_label_is_held_out(write_experiment):
    speakers, noises = ["F1", "M1", "s01"], ["pink", "pink noise", "DPINK"]
    planned = create_plan(*write_experiment([{"speaker": "1", "noise": "pink"}], speakers, noises))
    assert get_training_names(planned) == {*OTHER_SPEAKERS, *OTHER_NOISES}


def test_names_that_share_only_a_number_are_distinct(write_experiment):
    planned = create_plan(*write_experiment([{"speaker": "F1", "noise": "buccaneer1"}], ["F1", "M1"]))
    assert {"F1", "M1", "factory1"} & get_training_names(planned) == {"M1", "factory1"}
    assert planned.system_metadata["net"].knows == ("perhaps noise",)


@pytest.mark.parametrize("labels", [{"room": "Lecture_Hall"}, {"room": "lecture hall", "fold": "dev"}])
def test_a_room_is_held_out_by_its_label(write_experiment, labels):
    overrides = write_experiment([labels | {"speaker": "p61", "noise": "pink"}], rooms=["lecture hall"])
    assert get_training_names(create_plan(*overrides)) & {"lecture hall", *OTHER_ROOMS} == set(OTHER_ROOMS)


@pytest.mark.usefixtures("ray_instance")
def test_without_a_match_no_table_says_that_the_system_knows_nothing(write_experiment):
    run = conebench.run(*write_experiment([{"speaker": "alice", "noise": "hum"}]))
    ranking = tables.build_ranking_table(run, run.get_panel())
    assert (
        dict(zip(ranking.header, ranking.rows[0], strict=True))["knows"] == "perhaps speaker, perhaps noise"
    )
    assert run.competing_systems == ["net"]
    for factor in ("speaker", "noise"):
        expected = f"No test {factor} was found by name in the training corpora, so none was held out of net"
        assert expected in (run.folder / "report.html").read_text()


def test_a_label_without_a_match_is_listed_when_others_match(write_experiment):
    planned = create_plan(
        *write_experiment([{"speaker": name, "noise": "pink"} for name in ("p61", "alice")])
    )
    assert planned.system_metadata["net"].knows == ("perhaps speaker",)
    (note,) = planned.notes
    assert "alice" in note
    assert "p61" not in note


def test_numeric_file_name_is_not_a_speaker_label(write_experiment, working_directory):
    overrides = write_experiment([{"noise": "pink"}])
    for role in ("clean", "noisy"):
        (working_directory / role / "t0x.wav").rename(working_directory / role / "061.wav")
    (working_directory / "labels.csv").write_text("file,noise\n061.wav,pink\n")
    assert create_plan(*overrides).system_metadata["net"].knows == ("perhaps speaker",)


def test_a_paired_test_speaker_is_held_out_of_the_background_corpus(write_experiment, working_directory):
    overrides = [*write_experiment([{"speaker": "77", "noise": "pink"}]), "speech.background=background"]
    write_speakers(working_directory / "background", ["p77", "p78"], first_index=10)
    planned = create_plan(*overrides)
    assert get_training_names(planned) & {"p77", "p78"} == {"p78"}
    assert planned.system_metadata["net"].knows == ()
    assert "77 (p77)" in planned.notes[0]
    (working_directory / "background/p77").rename(working_directory / "background/77")
    with pytest.raises(ConebenchError, match="holds the test speakers 77"):
        create_plan(*overrides)


def test_equivalent_names_in_the_corpora_of_a_mixed_set_are_held_out(working_directory):
    write_speakers(working_directory / "speech", ["61"])
    write_speakers(working_directory / "background", ["p61", "p62"], first_index=10)
    for seed, name in enumerate(["pink", "Pink_Noise", "rain", "train"]):
        trees.write_file(
            working_directory / f"noise/{name}.wav", generate_noise(4 * RATE, seed), subtype="FLOAT"
        )
    corpora = ["speech.root=speech", "noise.root=noise", "speech.background=background"]
    test_set = create_plan(*corpora, "+systems.mmse.enhancer=log_mmse", "only=mmse").test_set
    assert [speaker.name for speaker in test_set.splits.background] == ["p62"]
    pools = {
        noise.name: {other.name for other in test_set.list_pool_noises(noise)}
        for noise in test_set.splits.noises
    }
    assert pools["pink"] == {"rain", "train"}
    assert pools["rain"] == {"pink", "Pink_Noise", "train"}
    assert "Pink_Noise" in " ".join(test_set.notes)


@pytest.mark.parametrize(
    ("file", "expected"), [("p232_001", ["speaker"]), ("61-70968-0000", ["speaker"]), ("161-70968-0000", [])]
)
def test_trained_on_matches_equivalent_names(working_directory, file, expected):
    trees.write_file(working_directory / f"clean/{file}.wav", generate_speech(1))
    overrides = ["experiment=paired", "test_set.clean=clean", "test_set.noisy=clean"]
    overrides += [f"plugins={write_plugin_file(working_directory, PLUGINS, enhancers=['Pretrained'])}"]
    assert create_plan(*overrides, "+systems.net.enhancer=pretrained").system_metadata["net"].knows == tuple(
        expected
    )
