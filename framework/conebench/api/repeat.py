"""Detecting that a run started from an earlier run's `config.yaml` has different inputs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from conebench.api.metadata import list_plugin_metadata
from conebench.errors import ConebenchError
from conebench.experiment.plan import Plan
from conebench.provenance import DataSourceMetadata, NoiseMetadata, PluginMetadata, SpeakerMetadata
from conebench.text import format_list

MAX_LISTED_NAMES = 10


def describe_input_changes(config_file: Path, plan: Plan) -> list[str]:
    """A note for each data source and plugin that differs from the run that holds `config_file`."""
    from conebench.results.migration import read_metadata

    try:
        previous = read_metadata(config_file.with_name("provenance.json"))
    except ConebenchError:  # The file is not in a run directory.
        return []
    changes = []
    for name, source in plan.data_sources.items():
        previous_source = previous.data.get(name, source)
        if previous_source.fingerprint != source.fingerprint:
            changes.append(_describe_data_change(name, previous_source, source))
    for plugin in list_plugin_metadata(plan):
        if any(_has_new_fingerprint(previous_plugin, plugin) for previous_plugin in previous.plugins):
            changes.append(f"the code, files or libraries of the {plugin.kind} {plugin.name} changed")
    return [f"This is not a repeat of the run in {config_file.parent}: {change}." for change in changes]


def _describe_data_change(name: str, previous: DataSourceMetadata, current: DataSourceMetadata) -> str:
    changed_names = _list_changed_names(previous.speakers or {}, current.speakers or {})
    changed_names += _list_changed_names(previous.noises or {}, current.noises or {})
    description = f"the {name} in {current.root} changed"
    return f"{description} ({format_list(changed_names, MAX_LISTED_NAMES)})" if changed_names else description


def _list_changed_names(
    previous: Mapping[str, SpeakerMetadata | NoiseMetadata],
    current: Mapping[str, SpeakerMetadata | NoiseMetadata],
) -> list[str]:
    names = []
    for name in {**previous, **current}:
        previous_item, item = previous.get(name), current.get(name)
        if previous_item and item and previous_item.fingerprint is None:  # Old formats did not record it.
            previous_item = replace(previous_item, fingerprint=item.fingerprint)
        if previous_item != item:
            names.append(name)
    return names


def _has_new_fingerprint(previous: PluginMetadata, current: PluginMetadata) -> bool:
    if (previous.kind, previous.name, previous.options) != (current.kind, current.name, current.options):
        return False
    return previous.fingerprint not in (None, current.fingerprint)
