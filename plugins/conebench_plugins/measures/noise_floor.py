"""Equation 6 of the conic paper, taken from the frames where the speaker pauses."""

from dataclasses import dataclass

from conebench.interfaces import Array, Dictionary, Mixture
from conebench.numerics.arrays import normalize_columns, select_quietest_frames


@dataclass(frozen=True)
class NoiseFloor:
    """Mean distance from the mixture's quietest frames to the noise's cone. Low is alike.

    mean_t d(v_t / |v_t|, B), from 0 to 1, over the quietest frames v_t, where B is the noise's cone.
    The loud frames are excluded because speech dominates them.
    """

    share: float = 0.25
    """The fraction of the frames to use, after digital silence is dropped."""

    higher_is_alike = False

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {self.share}")

    def __call__(self, mixture: Mixture, noise: Dictionary) -> float:
        return float(noise.cone.distance(mixture.shared(_select_quiet_frames, self.share)).mean())


def _select_quiet_frames(mixture: Mixture, share: float) -> Array:
    return normalize_columns(select_quietest_frames(drop_silent_frames(mixture.spectrogram), share))


def drop_silent_frames(spectrogram: Array) -> Array:
    """The frames that are not digital silence, in float64. If all are silent, all are returned."""
    is_nonzero = spectrogram.any(axis=0)
    return (spectrogram[:, is_nonzero] if is_nonzero.any() else spectrogram).astype(float)
