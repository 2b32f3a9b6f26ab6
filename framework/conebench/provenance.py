"""The typed models of a run's record: provenance.json, and the codes in the text columns of scores.parquet.

A field has the name of its JSON key, which `docs/run-folder.md` documents. `serialize_metadata` converts a
model to JSON data. `conebench.results.migration.parse_metadata` validates JSON data and returns the model.
"""

import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum, StrEnum
from functools import cache
from typing import Any, Literal, Self

CURRENT_FORMAT = 3
CONTROL_ROLES = ("best_in_pool", "best_per_noise", "random_pick")
"""The roles of systems that have no output, and whose scores are derived from those of a pool."""

SystemRole = Literal["fixed", "selector", "best_in_pool", "best_per_noise", "random_pick"]
TestSetKind = Literal["mixed", "paired"]

# Field metadata for a key that is omitted from the JSON while a field has its default: the field itself,
# or the one that "written_with" names.
_OPTIONAL_KEY = {"written_with": None}
_DICTIONARY_KEY = {"written_with": "base"}


@dataclass(frozen=True, kw_only=True)
class PluginMetadata:
    kind: str
    name: str
    package: str
    version: str
    summary: str
    options: dict[str, Any]
    code: str
    """The digest of the plugin's source code."""
    fingerprint: str | None
    """The digest of its code, libraries and files. None if the run did not record it."""
    models: dict[str, str | None]
    """The digest of each model's files, by model name."""


@dataclass(frozen=True, kw_only=True)
class MetricMetadata:
    unit: str
    bounds: tuple[float | None, float | None]
    """The lowest and the highest score. None means unbounded."""
    higher_is_better: bool
    category: str
    failure_score: float | None
    """What a failed output counts as. None means the worst score of the run."""
    phase_sensitive: bool
    level_sensitive: bool


@dataclass(frozen=True, kw_only=True)
class SystemMetadata:
    role: SystemRole = "fixed"
    knows: tuple[str, ...] = ()
    """The test data that it has access to: "speaker", "noise", "clean", "test stretch", "perhaps FACTOR"."""
    enhancer: str | None = None
    outputs: str | None = None
    """The directory of its outputs, if they were computed outside conebench."""
    trained_on: str | None = None
    speech: str | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The source of the speech that it learns from, such as "own" or "independent"."""
    noise: str | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The source of the noise that it learns from, such as "pool" or "known"."""
    mapping: str | None = field(default=None, metadata=_DICTIONARY_KEY)
    frames: int | str | None = field(default=None, metadata=_DICTIONARY_KEY)
    selector: str | None = field(default=None, metadata=_DICTIONARY_KEY)
    measures: tuple[str, ...] = field(default=(), metadata=_DICTIONARY_KEY)
    base: str | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The speech model and the enhancer of a dictionary system, such as "own + nmf"."""
    fits: int | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The number of times that its enhancer was trained. None if it is not trainable."""

    @property
    def is_control(self) -> bool:
        return self.role in CONTROL_ROLES

    @property
    def is_trainable(self) -> bool:
        return self.fits is not None


@dataclass(frozen=True, kw_only=True)
class AlignmentMetadata:
    """How a system's outputs, or the noisy signals, relate to the references."""

    level_db: float | None = None
    """The median speech level, relative to the references."""
    gain_db: float = 0.0
    """The gain that was applied to every output before scoring."""
    preserves_waveform: bool = True


@dataclass(frozen=True, kw_only=True)
class SpeakerMetadata:
    sex: str | None
    train: tuple[str, ...]
    adapt: tuple[str, ...]
    test: tuple[str, ...]
    """The names of the utterances in each split."""
    fingerprint: str | None


@dataclass(frozen=True, kw_only=True)
class NoiseMetadata:
    source_rates: tuple[int, ...]
    group: str
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class RoomMetadata:
    fingerprint: str
    rt60: float | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The reverberation time of a simulated room, in seconds."""


@dataclass(frozen=True, kw_only=True)
class DataSourceMetadata:
    """One entry of `RunMetadata.data`. Each kind of source fills only some of the optional fields."""

    root: str | None
    fingerprint: str
    files: int | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The number of files in a directory, or of transcripts."""
    strays: tuple[str, ...] | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The names of the files in a directory of outputs that match no trial."""
    speakers: dict[str, SpeakerMetadata] | None = field(default=None, metadata=_OPTIONAL_KEY)
    noises: dict[str, NoiseMetadata] | None = field(default=None, metadata=_OPTIONAL_KEY)
    repeating: tuple[str, ...] | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The noises whose test stretch repeats their training stretch."""
    rooms: dict[str, RoomMetadata] | None = field(default=None, metadata=_OPTIONAL_KEY)
    plugins: dict[str, str] | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The package and version of each degradation plugin."""
    summaries: dict[str, str] | None = field(default=None, metadata=_OPTIONAL_KEY)
    """The description of each degradation label."""


def format_outputs_key(system_name: str) -> str:
    """The key in `RunMetadata.data` of a system's directory of outputs."""
    return f"outputs of {system_name}"


@dataclass(frozen=True, kw_only=True)
class NearestNoiseMetadata:
    nearest: str
    """The training noise that is most similar to the held-out noise."""
    value: float


@dataclass(frozen=True, kw_only=True)
class AffinityMetadata:
    """One measure's affinities, in a run with gaps."""

    higher_is_alike: bool
    noises: dict[str, NearestNoiseMetadata]
    """By held-out noise."""


@dataclass(frozen=True, kw_only=True)
class SweepMetadata:
    id: str
    point: dict[str, Any]
    """The values that the sweep assigned to this run, by config key."""


@dataclass(frozen=True, kw_only=True)
class ExampleMetadata:
    """A trial whose audio is saved for the report. `write_run` fills in the paths, relative to the run."""

    label: str
    """Why it was selected: "median", "worst" (by score), "least_gain", "beaten" or "best"."""
    system: str
    metric: str
    gain: float | None
    score: float | None
    trial: dict[str, Any]
    """The trial's labels."""
    digest: str | None
    clean: str | None = field(default=None, metadata=_OPTIONAL_KEY)
    noisy: str | None = field(default=None, metadata=_OPTIONAL_KEY)
    enhanced: str = ""
    outputs: dict[str, str] = field(default_factory=dict)
    """The path of each system's output, including that of `system`."""


@dataclass(frozen=True, kw_only=True)
class RunMetadata:
    """All of provenance.json. Later steps of the pipeline add their fields with `dataclasses.replace`."""

    # From the plan.
    test_set: TestSetKind
    labels: tuple[str, ...]
    noisy: bool
    """Whether the trials have noisy signals, and therefore gains."""
    factors: dict[str, dict[str, str]]
    """For each label that may be a random factor, the group of each value that belongs to one."""
    undamaged: str | None = None
    """The `degradation` label of the trials that have only additive noise."""
    rate: int | None
    """The sample rate. None if it differs between trials."""
    notes: tuple[str, ...] = ()
    unmatched: tuple[str, ...] = ()
    """The `notes` that list files with no partner."""
    plugins: tuple[PluginMetadata, ...] = ()
    metrics: dict[str, MetricMetadata]
    systems: dict[str, SystemMetadata]
    data: dict[str, DataSourceMetadata]

    # From the config and the command line.
    experiment: str = ""
    baseline: str | None = None
    synthetic: bool = False
    gaps: bool = field(default=False, metadata=_OPTIONAL_KEY)
    command: tuple[str, ...] = ()
    sweep: SweepMetadata | None = None
    identity: str = ""

    # From the execution.
    affinities: dict[str, AffinityMetadata] | None = field(default=None, metadata=_OPTIONAL_KEY)
    """By measure, in a run with `gaps`."""
    generations: str | None = field(default=None, metadata=_OPTIONAL_KEY)
    alignments: dict[str, AlignmentMetadata] = field(default_factory=dict)
    """By system. A system without outputs has no entry."""
    noisy_alignment: AlignmentMetadata | None = None
    seconds: float = 0.0

    # From `write_run`.
    format: int = CURRENT_FORMAT
    created: str = ""
    python: str = ""
    platform: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    examples: tuple[ExampleMetadata, ...] = ()

    @property
    def repeating_noises(self) -> tuple[str, ...]:
        """The noises whose test stretch repeats their training stretch."""
        source = self.data.get("noise")
        return source.repeating if source and source.repeating else ()

    @property
    def has_paper_systems(self) -> bool:
        """Whether any system is one of the papers' dictionary systems."""
        return any(system.base is not None for system in self.systems.values())

    def list_inapplicable_systems(self, metric: str) -> list[str]:
        """The systems that do not preserve the waveform, if `metric` is phase-sensitive."""
        if not self.metrics[metric].phase_sensitive:
            return []
        return [
            name
            for name in self.systems
            if name in self.alignments and not self.alignments[name].preserves_waveform
        ]


def serialize_metadata(value: Any) -> Any:
    """Convert a model, or a container that holds models at any depth, to dictionaries and lists."""
    if is_dataclass(value):
        return {key: serialize_metadata(getattr(value, key)) for key in _list_written_keys(value)}
    if isinstance(value, Mapping):
        return {key: serialize_metadata(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_metadata(item) for item in value]
    return value


def _list_written_keys(model: Any) -> list[str]:
    defaults = {spec.name: spec.default for spec in fields(model)}
    keys = []
    for spec in fields(model):
        deciding_key = spec.metadata.get("written_with") or spec.name
        if not spec.metadata or getattr(model, deciding_key) != defaults[deciding_key]:
            keys.append(spec.name)
    return keys


class CorrectionCode(Enum):
    """What was done to a signal before scoring. A value is the template of its text in the `notes` column."""

    RESAMPLED = "resampled from {source_rate} to {rate} Hz"
    CHANNEL_SELECTED = "channel {channel} of {channel_count} was used"
    CHANNELS_AVERAGED = "channels averaged"
    DELAY_REMOVED = "a delay was removed"
    DELAY_NOT_REMOVED = "a measured delay was not removed"
    POLARITY_CORRECTED = "inverted polarity was corrected"
    POLARITY_NOT_CORRECTED = "inverted polarity was not corrected"
    START_CUT = "up to {max_cut_ms} ms missing at the output's start was cut from both signals"
    END_CUT = "up to {max_cut_ms} ms missing at the output's end was cut from both signals"
    START_PADDED = "over {max_cut_ms} ms missing at the output's start was scored as silence"
    END_PADDED = "over {max_cut_ms} ms missing at the output's end was scored as silence"
    EXCESS_DROPPED = "output past the reference's end was dropped"
    UNRELATED_TO_INPUT = (
        "the output does not follow its input, and no reference shows whether that is a fault"
    )
    OTHER = "{text}"
    """Free text, such as a metric's `Score.note`. It must stay last, because it matches any text."""


_NOTE_SEPARATOR = "; "
_NOISY_NOTE_PREFIX = "in the noisy signal, "


@dataclass(frozen=True)
class CorrectionNote:
    """One entry of the `notes` column. It sets the fields that the template of its `code` names."""

    code: CorrectionCode
    source_rate: int | None = None
    rate: int | None = None
    channel: int | None = None
    channel_count: int | None = None
    max_cut_ms: int | None = None
    text: str = ""
    in_noisy_signal: bool = False
    """Whether it applies to the trial's noisy signal instead of the system's output."""

    def encode(self) -> str:
        text = self.code.value.format_map(vars(self))
        return _NOISY_NOTE_PREFIX + text if self.in_noisy_signal else text

    @classmethod
    def decode(cls, text: str) -> Self:
        code, values = _match_template(text.removeprefix(_NOISY_NOTE_PREFIX), CorrectionCode)
        return cls(code, **values, in_noisy_signal=text.startswith(_NOISY_NOTE_PREFIX))

    @property
    def group_key(self) -> tuple[CorrectionCode, bool, str]:
        """Equal for notes that differ only in their numbers."""
        return self.code, self.in_noisy_signal, re.sub(r"\d[\d,.]*", "0", self.text)


def encode_notes(notes: Iterable[CorrectionNote]) -> str | None:
    """A cell of the `notes` column, without duplicates. None if there are no `notes`."""
    return _NOTE_SEPARATOR.join(dict.fromkeys(note.encode() for note in notes)) or None


def decode_notes(cell: object) -> list[CorrectionNote]:
    """The notes in a `cell` of the `notes` column, which may be None or NaN."""
    if not isinstance(cell, str):
        return []
    return [CorrectionNote.decode(text) for text in cell.split(_NOTE_SEPARATOR)]


class FaultSource(StrEnum):
    """The values of the `fault` column: what caused a missing score."""

    SYSTEM = "system"
    TRIAL = "trial"
    """The trial is excluded for all systems, in that metric."""


class FailureCode(Enum):
    """Why a score is missing. A value is the template of its text in the `error` column."""

    NO_OUTPUT_FILE = "no estimate has this name"
    EMPTY_TRANSCRIPT = "the transcript is empty: write it, or take the file out of the test set"
    SILENT_RECORDING = "the recording is silent"
    OUTPUT_TOO_SHORT = "the output lacks over a tenth of its input, and there is no reference to count that"
    NOISY_SIGNAL_FAILED = "on the noisy signal, {text}"
    OTHER = "{text}"
    """Free text, such as a plugin's exception. It must stay last, because it matches any text."""


@dataclass(frozen=True)
class FailureReason:
    """A cell of the `error` column."""

    code: FailureCode
    text: str = ""

    def encode(self) -> str:
        return self.code.value.format_map(vars(self))

    @classmethod
    def decode(cls, cell: object) -> Self | None:
        """None if `cell` is None or NaN."""
        if not isinstance(cell, str):
            return None
        code, values = _match_template(cell, FailureCode)
        return cls(code, **values)


def _match_template(text: str, codes: Iterable[Any]) -> tuple[Any, dict[str, Any]]:
    """The first of `codes` whose template matches `text`, and its fields: integers, except for "text"."""
    for code in codes:
        if match := _compile_template(code.value).fullmatch(text):
            return code, {
                name: value if name == "text" else int(value) for name, value in match.groupdict().items()
            }
    raise ValueError(f"No template matches text={text!r}.")


@cache
def _compile_template(template: str) -> re.Pattern[str]:
    pattern = ""
    for literal, name, _, _ in string.Formatter().parse(template):
        pattern += re.escape(literal)
        if name:
            pattern += "(?P<text>.*)" if name == "text" else f"(?P<{name}>0|[1-9][0-9]*)"
    return re.compile(pattern, re.DOTALL)
