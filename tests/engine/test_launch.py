"""The launchers in `launch/`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.engine import output_scenario
from tests.runs import NETWORK_MONITOR, ROOT, build_environment, build_isolated_command

SCENARIO = """
import os, socket, subprocess, sys, time
import psutil

ports, nodes = [24001, 24002], []
try:
    for port in ports:  # One at a time: on a busy machine, two would exceed Ray's start-up timeout.
        directory = f"{sys.argv[2]}/{port}"
        command = [sys.argv[1], "head", "127.0.0.1", "--num-cpus=1", f"--temp-dir={directory}"]
        env, log = os.environ | {"CONEBENCH_RAY_PORT": str(port)}, open(f"{directory}.log", "w")
        nodes.append(subprocess.Popen(command, env=env, stdout=log, stderr=log))
        while not os.path.exists(f"{directory}/ray_current_cluster"):
            assert nodes[-1].poll() is None, open(log.name).read()
            time.sleep(0.2)
    for port in ports:
        driver = subprocess.Popen([sys.executable, sys.argv[3], f"127.0.0.1:{port}"])
        assert driver.wait(120) == 0
    connections = psutil.net_connections()
    listening = {connection.laddr.port for connection in connections if connection.status == "LISTEN"}
    assert not listening & {52365, 8265, 10001, 10002}, listening
finally:
    descendants = psutil.Process().children(recursive=True)
    for node in nodes:
        node.terminate()
    for process in psutil.wait_procs(descendants, 5)[1]:
        process.kill()
"""


def test_two_heads_share_a_machine_keep_the_users_home_and_contact_no_other_address(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        arguments = ROOT / "launch/node.sh", directory, output_scenario.__file__
        if not (
            command := build_isolated_command(*NETWORK_MONITOR, sys.executable, "-c", SCENARIO, *arguments)
        ):
            pytest.skip("needs a network namespace")
        env = build_environment(
            RAY_AUTH_TOKEN="0" * 64, RAY_AUTH_MODE="token", RAY_USAGE_STATS_ENABLED="0", TMPDIR=directory
        )
        env |= {
            "HOME": str(tmp_path),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PATH": f"{Path(sys.executable).parent}:{env['PATH']}",
        }
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    output_scenario.check_output(result, run_count=2)


def test_every_pod_of_the_rayjob_can_pull_a_private_image():
    job = yaml.safe_load((ROOT / "launch/rayjob.yaml").read_text())["spec"]
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    submitter = job["submitterPodTemplate"]["spec"]
    assert submitter["restartPolicy"] == "Never"
    assert submitter["imagePullSecrets"]
    for pod in (group["template"]["spec"] for group in groups):
        assert pod["imagePullSecrets"] == submitter["imagePullSecrets"]
        for key in ("image", "imagePullPolicy"):
            assert pod["containers"][0][key] == submitter["containers"][0][key]
