"""Expand overrides into the points of a sweep, with Hydra's basic sweeper."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Glob, Override

from conebench.config.overrides import QUOTED_STRING, parse_override, parse_override_value, quote_string
from conebench.errors import ConebenchError

MAX_POINT_COUNT = 10_000
"""Every point's config is composed before the first one runs, so a mistyped range must fail at once."""


@dataclass(frozen=True)
class SweepPoint:
    """One run of a sweep."""

    overrides: list[str]
    """The overrides that repeat this run alone."""
    swept_values: dict[str, Any]

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.swept_values.items()) or "point"


def expand_sweep(overrides: Sequence[Override], config_directories: Sequence[Path]) -> list[SweepPoint]:
    """Return a point for each combination of the swept values, or one point if nothing is swept."""
    axes = [_to_discrete_sweep(item, config_directories) for item in overrides if item.is_sweep_override()]
    point_count = math.prod(len(list(islice(axis.sweep_iterator(), MAX_POINT_COUNT + 1))) for axis in axes)
    if not 0 < point_count <= MAX_POINT_COUNT:
        raise ConebenchError(f"A sweep must have from 1 to {MAX_POINT_COUNT:,} points.")
    # The sweeper gets only the axes, since it keeps one override for each key, and dict values must merge.
    (combinations,) = BasicSweeper.split_arguments(axes, max_batch_size=None)
    return [_create_point(overrides, combination) for combination in combinations]


def _to_discrete_sweep(override: Override, config_directories: Sequence[Path]) -> Override:
    """Reject an interval, and replace a glob with a choice among the matching files of its config group."""
    key = override.get_key_element()
    if override.is_interval_sweep():
        raise ConebenchError(
            f"A sweep is a grid, so {override.input_line} has no points. Write {key}=range(FROM,TO,STEP)."
        )
    if not isinstance(pattern := override.value(), Glob):
        return override
    # Hydra would search only the directories that it was initialised with, and not `hydra.searchpath`.
    files = [file for root in config_directories for file in (root / override.key_or_group).glob("*.y*ml")]
    if not (names := pattern.filter(sorted({file.stem for file in files}))):
        raise ConebenchError(
            f"{override.input_line} matches no file of a config group. List the values: {key}=A,B,C."
        )
    return parse_override(f"{key}=choice({','.join(map(quote_string, names))})", multirun=True)


def _create_point(overrides: Sequence[Override], combination: Sequence[str]) -> SweepPoint:
    """`combination` has a `KEY=VALUE` for each sweep among `overrides`."""
    values_by_key = dict(line.split("=", 1) for line in combination)
    lines, swept_values = [], {}
    for override in overrides:
        line = str(override.input_line)
        if override.is_sweep_override():
            key = override.get_key_element()
            line = f"{key}={_normalize_booleans(values_by_key[key])}"
            swept_values[override.key_or_group] = parse_override_value(line)
        lines.append(line)
    return SweepPoint(lines, swept_values)


def _normalize_booleans(value: str) -> str:
    """The sweeper writes a boolean as `True`, which `parse_override` would keep as a name."""
    return re.sub(rf"({QUOTED_STRING})|\b(True|False)\b", lambda match: match[1] or match[2].lower(), value)
