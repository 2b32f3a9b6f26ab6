"""Compose typed configs from config files and command-line overrides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from conebench.config.apply import apply_overrides
from conebench.config.hydra_settings import HYDRA_SECTION_KEY, HydraSettings, parse_hydra_settings
from conebench.config.overrides import get_value, parse_override, quote_string
from conebench.config.schema import Config, validate_values
from conebench.config.sources import build_search_path, initialize_hydra, read_config_file
from conebench.config.sweep import SweepPoint, expand_sweep
from conebench.errors import ConebenchError, format_suggestion
from conebench.scalars import format_scalars, parse_key


def get_builtin_config_directory() -> Path:
    """`conf` is inside the package in a wheel, and at the repository's root in a checkout."""
    package = Path(__file__).parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


class ConfigComposer:
    """Merges the defaults, an experiment or a config file, and the overrides, in that order."""

    def __init__(self, config_directories: Sequence[Path] = (), file: Path | None = None) -> None:
        """`config_directories` add config groups. `file`, such as a run's config, replaces the experiment."""
        for path in [*config_directories, file]:
            if path and not path.exists():
                raise ConebenchError(f"{path} does not exist.")
        self._directories = [get_builtin_config_directory(), *config_directories]
        self._stored_configs: dict[str, dict[str, Any]] = {}
        """In-memory configs that the defaults list can name."""
        self._defaults_list = ["config"]
        self._cache: dict[tuple[str, ...], DictConfig] = {}
        if file:
            defaults, values = _read_defaults_and_file(file)
            self._stored_configs = {"conebench_defaults": defaults, "conebench_file": values}
            includes_defaults = "config" in values.get("defaults", ())
            self._defaults_list = ["conebench_file"] if includes_defaults else list(self._stored_configs)

    def is_multirun(self, overrides: Sequence[str]) -> bool:
        """Whether `hydra.mode` is `MULTIRUN`, in `overrides` or in a config file."""
        with _convert_config_errors():
            return self._read_hydra_settings([parse_override(text) for text in overrides]).multirun

    def list_points(self, overrides: Sequence[str], *, sweep: bool) -> list[SweepPoint]:
        """Return a point for each combination of the swept values. Without `sweep`, there is exactly one."""
        with _convert_config_errors():
            parsed = [parse_override(text, multirun=sweep) for text in overrides]
            parsed = self._read_hydra_settings(parsed).convert_overrides(parsed, multirun=sweep)
            for override in parsed:
                if override.is_sweep_override() and not sweep:
                    raise ConebenchError(
                        f"{override.input_line} is a sweep. Add -m, or write "
                        f"{override.get_key_element()}=[{override.get_value_string()}] for a list."
                    )
            return expand_sweep(parsed, self._directories)

    def compose(self, point: SweepPoint, extra: Mapping[str, Any] | None = None) -> Config:
        """`extra` is merged in before the overrides are applied, and is not interpolated."""
        with _convert_config_errors():
            overrides = [parse_override(text) for text in point.overrides]
            config = self._compose_files([item for item in overrides if self._is_config_group_choice(item)])
            if extra:
                config = cast(DictConfig, OmegaConf.merge(config, _escape_interpolations(extra)))
            value_overrides = [item for item in overrides if not self._is_config_group_choice(item)]
            config = apply_overrides(config, value_overrides)
            config.pop(HYDRA_SECTION_KEY, None)
            values: Any = OmegaConf.to_container(config, resolve=True)
        return validate_values(Config, values)

    def _read_hydra_settings(self, overrides: Sequence[Override]) -> HydraSettings:
        """If the sweep is over config files, those of its first point give the `hydra` section."""
        first_point = expand_sweep(list(filter(self._is_config_group_choice, overrides)), self._directories)[
            0
        ]
        config = self._compose_files([parse_override(text) for text in first_point.overrides])
        values: Any = OmegaConf.to_container(config)
        return parse_hydra_settings(values.get(HYDRA_SECTION_KEY) or {}, overrides)

    def _is_config_group_choice(self, override: Override) -> bool:
        """Whether `override` chooses from a config group, such as `experiment`."""
        group = override.key_or_group.partition("@")[0]
        is_group = any((directory / group).is_dir() for directory in self._directories)
        return is_group and "={" not in str(override.input_line)

    def _compose_files(self, overrides: Sequence[Override]) -> DictConfig:
        """The result is cached, since the points of a sweep usually share it. Do not modify it."""
        lines = tuple(map(self._format_group_override, overrides))
        if lines not in self._cache:
            self._cache[lines] = self._call_hydra(list(lines))
        return self._cache[lines]

    def _format_group_override(self, override: Override) -> str:
        key, name = override.get_key_element(), format_scalars(get_value(override))
        if key in ("+experiment", "++experiment") and "config" in self._defaults_list:
            key = "experiment"  # Hydra's users write the plus, but `conf/config.yaml` selects one already.
        if isinstance(name, str):  # Hydra rejects a number as a file's name.
            return f"{key}={quote_string(name)}"
        return f"{key}={override.get_value_element_as_str()}" if override.value_type else key

    def _call_hydra(self, group_overrides: list[str]) -> DictConfig:
        primary_config = {
            "defaults": [*self._defaults_list, "_self_"],
            "hydra": {"searchpath": build_search_path(self._directories)},
        }
        for name, node in (self._stored_configs | {"conebench": primary_config}).items():
            ConfigStore.instance().store(name, node)
        try:
            with initialize_hydra():
                config = hydra.compose("conebench", group_overrides)
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            hint = format_suggestion(name, error.options or ())
            raise ConebenchError(f"There is no {group or 'config'} named {name}. {hint}") from None
        OmegaConf.set_struct(config, False)
        return config


def _read_defaults_and_file(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values of `conf/config.yaml` without its default experiment, and those of `file`."""
    with _convert_config_errors():
        defaults, _ = read_config_file(get_builtin_config_directory() / "config.yaml")
        values, _ = read_config_file(file)
    del defaults["defaults"]
    if file.name == "config.yaml" and file.with_name("provenance.json").exists():
        values = _escape_interpolations(values)  # A run saves its config after interpolation.
    return defaults | {"experiment": file.stem}, values


def _escape_interpolations(value: Any) -> Any:
    """Escape each `${` in a nested value, so that OmegaConf does not interpolate it."""
    if isinstance(value, Mapping):
        return {parse_key(str(key)): _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@contextmanager
def _convert_config_errors() -> Iterator[None]:
    """Raise the errors of Hydra, OmegaConf and PyYAML as `ConebenchError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        # OmegaConf has no error type that identifies the resolver or key, so its message is matched.
        if "HydraConfig was not set" in str(error) or "key 'hydra." in str(error):
            raise ConebenchError(
                "${hydra...} has no value here. Write the value itself, or ${now:FORMAT} for the time."
            ) from None
        cause = f"\n{error.__cause__}" if isinstance(error.__cause__, OmegaConfBaseException) else ""
        raise ConebenchError(f"The config cannot be read: {error}{cause}") from None
