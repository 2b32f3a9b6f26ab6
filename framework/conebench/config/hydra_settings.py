"""The settings under the key `hydra`.

Hydra acts on these only in an application that `@hydra.main` launches, and `hydra.compose` ignores them.
docs/sweeps.md promises that each one either works or is rejected with what to type instead.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Override

from conebench.config.overrides import get_value, parse_override
from conebench.errors import ConebenchError

HYDRA_SECTION_KEY = "conebench_hydra"
"""The key of a file's `hydra` section during composition, so that Hydra's defaults do not merge into it."""
_SWEEPER_PARAMS_PREFIX = "hydra.sweeper.params."
_SUPPORTED_VALUES: dict[str, list[Any]] = {
    "hydra/launcher": ["basic"],
    "hydra/sweeper": ["basic"],
    "hydra/job_logging": ["disabled", "none"],
    "hydra/hydra_logging": ["disabled", "none"],
    "hydra.job.chdir": [False],
    "hydra.output_subdir": [None],
    "hydra.mode": ["RUN", "MULTIRUN"],
}
"""The values that match conebench's behaviour."""
_HINTS = {
    "hydra/launcher": "Trials already run in parallel, on Ray: set ray.workers=N, or ray.address=HOST:PORT.",
    "hydra/sweeper": "A sweep is a grid: give -m, and KEY=A,B,C or KEY=range(A,B).",
    "hydra.sweep.subdir": "Points are named after their settings. Set the sweep's directory with output=DIR.",
    "hydra.searchpath": "Give --config-dir DIR.",
    "hydra.job.name": "Name the run's directory with output=DIR, or set mlflow.experiment=NAME.",
    "hydra.job.chdir": "conebench does not change the working directory. Remove this setting.",
}
_DEFAULT_HINT = "The supported keys under hydra are run.dir, sweep.dir, sweeper.params and mode."


@dataclass(frozen=True)
class HydraSettings:
    run_directory: object
    sweep_directory: object
    multirun: bool
    sweeper_params: list[str]
    """`hydra.sweeper.params`, as overrides."""

    def convert_overrides(self, overrides: Sequence[Override], *, multirun: bool) -> list[Override]:
        """Return `overrides` with these settings in place of the `hydra` ones, under conebench's keys."""
        if (self.sweeper_params or self.multirun) and not multirun:
            raise ConebenchError(
                "The config's hydra settings state a sweep. Add -m, or call conebench.sweep."
            )
        if multirun:
            directory, directory_key, invalid_key = self.sweep_directory, "hydra.sweep.dir", "hydra.run.dir"
        else:
            directory, directory_key, invalid_key = self.run_directory, "hydra.run.dir", "hydra.sweep.dir"
        keys = {override.key_or_group for override in overrides}
        if invalid_key in keys or {directory_key, "output"} <= keys:
            raise ConebenchError(
                f"Give the output directory of this {'sweep' if multirun else 'run'} once, "
                f"as output=DIR or {directory_key}=DIR."
            )
        translated = [override for override in overrides if not override.is_hydra_override()]
        if directory not in (None, "") and "output" not in keys:
            translated.insert(0, parse_override(f"output={directory}"))
        params = [parse_override(text, multirun=True) for text in self.sweeper_params]
        return translated + [param for param in params if param.key_or_group not in keys]


def parse_hydra_settings(section: Any, overrides: Sequence[Override]) -> HydraSettings:
    """Merge the `hydra` ones among `overrides` into the `hydra` section of the config files."""
    settings = dict(_flatten_setting("hydra", section))
    for override in filter(Override.is_hydra_override, overrides):
        key = override.key_or_group
        is_raw = override.is_sweep_override() or key.startswith(_SWEEPER_PARAMS_PREFIX)
        value = str(override.input_line).partition("=")[2] if is_raw else get_value(override)
        settings.update(_flatten_setting(key, value))
    run_directory, sweep_directory = (
        settings.pop("hydra.run.dir", None),
        settings.pop("hydra.sweep.dir", None),
    )
    params = []
    for key, value in settings.items():
        if key.startswith(_SWEEPER_PARAMS_PREFIX):
            params.append(f"{key.removeprefix(_SWEEPER_PARAMS_PREFIX)}={_format_value(value)}")
        else:
            _check_supported(key, value)
    return HydraSettings(run_directory, sweep_directory, settings.get("hydra.mode") == "MULTIRUN", params)


def isolate_hydra_section(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a file's `values` with `hydra` renamed, and Hydra's groups removed from the defaults list."""
    isolated = {HYDRA_SECTION_KEY if key == "hydra" else key: value for key, value in values.items()}
    if isinstance(values.get("defaults"), list):
        isolated["defaults"] = []
        for entry in values["defaults"]:
            hydra_choices = _find_hydra_choices(entry)
            for group, choice in hydra_choices.items():
                _check_supported(group, choice)
            if not hydra_choices:
                isolated["defaults"].append(entry)
    return isolated


def _find_hydra_choices(defaults_entry: Any) -> dict[str, Any]:
    """By group, the choices in an entry such as `override hydra/launcher: joblib`."""
    if not isinstance(defaults_entry, dict):
        return {}
    return {
        match[1]: choice
        for key, choice in defaults_entry.items()
        if (match := re.fullmatch(r"(?:override\s+)?/?(hydra/.*)", str(key)))
    }


def _check_supported(key: str, value: Any) -> None:
    if value not in _SUPPORTED_VALUES.get(key, ()):
        hint = _HINTS.get(key, _DEFAULT_HINT)
        raise ConebenchError(f"conebench does not support {key}={_format_value(value)}. {hint}")


def _flatten_setting(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each leaf of `value` with its dotted key."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten_setting(f"{key}.{name}", item)
    else:
        yield key, value


def _format_value(value: Any) -> str:
    """Format `value` as it is written in an override."""
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
