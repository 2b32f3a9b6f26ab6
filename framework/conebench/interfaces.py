"""The plugin contract: seven small protocols, and the values that conebench passes to them.

A plugin is a class, usually a frozen dataclass, whose constructor's arguments are its options. The
constructor runs on the driver and once in each worker, so keep it cheap: load a model in a
`functools.cached_property`. Arrays are the plugin's own copies. Any plugin may also declare

- `files`: paths whose content affects its results, beyond those that its options name;
- `models`: the file or directory of each pretrained model, by name. Only the driver reads this, once, so it
  may download them. They count like `files`, and the run's record names each with its digest;
- `scratch`: paths that it writes to, which do not affect its results;
- `external`: True if it runs code that conebench cannot read, so that its cached results are checked;
- `resources`: what each call needs from Ray, such as `{"GPU": 1}`.

An enhancer or a metric may declare `batch_size` and `process_batch(inputs)`, which takes a list of up to that
many scenes or pairs, of similar length, and returns a list of what single calls would return. If it raises,
the batch is halved until the failing inputs are isolated.
"""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, get_args

from conebench.audio.files import Recording
from conebench.audio.training import Training
from conebench.errors import Unscorable
from conebench.numerics.arrays import Array

if TYPE_CHECKING:
    from conebench.dictionary import Analysis, Dictionary
    from conebench.numerics.cone import Cone

__all__ = [
    "KINDS",
    "Adaptation",
    "Analysis",
    "Array",
    "Cone",
    "Corpus",
    "Degradation",
    "Dictionary",
    "Enhancer",
    "Kind",
    "Mapping",
    "Measure",
    "Metric",
    "Mixture",
    "Noise",
    "Pair",
    "Recording",
    "Scene",
    "Score",
    "Selector",
    "Trainable",
    "Training",
    "Unscorable",
    "Utterance",
]

Kind = Literal["measure", "selector", "mapping", "enhancer", "metric", "degradation", "corpus"]
KINDS: tuple[Kind, ...] = get_args(Kind)

T = TypeVar("T")

_LAZY_EXPORT_MODULES = {
    "Analysis": "conebench.dictionary",
    "Dictionary": "conebench.dictionary",
    "Cone": "conebench.numerics.cone",
}


def __getattr__(name: str) -> Any:
    """Import the NMF types on first access, since a run without dictionaries does not need them."""
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_EXPORT_MODULES[name]), name)


@dataclass(frozen=True, eq=False, kw_only=True)
class _MemoizingInput:
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)

    def shared(self, function: Callable[..., T], *args: Any) -> T:
        """`function(self, *args)`, computed once for all the calls on these signals. Do not modify it."""
        if (function, args) not in self.memo:
            self.memo[function, args] = function(self, *args)
        result: T = self.memo[function, args]
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixture(_MemoizingInput):
    """A measure's input: features of the noisy signal."""

    spectrogram: Array
    """Its magnitudes, (bins * context) x frames."""
    dictionary: "Dictionary"
    """The dictionary learned from it."""
    speech: "Dictionary | None" = None
    """The system's speech dictionary."""
    seed: int = 0


class Measure(Protocol):
    """Computes the similarity of a mixture and one noise dictionary of the pool."""

    @property
    def higher_is_alike(self) -> bool: ...

    def __call__(self, mixture: Mixture, noise: "Dictionary") -> float: ...


class Selector(Protocol):
    """Selects members of the pool. Their concatenated atoms are the system's noise dictionary."""

    def __call__(self, affinities: Array) -> Sequence[int]:
        """Column indices of `affinities`: measures x members, signed so that higher is more alike."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptation:
    """A mapping's input: the ensemble, learned from other speakers, and frames of the new one."""

    independent: "Dictionary"
    clusters: Array
    """clusters x bins x atoms. Atom j of every cluster is the same sound as atom j of `independent`."""
    frames: Array
    """Magnitudes, bins x frames: clean speech, or the noisy test utterance if `noisy`."""
    noisy: bool = False
    noise: "Dictionary | None" = None
    """The system's noise dictionary, if the frames are noisy and it has one."""


class Mapping(Protocol):
    """Adapts the speech dictionary to a new speaker."""

    def __call__(self, adaptation: Adaptation) -> Array:
        """Non-negative atoms, bins x atoms. conebench scales them to unit norm."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene:
    """An enhancer's input. Any field that its system does not declare is None."""

    noisy: Array
    """The float32 waveform."""
    rate: int
    speech: "Dictionary | None" = None
    noise: "Dictionary | None" = None
    clean: Array | None = None
    seed: int = 0


class Enhancer(Protocol):
    """Turns a noisy waveform into a cleaner one. It may also declare

    - `needs`: which of "speech", "noise" and "clean" its system must give it;
    - `analysis(rate) -> Analysis`: how its dictionaries are learned, in place of the experiment's way;
    - `rate`: the only rate that it works at, to and from which conebench then resamples. The names
      `sample_rate`, `sampling_rate`, `samplerate`, `sr` and `fs` serve too;
    - `multichannel`: True to get `scene.noisy` as channels x samples. It returns one channel, or all;
    - `deterministic`: False if two calls with one seed may differ, so that conebench does not check that;
    - `trained_on`: for each corpus's name, the speakers that it was trained on, or "all".
    """

    def __call__(self, scene: Scene) -> Array:
        """A float waveform at the same rate. conebench corrects its delay, polarity and level."""


class Trainable(Protocol):
    """An enhancer that conebench trains, once for each fold. It may declare `rate` and `trained_on`, and

    - `fit_resources`: what a fit needs from Ray, such as `{"CPU": 4}`; by default, its `resources`.
    """

    def fit(self, training: Training, folder: Path) -> None:
        """Train a new model, and save it in the empty `folder`."""

    def load(self, folder: Path) -> Enhancer:
        """The model that `fit` saved. This is called once in each worker."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pair(_MemoizingInput):
    """Two finite float64 waveforms of one length. The reference is not silent.

    For a metric that needs no reference, `clean` is empty and `estimate` is the whole output, unshifted.
    """

    clean: Array
    estimate: Array
    rate: int
    transcript: str = ""
    """What was said, for a metric that needs it."""
    original: "Pair | None" = None
    """The signals before they were brought to one length, for a metric that accepts unequal lengths.
    None if they are these."""


@dataclass(frozen=True)
class Score:
    """What a metric returns to attach a weight, a text or a note to its value."""

    value: float
    weight: float = 1.0
    """For a ratio of sums, such as errors over words, this trial's denominator. Means are weighted by it."""
    text: str | None = None
    """Kept beside the score for people to read, such as a recogniser's transcript."""
    note: str | None = None
    """Anything unusual that was done to get the score. The run's views count such notes."""

    def __float__(self) -> float:
        return float(self.value)


class Metric(Protocol):
    """Scores an estimate. It may declare

    - `rates`: the only ones that it takes;
    - `needs`: which of "clean" and "transcript" it must be given; by default, the clean signal;
    - `transcribe(samples, rate) -> str`: makes a transcript from the clean signal, where there is none;
    - `category`: its group in the rank across metrics; by default, that follows from its `needs`;
    - `failure_score`: what a failed trial counts as; by default, the worse end of `bounds`;
    - `phase_sensitive`: True if it compares waveforms, and so does not apply to resynthesised speech;
    - `level_sensitive`: False if the estimate's level does not change the score;
    - `low_rate_alternative`: the metric to suggest for audio below all of its `rates`;
    - `on_request`: True to keep it out of what `score` computes by default.
    """

    @property
    def unit(self) -> str: ...

    @property
    def bounds(self) -> tuple[float, float]: ...

    @property
    def higher_is_better(self) -> bool: ...

    def __call__(self, pair: Pair) -> float | Score:
        """The score. Raise `Unscorable`, with the reason, where there is none."""


class Degradation(Protocol):
    """Degrades a mixture before any system gets it. It may declare `rate`, as an enhancer does."""

    def __call__(self, scene: Scene) -> Array:
        """A float waveform as long as `scene.noisy`, with no delay. Draw only from `scene.seed`."""


@dataclass(frozen=True)
class Utterance:
    speaker: str
    name: str
    """Unique within the speaker."""
    recording: Recording
    sex: Literal["F", "M"] | None = None
    testable: bool = True
    """False for a sentence that other speakers read too."""
    transcript: str | None = None
    """If None, conebench looks for it in text files near the recording, once a metric needs it."""


@dataclass(frozen=True)
class Noise:
    name: str
    recordings: tuple[Recording, ...]
    """Separate segments, concatenated in this order."""


class Corpus(Protocol):
    """Lists the recordings of one layout on disk, without reading them."""

    @property
    def priority(self) -> int:
        """Among the plugins that recognise a root, the highest wins. A plain directory has 0."""

    def recognises(self, root: Path) -> bool: ...

    def speech(self, root: Path) -> Sequence[Utterance]: ...

    def noises(self, root: Path) -> Sequence[Noise]: ...
