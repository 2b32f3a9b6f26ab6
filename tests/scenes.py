"""Small mixtures for the enhancers' tests."""

import numpy as np

from conebench.audio.files import resample_audio
from conebench.audio.mixing import mix_at_snr
from conebench_plugins.corpora import synthesis


def generate_speech(seconds=3, rate=16000, take=0, speaker=0):
    return resample_audio(synthesis.synthesize_speech(0, speaker, take, round(seconds * 16000)), 16000, rate)


def generate_noise(length, seed=0):
    return np.random.default_rng(seed).standard_normal(length, np.float32)


def generate_mixture(seconds=3, rate=16000, snr_db=0):
    """The clean signal, and the same in white noise."""
    clean = generate_speech(seconds, rate)
    return clean, mix_at_snr(clean=clean, noise=generate_noise(len(clean)), snr_db=snr_db, rate=rate)


def measure_snr(clean, estimate):
    return 10 * np.log10(np.sum(np.square(clean)) / (np.sum(np.square(estimate - clean)) + 1e-20))
