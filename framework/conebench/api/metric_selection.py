"""Resolving the `metrics` argument of `score` into plugins."""

import inspect
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from conebench import contract
from conebench.errors import ConebenchError
from conebench.plugin import Plugin, PluginSet

MetricsArgument = str | Sequence[str | Mapping[str, Any]] | None


def resolve_metrics(plugins: PluginSet, metrics: MetricsArgument) -> list[Plugin]:
    """The metrics that the caller names. The list is empty only for `metrics=None`."""
    if metrics is None:
        return []
    if not (items := _parse_metrics_text(metrics) if isinstance(metrics, str) else metrics):
        raise ConebenchError(f"metrics={metrics!r} is empty. Name at least one metric.")
    return list(dict.fromkeys(_resolve_metric(plugins, item) for item in items))


def select_default_metrics(
    plugins: PluginSet, rate: int, *, has_clean: bool
) -> tuple[list[Plugin], list[str]]:
    """The default metrics, and a note for each one that is not defined at `rate` or cannot be set up.

    A default metric has no required option. It needs the clean signal if `has_clean`, and nothing else.
    """
    expected_needs = {"clean"} if has_clean else set()
    metrics, errors = [], []
    for name, entry in plugins.registry.get_entries("metric").items():
        if inspect.Parameter.empty in entry.options.values() or getattr(entry.factory, "on_request", False):
            continue
        try:
            if contract.get_metric_needs(entry.factory) == expected_needs:
                metric = plugins.get("metric", name)
                contract.check_metric_rate(metric.driver_instance, name, {"": rate})
                metrics.append(metric)
        except ConebenchError as error:
            errors.append(str(error))
    if not metrics:
        hint = "" if has_clean else " With no clean reference, there is no other metric to use."
        raise ConebenchError((errors[0] if errors else "") + hint)
    return metrics, [f"{error} Otherwise it is left out." for error in errors]


def _parse_metrics_text(text: str) -> Sequence[Any]:
    """Parse "a,b", or the value of a `metrics=` override with or without its brackets."""
    if "{" not in text:  # Plain names do not need Hydra's parser, which is slow to import.
        return re.findall(r"[^\s,[\]]+", text)
    from conebench.config.overrides import parse_override_value

    return list(parse_override_value(f"metrics=[{text.strip().removeprefix('[').removesuffix(']')}]"))


def _resolve_metric(plugins: PluginSet, item: str | Mapping[str, Any]) -> Plugin:
    options = dict(item) if isinstance(item, Mapping) else {"name": item}
    if not isinstance(name := options.pop("name", None), str) or "{" in name:
        raise ConebenchError(f"{item} is not a metric. Write NAME, or {{name:NAME,OPTION:VALUE}}.")
    options = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in options.items()
    }
    return plugins.get("metric", name, options)
