"""LSD and MCD, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import fft, signal

import conebench
from tests.scenes import generate_noise


def compute_scores(clean, estimate, rate=16000):
    return conebench.score(clean=clean, estimate=estimate, rate=rate, metrics="lsd,mcd", align=False).means


@pytest.mark.parametrize("rate", [8000, 44100])
def test_a_gain_affects_lsd_but_not_mcd(rate):
    clean = generate_noise(rate).astype(float)
    assert compute_scores(clean, clean / 2, rate) == pytest.approx(
        {"lsd": 20 * np.log10(2), "mcd": 0}, abs=1e-6
    )


def test_lsd_equals_its_definition_on_scipys_spectrogram():
    clean, estimate = (
        generate_noise(16000).astype(float),
        generate_noise(16000) + 0.5 * generate_noise(16000, 1).astype(float),
    )
    first, second = (signal.spectrogram(x, 1, "hann", 512, 256, detrend=False)[2] for x in (clean, estimate))
    expected = np.sqrt(np.mean((10 * np.log10(first / second)) ** 2, axis=0)).mean()
    assert compute_scores(clean, estimate)["lsd"] == pytest.approx(expected, abs=1e-3)


def test_mcd_of_a_filter_with_one_cepstral_coefficient():
    import librosa

    clean, coefficient = generate_noise(32000).astype(float), 0.3
    mels = librosa.hz_to_mel(fft.rfftfreq(len(clean), 1 / 16000))
    angle = np.pi * (41 * mels / mels[-1] - 0.5) / 40
    estimate = fft.irfft(fft.rfft(clean) * np.exp(coefficient * np.cos(2 * angle)))
    assert compute_scores(clean, estimate)["mcd"] == pytest.approx(
        10 / np.log(10) * np.sqrt(2) * coefficient, rel=0.01
    )
