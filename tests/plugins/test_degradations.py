"""The built-in degradations: their effects, and that they preserve timing."""

import numpy as np
import pytest
from scipy import signal

from conebench import contract
from conebench.errors import ConebenchError
from conebench.interfaces import Scene
from conebench.registry import Registry
from tests.scenes import generate_mixture, measure_snr

REGISTRY = Registry()


def apply_degradation(name, noisy, rate=16000, seed=0, **options):
    plugin = REGISTRY.find("degradation", name).create(**options)
    return contract.call_degradation(plugin, Scene(noisy=noisy, rate=rate, seed=seed))


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("codec", ["mp3", "vorbis", "opus"])
def test_a_codec_is_sample_aligned_and_does_not_clip(codec, rate):
    noisy = 20 * generate_mixture(1.5, rate, 15)[1][:-7]
    output = apply_degradation("codec", noisy, rate, format=codec)
    assert signal.correlate(np.diff(output), np.diff(noisy)).argmax() == len(noisy) - 2
    assert 3 < measure_snr(noisy, output) < 30
    assert np.abs(output).max() > 0.7 * np.abs(noisy).max() > 1


def test_clipping_changes_the_expected_fraction_of_samples():
    noisy = generate_mixture()[1]
    assert np.mean(apply_degradation("clip", noisy, quantile=0.95) != noisy) == pytest.approx(0.1, abs=1e-3)


def test_bandwidth_preserves_the_passband_and_removes_the_stopband():
    noisy = generate_mixture()[1][:-1]
    output = apply_degradation("bandwidth", noisy, cutoff=3000)
    frequencies, lost = signal.welch(noisy - output, 16000)
    assert lost[frequencies < 2500].max() < 1e-3 * lost[-9]
    assert signal.welch(output)[1][frequencies > 3200].max() < 1e-5 * signal.welch(noisy)[1][-9]
    with pytest.raises(ConebenchError, match="nothing above 8000 Hz"):
        apply_degradation("bandwidth", noisy, cutoff=8000)


def test_packet_loss_zeroes_whole_packets_chosen_by_the_seed():
    noisy = generate_mixture(2)[1]
    first, second = (
        apply_degradation("packet_loss", noisy, seed=seed, share=0.25).reshape(-1, 320) for seed in (0, 1)
    )
    lost = ~first.any(axis=1)
    assert lost.sum() == 25
    assert np.array_equal(first[~lost], noisy.reshape(-1, 320)[~lost])
    assert not np.array_equal(first, second)
