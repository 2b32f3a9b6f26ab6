"""A job in progress on the driver: its pending steps, and what a task needs of them."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from conebench.engine.blobs import Blob
from conebench.engine.cache import Cache, unload_blob
from conebench.engine.steps import Failure, Job, PluginHandle, Step, Storage
from conebench.engine.worker import StepReference, TaskItem

Lane = PluginHandle | None
"""Where a step runs. A plugin that needs resources or the driver has a lane of its own. Others share None."""


def get_lane(plugin: PluginHandle | None) -> Lane:
    return plugin if plugin and (plugin.is_local or plugin.resources or plugin.requires_new_process) else None


class JobState:
    def __init__(self, index: int, job: Job, values: dict[str, Any]) -> None:
        self.index, self.job, self.values = index, job, values
        self.pending: dict[str, Step] = {}
        """The steps to compute for the current round, in dependency order."""
        self.is_cached = True
        self.is_isolated = False
        """Whether its steps run one per task, so that a crash has one possible cause."""
        self._round_index = 0
        self._targets: Sequence[Step] | None = None
        self._transient_keys: list[str] = []

    def update_pending_steps(
        self, cache: Cache | None, get_skip_reason: Callable[[PluginHandle], str | None]
    ) -> bool:
        """Fill `pending`, and advance to the next round while that is empty. False if the job is finished."""
        rounds = self.job.rounds
        while self._round_index < len(rounds):
            if self._targets is None:
                self._targets = rounds[self._round_index](self.values)
            loads_blobs = self.job.loads_blobs and self._round_index == len(rounds) - 1
            self.pending, value_count = {}, len(self.values)
            for step in self._targets:
                self._visit_step(step, loads_blobs, cache, get_skip_reason)
            if not self.pending:
                self._round_index, self._targets = self._round_index + 1, None
            elif len(self.values) <= value_count:  # A new failure may have made pending steps unnecessary.
                return True
        return False

    def _visit_step(
        self, step: Step, needs_content: bool, cache: Cache | None, get_skip_reason: Callable[..., str | None]
    ) -> None:
        key, values = step.key, self.values
        if key in self.pending:
            return
        if key in values:
            if not (needs_content and isinstance(value := values[key], Blob) and not value.is_loaded):
                return
            if cache and (loaded := cache.load_blob(value)):
                values[key] = loaded
                return
            del values[key]
        if step.plugin and (reason := get_skip_reason(step.plugin)):
            values[key] = Failure(reason, step.plugin.label)
            return
        for value in step.inputs:
            if type(value) is Step:
                self._visit_step(value, True, cache, get_skip_reason)
                value = values.get(value.key)
            if isinstance(value, Failure):
                values[key] = value
                return
        self.pending[key] = step

    def select_steps(self, lane: Lane, requires_isolated_task: Callable[[Step], bool]) -> list[Step]:
        """The pending steps of one lane that can run together now."""
        selected: dict[str, Step] = {}
        for key, step in self.pending.items():
            if get_lane(step.plugin) is not lane or not self.is_ready(step, selected):
                continue
            if self.is_isolated or requires_isolated_task(step):
                if not selected:
                    return [step]
            else:
                selected[key] = step
        return list(selected.values())

    def is_ready(self, step: Step, computed_keys: Container[str] = ()) -> bool:
        """Whether each of its inputs is known, or among the keys in `computed_keys`."""
        pending = self.pending
        return all(
            source.key not in pending or source.key in computed_keys
            for source in step.inputs
            if type(source) is Step
        )

    def build_task_item(self, steps: list[Step]) -> TaskItem:
        """A value is returned if it is stored, or if the round or a step outside the task needs it."""
        pending, values = self.pending, self.values
        returned = {step.key for step in self._targets or ()}
        returned.update(step.key for step in steps if step.storage is not Storage.NONE)
        if len(steps) < len(pending):
            selected = {step.key for step in steps}
            outside = (step for key, step in pending.items() if key not in selected)
            returned.update(source.key for step in outside for source in step.inputs if type(source) is Step)
        self._transient_keys += [step.key for step in steps if step.storage is Storage.NONE]

        def resolve_input(value: Any) -> Any:
            if type(value) is not Step:
                return value
            return StepReference(value.key) if value.key in pending else values[value.key]

        resolved = [
            Step(step.key, step.stage, tuple(map(resolve_input, step.inputs)), step.plugin, step.storage)
            for step in steps
        ]
        return TaskItem(resolved, returned, self.job.seed, self.job.size)

    def release_arrays(self) -> None:
        """Before a long wait. Stored arrays are loaded again from the cache, and the others recomputed."""
        values = self.values
        for key in self._transient_keys:
            if not isinstance(values.get(key), Failure):
                values.pop(key, None)
        values.update({key: unload_blob(value) for key, value in values.items() if isinstance(value, Blob)})
        self.pending, self._targets, self._transient_keys = {}, None, []
