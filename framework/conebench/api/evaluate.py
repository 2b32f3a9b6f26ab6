"""`evaluate`: an experiment whose systems may be Python functions and objects."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from conebench.api.enhancer_objects import USAGE, create_object_plugin
from conebench.api.runner import Runner
from conebench.errors import ConebenchError
from conebench.plugin import Plugin
from conebench.report.run import Run


def evaluate(
    systems: Mapping[str, Any] | None = None,
    *overrides: str,
    config: str | Path | None = None,
    config_dirs: Sequence[str | Path] = (),
    **invalid_keywords: Any,
) -> Run:
    """Run `systems`, by name, on the test set that `overrides` specify.

    A system is a `function(noisy, rate)`, a PyTorch module, an enhancer, the name of an enhancer plugin, a
    `Path` to a directory of outputs, or a dict of a system's config keys. Objects run in this process.
    """
    if not isinstance(systems, Mapping) or not systems or not all(isinstance(name, str) for name in systems):
        raise ConebenchError(f"The first argument is a dict of systems by name, not {systems!r:.60}. {USAGE}")
    invalid_overrides = [f"{override!r:.60}" for override in overrides if not isinstance(override, str)]
    if invalid_arguments := [*invalid_keywords, *invalid_overrides]:
        raise ConebenchError(
            f'Give each setting as text, "KEY=VALUE", and not as {invalid_arguments[0]}. {USAGE}'
        )
    system_configs, enhancer_objects = _convert_systems(systems)
    override_keys = [override.lstrip("+").partition("=")[0] for override in overrides]
    has_test_set = any(key.startswith("test_set") for key in override_keys)
    if has_test_set and not config and "experiment" not in override_keys:
        overrides = ("experiment=paired", *overrides)
    overridden_systems = [key.split(".")[1] for key in override_keys if key.startswith("systems.")]
    with Runner(
        overrides,
        config,
        config_dirs,
        settings={"systems": system_configs, "only": list(dict.fromkeys([*systems, *overridden_systems]))},
        enhancer_objects=enhancer_objects,
        command=["conebench.evaluate", *overrides],
    ) as runner:
        return runner.run()


def _convert_systems(systems: Mapping[str, Any]) -> tuple[dict[str, dict[str, Any]], dict[str, Plugin]]:
    """The config keys of each system, and the plugin of each system whose enhancer is an object."""
    system_configs, enhancer_objects = {}, {}
    plugins_by_id: dict[int, Plugin] = {}  # Systems that share an object share its plugin.
    for name, system in systems.items():
        if isinstance(system, os.PathLike) or (isinstance(system, str) and os.sep in system):
            system_config: dict[str, Any] = {"outputs": os.fspath(system)}
        else:
            system_config = dict(system) if isinstance(system, Mapping) else {"enhancer": system}
        if "enhancer" in system_config and not isinstance(
            enhancer := system_config["enhancer"], str | Mapping
        ):
            if id(enhancer) not in plugins_by_id:
                plugins_by_id[id(enhancer)] = create_object_plugin(name, enhancer, len(plugins_by_id) + 1)
            enhancer_objects[name] = plugins_by_id[id(enhancer)]
            system_config["enhancer"] = enhancer_objects[name].name
        system_configs[name] = system_config
    return system_configs, enhancer_objects
