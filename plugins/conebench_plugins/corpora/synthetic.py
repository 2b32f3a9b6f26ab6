"""A generated corpus, so that the demo and the tests need no download."""

from dataclasses import dataclass
from pathlib import Path

from conebench.audio.files import Header
from conebench.errors import ConebenchError
from conebench.interfaces import Array, Noise, Utterance
from conebench_plugins.corpora.synthesis import FAMILIES, RATE, is_female, synthesize_noise, synthesize_speech

ROOT = "<synthetic>"


@dataclass(frozen=True)
class Synthetic:
    """Generated voices and noises, for the root <synthetic>.

    Speakers alternate between the sexes, and noises between three families. A recording depends on the
    seed, its own number and its length, so a larger corpus holds the smaller one.
    """

    speakers: int = 6
    utterances: int = 12
    utterance_seconds: float = 2.0
    noise_count: int = 6
    noise_seconds: float = 12.0
    seed: int = 0

    priority = 100

    def __post_init__(self) -> None:
        if min(self.speakers, self.utterances, self.noise_count) < 1 or self.seed < 0:
            raise ValueError("speakers, utterances and noise_count must be at least 1, and seed at least 0")
        if not min(self.utterance_seconds, self.noise_seconds) >= 0.5:
            raise ValueError("utterance_seconds and noise_seconds must be at least 0.5")

    def recognises(self, root: Path) -> bool:
        return str(root) == ROOT

    def speech(self, root: Path) -> list[Utterance]:
        frames = self._count_frames(root, self.utterance_seconds)
        return [
            Utterance(
                f"voice{speaker + 1}",
                f"take{take + 1}",
                _Voice(self.seed, speaker, take, frames),
                "F" if is_female(speaker) else "M",
            )
            for speaker in range(self.speakers)
            for take in range(self.utterances)
        ]

    def noises(self, root: Path) -> list[Noise]:
        frames = self._count_frames(root, self.noise_seconds)
        indices = (divmod(index, len(FAMILIES)) for index in range(self.noise_count))
        sounds = (_Sound(self.seed, FAMILIES[family], member, frames) for member, family in indices)
        return [Noise(sound.name, (sound,)) for sound in sounds]

    def _count_frames(self, root: Path, seconds: float) -> int:
        if not self.recognises(root):
            raise ConebenchError(f"The synthetic layout would ignore {root}. Set the layout to auto.")
        return round(seconds * RATE)


# Cache keys hash the `repr` of these two classes, so renaming them or their fields invalidates the cache.
@dataclass(frozen=True)
class _Voice:
    seed: int
    speaker: int
    take: int
    frames: int
    is_generated = True

    def header(self) -> Header:
        return Header(RATE, self.frames)

    def read(self) -> Array:
        return synthesize_speech(self.seed, self.speaker, self.take, self.frames)[:, None]

    def __str__(self) -> str:
        return f"{ROOT}/voice{self.speaker + 1}/take{self.take + 1}"


@dataclass(frozen=True)
class _Sound:
    seed: int
    family: str
    member: int
    frames: int
    is_generated = True

    @property
    def name(self) -> str:
        return f"{self.family}{self.member + 1}"

    def header(self) -> Header:
        return Header(RATE, self.frames)

    def read(self) -> Array:
        return synthesize_noise(self.seed, self.family, self.member, self.frames)[:, None]

    def __str__(self) -> str:
        return f"{ROOT}/{self.name}"
