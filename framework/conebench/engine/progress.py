"""A progress bar for each stage, or a periodic line where there is no terminal."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

ProgressReporter = Callable[[str, int], AbstractContextManager[Callable[[bool], object]]]
"""Takes a stage's title and job count. Yields a callback that takes whether a finished job was cached."""
LINE_INTERVAL_SECONDS = 30
BAR_INTERVAL_SECONDS = 0.1


@contextmanager
def ignore_progress(title: str, total: int) -> Iterator[Callable[[bool], object]]:
    yield lambda is_cached: None


@contextmanager
def show_progress(
    console: "Console", title: str, total: int, *, with_summary: bool = True
) -> Iterator[Callable[[bool], object]]:
    """Jobs are shuffled, so the finished ones predict the remaining time."""
    start = time.monotonic()
    interval = BAR_INTERVAL_SECONDS if console.is_terminal else LINE_INTERVAL_SECONDS
    next_update, done_count, cached_count = start + interval, 0, 0

    def advance_progress(is_cached: bool) -> None:
        nonlocal next_update, done_count, cached_count
        done_count, cached_count = done_count + 1, cached_count + is_cached
        if (now := time.monotonic()) >= next_update:
            next_update = now + interval
            time_left = f"{timedelta(seconds=round((now - start) / done_count * (total - done_count)))} left"
            if console.is_terminal:
                bar.update(task, completed=done_count, description=time_left)
            else:
                console.print(f"{title}: {done_count}/{total}, {time_left}")

    with ExitStack() as stack:
        if console.is_terminal and total:
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
            bar = stack.enter_context(
                Progress(*columns, console=console, transient=True, refresh_per_second=4)
            )
            task = bar.add_task("", total=total)
        yield advance_progress
    if total and with_summary:
        seconds = time.monotonic() - start
        console.print(f"{title}: {total - cached_count} computed, {cached_count} cached, {seconds:.1f} s")
