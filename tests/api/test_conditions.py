"""Rooms and degradations, from the config to the tables."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from scipy import signal

import conebench
from conebench.audio.rooms import measure_rt60
from conebench.errors import ConebenchError
from tests.plans import compute_audio_digest, get_training_data
from tests.runs import SMALL_OVERRIDES, create_plan, load_signal, write_plugin_file
from tests.scenes import generate_noise, measure_snr
from tests.trees import write_file

CORPORA = ["speech.root=<synthetic>", "noise.root=<synthetic>", *SMALL_OVERRIDES]
MMSE = ["+systems.mmse.enhancer=log_mmse", "only=mmse"]


def generate_impulse_response(seed, rate=16000):
    """After a silence: a direct sound, a reflection 30 ms later that is louder, and a tail."""
    samples = 0.02 * generate_noise(rate // 2, seed) * np.exp(-np.arange(rate // 2) / (0.07 * rate))
    samples[[0, round(0.03 * rate) + seed]] = 0.5, 0.9
    return np.pad(samples, (100 + seed, 0))


@pytest.fixture
def rooms(working_directory):
    for seed in range(3):
        write_file(
            working_directory / f"rooms/room{seed}.wav", generate_impulse_response(seed), subtype="FLOAT"
        )
    return f"rooms.root={working_directory / 'rooms'}"


def compute_trial_digests(*overrides):
    trials = create_plan(*SMALL_OVERRIDES, *MMSE, *overrides).trials
    return {trial.name: (compute_audio_digest(trial), trial.seed) for trial in trials}


def test_the_reference_is_the_early_speech_and_the_snr_is_that_of_the_reverberant_speech(rooms):
    trials = create_plan(*SMALL_OVERRIDES, *MMSE, rooms).trials
    assert len(trials) == 2 * 3 * 3
    for trial in trials[:3]:
        seed, dry = int(trial.labels["room"][-1]), load_signal(trial.speech)
        impulse_response = generate_impulse_response(seed)[100 + seed :]
        impulse_response = impulse_response / np.linalg.norm(impulse_response[:800])
        early, reverberant = (
            signal.fftconvolve(dry, part)[: len(dry)] for part in (impulse_response[:800], impulse_response)
        )
        assert load_signal(trial.clean) == pytest.approx(early, abs=1e-5)
        assert measure_snr(reverberant, load_signal(trial.noisy)) == pytest.approx(5, abs=0.01)


def test_in_real_rooms_a_delay_is_removed_but_not_a_reflection(data_directory, working_directory):
    """`dry` removes the room perfectly, so in some rooms only its other trials reveal its delay."""
    shutil.copytree(data_directory / "speech/61", working_directory / "speech/61")
    corpora = (
        "speech.root=speech",
        f"noise.root={data_directory / 'noise'}",
        "noise.test=pink",
        f"rooms.root={data_directory / 'rooms'}",
    )
    dry = load_signal(create_plan(*corpora, *MMSE).trials[0].speech)
    output_directory = conebench.mix(*corpora, "output=set")
    for path in (output_directory / "noisy").iterdir():
        for name, samples in (("dry", dry), ("mixture", soundfile.read(path)[0])):
            write_file(working_directory / name / path.name, samples, subtype="FLOAT")
            write_file(
                working_directory / f"late_{name}" / path.name, np.pad(samples, (384, 0)), subtype="FLOAT"
            )
    systems = [f"+systems.{name}.outputs={name}" for name in ("dry", "mixture", "late_dry", "late_mixture")]
    paired = "experiment=paired", "test_set.clean=set/clean", "test_set.labels=set/labels.csv"
    run = conebench.run(*paired, *systems, "metrics=[si_sdr]", "mlflow.enabled=false", "ray.workers=0")
    assert run.scores.room.nunique() == 9
    delays = run.scores.groupby("system").delay.agg(set).to_dict()
    assert delays == {"dry": {0}, "mixture": {0}, "late_dry": {384}, "late_mixture": {384}}


def test_adding_a_condition_changes_no_other_trial(rooms, working_directory):
    plain = compute_trial_digests()
    one = compute_trial_digests("degradations={none:[],lost:[packet_loss]}")
    two = compute_trial_digests("degradations={first:[clip,packet_loss],none:[],lost:packet_loss}")
    uncrossed = compute_trial_digests(
        "degradations={none:[],lost:[packet_loss]}", rooms, "rooms.crossed=false"
    )
    assert plain.items() < one.items() < two.items()
    assert one.items() < uncrossed.items()
    assert len({digest for digest, _ in two.values()}) == 3 * len(plain)
    three_rooms = compute_trial_digests(rooms)
    write_file(working_directory / "rooms/another.wav", generate_impulse_response(7))
    assert uncrossed.items() - one.items() < three_rooms.items() < compute_trial_digests(rooms).items()


def test_a_degradation_keeps_the_reference_and_mix_writes_its_label(rooms, working_directory):
    chains = "degradations={none:[],mp3:[{name:codec,format:mp3}]}"
    labels = pd.read_csv(conebench.mix(*SMALL_OVERRIDES, rooms, chains, "output=set") / "labels.csv")
    assert labels.groupby(["room", "degradation"]).size().tolist() == [6] * 6
    for role, is_equal in (("clean", True), ("noisy", False)):
        first, second = (
            soundfile.read(working_directory / "set" / role / name)[0] for name in labels.file[:2]
        )
        assert np.array_equal(first, second) == is_equal


def test_an_utterance_that_mix_wrote_in_several_rooms_counts_once(rooms, working_directory):
    conebench.mix(*SMALL_OVERRIDES, rooms, "output=set")
    test_set = ["test_set.clean=set/clean", "test_set.labels=set/labels.csv", "+systems.a.outputs=set/noisy"]
    run = conebench.run("experiment=paired", *test_set, "metrics=[si_sdr]", "mlflow.enabled=false")
    assert (len(run.trials), run.trials.reference.nunique()) == (18, 2)


def test_simulated_rooms_have_the_requested_rt60_and_are_not_a_random_factor():
    pytest.importorskip("pyroomacoustics")
    experiment_plan = create_plan(*SMALL_OVERRIDES, *MMSE, "rooms.rt60=[0,0.3,0.8]")
    recorded = {name: room.rt60 for name, room in experiment_plan.data_sources["rooms"].rooms.items()}
    assert recorded == pytest.approx({"rt60 0 s": 0, "rt60 0.3 s": 0.3, "rt60 0.8 s": 0.8}, rel=0.03)
    assert "room" not in experiment_plan.test_set.factors
    assert compute_audio_digest(experiment_plan.trials[0]) == compute_audio_digest(
        create_plan(*SMALL_OVERRIDES, *MMSE).trials[0]
    )


def test_the_rt60_of_an_exponential_decay():
    assert measure_rt60(10 ** (-3 * np.arange(16000) / 8000), 16000) == pytest.approx(0.5, rel=1e-3)


def test_a_second_channel_is_ignored_and_a_silent_response_is_rejected(rooms, working_directory):
    mono = compute_trial_digests(rooms)
    write_file(
        working_directory / "rooms/room1.wav",
        np.column_stack([generate_impulse_response(1), np.roll(generate_impulse_response(1), 5)]),
        subtype="FLOAT",
    )
    assert compute_trial_digests(rooms) == mono
    write_file(working_directory / "rooms/empty.wav", np.zeros(999))
    with pytest.raises(ConebenchError, match=r"empty\.wav is silent"):
        compute_trial_digests(rooms)


def test_a_fit_does_not_train_on_its_test_room(rooms, working_directory):
    pytest.importorskip("torch")
    overrides = (
        *SMALL_OVERRIDES,
        "speech.options.speakers=3",
        "+systems.net.enhancer=mask_net",
        "only=net",
        rooms,
    )
    experiment_plan = create_plan(*overrides)
    assert len(experiment_plan.fits["fits"]) == 9
    for trial in experiment_plan.trials:
        training_responses = get_training_data(experiment_plan, trial).rooms
        assert len(training_responses) == 2
        assert not any(
            np.array_equal(training_response, trial.noisy.response.samples)
            for training_response in training_responses
        )
    write_file(
        working_directory / "rooms/copy.flac",
        0.5 * soxr.resample(generate_impulse_response(0), 16000, 44100),
        44100,
    )
    with pytest.raises(ConebenchError, match="rooms copy and room0 have the same response"):
        create_plan(*overrides)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("scene.noisy[1:]", "returned 15,999 samples for 16,000"),
        ("1 / 0", "degradation odd failed on .*ZeroDivisionError"),
        (
            "scene.noisy * np.random.default_rng().random()",
            r"degradation odd is not deterministic.*scene\.seed",
        ),
    ],
)
def test_the_error_names_a_faulty_third_party_degradation(working_directory, call, message):
    plugin = write_plugin_file(
        working_directory, f"class Odd:\n  def __call__(self, scene): return {call}", degradations=["Odd"]
    )
    with pytest.raises(ConebenchError, match=message):
        conebench.mix(*SMALL_OVERRIDES, f"plugins={plugin}", "degradations={odd:odd}", "output=set")


def test_robustness_reports_the_degradation_that_breaks_a_system(rooms, working_directory):
    def enhance_sensitive_to_loss(noisy, rate):
        """Removes the top of the band, and adds noise wherever packets are lost."""
        output = signal.sosfiltfilt(signal.butter(4, 3000, fs=rate, output="sos"), noisy)
        return output + (noisy == 0) * 3 * noisy.std() * generate_noise(len(noisy))

    overrides = *CORPORA, "speech.options.speakers=5", "noise.test=hiss1", "metrics=[si_sdr]", rooms
    run = conebench.evaluate(
        {"fragile": enhance_sensitive_to_loss}, "experiment=robustness", *overrides, "ray.workers=0"
    )
    table = run.robustness().set_index("degradation")
    assert list(table.index) == ["none", "clip", "bandwidth", "codec", "packet_loss", "reverb"]
    assert table.harm.to_dict() == {name: name == "packet_loss" for name in table.index}
    assert table.breaks["packet_loss"]
    assert "breaks under packet_loss" in run.finding()
    assert "does harm to si_sdr under packet_loss" in run.finding()
    assert "by degradation" in (run.folder / "report.html").read_text()
