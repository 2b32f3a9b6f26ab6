import numpy as np
import pytest

from conebench.audio.files import resample_audio
from conebench.audio.mixing import mix_at_snr, pick_segment_offset
from conebench.audio.p56 import measure_active_power
from conebench.errors import ConebenchError
from conebench_plugins.corpora.synthesis import RATE, synthesize_speech

CLEAN = synthesize_speech(0, 0, 0, 2 * RATE)
NOISE = np.random.default_rng(0).standard_normal(len(CLEAN), np.float32)


def convert_to_db(power):
    return 10 * np.log10(power)


def generate_tone(seconds, rate=RATE):
    return 0.1 * np.sin(2 * np.pi * 1000 * np.arange(round(seconds * rate)) / rate)


@pytest.mark.parametrize("level", ["power", "p56"])
@pytest.mark.parametrize("snr_db", [-20, 10, 60])
@pytest.mark.parametrize(("speech_gain", "noise_gain"), [(1, 1), (1e-4, 3e4), (3e4, 1e-6)])
def test_the_snr_is_exact_at_any_levels(level, snr_db, speech_gain, noise_gain):
    clean = CLEAN * speech_gain
    noisy = mix_at_snr(clean=clean, noise=NOISE * noise_gain, snr_db=snr_db, rate=RATE, level=level)
    added = noisy.astype(float) - clean
    power = measure_active_power(clean - clean.mean(), RATE) if level == "p56" else np.var(clean, dtype=float)
    assert noisy.dtype == np.float32
    assert convert_to_db(power / np.mean(added**2)) == pytest.approx(snr_db, abs=0.001)
    assert np.corrcoef(added, NOISE)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("level", ["power", "p56"])
@pytest.mark.parametrize(("in_speech", "in_noise"), [(0, 3.3), (0.2, 0), (-0.2, 100)])
def test_a_dc_offset_counts_as_neither_noise_nor_speech(level, in_speech, in_noise):
    plain = mix_at_snr(clean=CLEAN, noise=NOISE, snr_db=10, rate=RATE, level=level)
    noisy = mix_at_snr(clean=CLEAN + in_speech, noise=NOISE + in_noise, snr_db=10, rate=RATE, level=level)
    np.testing.assert_allclose(noisy - in_speech, plain, atol=1e-6)
    if level == "power":
        assert convert_to_db(np.var(CLEAN) / np.var(noisy - CLEAN)) == pytest.approx(10, abs=0.001)


def test_an_offset_alone_is_silence():
    with pytest.raises(ConebenchError, match="speech is silent"):
        mix_at_snr(clean=0 * CLEAN + 0.1, noise=NOISE, snr_db=0, rate=RATE)


def test_silence_has_no_snr():
    with pytest.raises(ConebenchError, match="speech is silent"):
        mix_at_snr(clean=0 * CLEAN, noise=NOISE, snr_db=0, rate=RATE)
    with pytest.raises(ConebenchError, match="noise is silent"):
        mix_at_snr(clean=CLEAN, noise=0 * NOISE, snr_db=0, rate=RATE)


def test_segment_offsets_are_seeded_and_cover_the_noise():
    offsets = [pick_segment_offset(NOISE[:1003], 1000, seed) for seed in range(40)]
    assert offsets == [pick_segment_offset(NOISE[:1003], 1000, seed) for seed in range(40)]
    assert set(offsets) == {0, 1, 2, 3}


@pytest.mark.parametrize("offset", [0, 1 / 128])
@pytest.mark.parametrize("sound_index", [0, 100, 299])
def test_digital_silence_is_avoided_however_rare_the_sound(sound_index, offset):
    noise = np.full((300, 1000), offset, np.float32)
    noise[sound_index] = NOISE[:1000]
    for seed in range(10):
        assert abs(pick_segment_offset(noise.ravel(), 1000, seed) - 1000 * sound_index) < 750


def test_resampled_silence_is_still_silence():
    noise = resample_audio(np.concatenate([0.1 * NOISE[:9990], np.zeros(100000, np.float32)]), 19980, RATE)
    assert max(pick_segment_offset(noise, 2000, seed) for seed in range(50)) < 7300


def test_noise_that_is_too_short_or_silent_is_rejected():
    with pytest.raises(ConebenchError, match="too short"):
        pick_segment_offset(NOISE[:999], 1000, 0)
    with pytest.raises(ConebenchError, match="digital silence"):
        pick_segment_offset(np.where(np.arange(len(NOISE)) % 4000 < 100, NOISE, 0), 4000, 0)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_steady_tone_is_active_throughout(rate):
    assert convert_to_db(measure_active_power(generate_tone(10, rate), rate)) == pytest.approx(
        convert_to_db(0.005), abs=0.02
    )


def test_a_burst_is_active_until_its_envelope_has_fallen_and_the_hangover_passed():
    from scipy.optimize import brentq

    def compute_crossing_time(share):
        """When the two smoothers' step response, 1 - (1 + t/T) exp(-t/T), reaches `share`."""
        return 0.03 * brentq(lambda t: 1 - (1 + t) * np.exp(-t) - share, 0, 50)

    def compute_energy_error(power):
        threshold = np.sqrt(power) * 10 ** (-15.9 / 20)
        return power * (1 - compute_crossing_time(threshold) + compute_crossing_time(1 - threshold) + 0.2) - 1

    burst = np.concatenate([np.zeros(RATE), np.resize([1.0, -1.0], RATE), np.zeros(5 * RATE)])
    assert convert_to_db(measure_active_power(burst, RATE)) == pytest.approx(
        convert_to_db(brentq(compute_energy_error, 0.1, 1)), abs=0.01
    )


def test_the_active_level_follows_the_standard_sample_by_sample():
    samples = np.concatenate([CLEAN[:RATE], np.zeros(RATE // 2), 0.2 * CLEAN[RATE:]])[::2].astype(float)
    decay, hangover = np.exp(-1 / (8000 * 0.03)), 1600
    thresholds = 2.0 ** np.arange(-15, 0)
    active, inactive_counts, first, second = np.zeros(15), np.full(15, hangover), 0, 0
    for sample in samples:
        first = decay * first + (1 - decay) * abs(sample)
        second = decay * second + (1 - decay) * first
        inactive_counts = np.where(second >= thresholds, 0, inactive_counts + 1)
        active += inactive_counts <= hangover
    levels = convert_to_db(samples @ samples / active[active > 0])
    margins = levels - 2 * convert_to_db(thresholds[active > 0])
    expected = np.interp(15.9, margins[::-1], levels[::-1])
    assert convert_to_db(measure_active_power(samples, 8000)) == pytest.approx(expected, abs=1e-6)


def test_the_active_level_ignores_pauses_and_follows_gain():
    padded = np.pad(CLEAN, RATE)
    level = convert_to_db(measure_active_power(padded, RATE))
    assert convert_to_db(measure_active_power(np.pad(padded, 5 * RATE), RATE)) == pytest.approx(
        level, abs=1e-6
    )
    assert convert_to_db(measure_active_power(1e-5 * padded, RATE)) == pytest.approx(level - 100, abs=0.02)


def test_a_click_has_no_active_level():
    with pytest.raises(ConebenchError, match="impulsive"):
        measure_active_power(np.pad([1.0], RATE), RATE)
