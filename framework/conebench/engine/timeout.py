"""The timeout of a plugin's calls. It installs a SIGALRM handler, so only workers use it."""

import faulthandler
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from conebench.errors import ConebenchError

GRACE_SECONDS = 2.0
"""A plugin that cannot be interrupted terminates its worker at most this long after its timeout."""


class PluginTimeoutError(ConebenchError):
    """A call exceeded its timeout."""


class _AlarmInterrupt(BaseException):
    """Not an `Exception`, so that a plugin's own handlers do not catch it."""


class CallTimer:
    """For the calls of one task. Call `close` after the last."""

    def __init__(self) -> None:
        self._watchdog_deadline = 0.0
        signal.signal(signal.SIGALRM, _raise_interrupt)

    @contextmanager
    def limit_call(self, seconds: float) -> Iterator[None]:
        deadline = time.monotonic() + seconds
        # Native code never handles the signal, but the watchdog runs without the interpreter. Starting
        # its thread costs more than a short call, so consecutive calls share it. If it ends a long
        # step that follows a call, that step is retried in a task of its own, where no watchdog runs.
        if not GRACE_SECONDS / 2 <= self._watchdog_deadline - deadline <= GRACE_SECONDS:
            self._watchdog_deadline = deadline + GRACE_SECONDS
            faulthandler.dump_traceback_later(seconds + GRACE_SECONDS, exit=True, file=sys.__stderr__ or 2)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        except _AlarmInterrupt:
            raise PluginTimeoutError(f"the call exceeded its timeout of {seconds:g} s") from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def close(self) -> None:
        faulthandler.cancel_dump_traceback_later()


def _raise_interrupt(*_: object) -> None:
    raise _AlarmInterrupt
