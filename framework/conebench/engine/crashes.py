"""Attributing crashes and timeouts to plugins.

When a worker dies, each job of its task is retried with one step per task. A step that crashes again then
fails. So a crash fails only the step that caused it. The loss of a node fails none, unless the node was
running such a retry.
"""

from collections import Counter

from conebench.engine.process_pool import CRASH_REASON
from conebench.engine.steps import Failure, PluginHandle, Step
from conebench.engine.worker import TaskResult

MAX_INITIAL_CRASH_COUNT = 6
"""A plugin that crashes or times out this often, and has never returned from a call, is not called again."""
ISOLATION_CRASH_COUNT = 2
"""A plugin that has crashed or timed out this often gets one task per step, so that it delays no other."""
INITIAL_ISOLATION_CRASH_COUNT = 1
"""The same for a plugin that has never returned from a call, and so is likely to crash again."""


class CrashTracker:
    def __init__(self) -> None:
        self._crash_counts: Counter[str] = Counter()
        self._returned_keys: set[str] = set()

    def record_result(self, result: TaskResult) -> None:
        self._returned_keys.update(result.returned_plugin_keys)
        if result.timed_out_plugin:
            self._crash_counts[result.timed_out_plugin] += 1

    def record_crash(self, step: Step) -> None:
        """Count a crash of `step` in a task of its own."""
        if step.plugin:
            self._crash_counts[step.plugin.key] += 1

    def requires_isolated_task(self, step: Step) -> bool:
        if not self._crash_counts or step.plugin is None:
            return False
        has_returned = step.plugin.key in self._returned_keys
        threshold = ISOLATION_CRASH_COUNT if has_returned else INITIAL_ISOLATION_CRASH_COUNT
        return self._crash_counts.get(step.plugin.key, 0) >= threshold

    def get_skip_reason(self, plugin: PluginHandle) -> str | None:
        if (
            self._crash_counts.get(plugin.key, 0) >= MAX_INITIAL_CRASH_COUNT
            and plugin.key not in self._returned_keys
        ):
            return f"not run, since each of its first {MAX_INITIAL_CRASH_COUNT} calls crashed or timed out"
        return None


def build_crash_failure(step: Step, elapsed_seconds: float, default_timeout: float) -> Failure:
    """The failure of a step that crashed in a task of its own, `elapsed_seconds` after it was submitted."""
    if step.plugin is None:
        return Failure(CRASH_REASON)
    timeout = step.plugin.timeout or default_timeout
    if elapsed_seconds > timeout:  # The watchdog of `CallTimer` may have terminated the worker.
        return Failure(
            f"the call crashed its worker, or exceeded its timeout of {timeout:g} s", step.plugin.label
        )
    return Failure(CRASH_REASON, step.plugin.label)
