from dataclasses import dataclass

from conebench.interfaces import Adaptation, Array


@dataclass(frozen=True)
class Tilt:
    """Filter the speaker-independent atoms toward the new speaker's mean spectrum."""

    strength: float = 0.25

    def __call__(self, adaptation: Adaptation) -> Array:
        atoms = adaptation.independent.atoms
        gains = adaptation.frames.mean(axis=1) / (atoms.mean(axis=1) + 1e-9)
        return atoms * gains[:, None] ** self.strength
