"""The engine's units of work, which are plain data.

A **stage** is a plain function over a batch of inputs. A **step** applies a stage to one set of inputs, some
of which may be other steps. A **job** is the steps of one trial, one fit or one file.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

Stage = Callable[[Any, Sequence[tuple[Any, ...]]], Sequence[Any]]
"""Takes the steps' plugin, or None, and each step's inputs. Returns each step's value."""
Values = Mapping[str, Any]
"""By step key. An array that is stored is a `Blob`, and a step that failed has a `Failure`."""


@dataclass(frozen=True)
class Failure:
    """Replaces a step's value, and that of every step that depends on it. It is never cached."""

    reason: str
    plugin_label: str = ""

    def __str__(self) -> str:
        return f"{self.plugin_label}: {self.reason}" if self.plugin_label else self.reason


class Storage(Enum):
    """Whether the cache keeps a step's value, which must then be an array or plain JSON-like data."""

    NONE = 0
    PERMANENT = 1
    EVICTABLE = 2
    """An array whose content may be dropped to keep the cache within its size."""


class PluginHandle(Protocol):
    """What the engine knows of a plugin."""

    label: str
    key: str
    """Part of the keys of its steps. The engine sets it; see `cache_validation.py`."""
    fingerprint: str
    is_cacheable: bool
    """Whether its fingerprint identifies it across runs."""
    is_trusted: bool
    """Whether its cached results are used without being validated."""
    is_local: bool
    """Whether it must run in the driver."""
    requires_new_process: bool
    is_external: bool
    """Whether it runs another program for each call, and so keeps no model loaded."""
    resources: dict[str, float]
    timeout: float | None
    batch_size: int

    def get_instance(self) -> Any: ...

    def has_changed_files(self) -> bool: ...


class Step(NamedTuple):
    key: str
    """With the job's group, it covers all that the step reads. Steps with one key share one value."""
    stage: Stage
    inputs: tuple[Any, ...]
    """The stage gets each `Step` here as its value, and each `Blob` as its array."""
    plugin: PluginHandle | None = None
    storage: Storage = Storage.NONE


class Job(NamedTuple):
    group: str
    """The cache stores the values of its steps under this key."""
    rounds: Sequence[Callable[[Values], Sequence[Step]]]
    """Each gives the steps to compute next, from the values so far. They run on the driver."""
    seed: int = 0
    """For the global random generators, which plugins may draw from."""
    size: int = 0
    """The length of its arrays. It bounds a task's memory, and brings similar inputs into one batch."""
    loads_blobs: bool = False
    """Whether the caller needs the content of the last round's arrays."""


def create_job(group: str, step: Step, *, seed: int = 0, size: int = 0) -> Job:
    """The job of one step."""
    return Job(group, [lambda _: [step]], seed, size, loads_blobs=True)


def map_over_batch(function: Callable[..., Any]) -> Stage:
    """Make a stage of a function of one step's inputs. The plugin, if any, is its first argument."""

    @functools.wraps(function)
    def stage(plugin: Any, batch: Sequence[tuple[Any, ...]]) -> list[Any]:
        if plugin is None:
            return [function(*inputs) for inputs in batch]
        return [function(plugin, *inputs) for inputs in batch]

    return stage


def find_failure(*values: Any) -> Failure | None:
    return next((value for value in values if isinstance(value, Failure)), None)


def needs_gpu_actor(plugin: PluginHandle | None) -> bool:
    """A fit has a process of its own, and so needs no actor to keep its device."""
    return plugin is not None and bool(plugin.resources.get("GPU")) and not plugin.requires_new_process
