import tracemalloc
from functools import partial

import numpy as np
import pytest
import soundfile

from conebench.api.enhance import System, enhance, enhance_files
from conebench.api.enhance.blocks import process_in_blocks
from conebench.api.enhance.upper_band import enhance_at_full_rate
from conebench.audio.files import list_audio_files, load_audio, open_recording
from conebench.audio.mixing import mix_at_snr
from conebench.errors import ConebenchError
from conebench.interfaces import Pair
from conebench.registry import Registry
from tests import trees
from tests.runs import write_plugin_file
from tests.scenes import generate_mixture, generate_noise, generate_speech, measure_snr


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 48000])
def test_any_rate_is_enhanced(rate):
    clean, noisy = generate_mixture(2, rate)
    original = noisy.copy()
    assert measure_snr(clean, enhance(noisy, rate)) > 6
    np.testing.assert_array_equal(noisy, original)


def test_channels_are_independent():
    noisy = generate_mixture(2)[1]
    result = enhance(np.stack([noisy, 0 * noisy, -noisy / 4], axis=1), 16000)
    np.testing.assert_allclose(result, np.outer(enhance(noisy, 16000), [1, 0, -0.25]), atol=1e-5)


def test_integers_keep_their_scale():
    integers = (generate_mixture(1)[1] * 8000).astype(np.int16)
    assert measure_snr(enhance(integers / 32768, 16000) * 32768, enhance(integers, 16000)) > 60


@pytest.mark.parametrize("shape", [(0,), (1,), (7,), (7, 2)])
def test_a_few_samples_are_returned_unchanged(shape):
    noisy = generate_noise(np.prod(shape)).reshape(shape)
    np.testing.assert_array_equal(enhance(noisy, 44100), noisy)


@pytest.mark.parametrize("length", [1, 1500, 1501, 2400, 2401, 9000])
@pytest.mark.parametrize("chunk_count", [1, 13])
def test_cross_faded_blocks_reconstruct_the_signal(length, chunk_count):
    signal = generate_noise(2 * length).reshape(-1, 2)
    result = process_in_blocks(
        np.array_split(signal, chunk_count), 100, lambda blocks: (2 * block for block in blocks)
    )
    np.testing.assert_allclose(np.concatenate(list(result)), 2 * signal, atol=1e-5)


def test_blocks_with_different_gains_are_cross_faded():
    levels = iter([0, 1, 0])
    result = process_in_blocks(
        [np.ones((30_000, 1))], 1000, lambda blocks: (b * next(levels) for b in blocks)
    )
    assert 0 < np.abs(np.diff(np.concatenate(list(result))[:, 0])).max() < 0.002


def test_a_block_boundary_does_not_lower_the_snr():
    clean, noisy = generate_mixture(20, snr_db=5)
    result, boundary = enhance(noisy, 16000), slice(8 * 16000, 11 * 16000)
    single_block = enhance(noisy[5 * 16000 : 14 * 16000], 16000)[3 * 16000 : 6 * 16000]
    assert measure_snr(clean[boundary], result[boundary]) > measure_snr(clean[boundary], single_block) - 0.5


def test_memory_does_not_grow_with_length():
    def measure_peak_memory(seconds):
        tracemalloc.start()
        for _ in process_in_blocks((np.ones((8000, 1)) for _ in range(seconds)), 8000, partial(map, np.copy)):
            pass
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(600) < 1.3 * measure_peak_memory(60)


@pytest.mark.parametrize("gain", [1, 0.25])
@pytest.mark.parametrize(("rate", "length"), [(48000, 9001), (44100, 4411), (22050, 5003)])
def test_the_band_above_8_khz_follows_the_gain_below(gain, rate, length):
    signal = generate_noise(length)
    np.testing.assert_allclose(
        enhance_at_full_rate(signal, rate, 16000, lambda low: gain * low), gain * signal, atol=1e-4
    )


def test_the_default_enhancer_depends_on_the_samples():
    speech, pool = generate_speech(1), {"hiss": generate_noise(16000)}
    names = [System(**samples).name for samples in ({}, {"speech": speech}, {"speech": speech, "pool": pool})]
    assert names == ["adaptive_nmf_generic", "adaptive_nmf", "nmf"]


@pytest.mark.parametrize("name", ["adaptive_nmf", "nmf"])
def test_samples_of_speech_and_noise_are_used(name):
    clean, noisy = generate_mixture(2)
    assert (
        measure_snr(
            clean,
            enhance(noisy, 16000, name, speech=generate_speech(6, take=1), noise=generate_noise(48000, 1)),
        )
        > 3
    )


@pytest.mark.parametrize("measure", ["noise_floor", "cosine"])
def test_the_measure_picks_the_true_noise(measure):
    pool = {"whine": np.sin(np.arange(16000) * 2.5), "hiss": generate_noise(16000, 1)}
    stream = System(pool=pool, measure=measure).open_stream(16000)
    list(stream.enhance_chunks([generate_mixture(2)[1][:, None]]))
    assert stream.notes == [f"{measure} picked the noise hiss"]


def test_a_pool_is_read_as_an_experiment_reads_its_noises(tmp_path):
    sounds = trees.generate_noises()
    scenes = System(pool=trees.write_demand(tmp_path / "demand", sounds))
    assert [path.name for path in scenes.files] == ["ch01.wav"] * 3
    copies = System(
        pool=trees.write_noisex(trees.write_noisex(tmp_path / "noisex", sounds), sounds, mat=True)
    )
    assert [path.name for path in copies.files] == ["f16.mat", "hfchannel.mat", "volvo.mat"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"noisy": np.zeros((2, 8000))}, "transpose"),
        ({"noisy": np.full(8000, np.nan)}, "NaN"),
        ({"noisy": np.zeros(8000, np.uint8)}, "signed integers"),
        ({"rate": 16}, "rate must be"),
        ({"enhancer": "log_mse"}, "Did you mean log_mmse"),
        ({"enhancer": "ideal_ratio_mask"}, "only in experiments"),
        ({"enhancer": "adaptive_nmf"}, "needs clean speech"),
        ({"enhancer": "nmf", "speech": generate_noise(8000)}, "needs a sample of the noise"),
        ({"enhancer": "log_mmse", "speech": generate_noise(8000)}, "no use of the speaker"),
        ({"enhancer": "log_mmse", "noise": generate_noise(8000)}, "no use of a noise"),
        ({"speech": np.zeros(8000)}, "not silent"),
        ({"speech": "no such file.wav"}, "does not exist"),
        ({"speech": []}, "at least one"),
        ({"measure": "distance"}, "Give a pool"),
        ({"seed": -1}, "seed=-1 must not"),
        ({"pool": {}}, "empty"),
        ({"pool": "no such directory"}, "pool.*does not exist"),
        ({"pool": {"a": generate_noise(8000)}, "noise": generate_noise(8000)}, "not both"),
        ({"options": {"gian": "classical"}}, "Did you mean gain"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ConebenchError, match=message):
        enhance(**{"noisy": generate_noise(8000), "rate": 16000} | arguments)


@pytest.mark.parametrize("index", [0, 100, 200])
def test_the_default_does_not_degrade_real_speech(data_directory, index):
    metric = Registry().find("metric", "pesq_raw").create()
    clean = load_audio(open_recording(list_audio_files(data_directory / "speech")[index]), 16000)
    noise = load_audio(open_recording(data_directory / "noise" / "factory1.wav"), 16000)[: len(clean)]
    noisy = mix_at_snr(clean=clean, noise=noise, snr_db=20, rate=16000)

    def compute_pesq(estimate):
        return metric(Pair(clean=clean.astype(float), estimate=estimate.astype(float), rate=16000))

    assert compute_pesq(enhance(clean, 16000)) > 4
    assert compute_pesq(enhance(noisy, 16000)) > compute_pesq(noisy)


def test_a_narrowband_speech_sample_keeps_the_recordings_upper_band(tmp_path):
    clean, noisy = generate_mixture(3, snr_db=20)
    sample = trees.write_file(tmp_path / "me.wav", generate_speech(6, 8000, take=1), 8000)
    result = enhance(noisy, 16000, "nmf", speech=sample, noise=generate_noise(48000, 1))
    actual, expected = (np.linalg.norm(np.fft.rfft(signal)[13000:]) for signal in (result, clean))
    assert actual > 0.15 * expected


DELAYED_PLUGIN = """
    class Late:
        def __call__(self, scene):
            if scene.noisy[0] == 0.25:
                os._exit(1)
            return np.pad(scene.noisy, (200, 0))[: len(scene.noisy)] / 2
"""


def test_workers_match_one_process_and_survive_a_crash(tmp_path):
    """The delay is measured in the first block, after the later blocks have been submitted."""
    noisy = np.tile(generate_mixture(5)[1], 7)
    noisy[150_000:330_000] = 0.001
    for name, samples in (("a", np.r_[0.25, noisy[:9000]]), ("b", noisy), ("c", noisy[:9000])):
        trees.write_file(tmp_path / f"in/{name}.wav", samples, subtype="FLOAT")
    plugins = [write_plugin_file(tmp_path, DELAYED_PLUGIN, enhancers=["Late"])]
    crashed, long, short = enhance_files(
        tmp_path / "in", tmp_path / "out", System("late", plugins=plugins, workers=2)
    )
    assert "crashed its worker" in crashed.error
    assert long.notes == short.notes == ("the enhancer's delay of 200 samples at 16000 Hz was removed",)
    in_process, on_workers = (
        System("late", plugins=plugins, workers=count)(noisy, 16000) for count in (0, 2)
    )
    assert np.array_equal(in_process, on_workers)
    assert np.array_equal(in_process, soundfile.read(long.target, dtype="float32")[0])


def test_a_call_on_a_worker_has_the_engines_timeout(tmp_path, monkeypatch):
    source = """
        class Hangs:
            def __call__(self, scene):
                import time
                time.sleep(600)
    """
    monkeypatch.setattr("conebench.api.enhance.stream.DEFAULT_TIMEOUT", 0.5)
    system = System("hangs", plugins=[write_plugin_file(tmp_path, source, enhancers=["Hangs"])], workers=1)
    with pytest.raises(ConebenchError, match=r"enhancer hangs failed: .* timeout of 0\.5 s"):
        system(generate_noise(8000), 16000)


def test_the_global_generators_are_seeded_for_each_block(tmp_path):
    source = """
        class Dithers:
            def __call__(self, scene):
                return scene.noisy + np.random.standard_normal(len(scene.noisy)) / 100
    """
    system = System(
        "dithers", plugins=[write_plugin_file(tmp_path, source, enhancers=["Dithers"])], seed=2**40
    )
    noisy = generate_noise(8000)
    np.testing.assert_array_equal(system(noisy, 16000), system(noisy, 16000))
