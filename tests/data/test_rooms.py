"""Only impulse responses are accepted in rooms.root."""

import numpy as np
import pytest
from scipy import signal

from conebench.audio.rooms import simulate_response
from conebench.errors import ConebenchError
from conebench_plugins.corpora import synthesis
from tests.runs import SMALL_OVERRIDES, create_plan
from tests.trees import RATE, write_file

TIME = np.arange(10 * RATE) / RATE
NOISE = np.random.default_rng(0).normal(0, 0.1, len(TIME))
IMPULSE = signal.unit_impulse(len(TIME), 100)
SWEEP = signal.chirp(TIME, 20, 10, 7000, "logarithmic")
CHORD = sum(np.sin(2 * np.pi * pitch * k * TIME) / k for pitch in (220, 277, 330) for k in range(1, 6)) / 9


def generate_decay(rt60):
    return NOISE * 10 ** (-3 * TIME / rt60)


OTHER_RECORDINGS = {
    "steady_noise": NOISE,
    "short_noise": NOISE[:RATE],
    "noise_after_click": NOISE + IMPULSE,
    "noise_then_silence": NOISE * (TIME < 2),
    "speech": synthesis.synthesize_speech(0, 0, 0, 3 * RATE),
    "sweep": SWEEP,
    "sweep_in_room": signal.fftconvolve(SWEEP, generate_decay(0.5)),
    "music": CHORD * np.exp(-6 * (TIME % 0.5)),
    "decaying_chord": CHORD * np.exp(-3 * TIME),
    "repeated_responses": np.tile(generate_decay(0.4)[: 2 * RATE], 3),
}
RESPONSES = {
    "single_sample": np.ones(1),
    "anechoic": IMPULSE,
    "noisy_anechoic": IMPULSE + 0.1 * NOISE,
    "noisy_tail": generate_decay(0.5) + 0.1 * NOISE,
    "cathedral": generate_decay(9),
    "truncated_tail": generate_decay(1.5)[:2048],
    "outdoor_echo": IMPULSE + 0.7 * np.roll(IMPULSE, RATE // 2),
    "telephone_band": signal.sosfilt(
        signal.butter(4, [300, 3400], "band", fs=RATE, output="sos"), generate_decay(0.5)
    ),
    "behind_wall": signal.sosfilt(signal.butter(2, 400, fs=RATE, output="sos"), generate_decay(0.8)),
}


def list_rooms(directory):
    return {
        trial.labels["room"]
        for trial in create_plan(
            *SMALL_OVERRIDES, "+systems.a.enhancer=log_mmse", "only=a", f"rooms.root={directory}"
        ).trials
    }


def write_recordings(directory, recordings):
    for name, samples in recordings.items():
        write_file(directory / f"{name}.wav", samples, subtype="FLOAT")
    return directory


@pytest.mark.parametrize("name", OTHER_RECORDINGS)
def test_recording_that_is_not_an_impulse_response_is_rejected_by_name(working_directory, name):
    directory = write_recordings(
        working_directory / "rooms", {name: OTHER_RECORDINGS[name], "valid": IMPULSE}
    )
    with pytest.raises(ConebenchError, match=rf"{name}\.wav is not an impulse response") as caught:
        list_rooms(directory)
    assert "valid.wav" not in str(caught.value)


def test_unusual_impulse_responses_are_accepted(working_directory):
    assert list_rooms(write_recordings(working_directory / "rooms", RESPONSES)) == set(RESPONSES)


def test_simulated_responses_are_accepted(working_directory):
    pytest.importorskip("pyroomacoustics")
    responses = {f"room{seed}": simulate_response(rt60, RATE, seed) for seed, rt60 in enumerate([0.1, 0.5])}
    assert list_rooms(write_recordings(working_directory / "rooms", responses)) == set(responses)


def test_measured_responses_are_accepted(working_directory, data_directory):
    assert len(list_rooms(data_directory / "rooms")) == 9
