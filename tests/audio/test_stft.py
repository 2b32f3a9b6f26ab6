import librosa
import numpy as np
import pytest

from conebench.audio.stft import Stft, stack_context, unstack_context

SETTINGS = [Stft(), Stft(8000, 20, 10, 512), Stft(16000, 32, 8, 512)]


@pytest.mark.parametrize("stft", SETTINGS)
def test_agrees_with_librosa(stft):
    samples = np.random.default_rng(0).standard_normal(5000).astype(np.float32)
    expected = librosa.stft(samples, n_fft=stft.fft, hop_length=stft.hop, win_length=stft.window)
    np.testing.assert_allclose(stft.forward(samples)[:, : expected.shape[1]], expected, atol=2e-5)


@pytest.mark.parametrize("length", [1, 159, 160, 161, 4321])
@pytest.mark.parametrize("stft", SETTINGS)
def test_inverse_restores_every_sample(stft, length):
    samples = np.random.default_rng(0).standard_normal(length).astype(np.float32)
    np.testing.assert_allclose(stft.inverse(stft.forward(samples), length), samples, atol=1e-5)


@pytest.mark.parametrize("frames", [1, 3, 20])
def test_unstack_undoes_stack(frames):
    spectrogram = np.random.default_rng(0).random((4, frames))
    stacked = stack_context(spectrogram, 5, 2)
    assert stacked.shape == (20, frames)
    np.testing.assert_allclose(unstack_context(stacked, 5, 2), spectrogram)
