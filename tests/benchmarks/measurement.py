"""The wall time, CPU time and memory of a Python command and its descendant processes."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

SAMPLE_INTERVAL_SECONDS = 0.1


class Measurement(NamedTuple):
    wall_seconds: float
    driver_cpu_seconds: float
    """User and system time of all threads of the command's own process."""
    total_cpu_seconds: float
    """The same for the whole process tree."""
    driver_peak_bytes: int
    """The largest sampled resident set size."""
    stdout: str


class ProcessTreeSampler:
    """Keeps each process's last CPU time, since `wait4` omits descendants that no parent waits for."""

    def __init__(self, pid):
        self.driver = psutil.Process(pid)
        self.cpu_seconds = {self.driver: 0.0}
        self.driver_peak_bytes = 0

    def record_usage(self):
        with suppress(psutil.Error):
            self.cpu_seconds = dict.fromkeys(self.driver.children(recursive=True), 0.0) | self.cpu_seconds
            self.driver_peak_bytes = max(self.driver_peak_bytes, self.driver.memory_info().rss)
        for process in self.cpu_seconds:
            with suppress(psutil.Error):
                times = process.cpu_times()
                self.cpu_seconds[process] = times.user + times.system

    def sample_until(self, stop_event):
        while not stop_event.wait(SAMPLE_INTERVAL_SECONDS):
            self.record_usage()


def measure_command(*arguments, **popen_options):
    """Run `python ARGUMENTS`, which must exit with status 0."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=stdout, stderr=stderr, **popen_options) as process:
            sampler, stop_event = ProcessTreeSampler(process.pid), threading.Event()
            thread = threading.Thread(target=sampler.sample_until, args=[stop_event])
            thread.start()
            try:
                # WNOWAIT leaves a zombie, whose final CPU time can still be read.
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
                wall_seconds = time.perf_counter() - start
            finally:
                stop_event.set()
                thread.join()
            sampler.record_usage()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        assert process.returncode == 0, f"{command} exited with {process.returncode}:\n{stderr.read()}"
        # Both are lower bounds: wait4 omits orphans, and sampling omits a process's last interval.
        total_cpu_seconds = max(usage.ru_utime + usage.ru_stime, sum(sampler.cpu_seconds.values()))
        driver_cpu_seconds = sampler.cpu_seconds[sampler.driver]
        return Measurement(
            wall_seconds, driver_cpu_seconds, total_cpu_seconds, sampler.driver_peak_bytes, stdout.read()
        )
