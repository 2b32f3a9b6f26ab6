"""Impulse responses, and speech through them.

The reference is the speech through a response's early part, as in the URGENT challenge. The SNR is not
URGENT's, which is measured over non-silent frames only: see `mixing.py`.

A response starts at its onset, so that speech through it lines up with the dry speech. Its early part has
unit energy, so that the reference is about as loud as that speech.
"""

import numpy as np

from conebench.audio.files import resample_audio
from conebench.numerics.arrays import Array

EARLY_SECONDS = 0.05
ONSET_LEVEL = 0.1
"""The onset is the first peak that reaches this share of the largest, which may be a later reflection."""
DRY_RESPONSE = np.ones(1, np.float32)
"""The unit impulse, which stands for no room."""
MAX_RT60_SECONDS = 12
MIN_DECAY_DB = 10
MIN_FLATNESS_DB = -8
"""A diffuse response has a spectral flatness of -2.5 dB, and a single impulse one of 0 dB."""
_MAX_TUNING_ITERATION_COUNT, _RT60_RELATIVE_TOLERANCE = 6, 0.02
"""Sabine's formula is about 20% off in the simulated rooms, so the absorption is tuned iteratively."""


def trim_to_onset(response: Array, rate: int) -> Array:
    magnitude = np.abs(response)
    onset = int(np.argmax(magnitude >= ONSET_LEVEL * magnitude.max()))
    # A band-limited pulse rings before its peak, and may pass the threshold there.
    onset += int(magnitude[onset : onset + rate // 2000 + 1].argmax())
    response = response[onset:] * np.sign(response[onset])
    return (response / np.linalg.norm(get_early_response(response, rate))).astype(np.float32)


def find_response_defect(response: Array, rate: int) -> str | None:
    """Why `response`, which starts at its onset, is not an impulse response; or None if it may be one."""
    # Power in blocks of 50 ms x frames of 5 ms, relative to the loudest frame of the first 100 ms.
    frame_size = rate // 200
    padded = np.pad(response.astype(np.float64), (0, -len(response) % (10 * frame_size)))
    power = np.square(padded).reshape(-1, 10, frame_size).mean(axis=2)
    power = power / power[:2].max() + 1e-20
    times = 0.05 * np.arange(len(power))
    too_loud = 10 * np.log10(power.mean(axis=1)) > -np.minimum(MIN_DECAY_DB, 60 * times / MAX_RT60_SECONDS)
    # The median ignores a discrete echo, and the first 150 ms may hold a gap before the reverberation.
    sustained_db = 10 * np.log10(np.median(power[3:], axis=1))
    rise_db = sustained_db - np.minimum.accumulate(sustained_db)
    too_loud[3:] |= (rise_db > MIN_DECAY_DB) & (sustained_db > -2 * MIN_DECAY_DB)
    if too_loud[1:].any():
        return f"the level does not decay ({times[1:][too_loud[1:]][0]:.2f} s after its onset)"
    if _measure_flatness_db(response, rate) < MIN_FLATNESS_DB:
        return "the spectrum consists of tones"
    return None


def _measure_flatness_db(response: Array, rate: int) -> float:
    """The spectral flatness of the first second in 200 Hz bands from 200 to 3,400 Hz, weighted by power."""
    bands = np.abs(np.fft.rfft(response.astype(np.float64), rate))[200 : min(17, rate // 400) * 200]
    power = np.square(bands).reshape(-1, 200) + 1e-20
    flatness_db = 10 * (np.log10(power).mean(axis=1) - np.log10(power.mean(axis=1)))
    return float(np.average(flatness_db, weights=power.mean(axis=1)))


def resample_response(response: Array, rate: int, target_rate: int) -> Array:
    if rate == target_rate or len(response) == 1:
        return response
    return trim_to_onset(resample_audio(np.pad(response, rate // 100), rate, target_rate), target_rate)


def get_early_response(response: Array, rate: int) -> Array:
    return response[: round(EARLY_SECONDS * rate)]


def apply_response(speech: Array, response: Array) -> Array:
    """Convolve `speech` with `response`, and truncate the result to the length of `speech`."""
    from scipy import fft

    response = response[: len(speech)]
    size = fft.next_fast_len(len(speech) + len(response), real=True)
    product = fft.rfft(speech.astype(np.float64), size) * fft.rfft(response.astype(np.float64), size)
    return np.asarray(fft.irfft(product, size)[: len(speech)], np.float32)


def measure_rt60(response: Array, rate: int) -> float:
    """In seconds: Schroeder's decay curve from -5 to -25 dB, extrapolated to -60 dB (T20)."""
    energy = np.cumsum(np.square(response[::-1], dtype=np.float64))[::-1]
    level = 10 * np.log10(energy / energy[0] + 1e-30)
    (falling,) = np.nonzero((level <= -5) & (level >= -25))
    if len(falling) < 2 or not np.ptp(level[falling]):
        return 0.0
    return float(-60 / np.polyfit(falling / rate, level[falling], 1)[0])


def simulate_response(rt60: float, rate: int, seed: int) -> Array:
    """A shoebox room of seeded shape, with the wall absorption tuned until its measured RT60 is `rt60`."""
    import pyroomacoustics as pra

    rng = np.random.default_rng(seed)
    # Longer times get larger rooms, as real ones do. That also bounds the number of reflections.
    size = rng.uniform([5.5, 4, 2.6], [7.5, 5.5, 3.4]) * (rt60 / 0.45) ** 0.75
    source, microphone = size * rng.uniform(
        [[0.2, 0.25, 0.4], [0.5, 0.4, 0.3]], [[0.3, 0.7, 0.6], [0.6, 0.6, 0.5]]
    )
    absorption, order = pra.inverse_sabine(rt60, size)
    for _ in range(_MAX_TUNING_ITERATION_COUNT):
        room = pra.ShoeBox(size, fs=rate, materials=pra.Material(absorption), max_order=order)
        room.add_source(source).add_microphone(microphone).compute_rir()
        response = trim_to_onset(room.rir[0][0], rate)
        if abs((ratio := measure_rt60(response, rate) / rt60) - 1) < _RT60_RELATIVE_TOLERANCE:
            break
        absorption = 1 - (1 - absorption) ** ratio
    return response
