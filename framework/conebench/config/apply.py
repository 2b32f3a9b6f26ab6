"""Apply parsed overrides to a composed config.

Hydra's own step cannot do two things that docs/configuration.md promises. It splits a key at every dot,
including the one in a system named `v1.10`. And it cannot set an option of a plugin that the config gives by
name alone, as in `systems.mmse.enhancer.smoothing=0.9` over `enhancer: log_mmse`.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, ListConfig, OmegaConf

from conebench.config.overrides import get_value
from conebench.config.schema import SystemConfig
from conebench.errors import ConebenchError, format_suggestion
from conebench.scalars import parse_key

_PLUGIN_KEYS = {"enhancer", "selector", "mapping", "measures", "metrics", "affinity", "degradations"}
"""The config keys under which a value is a plugin."""
_NAMED_SECTIONS = {"systems": set(SystemConfig.model_fields), "degradations": set()}
"""The sections whose keys are names that users choose, and the keys that are valid under such a name."""

KeyPath = Sequence[str | int]


def apply_overrides(config: DictConfig, overrides: Iterable[Override]) -> DictConfig:
    """Return a copy of `config`. The prefix `+` adds a key, `++` adds or changes one, and `~` deletes one."""
    config = copy.deepcopy(config)
    for override in overrides:
        path, value = _split_key(override.key_or_group), get_value(override)
        parent, key = _create_path(config, path, override), path[-1]
        if override.is_delete():
            del parent[key]
        elif override.is_add() and not isinstance(value, dict | list) and parent[key] not in (None, value):
            raise ConebenchError(
                f"The experiment already sets {override.key_or_group}. "
                f"Write {override.key_or_group}={override.get_value_string()}"
            )
        elif isinstance(value, dict) and isinstance(parent[key], DictConfig):
            parent[key].merge_with(value)
        else:
            parent[key] = value
    return config


def _split_key(key: str) -> KeyPath:
    """Split at the dots. In a user-chosen name, a dot before a digit is part of the name: `systems.v1.10`."""
    first, *rest = key.split(".")
    while first in _NAMED_SECTIONS and len(rest) > 1 and rest[1][:1].isdigit():
        rest[:2] = [".".join(rest[:2])]
    return [first, *map(parse_key, rest)]


def _create_path(config: DictConfig, path: KeyPath, override: Override) -> Any:
    """Add the keys of `path` that `config` lacks, if `override` may. Return the node that holds the last."""
    is_addition = override.is_add() or override.is_force_add()
    node: Any = config
    for index, key in enumerate(path):
        if key not in _list_keys(node):
            is_plugin = isinstance(node, DictConfig) and "name" in node and _has_plugin_key(path[:index])
            is_new_option = is_plugin and not override.is_delete()
            if isinstance(node, ListConfig) or not (is_addition or is_new_option):
                hint = format_suggestion(str(key), map(str, _list_keys(node)))
                raise ConebenchError(_format_unknown_key(override, path, hint))
            node[key] = None
        if index < len(path) - 1:
            if isinstance(node[key], str) and _has_plugin_key(path[: index + 1]):
                node[key] = {"name": node[key]}
            if is_addition and not OmegaConf.is_config(node[key]):
                node[key] = {}
            node = node[key]
    return node


def _has_plugin_key(path: KeyPath) -> bool:
    return not _PLUGIN_KEYS.isdisjoint(path)


def _list_keys(node: Any) -> Sequence[Any]:
    if isinstance(node, ListConfig):
        return range(len(node))
    return list(node) if isinstance(node, DictConfig) else []


def _format_unknown_key(override: Override, path: KeyPath, hint: str) -> str:
    key = override.key_or_group
    is_valid_key = "options" in path[:-1] or not set(path).isdisjoint(_NAMED_SECTIONS.get(str(path[0]), ()))
    if is_valid_key and override.get_key_element() == key:
        return f"The experiment does not set {key}. Add it with +{override.input_line}"
    return f"There is no config key {key}. {hint}"
