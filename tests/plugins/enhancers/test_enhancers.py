import numpy as np
import pytest
import soundfile
from scipy.special import exp1

from conebench import contract, enhance
from conebench.audio.files import resample_audio
from conebench.errors import ConebenchError
from conebench.interfaces import Scene
from conebench.registry import Registry
from conebench_plugins.enhancers import shipped
from conebench_plugins.enhancers.frames import build_interpolation_matrix, build_pooling_matrix, create_stft
from conebench_plugins.enhancers.log_mmse import compute_lsa_gain, track_noise
from conebench_plugins.enhancers.separation import (
    SemiSupervisedNmf,
    compute_moving_average,
    create_analysis,
    pool_atoms,
)
from conebench_plugins.enhancers.silence import detect_near_silence
from tests.scenes import generate_mixture, generate_noise, generate_speech, measure_snr

NON_ORACLE_CASES = [
    ("log_mmse", {}),
    ("adaptive_nmf", {}),
    ("adaptive_nmf", {"gain": "classical"}),
    ("adaptive_nmf_generic", {}),
    ("adaptive_nmf_generic", {"gain": "classical"}),
]
ALL_CASES = [*NON_ORACLE_CASES, ("ideal_ratio_mask", {}), ("ideal_binary_mask", {})]


@pytest.fixture(scope="module")
def run_enhancer():
    registry, dictionaries = Registry(), {}

    def run_plugin(name, options, noisy, clean, rate=16000):
        if rate not in dictionaries:
            dictionaries[rate] = create_analysis(rate).learn(
                [generate_speech(3, rate, take) for take in (1, 2, 3)], 0
            )
        scene = Scene(noisy=noisy, rate=rate, clean=clean, speech=dictionaries[rate])
        return contract.call_enhancer(registry.find("enhancer", name).create(**options), scene)

    return run_plugin


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100])
@pytest.mark.parametrize(("name", "options"), ALL_CASES)
def test_white_noise_is_reduced(run_enhancer, name, options, rate):
    clean, noisy = generate_mixture(rate=rate)
    assert measure_snr(clean, run_enhancer(name, options, noisy, clean, rate)) > 5


@pytest.mark.parametrize("scale", [1e-9, 32768])
@pytest.mark.parametrize(("name", "options"), ALL_CASES)
def test_the_output_scales_with_the_input_level(run_enhancer, name, options, scale):
    clean, noisy = generate_mixture(2)
    scaled = run_enhancer(name, options, noisy * scale, clean * scale) / scale
    assert measure_snr(run_enhancer(name, options, noisy, clean), scaled) > 60


@pytest.mark.parametrize("length", [1, 5, 300, 8000])
@pytest.mark.parametrize(("name", "options"), ALL_CASES)
def test_silent_and_very_short_inputs(run_enhancer, name, options, length):
    silence = np.zeros(length, np.float32)
    with np.errstate(all="raise", under="ignore"):
        assert not run_enhancer(name, options, silence, silence).any()
        assert len(run_enhancer(name, options, generate_noise(length), generate_noise(length, 1))) == length


@pytest.mark.parametrize(("name", "options"), NON_ORACLE_CASES)
def test_digital_silence_does_not_bias_the_noise_estimate(run_enhancer, name, options):
    clean, noisy = (np.pad(signal, 32000) for signal in generate_mixture())
    assert measure_snr(clean, run_enhancer(name, options, noisy, None)) > 5


def generate_faint_noise(reference, seconds, attenuation_db):
    return (
        generate_noise(round(seconds * 16000), 7) * reference.std() * np.float32(10 ** (-attenuation_db / 20))
    )


def find_silent_samples(samples):
    stft = create_stft(16000)
    return np.flatnonzero(detect_near_silence(samples, np.abs(stft.forward(samples)), stft.hop))


@pytest.mark.parametrize(
    ("insert_index", "seconds", "attenuation_db"),
    [(0, 2, 60), (0, 2.01, 40), (24000, 1, 90), (48000, 6, 50), (0, 0.5, 70)],
)
@pytest.mark.parametrize(("name", "options"), NON_ORACLE_CASES)
def test_near_silence_does_not_bias_the_noise_estimate(
    run_enhancer, name, options, insert_index, seconds, attenuation_db
):
    clean, noisy = generate_mixture(snr_db=5)
    quiet = generate_faint_noise(noisy, seconds, attenuation_db)
    output = run_enhancer(name, options, np.insert(noisy, insert_index, quiet), None)
    expected = measure_snr(clean, run_enhancer(name, options, noisy, None))
    assert measure_snr(np.insert(clean, insert_index, 0 * quiet), output) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("name", ["log_mmse", "adaptive_nmf_generic"])
def test_near_silence_across_blocks(name):
    clean, noisy = generate_mixture(8, snr_db=5)
    quiet = generate_faint_noise(noisy, 15, 60)
    output = enhance(np.concatenate([quiet, noisy]), 16000, name)[len(quiet) :]
    assert measure_snr(clean, output) > measure_snr(clean, enhance(noisy, 16000, name)) - 1


@pytest.mark.parametrize("rate", [8000, 44100])
def test_near_silence_boundaries_are_sample_accurate(run_enhancer, rate):
    noisy = generate_mixture(rate=rate)[1]
    lead, tail = (
        np.append(np.zeros(rate // 2), generate_faint_noise(noisy, rate / 16000, 50)),
        generate_faint_noise(noisy, rate / 8000, 55),
    )
    output = run_enhancer("log_mmse", {}, np.concatenate([lead, noisy, tail], dtype=np.float32), None, rate)
    np.testing.assert_array_equal(
        output[len(lead) : -len(tail)], run_enhancer("log_mmse", {}, noisy, None, rate)
    )


def test_a_quiet_talker_is_enhanced_and_not_muted(run_enhancer):
    clean, noisy = generate_mixture(snr_db=5)
    output = run_enhancer("log_mmse", {}, np.concatenate([noisy / 1000, noisy]), None)
    assert measure_snr(clean, 1000 * output[: len(clean)]) > 9


def test_pauses_in_recorded_speech_are_not_detected_as_near_silence(data_directory):
    gunfire, rate = soundfile.read(data_directory / "noise/machinegun.wav", dtype="float32")
    gunfire = resample_audio(gunfire, rate, 16000)
    for path in sorted((data_directory / "speech-train").rglob("*.flac"))[::4]:
        clean = soundfile.read(path, 80000, dtype="float32")[0]
        noise = gunfire[: len(clean)] * clean.std() / gunfire.std()
        cases = [
            clean,
            clean + noise,
            clean + noise / 10,
            clean + generate_faint_noise(clean, 5, 40)[: len(clean)],
        ]
        for samples in cases:
            assert not len(find_silent_samples(samples)), path


def test_pauses_zeroed_by_a_noise_gate_are_rarely_detected_as_near_silence(data_directory):
    has_detection = []
    for path in (data_directory / "speech-train").rglob("*.flac"):
        clean = soundfile.read(path, 80000, dtype="float32")[0]
        loud = np.convolve(clean**2, np.ones(800) / 800, "same") > 1e-3 * clean.var()
        has_detection.append(len(find_silent_samples(clean * loud)) > 0)
    assert np.mean(has_detection) < 0.05


def test_the_shipped_enhancers_declare_their_training_speakers(data_directory):
    speakers = {path.name for path in (data_directory / "speech-train").iterdir() if path.is_dir()}
    speakers -= {"32", "460", "3526", "7312"}  # Held out for validation.
    for name, options in NON_ORACLE_CASES[1:]:
        declared = Registry().find("enhancer", name).create(**options).trained_on
        expected = {} if name == "adaptive_nmf" and options else {"librispeech": speakers}
        assert {corpus: set(ids) for corpus, ids in declared.items()} == expected


@pytest.mark.parametrize(
    ("name", "options", "gain"),
    [
        ("ideal_ratio_mask", {}, 0.8),
        ("ideal_ratio_mask", {"exponent": 1}, 0.64),
        ("ideal_binary_mask", {"threshold_db": 2}, 1),
        ("ideal_binary_mask", {"threshold_db": 3}, 0),
    ],
)
def test_ideal_masks_at_a_known_ratio(run_enhancer, name, options, gain):
    """Speech and noise have a ratio of 4 to 3 in every bin, which is 2.5 dB."""
    signal = generate_noise(4000)
    np.testing.assert_allclose(
        run_enhancer(name, options, 7 * signal, 4 * signal), gain * 7 * signal, atol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("log_mmse", {"smoothing": 1}),
        ("ideal_ratio_mask", {"exponent": 0}),
        ("adaptive_nmf", {"gain": "wiener"}),
        ("adaptive_nmf_generic", {"floor_db": 3}),
    ],
)
def test_invalid_options_are_rejected(name, options):
    with pytest.raises(ConebenchError, match=next(iter(options))):
        Registry().find("enhancer", name).create(**options)


def test_the_gain_matches_the_ephraim_malah_formula():
    gamma = np.geomspace(1.01, 1000, 200, dtype=np.float32)[:, None]
    prior = np.maximum(gamma - 1, 0.1)
    wiener = prior / (1 + prior)
    expected = np.minimum(wiener * np.exp(exp1(wiener * gamma) / 2), 1)
    np.testing.assert_allclose(compute_lsa_gain(gamma, np.ones_like(gamma), 0, -10), expected, rtol=5e-3)


def test_the_tracker_follows_a_step_and_ignores_a_burst():
    power = np.random.default_rng(0).exponential(size=(200, 1500)).astype(np.float32)
    power[:, 300:330] *= 1000
    power[:, 700:] *= 10
    tracked_db = 10 * np.log10(np.median(track_noise(power), axis=0))
    np.testing.assert_allclose(tracked_db[[0, 329, 699, 1100]], [0, 0, 0, 10], atol=1.6)


@pytest.mark.parametrize(("rate", "bins"), [(8000, 129), (16000, 257), (48000, 769)])
def test_bands_keep_a_flat_spectrum_flat(rate, bins):
    np.testing.assert_allclose(
        build_interpolation_matrix(rate, bins) @ build_pooling_matrix(rate, bins) @ np.ones(bins),
        1,
        rtol=1e-5,
    )


def test_the_moving_average_matches_a_loop():
    rows = generate_noise(40).reshape(2, 20)
    expected = [[row[max(0, t - 2) : t + 3].mean() for t in range(20)] for row in rows]
    np.testing.assert_allclose(compute_moving_average(rows, 5), expected, atol=1e-6)


def test_separation_recovers_the_noise_spectrum():
    clean, noisy = generate_mixture(snr_db=5)
    stft, pool = create_analysis(16000).stft, build_pooling_matrix(16000, 257)
    bands, truth = (pool @ np.abs(stft.forward(signal)) for signal in (noisy, noisy - clean))
    noise = SemiSupervisedNmf()(bands, pool_atoms(shipped.load_model().generic))[1]
    assert np.median(np.abs(np.log(noise.mean(axis=1) / truth.mean(axis=1)))) < 0.25


def test_the_shipped_data_is_small_and_declared():
    for name in ("adaptive_nmf", "adaptive_nmf_generic"):
        (path,) = Registry().find("enhancer", name).create().files
        assert path == shipped.PATH
    assert shipped.PATH.stat().st_size < 2_000_000
