"""Running a task: the steps of some jobs, each isolated from the others' exceptions."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from conebench.engine.blobs import Blob, load_value
from conebench.engine.steps import Failure, PluginHandle, Stage, Step, Storage, find_failure
from conebench.engine.timeout import CallTimer, PluginTimeoutError
from conebench.errors import FatalError, format_error
from conebench.random_state import preserve_global_generators, seed_global_generators

MAX_TASK_SECONDS = 2.0
"""After this, a task starts no further job, so that a wrong estimate neither idles workers nor loses work."""

_reduced_batch_sizes: dict[str, int] = {}
"""By plugin key, after a batch ran out of memory in this process."""


class StepReference(NamedTuple):
    """Within a task, the input that an earlier step of the same job computes."""

    key: str


class TaskItem(NamedTuple):
    """One job's part of a task."""

    steps: list[Step]
    """In dependency order, with a value or a `StepReference` in place of each step among the inputs."""
    returned_keys: set[str]
    seed: int
    size: int


class Task(NamedTuple):
    items: list[TaskItem]
    timeout: float | None
    """None in the driver, whose signal handlers must not be replaced."""


@dataclass
class TaskResult:
    values: list[dict[str, Any]]
    """For each item. A step that was not started has none, and is submitted again."""
    started_count: int = 0
    """How many items were started."""
    seconds: float = 0.0
    returned_plugin_keys: set[str] = field(default_factory=set)
    """The plugins that returned from a call, with a value or an exception."""
    timed_out_plugin: str | None = None
    requires_isolation: bool = False
    """Whether a batch timed out, so that the step that caused it is not known yet."""


class _ItemState:
    def __init__(self, item: TaskItem) -> None:
        self.item, self.remaining = item, item.steps
        self.values: dict[str, Any] = {}
        self.returned: dict[str, Any] = {}
        self._use_counts = Counter(
            value.key for step in item.steps for value in step.inputs if type(value) is StepReference
        )

    def pop_inputs(self, step: Step) -> tuple[Any, ...] | None:
        """None if some are not computed yet. A value is released after its last use."""
        keys = [value.key for value in step.inputs if type(value) is StepReference]
        if not all(key in self.values for key in keys):
            return None
        inputs = tuple(
            self.values[value.key] if type(value) is StepReference else value for value in step.inputs
        )
        for key in keys:
            self._use_counts[key] -= 1
            if not self._use_counts[key]:
                del self.values[key]
        return inputs

    def set_value(self, step: Step, value: Any) -> None:
        if self._use_counts[step.key]:
            self.values[step.key] = value
        if step.storage is not Storage.NONE and isinstance(value, np.ndarray):
            with_sketch = step.plugin is not None and step.plugin.is_cacheable and not step.plugin.is_trusted
            value = Blob.from_array(
                value, is_evictable=step.storage is Storage.EVICTABLE, with_sketch=with_sketch
            )
        if step.key in self.item.returned_keys or isinstance(value, Failure):
            self.returned[step.key] = value


class _Call(NamedTuple):
    state: _ItemState
    step: Step
    inputs: tuple[Any, ...]


class _TaskAbortedError(Exception):
    """A call timed out. The plugin's other calls may hang too, so the dispatcher isolates them."""


def run_task(task: Task) -> TaskResult:
    """Items run one after another, except that the steps of a batched plugin wait for each other."""
    start, result = time.monotonic(), TaskResult([])
    states: list[_ItemState] = []
    with ExitStack() as stack:
        if task.timeout is None:
            stack.enter_context(preserve_global_generators())
        runner = _StepRunner(task.timeout, result, stack)
        try:
            for item in task.items:
                if states and time.monotonic() - start > MAX_TASK_SECONDS and not runner.batches:
                    break
                states.append(_ItemState(item))
                runner.run_ready_steps(states[-1])
            while runner.batches:
                runner.run_batches()
                for state in states:
                    runner.run_ready_steps(state)
        except _TaskAbortedError:
            pass
    result.values = [state.returned for state in states] + [{}] * (len(task.items) - len(states))
    result.started_count, result.seconds = len(states), time.monotonic() - start
    return result


class _StepRunner:
    def __init__(self, timeout: float | None, result: TaskResult, stack: ExitStack) -> None:
        self._timeout, self._result = timeout, result
        self._timer = None if timeout is None else CallTimer()
        if self._timer:
            stack.callback(self._timer.close)
        self.batches: dict[tuple[Stage, PluginHandle], list[_Call]] = defaultdict(list)

    def run_ready_steps(self, state: _ItemState) -> None:
        steps, state.remaining = state.remaining, []
        for step in steps:
            if (inputs := state.pop_inputs(step)) is None:
                state.remaining.append(step)
            elif failure := find_failure(*inputs):
                state.set_value(step, failure)
            elif step.plugin and step.plugin.batch_size > 1:
                self.batches[step.stage, step.plugin].append(_Call(state, step, inputs))
            else:
                self._run_batch([_Call(state, step, inputs)])

    def run_batches(self) -> None:
        batches, self.batches = self.batches, defaultdict(list)
        for (_, plugin), calls in batches.items():
            self._run_in_batches(
                plugin, sorted(calls, key=lambda call: call.state.item.size), plugin.batch_size
            )

    def _run_in_batches(self, plugin: PluginHandle, calls: Sequence[_Call], batch_size: int) -> None:
        while calls:
            batch_size = min(batch_size, _reduced_batch_sizes.get(plugin.key, batch_size))
            self._run_batch(calls[:batch_size])
            calls = calls[batch_size:]

    def _run_batch(self, calls: Sequence[_Call]) -> None:
        """A batch that raises is halved, which finds the input that fails, or a size that fits in memory."""
        plugin, result = calls[0].step.plugin, self._result
        label, values = plugin.label if plugin else "", None
        try:
            values = self._call_stage(calls)
        except FatalError:
            raise
        except PluginTimeoutError as error:
            if len(calls) > 1 or plugin is None:
                result.requires_isolation = True
            else:
                result.timed_out_plugin = plugin.key
                calls[0].state.set_value(calls[0].step, Failure(str(error), label))
            raise _TaskAbortedError from None
        except (Exception, SystemExit) as error:
            if len(calls) == 1:
                values = [Failure(format_error(error) or type(error).__name__, label)]
            elif plugin and _is_out_of_memory(error):
                _reduced_batch_sizes[plugin.key] = (len(calls) + 1) // 2
        if values is None:  # Outside the handler, whose traceback would keep the batch's tensors alive.
            assert plugin is not None
            self._run_in_batches(plugin, calls, (len(calls) + 1) // 2)
            return
        for call, value in zip(calls, values, strict=True):
            call.state.set_value(call.step, value)
        if plugin:
            result.returned_plugin_keys.add(plugin.key)

    def _call_stage(self, calls: Sequence[_Call]) -> Sequence[Any]:
        step, plugin = calls[0].step, calls[0].step.plugin
        batch = [tuple(map(load_value, call.inputs)) for call in calls]
        limit: Any = nullcontext()
        if plugin and self._timer and self._timeout:
            limit = self._timer.limit_call((plugin.timeout or self._timeout) * len(calls))
        # Neither the caller's settings nor those of another plugin reach this step.
        with limit, np.errstate(all="warn", under="ignore"):
            if plugin:
                plugin.get_instance()  # Its imports may create further generators.
                seed_global_generators(calls[0].state.item.seed, with_unused_gpus="GPU" in plugin.resources)
            return step.stage(plugin, batch)


def _is_out_of_memory(error: BaseException) -> bool:
    """PyTorch, JAX and onnxruntime share no exception type for this."""
    text = f"{type(error).__name__} {error}".lower().replace("_", " ")
    markers = ("out of memory", "outofmemory", "memoryerror", "resource exhausted", "failed to allocate")
    return any(marker in text for marker in markers)
