from dataclasses import dataclass

from conebench.interfaces import Array, Scene


@dataclass(frozen=True)
class Noisereduce:
    """Spectral gating by the noisereduce library. It uses no dictionary."""

    stationary: bool = False

    def __call__(self, scene: Scene) -> Array:
        import noisereduce  # Here, so that listing plugins stays quick.

        return noisereduce.reduce_noise(y=scene.noisy, sr=scene.rate, stationary=self.stationary)
