import operator
import os

import pytest

from conebench.engine.process_pool import WorkerCrashError, create_process_pool


def test_a_crash_fails_only_its_own_call_and_an_exception_is_not_a_crash():
    with create_process_pool(1) as pool:
        calls = [(os.getpid,), (operator.truediv, 1, 0), (os.getpid,), (os._exit, 1), (os.getpid,)]
        first_pid, exception, second_pid, crash, third_pid = (pool.submit(*call) for call in calls)
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            exception.result()
        with pytest.raises(WorkerCrashError):
            crash.result()
        assert first_pid.result() == second_pid.result() != third_pid.result()
