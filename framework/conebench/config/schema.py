"""The config's schema. `conf/config.yaml` holds the defaults and says what each key means."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Annotated, Any, Literal, TypeVar

import pydantic
import yaml
from pydantic import Field, NonNegativeInt, PositiveInt

from conebench.audio.stft import Stft
from conebench.data.config import AbsolutePath, ConfigSection, DataConfig, PluginChoice, UniqueList
from conebench.errors import ConebenchError, format_suggestion
from conebench.scalars import coerce_scalars, format_scalars

EXECUTION_KEYS = {"output", "cache", "cache_gb", "recompute", "save_audio", "ray", "mlflow"}
EXECUTION_KEYS |= {"timeout", "fit_timeout"}
"""The keys that set where and how a run is computed. They change no score."""

ModelT = TypeVar("ModelT", bound=pydantic.BaseModel)


def is_reserved_name(name: str, *, has_noisy: bool) -> bool:
    """Whether a system of this name would be mistaken for a row that the result tables add."""
    normalized = " ".join(name.casefold().split())
    return normalized == "clean reference" or (has_noisy and normalized == "noisy")


class SystemConfig(ConfigSection):
    """docs/configuration.md gives the default of each omitted key, which depends on the other keys."""

    speech: Literal["own", "independent", "adapted", "none"] | None = None
    mapping: PluginChoice | None = None
    frames: PositiveInt | Literal["noisy"] | None = None
    noise: Literal["known", "pool", "none"] | None = None
    measures: UniqueList[PluginChoice] = Field(default_factory=list)
    selector: PluginChoice | None = None
    control: Literal["best_in_pool", "best_per_noise", "random_pick"] | None = None
    enhancer: PluginChoice | None = None
    outputs: AbsolutePath | None = None
    clean: bool = False
    deterministic: bool | None = None


class RayConfig(ConfigSection):
    address: str | None
    workers: NonNegativeInt | None


class MlflowConfig(ConfigSection):
    enabled: bool
    uri: str | None
    experiment: str | None


class Config(DataConfig):
    """The order of the fields is part of a run's identity, which hashes `model_dump()`."""

    systems: dict[str, SystemConfig]
    only: Annotated[UniqueList[str], Field(min_length=1)] | None
    baseline: str | None
    metrics: Annotated[UniqueList[PluginChoice], Field(min_length=1)]
    align: bool
    plugins: UniqueList[AbsolutePath]
    timeout: Annotated[float, Field(gt=0, le=1e6)]
    fit_timeout: Annotated[float, Field(gt=0, le=1e7)]
    output: AbsolutePath | None
    save_audio: bool
    cache: AbsolutePath | None
    cache_gb: Annotated[float, Field(ge=0)]
    recompute: UniqueList[str]
    ray: RayConfig
    mlflow: MlflowConfig
    stft: Stft
    # `dictionaries/config.py` validates these two sections, so that a paired run imports no NMF code.
    nmf: dict[str, Any]
    ensemble: dict[str, Any]
    affinity: UniqueList[PluginChoice]

    def select_systems(self) -> dict[str, SystemConfig]:
        """Return the systems that `only` selects. Raise if a key names an unknown or reserved system."""
        for name in [*(self.only or ()), *self.recompute]:
            if name not in self.systems:
                raise ConebenchError(
                    f"There is no system named {name}. {format_suggestion(name, self.systems)}"
                )
        selected = {name: self.systems[name] for name in self.only or self.systems}
        if not selected:
            raise ConebenchError(
                "There is no system. Add +systems.NAME.outputs=DIR or +systems.NAME.enhancer=PLUGIN."
            )
        has_noisy = bool(self.test_set.noisy) or not self.is_paired
        for name in selected:
            if is_reserved_name(name, has_noisy=has_noisy):
                raise ConebenchError(
                    f"The system name {name!r} is reserved: the tables have their own rows for the noisy "
                    "signal and the clean reference. Rename the system. To compare with the noisy signal, "
                    "set baseline=noisy."
                )
        baselines = [*selected, "noisy"] if has_noisy else list(selected)
        if self.baseline not in (None, *baselines):
            hint = format_suggestion(str(self.baseline), baselines)
            raise ConebenchError(f"The baseline {self.baseline} is not among the systems. {hint}")
        return selected

    def to_yaml(self) -> str:
        """Serialize to the format that `conebench run --config` reads."""
        values = self.model_dump(mode="json")
        values["systems"] = {
            name: system.model_dump(exclude_defaults=True) for name, system in self.systems.items()
        }
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def validate_values(model: type[ModelT], values: dict[str, Any]) -> ModelT:
    """Return `values` as a `model`, or raise one `ConebenchError` that lists every invalid key."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        values = _convert_rejected_scalars(values, error.errors())
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        messages = dict.fromkeys(_format_validation_error(details, values) for details in error.errors())
        raise ConebenchError("\n".join(messages)) from None


def _convert_rejected_scalars(values: dict[str, Any], errors: Sequence[Any]) -> dict[str, Any]:
    """Return a copy with `true` as a name where a string is expected, and `1e3` as a number elsewhere.

    `parse_scalar` cannot decide these without the schema.
    """
    values = copy.deepcopy(values)
    for details in errors:
        parent: Any = None
        key: Any = None
        node: Any = values
        for part in details["loc"]:
            with suppress(LookupError, TypeError):  # Some parts name a member of a union, and not a key.
                if not isinstance(node, str):
                    parent, key, node = node, part, node[part]
        if isinstance(node, str | bool) and node == details["input"]:
            parent[key] = format_scalars(node) if details["type"] == "string_type" else coerce_scalars(node)
    return values


def _format_validation_error(details: Any, values: dict[str, Any]) -> str:
    *parents, last = [str(part) for part in details["loc"] if "[" not in str(part)]
    key = ".".join([*parents, last])
    if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        is_system_key = parents[:1] == ["systems"]
        siblings = SystemConfig.model_fields if is_system_key else reduce(getitem, parents, values)
        return f"There is no config key {key}. {format_suggestion(last, set(siblings) - {last})}"
    if details["type"] == "missing" or details["input"] is None:
        return f"The config key {key} needs a value: add {key}=... to the command."
    problem = "is not valid" if isinstance(details["input"], dict) else f"cannot be {details['input']!r}"
    return f"The config key {key} {problem}: {details['msg'].removeprefix('Value error, ')}."
