"""Synthetic noises, so that training the gain network needs no recorded noise.

The numbers are the ranges of random parameters, which are wide for the sake of variety. Lengths are in
samples at RATE.
"""

from collections.abc import Callable, Sequence

import numpy as np
import soxr
from numpy.random import Generator
from scipy import fft

from conebench.numerics.arrays import Array
from conebench_plugins.enhancers.shipped import RATE


def draw_noise(rng: Generator, length: int, speech_signals: Sequence[Array]) -> Array:
    """The sum of one to three sources at random levels, at unit power. Babble is made of `speech_signals`."""
    generators: list[Callable[[Generator, int], Array]] = [
        generate_stationary_noise,
        generate_modulated_noise,
        generate_impulsive_noise,
        generate_tonal_noise,
        generate_melody,
    ]
    generators.append(lambda rng, length: generate_babble(rng, length, speech_signals))
    total = np.zeros(length, np.float32)
    for index in range(rng.choice([1, 2, 3], p=[0.4, 0.4, 0.2])):
        source = generators[rng.choice(len(generators), p=[0.25, 0.17, 0.17, 0.08, 0.06, 0.27])](rng, length)
        total += normalise_power(source) * (10 ** rng.uniform(-1.1, 0) if index else 1)
    return normalise_power(total)


def normalise_power(samples: Array) -> Array:
    return (samples / (np.sqrt(np.mean(np.square(samples))) + 1e-12)).astype(np.float32)


def generate_random_curve(rng: Generator, length: int, knot_count: float) -> Array:
    """A piecewise linear curve of about unit variance, with `knot_count` interior knots."""
    values = rng.standard_normal(int(knot_count) + 2)
    return np.interp(np.linspace(0, len(values) - 1, length), np.arange(len(values)), values).astype("f")


def apply_random_filter(
    rng: Generator, samples: Array, strength: float = 1.0, tilt: float | None = None
) -> Array:
    """Apply a slope of `tilt` dB per octave (default: random) and random ripple scaled by `strength`.

    A `strength` of 1 or more also adds resonances, and low-pass and high-pass edges.
    """
    octaves = np.log2(np.linspace(0, RATE / 2, 1025) + rng.uniform(20, 300))
    db = (rng.normal(-3, 3.5) if tilt is None else tilt) * (octaves - 9)
    for knot_count, depth in ((6, 8), (40, 3)):
        bumps = rng.standard_normal(knot_count) * rng.uniform(0, depth * strength)
        db += np.interp(octaves, np.linspace(4, 13, knot_count), bumps)
    if strength >= 1:
        for _ in range(rng.poisson(0.8)):
            width = 10 ** rng.uniform(-2.2, -0.7)
            db += rng.uniform(5, 25) / (1 + ((octaves - rng.uniform(6, 12.7)) / width) ** 2)
        for side, edge in ((1, rng.uniform(9, 12.8)), (-1, rng.uniform(5, 10))):
            if rng.random() < 0.25:
                db -= np.clip(side * (octaves - edge) * rng.uniform(6, 90), 0, 60)
    fft_size = fft.next_fast_len(len(samples), real=True)
    spectrum = fft.rfft(samples, fft_size)
    response = (10 ** ((db - db.max()) / 20)).astype("f")[np.arange(len(spectrum)) * 1025 // len(spectrum)]
    return fft.irfft(spectrum * response, fft_size)[: len(samples)]


def add_reverberation(rng: Generator, samples: Array, seconds: float, direct: float) -> Array:
    """Convolve with a direct path of gain `direct` and a unit-energy tail whose RT60 is `seconds`."""
    taps = min(len(samples), max(8, int(seconds * RATE)))
    response = rng.standard_normal(taps, np.float32) * np.exp(np.linspace(0, -6.9, taps, dtype="f"))
    response /= np.linalg.norm(response)
    response[0] += direct
    fft_size = fft.next_fast_len(len(samples), real=True)
    return fft.irfft(fft.rfft(samples, fft_size) * fft.rfft(response, fft_size), fft_size)[: len(samples)]


def generate_stationary_noise(rng: Generator, length: int) -> Array:
    return apply_random_filter(rng, rng.standard_normal(length, np.float32))


def generate_modulated_noise(rng: Generator, length: int) -> Array:
    """Noise with random or periodic amplitude modulation, like traffic, wind or machines."""
    total = np.zeros(length, np.float32)
    for _ in range(rng.integers(1, 4)):
        cycle_count = length / RATE * 10 ** rng.uniform(-0.5, 1.4)
        sinusoid = np.sin(np.linspace(0, 2 * np.pi * cycle_count, length, dtype="f") + rng.uniform(0, 7))
        modulation = sinusoid if rng.random() < 0.25 else generate_random_curve(rng, length, cycle_count)
        carrier = normalise_power(generate_stationary_noise(rng, length))
        total += carrier * np.exp(rng.uniform(0.1, 0.9) * modulation)
    return total


def generate_impulsive_noise(rng: Generator, length: int) -> Array:
    """Clicks, drops, knocks and bangs: scattered, or in regular bursts."""
    envelope = np.zeros(length, np.float32)
    if rng.random() < 0.4:
        period = RATE / rng.uniform(1.5, 16)
        starts = np.arange(rng.uniform(0, period), length, period).astype(int)
        starts = starts[
            generate_random_curve(rng, length, length / RATE * 2)[starts] > rng.uniform(-1.5, 0.3)
        ]
        spread, decay = 0.15, period * rng.uniform(0.03, 0.4)
    else:
        starts = rng.integers(length, size=1 + rng.poisson(length / RATE * 10 ** rng.uniform(-0.2, 2)))
        spread, decay = rng.uniform(0.3, 1.2), min(10 ** rng.uniform(0.7, 3.4), length / len(starts))
    shape = np.exp(-np.arange(int(7 * decay), dtype="f") / decay)
    for start in starts:
        envelope[start : start + len(shape)] += rng.lognormal(0, spread) * shape[: length - start]
    envelope += envelope.std() * 10 ** rng.uniform(-3, -0.7) + 1e-6
    impulses = rng.standard_normal(length, np.float32) * envelope
    if rng.random() < 0.4:
        impulses = add_reverberation(rng, impulses, rng.uniform(0.05, 0.8), rng.uniform(0.5, 4))
    return apply_random_filter(rng, impulses)


def generate_harmonics(rng: Generator, pitch: Array) -> Array:
    """A random periodic wave that follows `pitch`, in Hz for each sample."""
    count = int(np.clip(min(RATE / 2 / pitch.max(), 2 ** rng.uniform(0, 7)), 1, None))
    partials = rng.lognormal(0, 1, count) * np.exp(2j * np.pi * rng.random(count))
    cycle = fft.irfft(np.r_[0, partials / np.arange(1, count + 1) ** rng.uniform(0, 1.5)], 8192)
    return normalise_power(cycle)[
        (np.cumsum(pitch, dtype=np.float64) * (8192 / RATE)).astype(np.int64) % 8192
    ]


def generate_tonal_noise(rng: Generator, length: int) -> Array:
    """Hum, whine and sirens, over some hiss."""
    drift = generate_random_curve(rng, length, length / RATE * rng.uniform(0.2, 3)) * 10 ** rng.uniform(
        -3.5, -0.8
    )
    pitch = 2 ** rng.uniform(4.5, 11.5) * np.exp(drift)
    tone = normalise_power(apply_random_filter(rng, generate_harmonics(rng, pitch), 0.9))
    return tone + normalise_power(generate_stationary_noise(rng, length)) * 10 ** rng.uniform(-1.3, 0.3)


def generate_melody(rng: Generator, length: int) -> Array:
    """Notes, beeps and chirps."""
    total = np.zeros(length, np.float32)
    base, note_length = rng.uniform(6.5, 11), int(RATE * 10 ** rng.uniform(-1.1, 0.1))
    glide = rng.choice([0, 0.4], p=[0.75, 0.25])
    fade = np.exp(np.linspace(0, -rng.uniform(0, 5), note_length))
    for start in rng.integers(length, size=1 + int(rng.uniform(0.3, 3) * length / note_length)):
        pitch = 2 ** (base + rng.uniform(0, 1.5) + np.linspace(0, glide * rng.normal(), note_length))
        total[start : start + note_length] += (generate_harmonics(rng, pitch) * fade)[: length - start]
    return add_reverberation(rng, total, rng.uniform(0.05, 1), rng.uniform(0, 3))


def generate_babble(rng: Generator, length: int, speech_signals: Sequence[Array]) -> Array:
    """From three talkers to a crowd, mostly in a room."""
    total = np.zeros(length, np.float32)
    talker_count = int(2 ** rng.uniform(1.6, 5.3))
    # Talkers share one of three changes of speed, since resampling is the costly step.
    for group in np.array_split(rng.integers(len(speech_signals), size=talker_count), 3):
        speed = rng.uniform(0.85, 1.25)
        source_length = int(length * speed) + 16
        speech = sum(
            draw_segment(rng, speech_signals[index], source_length) * rng.uniform(0.5, 1) for index in group
        )
        total += soxr.resample(speech, RATE * speed, RATE, "QQ")[:length]
    if rng.random() < 0.75:
        total = add_reverberation(rng, total, rng.uniform(0.2, 1.2), rng.uniform(0, 1.5))
    return apply_random_filter(rng, total, 0.6, tilt=rng.normal(-0.5, 1.5))


def draw_segment(rng: Generator, samples: Array, length: int) -> Array:
    """`length` samples from a random offset. A signal that is too short is repeated."""
    if len(samples) <= length:
        return np.resize(samples, length)
    start = rng.integers(len(samples) - length)
    return samples[start : start + length]
