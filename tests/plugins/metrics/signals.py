"""Synthetic signals that are speech-like enough for every metric to score them."""

import numpy as np


def generate_vowel_bursts(seconds=2.0, rate=16000, *, on=0.5, off=0.3, seed=0):
    """A vowel with vibrato and aspiration noise, over faint white noise. `on` and `off` are in seconds."""
    generator = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * (130 + 10 * seed) * time + 12 * np.sin(2 * np.pi * 1.3 * time)
    vowel = sum(np.sin(k * phase + generator.uniform(0, 6)) / k for k in range(1, 16))
    vowel += 0.1 * generator.standard_normal(len(time))
    envelope = (time % (on + off) < on) * (1 + 0.3 * np.sin(2 * np.pi * 4 * time))
    return 0.1 * envelope * vowel + 1e-4 * generator.standard_normal(len(time))


def add_white_noise(clean, snr_db=10, seed=100):
    noise = np.random.default_rng(seed).standard_normal(len(clean))
    return clean + noise * np.linalg.norm(clean) / np.linalg.norm(noise) * 10 ** (-snr_db / 20)
