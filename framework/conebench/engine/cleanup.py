"""A process that cleans up after a private Ray instance, even if the driver is killed with SIGKILL.

Without it, Ray's agents outlive a killed driver by a minute, the subprocesses of plugins keep running, and
the instance's directory remains. The cleanup starts when the process's standard input closes.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import psutil

INSTANCE_VARIABLE = "CONEBENCH_RAY_INSTANCE"
"""Set this variable to the directory while Ray starts, so that exactly its descendants inherit it."""
KILL_TIMEOUT_SECONDS = 10
_SYMLINK_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")
# A socket path holds 103 bytes on macOS and 107 on Linux, and Ray appends 70. Ray also puts the path,
# unquoted, in commands and glob patterns.
_RAY_COMPATIBLE_PATH = re.compile(r"[\w/.-]{1,33}", re.ASCII)


@contextlib.contextmanager
def create_temporary_directory() -> Iterator[tuple[str, str]]:
    """Yield a new directory in TMPDIR, and a path to it that Ray accepts: the same one, or a symlink."""
    directory = tempfile.mkdtemp(prefix="conebench")
    try:
        ray_path = directory if _RAY_COMPATIBLE_PATH.fullmatch(directory) else _create_symlink(directory)
    except OSError:
        os.rmdir(directory)
        raise
    command = [sys.executable, "-P", "-m", __name__, directory, ray_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield directory, ray_path


def _create_symlink(directory: str) -> str:
    for parent in _SYMLINK_DIRECTORIES:
        with contextlib.suppress(OSError):
            os.symlink(directory, path := os.path.join(parent, os.path.basename(directory)))
            return path
    raise OSError(
        f"TMPDIR={os.path.dirname(directory)} cannot hold Ray's sockets, and no symlink to it can be created "
        f"in {', '.join(_SYMLINK_DIRECTORIES)}. Set TMPDIR to an ASCII path of at most 15 characters"
    )


def _kill_marked_processes(directory: str) -> int:
    """Return how many were still running."""
    process_count = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(INSTANCE_VARIABLE) == directory:
                process.kill()
                process_count += 1
    return process_count


def _remove_instance(directory: str, ray_path: str) -> None:
    # An instance that is still starting can spawn a process during a scan.
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    while _kill_marked_processes(directory) and time.monotonic() < deadline:
        time.sleep(0.02)
    shutil.rmtree(directory, ignore_errors=True)
    if os.path.islink(ray_path):
        os.unlink(ray_path)


if __name__ == "__main__":
    sys.stdin.read()
    _remove_instance(*sys.argv[1:])
