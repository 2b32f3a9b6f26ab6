"""A noise dictionary should model the pauses well, and the speech poorly."""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Cone, Dictionary, Mixture
from conebench.numerics.arrays import normalize_columns, select_quietest_frames
from conebench_plugins.measures.noise_floor import drop_silent_frames

PAUSE_QUANTILES = np.linspace(0.01, 0.25, 16)
SPEECH_QUANTILES = np.linspace(0.5, 0.99, 16)
"""The quantiles of frame level at which pause frames and speech frames are sampled."""
NOISE_FRAME_FRACTION = 0.25
"""The noise floor is estimated from this fraction of the frames, the quietest."""
FLOOR_OFFSET = 0.05
"""Added to the floor, relative to its mean. Otherwise a band without noise would get unbounded weight."""
OVERSUBTRACTION_FACTOR = 1.5
"""Above 1, so that spectral subtraction also removes noise that exceeds its mean power."""


@dataclass(frozen=True)
class Contrast:
    """Distance from the pauses to the noise's cone, less a share of that from the speech. Low is alike.

    mean d(D pause, D B) - penalty * mean d(D speech, D B), over unit frames, where B is the noise's cone.
    D = floor ^ -whitening attenuates the loud bins, so that low-frequency noise does not dominate.
    """

    penalty: float = 0.15
    whitening: float = 0.25
    """From 0, which weighs all bins the same, to 1, which makes the floor flat."""

    higher_is_alike = False

    def __post_init__(self) -> None:
        if not 0 <= self.penalty <= 1:
            raise ValueError(f"penalty must be from 0 to 1, not {self.penalty}")
        if not 0 <= self.whitening <= 1:
            raise ValueError(f"whitening must be from 0 to 1, not {self.whitening}")

    def __call__(self, mixture: Mixture, noise: Dictionary) -> float:
        floor, pauses, speech = mixture.shared(_split_mixture)
        weights = floor**-self.whitening
        cone = Cone(weights * noise.atoms)
        pause_distance, speech_distance = (
            cone.distance(normalize_columns(weights * frames)).mean() for frames in (pauses, speech)
        )
        return float(pause_distance - self.penalty * speech_distance)


def _split_mixture(mixture: Mixture) -> tuple[Array, Array, Array]:
    """The noise floor (bins x 1), pause frames, and speech frames less the floor (both bins x frames)."""
    frames = drop_silent_frames(mixture.spectrogram)
    power = np.square(select_quietest_frames(frames, NOISE_FRAME_FRACTION)).mean(axis=1, keepdims=True)
    floor = np.sqrt(power) + (FLOOR_OFFSET * np.sqrt(power).mean() or 1)
    # Low-frequency noise can dominate the energy, so frames are also ranked relative to the floor.
    orders = np.argsort([np.square(frames).sum(axis=0), (frames / floor).sum(axis=0)], kind="stable")
    pauses = frames[:, orders[:, (PAUSE_QUANTILES * frames.shape[1]).astype(int)].ravel()]
    voiced = frames[:, orders[0, (SPEECH_QUANTILES * frames.shape[1]).astype(int)]]
    speech = np.maximum(voiced - OVERSUBTRACTION_FACTOR * power / np.maximum(voiced, 1e-30), 0)
    return floor, pauses, speech if mixture.speech is None else mixture.speech.cone.project(speech)
