"""Source-filter voices, and three families of noise, at 16 kHz in float32."""

import functools

import numpy as np

from conebench.interfaces import Array

RATE = 16000
FAMILIES = ("engine", "hiss", "whine")

# The first three formants of six vowels of a man, in Hz. The upper ones hardly move.
_VOWELS = (
    (280, 2250, 2950),
    (520, 1850, 2500),
    (720, 1100, 2450),
    (560, 850, 2400),
    (310, 880, 2250),
    (490, 1350, 1700),
)
_UPPER_FORMANTS = (3500, 4500)
_BANDWIDTHS = (80, 100, 140, 200, 250)
_FRICATIVES_HZ = (3000, 4500, 6000)
_SYLLABLE_FFT = 4096


def is_female(speaker: int) -> bool:
    return speaker % 2 == 0


def synthesize_speech(seed: int, speaker: int, take: int, frames: int) -> Array:
    """Syllables under a falling pitch, some after a fricative or a pause, between two short silences."""
    voice = np.random.default_rng([seed, 0, speaker])
    pitch, tract = (205, 1.16) if is_female(speaker) else (115, 1.0)
    pitch_hz, scale = pitch * voice.uniform(0.88, 1.12), tract * voice.uniform(0.94, 1.06)
    generator = np.random.default_rng([seed, 1, speaker, take])
    samples = np.zeros(frames + RATE)
    offset = _draw_length(generator, 0.08, 0.14)
    while offset < frames - 0.3 * RATE:
        if generator.random() < 0.35:
            fricative = _synthesize_fricative(generator, scale)
            samples[offset : offset + len(fricative)] += fricative
            offset += len(fricative) * 3 // 4
        vowel = _synthesize_vowel(generator, pitch_hz * (1.1 - 0.2 * offset / frames), scale)
        samples[offset : offset + len(vowel)] += vowel
        offset += len(vowel) + (_draw_length(generator, 0.08, 0.18) if generator.random() < 0.25 else 0)
    # A low noise floor: real recordings hold no digital silence, and log-spectral metrics rely on that.
    floor = generator.standard_normal(frames, np.float32)
    return _scale_to_rms(samples[:frames], 0.05) + np.float32(1e-4) * floor


def synthesize_noise(seed: int, family: str, member: int, frames: int) -> Array:
    """Members of a family share a region of the spectrum, and differ in tuning and in rhythm."""
    generator = np.random.default_rng([seed, 2, FAMILIES.index(family), member])
    tuning, rhythm_hz = generator.uniform(0.9, 1.1), generator.uniform(0.5, 3)
    hz = np.fft.rfftfreq(frames, 1 / RATE).astype(np.float32) / np.float32(tuning)
    if family == "engine":
        shape = (0.25 + np.cos(np.pi * hz / 70) ** 8) / (1 + (hz / 450) ** 2) * np.minimum(hz / 60, 1)
    elif family == "hiss":
        shape = _compute_band_gain(hz, 2600, 900) + 0.6 * _compute_band_gain(hz, 5200, 1500) + 0.03
    else:
        shape = (
            sum(_compute_band_gain(hz, tone, 25) for tone in (950, 1400, 1900))
            + 0.15 * _compute_band_gain(hz, 1300, 500)
            + 0.005
        )
    modulation = 1 + 0.3 * np.sin(2 * np.pi * rhythm_hz / RATE * np.arange(frames, dtype=np.float32))
    return _scale_to_rms(_generate_coloured_noise(generator, shape, frames) * modulation, 0.05)


def _synthesize_vowel(generator: np.random.Generator, pitch_hz: float, scale: float) -> Array:
    """Glottal pulses through a tract that glides from one vowel to another."""
    length = _draw_length(generator, 0.13, 0.22)
    glide = np.linspace(0, 1, length)
    start, end = pitch_hz * generator.uniform(0.92, 1.08, 2)
    cycles = np.cumsum(start + (end - start) * glide) / RATE
    # Each pulse is shared between two samples, since rounding its time would roughen the harmonics.
    times = np.interp(np.arange(1, cycles[-1]), cycles, np.arange(length))
    indices, pulses = times.astype(int), np.zeros(_SYLLABLE_FFT)
    pulses[indices], pulses[indices + 1] = 1 - times % 1, times % 1
    source = np.fft.rfft(pulses)
    first, second = (
        _scale_to_rms(np.fft.irfft(source * _compute_tract_response(vowel, scale))[:length], 1)
        for vowel in generator.integers(len(_VOWELS), size=2)
    )
    vowel: Array = (first + (second - first) * glide**2) * _build_envelope(length) * generator.uniform(0.6, 1)
    return vowel


@functools.lru_cache(maxsize=64)
def _compute_tract_response(vowel: int, scale: float) -> Array:
    """The frequency response of the glottis and of five resonators in cascade."""
    delay = np.exp(-2j * np.pi * np.fft.rfftfreq(_SYLLABLE_FFT))
    response: Array = (1 - delay) / (1 - 0.95 * delay) ** 2
    for hz, bandwidth in zip((*_VOWELS[vowel], *_UPPER_FORMANTS), _BANDWIDTHS, strict=True):
        pole = np.exp((-np.pi * bandwidth + 2j * np.pi * hz * scale) / RATE)
        response = response / ((1 - pole * delay) * (1 - pole.conjugate() * delay))
    return response


def _synthesize_fricative(generator: np.random.Generator, scale: float) -> Array:
    length = _draw_length(generator, 0.06, 0.11)
    shape = _compute_band_gain(np.fft.rfftfreq(2048, 1 / RATE), scale * generator.choice(_FRICATIVES_HZ), 800)
    return _scale_to_rms(_generate_coloured_noise(generator, shape, 2048)[:length], 0.25) * _build_envelope(
        length
    )


def _generate_coloured_noise(generator: np.random.Generator, shape: Array, length: int) -> Array:
    return np.fft.irfft(
        shape * generator.standard_normal(2 * len(shape), np.float32).view(np.complex64), length
    )


def _compute_band_gain(hz: Array, centre: float, width: float) -> Array:
    return 1 / (1 + ((hz - centre) / width) ** 4)


def _build_envelope(length: int) -> Array:
    envelope: Array = np.hanning(length) ** 0.4
    return envelope


def _draw_length(generator: np.random.Generator, shortest: float, longest: float) -> int:
    return round(RATE * generator.uniform(shortest, longest))


def _scale_to_rms(samples: Array, rms: float) -> Array:
    scaled: Array = samples * (rms / np.sqrt(np.mean(np.square(samples))))
    return scaled.astype(np.float32)
