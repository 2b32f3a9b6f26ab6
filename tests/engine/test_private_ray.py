"""The private Ray instance, monitored inside a network namespace that has only loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine import output_scenario
from tests.runs import NETWORK_MONITOR, build_environment, build_isolated_command, list_marked_processes

SCRIPT = """
import os, sys
if sys.argv[1] == "before":
    import ray
from conebench.engine.cluster import check_every_node, connect_to_ray

def read_environment():
    import subprocess
    return [os.path.expanduser("~"), subprocess.getoutput("echo ~"), os.environ["RAY_AUTH_TOKEN"]]

tokens = set()
for _ in range(int(sys.argv[2])):
    with connect_to_ray(None, 1):
        *home_paths, token = (answer.partition("): ")[2] for answer in check_every_node(read_environment))
        assert home_paths == [os.environ["HOME"]] * 2 == [sys.argv[3]] * 2, home_paths
        tokens.add(token)
    assert "RAY_AUTH_TOKEN" not in os.environ
assert len(tokens) == int(sys.argv[2])
"""


@pytest.mark.parametrize(("imported", "start_count"), [("before", 2), ("after", 1)])
def test_ray_uses_only_loopback_and_its_workers_get_the_users_home(imported, start_count, tmp_path):
    home = tmp_path / "my home"
    home.mkdir()
    result = run_isolated(
        *NETWORK_MONITOR, sys.executable, "-c", SCRIPT, imported, start_count, home, HOME=str(home)
    )
    assert result.returncode == 0, result.stderr
    assert not list(home.iterdir())


def run_isolated(*command, **variables):
    if not (command := build_isolated_command(*command)):
        pytest.skip("needs a network namespace")
    return subprocess.run(
        command, env=build_environment(**variables), capture_output=True, text=True, timeout=240
    )


def test_only_the_workers_output_is_printed_and_a_long_tmpdir_is_used(tmp_path):
    (directory := tmp_path / ("long [name] " * 10).strip()).mkdir()
    output_scenario.check_output(
        run_isolated(sys.executable, output_scenario.__file__, TMPDIR=str(directory))
    )
    assert not list(directory.iterdir())
    symlinks = [path for path in Path("/tmp").glob("conebench*") if path.is_symlink()]
    assert directory not in [path.readlink().parent for path in symlinks]


def test_a_timeout_at_startup_gives_one_message_and_leaves_nothing(small_overrides, tmp_path):
    (directory := tmp_path / "tmp").mkdir()
    variables = {"TMPDIR": str(directory), "CONEBENCH_TEST_MARK": str(tmp_path)}
    # Ray's own timeout is a fixed 30 s, and comes from this call, after all its processes have started.
    script = """
import sys
from unittest.mock import patch
from conebench.cli import main
with patch("ray._private.services.get_node", side_effect=Exception("The current node timed out")):
    sys.exit(main(sys.argv[1:]))
"""
    result = run_isolated(sys.executable, "-c", script, "run", *small_overrides, "ray.workers=1", **variables)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    (message,) = result.stderr.splitlines()
    assert "The private Ray instance failed to start: The current node timed out" in message
    assert not list_marked_processes(str(tmp_path))
    assert not list(directory.iterdir())
