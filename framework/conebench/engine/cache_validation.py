"""Whether a plugin's cached results are still valid.

Static analysis cannot find every dependency of a third-party plugin. So its results are stored under a
**generation**, and a new one starts whenever a few of them, computed again, differ.

A generation consists of **cohorts**: results that are known to come from one behaviour of the plugin. A run
that finds nothing to validate starts a new cohort, so validating one cohort says nothing of the others.
"""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from conebench.engine.blobs import Blob
from conebench.engine.cache import Cache
from conebench.engine.steps import Failure, PluginHandle
from conebench.fingerprint import compute_digest

VALIDATION_COUNT = 3
"""How many of a plugin's results are computed again."""
ARRAY_TOLERANCE, VALUE_TOLERANCE = 1e-3, 1e-4
"""The relative difference that rounding on a GPU can explain: in an array, and in anything else."""
ABSOLUTE_TOLERANCE = 1e-12
"""For values near zero, where a relative difference means nothing."""
FILE_CHECK_INTERVAL_RATIO = 20
"""Checking the plugins' files takes at most one part in this many of a run's time."""


@dataclass
class PendingValidation:
    """A plugin's cached results are valid after `remaining_count` more checks, and one in each cohort."""

    cohorts: set[str]
    remaining_count: int = VALIDATION_COUNT

    @property
    def is_complete(self) -> bool:
        return self.remaining_count <= 0 and not self.cohorts


class Generations:
    """Sets each plugin's `key`. The cache lists a plugin's cohorts under its fingerprint."""

    def __init__(self, cache: Cache, plugins: Iterable[PluginHandle]) -> None:
        self._cache, self._plugins = cache, [plugin for plugin in plugins if plugin.is_cacheable]
        self._cohorts: dict[str, tuple[PluginHandle, str]] = {}
        """By plugin key, the cohort that this run adds to."""
        self._recorded_cohorts: set[str] = set()
        self._next_file_check = 0.0
        self.pending: dict[PluginHandle, PendingValidation] = {}
        self.overwritten: list[PluginHandle] = []
        """The plugins whose files have changed during the run."""
        stored = cache.read([plugin.fingerprint for plugin in self._plugins])
        for plugin in self._plugins:
            cohorts = stored[plugin.fingerprint]
            latest = max(cohorts, default="").partition(" ")[0]
            plugin.key = compute_digest(plugin.fingerprint, latest)
            if not plugin.is_trusted and latest:
                self.pending[plugin] = PendingValidation(
                    {name for name in cohorts if name.startswith(latest)}
                )
                self.join_cohort(plugin, f"{latest} {os.urandom(8).hex()}")
            elif not plugin.is_trusted:
                self.start_generation(plugin)

    def start_generation(self, plugin: PluginHandle) -> None:
        """Ignore its cached results: permanently once it gives a new one, since it may just be broken now."""
        plugin.key = compute_digest(plugin.fingerprint, generation := f"{time.time_ns():020}")
        self.join_cohort(plugin, f"{generation} {os.urandom(8).hex()}")
        self.pending.pop(plugin, None)

    def join_cohort(self, plugin: PluginHandle, cohort: str) -> None:
        self._cohorts[plugin.key] = plugin, cohort

    def record_cohorts(self, plugin_keys: Iterable[str]) -> dict[str, int]:
        """The markers to cache beside new results of these plugins."""
        joined = [self._cohorts[key] for key in plugin_keys if key in self._cohorts]
        for plugin, cohort in joined:
            if cohort not in self._recorded_cohorts:
                self._recorded_cohorts.add(cohort)
                self._cache.write(plugin.fingerprint, {cohort: 0})
        return {cohort: 0 for _, cohort in joined}

    def check_files(self, *, force: bool = False) -> None:
        if not force and time.monotonic() < self._next_file_check:
            return
        start = time.monotonic()
        for plugin in self._plugins:
            if plugin not in self.overwritten and plugin.has_changed_files():
                self.overwritten.append(plugin)
                self.start_generation(plugin)
                self.record_cohorts([plugin.key])
        self._next_file_check = start + FILE_CHECK_INTERVAL_RATIO * (time.monotonic() - start)


def describe_difference(old: Any, new: Any) -> str | None:
    """How a result that was computed again differs from the cached one, if by more than rounding."""
    if isinstance(new, Failure):
        return f"failed ({new.reason})"
    if isinstance(old, str):
        return "has a different text" if old != new else None
    tolerance = VALUE_TOLERANCE
    if isinstance(old, Blob):
        if old.shape != new.shape:
            return "has a different shape"
        old, new, tolerance = old.sketch, new.sketch, ARRAY_TOLERANCE
    old, new = _extract_numbers(old), _extract_numbers(new)
    if len(old) != len(new):
        return "has a different shape"
    distance, size = np.linalg.norm(np.subtract(old, new)), max(np.linalg.norm(old), np.linalg.norm(new))
    return f"differs by {distance / size:.1%}" if distance > tolerance * size + ABSOLUTE_TOLERANCE else None


def _extract_numbers(value: Any) -> list[float]:
    """Text beside a number, such as a transcript, may vary with rounding."""
    parts = value if isinstance(value, list | tuple) else [value]
    return [part for part in parts if isinstance(part, int | float)]
