"""Training examples: random mixtures, separated by the same NMF as at inference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import soxr
from numpy.random import Generator
from scipy.ndimage import uniform_filter

from conebench.dictionary import Dictionary
from conebench.numerics.arrays import Array, select_quietest_frames
from conebench_plugins.enhancers import gain_network
from conebench_plugins.enhancers.frames import build_pooling_matrix
from conebench_plugins.enhancers.separation import SemiSupervisedNmf, create_analysis, pool_atoms
from conebench_plugins.enhancers.shipped import RATE
from conebench_plugins.enhancers.training import noises

EXAMPLE_FRAME_COUNT = 96
"""One mixture is split into several examples of this length."""
MAX_DICTIONARY_SECONDS = 45
"""The most speech from which a speaker's dictionary is learned."""


@dataclass(frozen=True, eq=False)
class SpeakerSplit:
    """Half of a speaker's speech at unit power, and a dictionary learned from the other half."""

    speaker: int
    samples: Array
    dictionary: Dictionary


def split_speakers(speakers: Sequence[Array]) -> list[SpeakerSplit]:
    splits = []
    for speaker, samples in enumerate(speakers):
        halves = np.array_split(noises.normalise_power(samples), 2)
        for target_half, dictionary_half in (halves, halves[::-1]):
            dictionary = create_analysis(RATE).learn(
                [dictionary_half[: MAX_DICTIONARY_SECONDS * RATE]], speaker
            )
            splits.append(SpeakerSplit(speaker, suppress_noise_floor(target_half), dictionary))
    return splits


def suppress_noise_floor(samples: Array) -> Array:
    """Attenuate the recording's own stationary noise by up to 20 dB, so that the targets are clean."""
    stft = create_analysis(RATE).stft
    spectrum = stft.forward(samples)
    power = np.abs(spectrum) ** 2
    floor = select_quietest_frames(power, 0.05).mean(axis=1, keepdims=True)
    gains = 1 - 2 * floor / np.maximum(uniform_filter(power, 3), 1e-12)
    return stft.inverse(spectrum * np.maximum(gains, 0.1), len(samples))


def generate_examples(
    rng: Generator, splits: Sequence[SpeakerSplit], generic: Dictionary
) -> list[tuple[Array, ...]]:
    """The (features, targets, weights) of each segment of one new mixture, frames first.

    With c the compression, the loss of a compressed gain m in a bin is (m |Y|^c - |S|^c p)^2, where
    p = 0.7 + 0.3 cos(phase error). Over a band, that is weight * (m - target)^2 plus a constant.
    """
    stft, example_count = generic.analysis.stft, int(rng.integers(2, 6))
    split, speed = splits[int(rng.integers(len(splits)))], float(rng.choice(np.linspace(0.82, 1.22, 21)))
    length = (example_count * EXAMPLE_FRAME_COUNT - 1) * stft.hop
    clean, noise = _draw_sources(rng, splits, split, speed, length)
    pooling = build_pooling_matrix(RATE, stft.bins)
    # One mixture in eight simulates a lower sample rate.
    rate = RATE if rng.random() < 7 / 8 else int(rng.choice([8000, 8000, 11025]))
    pooling = pooling[: len(build_pooling_matrix(rate, stft.bins))]
    noisy, speech = stft.forward(clean + noise), stft.forward(clean)
    y, s = np.abs(noisy) + 1e-9, np.abs(speech) + 1e-9
    bands = pooling @ y
    bands /= bands.mean()
    is_own_speaker = bool(rng.random() < 0.5)
    atoms = pool_atoms(split.dictionary, speed) if is_own_speaker else pool_atoms(generic)
    speech_bands, noise_bands = SemiSupervisedNmf()(bands, atoms)
    features = gain_network.compute_features(bands, speech_bands, noise_bands, own_speaker=is_own_speaker)

    phase_factor = 0.7 + 0.3 * (noisy * speech.conj()).real / (y * s)
    compressed_target = s**gain_network.COMPRESSION_EXPONENT * phase_factor
    compressed_input = y**gain_network.COMPRESSION_EXPONENT
    targets, weights = np.zeros((2, example_count * EXAMPLE_FRAME_COUNT, gain_network.BAND_COUNT), np.float32)
    energy = pooling @ compressed_input**2
    targets[:, : len(pooling)] = (pooling @ (compressed_input * compressed_target) / energy).T
    weights[:, : len(pooling)] = energy.T
    parts = (
        np.split(part.astype(np.float16), example_count)
        for part in (features, np.minimum(targets, 100), weights)
    )
    return list(zip(*parts, strict=True))


def _draw_sources(
    rng: Generator, splits: Sequence[SpeakerSplit], split: SpeakerSplit, speed: float, length: int
) -> tuple[Array, Array]:
    """Speech of about unit power, and noise at an SNR of -5 to 20 dB or, less often, 20 to 55 dB."""
    clean = noises.draw_segment(rng, split.samples, int(length * speed) + 16)
    clean = soxr.resample(clean, RATE * speed, RATE, "LQ" if speed > 1 else "MQ")[:length]
    clean = noises.normalise_power(
        noises.apply_random_filter(rng, clean, rng.uniform(0.3, 0.8), tilt=rng.normal(0, 1.2))
    )
    time = np.arange(length, dtype=np.float32)
    if rng.random() < 0.08:
        # A long pause, which may last the whole mixture.
        clean *= np.clip((rng.uniform(-0.3, 0.8) * length - time) / 400, 0, 1)[:: rng.choice([1, -1])]
    elif rng.random() < 0.45:
        # The pauses before and after a sentence, which audiobooks mostly lack.
        first, last = rng.uniform(0.1, 0.9, 2) * RATE
        clean *= np.clip(np.minimum(time - first, length - last - time) / 600, 0, 1)
    others = [other.samples for other in splits if other.speaker != split.speaker]
    snr_db = rng.uniform(-5, 20) if rng.random() < 0.88 else rng.uniform(20, 55)
    return clean, noises.draw_noise(rng, length, others) * np.float32(10 ** (-snr_db / 20))
