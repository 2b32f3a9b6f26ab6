from collections import namedtuple

import numpy as np
import pytest
import soundfile
from scipy import signal

from conebench.audio.alignment import Alignment, UnrelatedOutputError, estimate_alignment
from conebench.audio.correction import Correction, apply_correction, match_lengths
from conebench.audio.files import resample_audio
from conebench.experiment.output_notes import list_correction_notes
from conebench.interfaces import Pair, Scene
from conebench_plugins.enhancers.ideal_masks import IdealBinaryMask
from conebench_plugins.enhancers.log_mmse import LogMmse
from conebench_plugins.metrics.si_sdr import SiSdr
from tests.scenes import generate_noise, generate_speech

RATE = 16000
Shift = namedtuple("Shift", ["delay", "inverted"])
ALIGNED = Shift(0, False)
CLEAN = generate_speech(3)


def add_noise(clean, snr_db, noise=None):
    noise = generate_noise(len(clean), seed=7) if noise is None else noise - noise.mean()
    return clean + noise * clean.std() / noise.std() * 10 ** (-snr_db / 20)


def add_delay(samples, delay):
    return np.pad(samples, (delay, 0)) if delay >= 0 else samples[-delay:]


def pad_or_trim(samples, length):
    return np.pad(samples, (0, length))[:length]


def estimate_shift(output, reference=CLEAN, rate=RATE, noisy=None):
    alignment = estimate_alignment(reference=reference, output=output, rate=rate, noisy=noisy)
    return Shift(alignment.delay, bool(alignment.inverted))


def align_pair(*, reference, output, rate, delay):
    corrected = apply_correction(output, Correction(delay))
    clean, estimate = match_lengths(reference=reference, output=corrected, rate=rate, delay=delay)
    notes = list_correction_notes(Alignment(), Correction(delay), len(reference), len(output), rate)
    return clean, estimate, [note.encode() for note in notes]


def resynthesize_signal(samples, seed=0):
    """The same magnitudes under a phase of its own."""
    spectrum = signal.stft(samples, nperseg=512, noverlap=384)[2]
    phase = np.exp(2j * np.pi * np.random.default_rng(seed).random(spectrum.shape))
    return signal.istft(np.abs(spectrum) * phase, nperseg=512, noverlap=384)[1][: len(samples)]


def compute_si_sdr(output):
    clean, estimate, _ = align_pair(
        reference=CLEAN, output=output, rate=RATE, delay=estimate_shift(output).delay
    )
    return SiSdr()(Pair(clean=clean, estimate=estimate, rate=RATE))


def assert_recovered(clean, noise, generator, rate=RATE):
    output = add_noise(clean, generator.choice([0, 0, 5, 20]), noise)
    least = max(1, rate // 48000)
    for delay in (least, round(np.exp(generator.uniform(np.log(least), np.log(2 * rate)))), 2 * rate):
        assert estimate_shift(add_delay(output, delay), clean, rate) == Shift(delay, False)
        assert estimate_shift(output, add_delay(clean, delay), rate) == Shift(-delay, False)


@pytest.fixture(scope="module")
def speech(data_directory):
    return [
        soundfile.read(file)[0] for file in sorted((data_directory / "speech-train").rglob("*.flac"))[::6]
    ]


@pytest.fixture(scope="module")
def noises(data_directory):
    files = ("babble.wav", "factory1.wav", "machinegun.wav", "volvo.wav", "rain.flac")
    return [
        resample_audio(*soundfile.read(data_directory / "noise" / file, dtype="float32"), RATE)
        for file in files
    ]


@pytest.mark.parametrize("rate", [4000, 8000, 16000, 44100, 48000, 192000])
def test_any_delay_up_to_2_s_either_way_is_recovered_exactly(rate):
    generator = np.random.default_rng(rate)
    for take in range(8 if rate <= RATE else 1):
        assert_recovered(
            generate_speech(generator.uniform(1, 3), rate, take, speaker=take), None, generator, rate
        )


def test_any_delay_is_recovered_exactly_in_real_speech_and_noise(speech, noises):
    generator = np.random.default_rng(0)
    for index, utterance in enumerate(speech):
        clean = utterance[RATE // 2 :][: round(generator.uniform(0.7, 4) * RATE)]
        assert_recovered(clean, noises[index % 5][: len(clean)], generator)


@pytest.mark.parametrize("delay", [12, 320, 384, 400, 19200, 32000])
def test_corrected_delay_does_not_lower_si_sdr(delay):
    assert (
        compute_si_sdr(add_delay(add_noise(CLEAN, 11), delay))
        == compute_si_sdr(add_noise(CLEAN, 11))
        == pytest.approx(11, abs=0.1)
    )


@pytest.mark.parametrize("delay", [-32000, -384, 3, 384, 32000])
def test_a_delay_is_found_where_it_pushes_an_end_out_of_the_file(delay):
    assert estimate_shift(pad_or_trim(add_delay(add_noise(CLEAN, 0), delay), len(CLEAN))).delay == delay


@pytest.mark.parametrize("periods", [0, 1, 3, 100])
def test_a_steady_pitch_neither_hides_a_delay_nor_makes_one(periods):
    time = np.arange(2 * RATE)
    vowel = sum(np.sin(2 * np.pi * k * time / 128 + k**2) / k for k in range(1, 20)) + 0.03 * generate_noise(
        len(time)
    )
    clean = vowel * np.maximum(0, np.sin(time / 1700))
    assert estimate_shift(add_delay(add_noise(clean, 5), 128 * periods), clean) == Shift(128 * periods, False)


@pytest.mark.parametrize("apply", [signal.sosfilt, signal.sosfiltfilt])
@pytest.mark.parametrize(
    "sections",
    [
        signal.butter(8, 1000, fs=RATE, output="sos"),
        signal.butter(2, 3000, fs=RATE, output="sos"),
        signal.butter(4, 300, "high", fs=RATE, output="sos"),
        signal.bessel(4, 2000, fs=RATE, output="sos"),
        signal.ellip(6, 1, 60, [300, 3400], "band", fs=RATE, output="sos"),
        signal.tf2sos([1, -0.97], [1, 0]),
    ],
)
def test_a_filter_with_no_latency_is_no_delay(sections, apply):
    assert estimate_shift(apply(sections, add_noise(CLEAN, 20))) == ALIGNED


def test_a_linear_phase_filters_latency_is_a_delay():
    assert estimate_shift(np.convolve(add_noise(CLEAN, 20), signal.firwin(65, 0.5))) == Shift(32, False)


@pytest.mark.parametrize("enhancer", [LogMmse(), IdealBinaryMask()])
@pytest.mark.parametrize("delay", [0, 2, 384])
def test_masking_neither_hides_a_delay_nor_makes_one(enhancer, delay):
    output = enhancer(Scene(noisy=add_noise(CLEAN, 0), clean=CLEAN, rate=RATE))
    assert estimate_shift(add_delay(output, delay)) == Shift(delay, False)


@pytest.mark.parametrize("reflection", [1.5, -1.5])
def test_a_reflection_stronger_than_the_direct_sound_is_no_delay(reflection):
    early = CLEAN + reflection * add_delay(CLEAN, 300)[: len(CLEAN)]
    assert (
        estimate_shift(add_noise(CLEAN, 20), early) == estimate_shift(add_noise(early, 20), CLEAN) == ALIGNED
    )


def test_a_lag_that_changes_midway_is_not_failed():
    output = add_noise(CLEAN, 10)
    assert estimate_shift(np.r_[output[:24000], np.zeros(1600), output[24000:]]) == ALIGNED


@pytest.mark.parametrize("delay", [0, 1, 384])
def test_inverted_polarity_is_detected(delay):
    assert estimate_shift(-add_delay(add_noise(CLEAN, 5), delay)) == Shift(delay, True)


@pytest.mark.parametrize("delay", [0, 800])
def test_a_generative_outputs_delay_is_found_to_a_millisecond(delay):
    alignment = estimate_alignment(
        reference=CLEAN, output=add_delay(resynthesize_signal(add_noise(CLEAN, 20)), delay), rate=RATE
    )
    assert alignment.preserves_waveform is False
    assert alignment.delay == pytest.approx(delay, abs=16 if delay else 0)


def test_real_speech_is_distinguished_from_other_speech_and_from_noise(speech, noises):
    for index, utterance in enumerate(speech):
        clean, noise = utterance[: 3 * RATE], noises[index % 5][: min(len(utterance), 3 * RATE)]
        noisy = add_noise(clean, -20, noise)
        assert (
            estimate_shift(resynthesize_signal(clean), clean)
            == estimate_shift(add_noise(clean, -10, noise), clean)
            == ALIGNED
        )
        assert estimate_shift(noisy, clean, noisy=noisy) == ALIGNED
        for output in (speech[index - 1][: 3 * RATE], noise):
            with pytest.raises(UnrelatedOutputError, match="does not follow"):
                estimate_shift(output, clean)


def test_an_output_that_kept_only_the_noise_follows_the_noisy_input():
    noise = generate_noise(len(CLEAN))
    assert estimate_shift(add_delay(noise, 384), noisy=add_noise(CLEAN, -20, noise)) == Shift(384, False)
    with pytest.raises(UnrelatedOutputError, match="does not follow"):
        estimate_shift(noise)


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize(("true", "claimed"), [(8000, 16000), (48000, 16000), (44100, 48000), (48000, 44100)])
def test_samples_at_another_rate_than_claimed_fail(true, claimed, refit):
    clean, output = generate_speech(3, claimed), add_noise(generate_speech(3, true), 20)
    with pytest.raises(UnrelatedOutputError, match="wrong rate"):
        estimate_shift(pad_or_trim(output, len(clean)) if refit else output, clean, claimed)


@pytest.mark.parametrize(
    "output", [0 * CLEAN, 0 * CLEAN + 0.3, np.sign(generate_noise(len(CLEAN))) / 32768, CLEAN[:0]]
)
def test_a_silent_output_fails(output):
    with pytest.raises(UnrelatedOutputError, match="silent"):
        estimate_shift(output)


@pytest.mark.parametrize("scale", [2.0**15, 2.0**31])
def test_an_integer_scale_is_measured_as_a_level(scale):
    alignment = estimate_alignment(reference=CLEAN, output=CLEAN * scale, rate=RATE)
    assert alignment.level_db == pytest.approx(20 * np.log10(scale), abs=0.01)
    assert estimate_shift(add_delay(CLEAN, 5) * scale, CLEAN * scale) == Shift(5, False)


def test_quiet_output_or_quiet_reference_is_aligned():
    assert (
        estimate_shift(add_delay(CLEAN, 5) * 1e-3)
        == estimate_shift(add_delay(CLEAN, 5), CLEAN * 1e-5)
        == Shift(5, False)
    )


@pytest.mark.parametrize("length", [10, 500, 1600, 3000])
def test_very_short_output_fails_only_if_silent(length):
    assert (
        estimate_shift(generate_noise(length, 1), generate_noise(length, 2))
        == estimate_shift(generate_noise(length, 1))
        == ALIGNED
    )
    with pytest.raises(UnrelatedOutputError, match="silent"):
        estimate_shift(np.zeros(length), generate_noise(length))


def test_silent_reference_does_not_fail_the_output():
    assert estimate_shift(CLEAN, 0 * CLEAN) == estimate_shift(0 * CLEAN, 0 * CLEAN) == ALIGNED


def test_one_sentence_in_ten_minutes_of_silence_shows_its_delay():
    clean = np.pad(CLEAN, (400 * RATE, 200 * RATE))
    assert estimate_shift(add_delay(clean, 31000), clean) == Shift(31000, False)


def test_long_output_that_ends_early_is_aligned():
    clean = np.concatenate([(1 + take) * generate_speech(10, take=take) for take in range(5)])
    assert estimate_shift(add_delay(clean[: 12 * RATE], 384), clean) == Shift(384, False)


def test_an_aligned_pair_is_returned_untouched():
    output = add_noise(CLEAN, 5)
    clean, estimate, notes = align_pair(reference=CLEAN, output=output, rate=RATE, delay=0)
    assert (clean is CLEAN, np.shares_memory(estimate, output), notes) == (True, True, [])


@pytest.mark.parametrize(
    ("head", "tail", "kept", "notes"),
    [
        (384, 0, slice(None), []),
        (0, -237, slice(-237), ["up to 100 ms missing at the output's end was cut from both signals"]),
        (0, -1600, slice(-1600), ["up to 100 ms missing at the output's end was cut from both signals"]),
        (0, -1601, slice(None), ["over 100 ms missing at the output's end was scored as silence"]),
        (0, -9600, slice(None), ["over 100 ms missing at the output's end was scored as silence"]),
        (-1601, 0, slice(None), ["over 100 ms missing at the output's start was scored as silence"]),
        (
            -12,
            50,
            slice(12, None),
            [
                "up to 100 ms missing at the output's start was cut from both signals",
                "output past the reference's end was dropped",
            ],
        ),
    ],
)
def test_short_missing_end_is_cut_and_long_one_is_padded(head, tail, kept, notes):
    reference = np.arange(1.0, 48001)
    output = add_delay(pad_or_trim(reference, 48000 + tail), head)
    clean, estimate, actual_notes = align_pair(reference=reference, output=output, rate=RATE, delay=head)
    np.testing.assert_array_equal(clean, reference[kept])
    np.testing.assert_array_equal(estimate, np.where(np.isin(clean, output), clean, 0))
    assert actual_notes == notes


@pytest.mark.parametrize("delay", [-900, 900])
def test_an_output_wholly_outside_the_reference_is_silence(delay):
    clean, estimate, _ = align_pair(reference=np.ones(800), output=np.ones(800), rate=RATE, delay=delay)
    assert (clean.tolist(), estimate.tolist()) == ([1] * 800, [0] * 800)
