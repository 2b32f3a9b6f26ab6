import io
from itertools import combinations

import numpy as np
import pytest
import soundfile
import soxr

from conebench.data.clips import resample_signal
from conebench.data.copies import find_copies
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Step
from conebench_plugins.corpora import synthesis

RATE = 16000


def find_copy_pairs(recordings, rate=RATE):
    steps = [
        Step(str(index), resample_signal, (samples, rate, rate)) for index, samples in enumerate(recordings)
    ]
    return find_copies(Scheduler(), [(step, rate) for step in steps])


def generate_utterance(take, seconds=3, speaker=0):
    return synthesis.synthesize_speech(0, speaker, take, round(seconds * RATE))


def generate_white_noise(seed, seconds=6):
    return 0.05 * np.random.default_rng(seed).standard_normal(round(seconds * RATE))


def generate_pink_noise(seed):
    spectrum = np.fft.rfft(generate_white_noise(seed))
    return 30 * np.fft.irfft(spectrum / np.sqrt(10 + np.arange(len(spectrum))))


def apply_codec(samples, rate, kind, subtype):
    file = io.BytesIO()
    soundfile.write(file, soxr.resample(samples, RATE, rate), rate, subtype, format=kind)
    file.seek(0)
    return soxr.resample(soundfile.read(file)[0], rate, RATE)


def read_samples(path):
    samples, rate = soundfile.read(path, always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


SOUNDS = {
    "speech": lambda seed: generate_utterance(seed, 5),
    "white": generate_white_noise,
    "pink": generate_pink_noise,
    "engine": lambda seed: synthesis.synthesize_noise(seed, "engine", 0, 6 * RATE),
}
CHANGES = {
    "level, polarity and DC": lambda x: 0.2 - 0.01 * x,
    "padded": lambda x: np.pad(x, (20011, 9000)),
    "excerpt": lambda x: x[17777:][: 2 * RATE],
    "overlap": lambda x: np.r_[x[-2 * RATE :], x[::-1]],
    "8 kHz, 8 bits": lambda x: apply_codec(x, 8000, "WAV", "PCM_U8"),
    "mu-law": lambda x: apply_codec(x, 8000, "WAV", "ULAW"),
    "MP3": lambda x: apply_codec(x, 22050, "MP3", "MPEG_LAYER_III"),
    "Vorbis": lambda x: apply_codec(x, 44100, "OGG", "VORBIS"),
    "Opus": lambda x: apply_codec(x, 48000, "OGG", "OPUS"),
    "filtered": lambda x: np.convolve(x, [1, -0.5, 0.2]),
    "noisy": lambda x: x + 6 * x.std() * generate_white_noise(99)[: len(x)],
    "19,980 Hz taken for 20 kHz": lambda x: soxr.resample(x, 20000, 19980),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("sound", SOUNDS)
def test_a_copy_is_found_among_others_of_its_kind(sound, change):
    recordings = [SOUNDS[sound](seed) for seed in range(3)]
    assert find_copy_pairs([*recordings, CHANGES[change](recordings[1][53:])]) == [(1, 3)]


@pytest.mark.parametrize("rate", [8000, 19980, 48000])
def test_copies_are_found_at_any_rate(rate):
    recordings = [generate_utterance(0)[777:], generate_utterance(1), generate_utterance(0)]
    assert find_copy_pairs([soxr.resample(samples, RATE, rate) for samples in recordings], rate) == [(0, 2)]


def test_identical_and_normalised_copies_are_all_paired():
    raw = [generate_utterance(take, 0.6, take % 7) for take in range(120)]
    groups = [(index, index + 120, index + 240) for index in range(120)]
    expected = sorted(pair for group in groups for pair in combinations(group, 2))
    assert find_copy_pairs([*raw, *raw, *(samples / np.abs(samples).max() for samples in raw)]) == expected


def test_all_pairs_among_many_copies_are_found():
    assert find_copy_pairs([generate_utterance(0) * (1 + gain) for gain in range(20)]) == list(
        combinations(range(20), 2)
    )


def test_excerpts_match_a_long_recording_but_not_each_other():
    long = generate_white_noise(0, 300)
    excerpts = [long[start * RATE + 5 :][: 3 * RATE] for start in (0, 3, 31, 297)]
    assert find_copy_pairs([long, *excerpts]) == [(0, 1), (0, 2), (0, 3), (0, 4)]


def test_copy_of_sparse_events_is_found():
    sparse = generate_white_noise(0, 60) * np.where(np.arange(60 * RATE) % (10 * RATE) < 0.2 * RATE, 1, 0.003)
    assert find_copy_pairs([sparse, 0.5 * sparse[123:]]) == [(0, 1)]


def test_equal_recordings_are_copies_however_short_unless_silent():
    silent = [[], np.zeros(RATE), np.full(RATE, 0.1)]
    assert find_copy_pairs([[0.1, 0.2], [0.1, 0.2], *silent, *silent]) == [(0, 1)]
    assert find_copy_pairs(silent) == find_copy_pairs([generate_white_noise(0)]) == find_copy_pairs([]) == []


@pytest.mark.parametrize("floor", [1, 0.01, 0.0001])
@pytest.mark.parametrize("harmonics", [1, 5, 70])
def test_two_hums_are_not_copies(harmonics, floor):
    phase = 2 * np.pi * 50 * np.arange(6 * RATE) / RATE
    hum = sum(0.1 * np.sin(number * phase) / number for number in range(1, harmonics + 1))
    assert find_copy_pairs([hum + floor * generate_white_noise(seed) for seed in range(4)]) == []


@pytest.mark.parametrize("pause", [0, 0.02], ids=["digital silence", "pasted room tone"])
def test_a_shared_pause_is_not_a_copy(pause):
    pause = pause * generate_white_noise(0, 2)
    assert (
        find_copy_pairs(
            [
                np.r_[pause, generate_utterance(0)],
                np.r_[pause, generate_utterance(1)],
                np.r_[generate_utterance(2), pause],
            ]
        )
        == []
    )


@pytest.mark.parametrize("seconds", [0.5, 0.6, 2])
def test_the_synthetic_corpus_holds_no_copies(seconds):
    assert (
        find_copy_pairs(
            [generate_utterance(take, seconds, speaker) for speaker in range(100) for take in range(5)]
        )
        == []
    )
    noises = [(family, member) for family in synthesis.FAMILIES for member in range(17)]
    assert (
        find_copy_pairs([synthesis.synthesize_noise(0, *noise, round(seconds * RATE)) for noise in noises])
        == []
    )


def test_real_recordings_are_not_copies(data_directory):
    for patterns in (["speech*/*/*.flac", "voicebank/clean/*.wav"], ["noise/*"]):
        recordings = [
            read_samples(path) for pattern in patterns for path in sorted(data_directory.glob(pattern))
        ]
        assert find_copy_pairs([*recordings, -recordings[3][100:]]) == [(3, len(recordings))]


def test_mp3_copy_of_a_real_noise_is_found(data_directory):
    noises = [read_samples(path)[: 10 * RATE] for path in sorted(data_directory.glob("noise/*"))]
    coded = [apply_codec(0.5 * noise, RATE, "MP3", "MPEG_LAYER_III") for noise in noises]
    assert find_copy_pairs(noises + coded) == [(index, index + len(noises)) for index in range(len(noises))]
