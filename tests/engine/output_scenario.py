"""Ray workers that print and crash. The argument is a cluster's address, or none for a private instance."""

import ctypes
import os
import subprocess
import sys

from conebench.engine import cleanup, cluster

EXPECTED_LINES = ["from a subprocess", "on stderr", "on stdout"] * 2


def print_lines():
    print("on stdout")
    print("on stderr", file=sys.stderr)
    subprocess.run(["echo", "from a subprocess"], check=True)
    return dict(os.environ)


def check_output(result, run_count=1):
    """Assert that the process which ran this scenario printed the workers' lines and nothing else."""
    assert result.returncode == 0, result.stderr[-3000:]
    assert (result.stdout, sorted(result.stderr.splitlines())) == ("", sorted(EXPECTED_LINES * run_count))


if __name__ == "__main__":
    address = sys.argv[1] if sys.argv[1:] else None
    with cluster.connect_to_ray(address, 1):
        import ray

        ray.get(ray.remote(print_lines).remote())
        ray.wait([ray.remote(max_retries=0)(lambda: ctypes.string_at(0)).remote()])
        worker_env = ray.get(ray.remote(print_lines).remote())
        assert worker_env["HOME"] == os.environ["HOME"]
        if not address:
            directory = worker_env[cleanup.INSTANCE_VARIABLE]
            assert os.path.dirname(directory) == os.environ["TMPDIR"]
            assert os.listdir(f"{directory}/session_latest/logs")
