"""The config keys that define a test set. `conf/config.yaml` documents each of them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, NonNegativeInt, PositiveInt

from conebench.contract import VALID_SAMPLE_RATES
from conebench.data.channels import check_channel_setting
from conebench.errors import ConebenchError

T = TypeVar("T")

SYNTHETIC_ROOT = "<synthetic>"


def _check_unique(values: list[T]) -> list[T]:
    if repeated := [value for index, value in enumerate(values) if value in values[:index]]:
        raise ValueError(f"{repeated[0]} is listed twice")
    return values


def _coerce_to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _make_absolute(path: str) -> str:
    return path if path == SYNTHETIC_ROOT else str(Path(path).expanduser().absolute())


UniqueList = Annotated[
    list[T],
    BeforeValidator(_coerce_to_list),
    AfterValidator(_check_unique),
]
AbsolutePath = Annotated[str, Field(min_length=1), AfterValidator(_make_absolute)]


class ConfigSection(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True
    )


class PluginChoice(ConfigSection):
    """A plugin: its bare name, or `{name: ..., option: value}`."""

    model_config = pydantic.ConfigDict(extra="allow")
    name: str

    @pydantic.model_validator(mode="before")
    @classmethod
    def _parse_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @pydantic.model_serializer
    def _serialize_choice(self) -> Any:
        return {"name": self.name, **self.options} if self.options else self.name

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


class CorpusConfig(ConfigSection):
    root: AbsolutePath | None
    layout: str
    options: dict[str, Any]


class SpeechConfig(CorpusConfig):
    max_speakers: PositiveInt | None
    balance_sexes: bool
    train_utterances: NonNegativeInt
    adapt_utterances: NonNegativeInt
    test_utterances: PositiveInt
    folds: Annotated[int, Field(ge=2)]
    background: AbsolutePath | None


class NoiseConfig(CorpusConfig):
    test: Annotated[UniqueList[str], Field(min_length=1)] | None
    groups: list[list[str]]
    train_share: Annotated[float, Field(gt=0, le=1)]


class RoomsConfig(ConfigSection):
    root: AbsolutePath | None
    rt60: UniqueList[Annotated[float, Field(ge=0, le=3)]]
    crossed: bool


class PairedConfig(ConfigSection):
    clean: AbsolutePath | None
    noisy: AbsolutePath | None
    labels: AbsolutePath | None


class DataConfig(ConfigSection):
    experiment: str
    test_set: PairedConfig
    speech: SpeechConfig
    noise: NoiseConfig
    rooms: RoomsConfig
    degradations: dict[
        str, Annotated[list[PluginChoice], BeforeValidator(lambda value: _coerce_to_list(value or []))]
    ]
    snr_db: Annotated[UniqueList[Annotated[FiniteFloat, Field(ge=-100, le=100)]], Field(min_length=1)]
    channel: Annotated[int | Literal["mean", "all"] | None, BeforeValidator(check_channel_setting)]
    level: Literal["power", "p56"]
    rate: Annotated[int, Field(ge=VALID_SAMPLE_RATES[0], le=VALID_SAMPLE_RATES[-1])] | None
    seed: int
    folds: Annotated[int, Field(ge=2)]
    gaps: bool

    @property
    def is_paired(self) -> bool:
        return self.experiment == "paired" or any(self.test_set.model_dump().values())

    @pydantic.model_validator(mode="after")
    def _check_combinations(self) -> Self:
        roots = {"speech.root": self.speech.root, "noise.root": self.noise.root}
        required_roots = {} if self.is_paired else roots
        if missing_keys := [key for key, value in required_roots.items() if value is None]:
            lines = (
                f"The config key {key} needs a value: add {key}=... to the command." for key in missing_keys
            )
            raise ConebenchError("\n".join(lines))
        if self.gaps and (self.is_paired or self.folds < 3):
            raise ConebenchError("Generalisation gaps need a mixed test set, and at least 3 folds.")
        if self.rooms.root and self.rooms.rt60:
            raise ConebenchError("Rooms are measured or simulated: give rooms.root or rooms.rt60, not both.")
        if self.channel is not None and not self.is_paired:
            raise ConebenchError(
                f"channel={self.channel} is valid only for a paired test set. Mixing averages channels."
            )
        if self.is_paired and self.degradations:
            raise ConebenchError("A paired test set is taken as it is, so degradations need a mixed one.")
        return self
