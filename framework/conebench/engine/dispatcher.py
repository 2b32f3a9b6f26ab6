"""One pass over some jobs: gathering their steps into tasks, and keeping every lane's workers busy.

At most one plugin holds the GPUs during a pass. A job that needs another runs its other steps, and is
deferred to a later pass.
"""

import math
import queue
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from conebench.engine.cache import FLUSH_SECONDS, Cache
from conebench.engine.crashes import CrashTracker, build_crash_failure
from conebench.engine.executors import LocalExecutor, TaskExecutor
from conebench.engine.job_state import JobState, Lane, get_lane
from conebench.engine.process_pool import WorkerCrashError
from conebench.engine.steps import PluginHandle, Step, needs_gpu_actor
from conebench.engine.worker import Task, TaskResult
from conebench.errors import ConebenchError

TARGET_TASK_SECONDS = 0.3
"""Long enough to hide the cost of sending a task, and short enough to balance the workers."""
MAX_JOBS_PER_TASK = 256
MAX_TASK_SIZE = 2**22
"""In array elements, for all of a task's jobs, unless one batch needs more."""
MAX_WAITING_SIZE = 2**25
"""The same for all the jobs that pass arrays between lanes, through the driver's memory."""
MIN_WAITING_BATCH_COUNT = 4
"""This many batches of jobs may be active whatever their size, so that batches can always be filled."""


class _RunningTask(NamedTuple):
    lane: Lane
    parts: list[tuple[JobState, list[Step]]]
    start_time: float


@dataclass
class _LaneState:
    queue: deque[JobState] = field(default_factory=deque)
    running_count: int = 0
    job_limit: int = 1
    """How many jobs take about `TARGET_TASK_SECONDS`, judging by the last task."""
    batch_size: int = 1


@dataclass
class Dispatcher:
    executor: TaskExecutor
    cache: Cache | None
    crashes: CrashTracker
    timeout: float
    get_skip_reason: Callable[[PluginHandle], str | None]
    store_values: Callable[[JobState, list[Step], dict[str, object]], None]
    check_plugin_files: Callable[[], None]
    deferred: list[JobState] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._lanes: dict[Lane, _LaneState] = defaultdict(_LaneState)
        self._running: dict[Future[TaskResult], _RunningTask] = {}
        self._finished: queue.SimpleQueue[Future[TaskResult]] = queue.SimpleQueue()
        self._driver = LocalExecutor(0)
        self._gpu_plugin: PluginHandle | None = None
        self._active_count = self._active_size = self._unread_count = 0

    def run(self, states: Iterator[JobState], total: int) -> Generator[JobState, None, None]:
        """Each of the `total` jobs as it finishes, unless it is deferred."""
        self._unread_count = total
        try:
            while True:
                while self._can_start_job() and (state := next(states, None)):
                    self._unread_count -= 1
                    self._active_count += 1
                    self._active_size += state.job.size
                    yield from self._advance_job(state)
                has_submitted = self._submit_tasks(allow_partial_batch=False)
                if not self._running:
                    has_submitted = self._submit_tasks(allow_partial_batch=True)
                if has_submitted and self._finished.empty():
                    continue
                if not self._running:
                    if not self._active_count:
                        return
                    continue
                yield from self._collect_task()
        finally:
            if self._running:
                self.executor.cancel_tasks()
            if self._gpu_plugin:
                self.executor.release_devices()

    def _can_start_job(self) -> bool:
        """Whether to start another job: no lane has a full task waiting, and memory allows it."""
        if self._unread_count <= 0:
            return False
        batch_size = 1
        for lane, state in self._lanes.items():
            queued_task_limit = 1 if lane is None else 2
            if len(state.queue) >= queued_task_limit * max(state.job_limit, state.batch_size):
                return False
            batch_size = max(batch_size, state.batch_size)
        passes_arrays = len(self._lanes) > 1
        return (
            not passes_arrays
            or self._active_size < MAX_WAITING_SIZE
            or self._active_count < MIN_WAITING_BATCH_COUNT * batch_size
        )

    def _advance_job(self, state: JobState) -> Iterator[JobState]:
        """Queue the job in the lane of its first step that can run; or else finish or defer it."""
        if state.update_pending_steps(self.cache, self.get_skip_reason):
            state.is_cached = False
            for step in state.pending.values():
                lane = get_lane(step.plugin)
                if not state.is_ready(step):
                    continue
                if needs_gpu_actor(lane):
                    self._gpu_plugin = self._gpu_plugin or lane
                    if lane is not self._gpu_plugin:
                        continue
                self._enqueue_job(state, lane)
                return
            state.release_arrays()
            self.deferred.append(state)
        else:
            yield state
        self._active_count -= 1
        self._active_size -= state.job.size

    def _enqueue_job(self, state: JobState, lane: Lane) -> None:
        lane_state = self._lanes[lane]
        lane_state.queue.append(state)
        for step in state.pending.values():
            if (
                step.plugin
                and step.plugin.batch_size > lane_state.batch_size
                and get_lane(step.plugin) is lane
            ):
                lane_state.batch_size = step.plugin.batch_size

    def _submit_tasks(self, *, allow_partial_batch: bool) -> bool:
        """Submit at most one task for each lane, and return whether any was submitted."""
        has_submitted = False
        for lane, state in self._lanes.items():
            if not state.queue:
                continue
            executor = self._driver if lane and lane.is_local else self.executor
            if state.running_count >= (capacity := max(executor.get_capacity(lane), 1)):
                continue
            # The last tasks shrink, so that the workers finish together.
            jobs_per_slot = math.ceil((self._unread_count + len(state.queue)) / capacity)
            batch_size = state.batch_size if lane else min(state.batch_size, math.ceil(2 * jobs_per_slot))
            is_last = self._unread_count <= 0 and len(self._lanes) == 1
            if len(state.queue) < batch_size and not (allow_partial_batch or is_last):
                continue
            job_count = max(min(state.job_limit, jobs_per_slot) // batch_size, 1) * batch_size
            parts = self._pop_queued_jobs(lane, job_count, batch_size)
            task = Task([job.build_task_item(steps) for job, steps in parts], self.timeout)
            start_time = time.monotonic()
            future = executor.submit(task, lane)
            self._running[future] = _RunningTask(lane, parts, start_time)
            state.running_count += 1
            future.add_done_callback(self._finished.put)
            has_submitted = True
        return has_submitted

    def _pop_queued_jobs(
        self, lane: Lane, job_count: int, batch_size: int
    ) -> list[tuple[JobState, list[Step]]]:
        waiting, size = self._lanes[lane].queue, 0
        parts: list[tuple[JobState, list[Step]]] = []
        if lane and lane.requires_new_process:
            job_count = 1
        while waiting and len(parts) < job_count and (size < MAX_TASK_SIZE or len(parts) % batch_size):
            steps = waiting[0].select_steps(lane, self.crashes.requires_isolated_task)
            if (is_isolated := self._requires_isolation(waiting[0], steps)) and parts:
                break
            size += waiting[0].job.size
            parts.append((waiting.popleft(), steps))
            if is_isolated:
                break
        return parts

    def _requires_isolation(self, state: JobState, steps: list[Step]) -> bool:
        return state.is_isolated or self.crashes.requires_isolated_task(steps[0])

    def _collect_task(self) -> Iterator[JobState]:
        try:
            future = self._finished.get(timeout=FLUSH_SECONDS)
        except queue.Empty:
            return
        finally:
            if self.cache:
                self.cache.flush(if_due=True)
        task = self._running.pop(future)
        lane_state = self._lanes[task.lane]
        lane_state.running_count -= 1
        try:
            result = future.result()
        except WorkerCrashError:
            self._handle_crash(task)
        except ConebenchError:
            # An overwritten checkpoint also makes a repeated call differ, but fails only its own scores.
            self.check_plugin_files()
            plugins = {step.plugin for _, steps in task.parts for step in steps if step.plugin}
            if not any(map(self.get_skip_reason, plugins)):
                raise
        else:
            self.crashes.record_result(result)
            seconds_per_job = max(result.seconds, 1e-6) / result.started_count
            lane_state.job_limit = max(min(int(TARGET_TASK_SECONDS / seconds_per_job), MAX_JOBS_PER_TASK), 1)
            for (state, steps), values in zip(task.parts, result.values, strict=True):
                state.is_isolated |= result.requires_isolation
                self.store_values(state, steps, values)
        for state, _ in task.parts:
            yield from self._advance_job(state)

    def _handle_crash(self, task: _RunningTask) -> None:
        """Fail the task's step if it ran alone, or else isolate its jobs. The caller queues them again."""
        (state, steps), *_ = task.parts
        if self._requires_isolation(state, steps) and len(steps) == len(task.parts) == 1:
            seconds = time.monotonic() - task.start_time
            self.crashes.record_crash(steps[0])
            state.values[steps[0].key] = build_crash_failure(steps[0], seconds, self.timeout)
            state.is_isolated = False
            return
        # The first crash may be a node's failure. Retry before attributing it to a step.
        for state, _ in task.parts:
            state.is_isolated = True
