"""One run on three real nodes, as `test_cluster.py` starts it in its own network and mount namespaces.

The driver is killed in a fit and again in the trials, and then a node is killed. The arguments are the test's
directory and the run's overrides.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import psutil
from ray.cluster_utils import Cluster

from tests.runs import COMMAND, wait_until

directory, overrides = Path(sys.argv[1]), sys.argv[2:]
gates, private_directory = directory / "gates", directory / "driver only"


def start_driver(address, *extra_overrides):
    """It sees the corpora and the cache, which are hidden from the nodes."""
    prefix = ["unshare", "--mount", "sh", "-c", 'umount "$0" && exec "$@"', private_directory]
    command = [*prefix, *COMMAND, "run", *overrides, f"ray.address={address}", *extra_overrides]
    return subprocess.Popen(command)


@contextlib.contextmanager
def wait_at_gate(driver, gate):
    """Enter once a plugin is blocked at the gate, and open the gate on leaving."""
    wait_until(lambda: driver.poll() is not None or (gates / f"blocked at {gate}").exists())
    assert driver.poll() is None, f"the run ended before the gate {gate}"
    yield
    (gates / gate).unlink()


def kill_node(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in [raylet, *raylet.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


subprocess.run(["mount", "-t", "tmpfs", "none", private_directory], check=True)
cluster = Cluster()
try:
    nodes = [cluster.add_node(num_cpus=1, num_gpus=count, include_dashboard=False) for count in (0, 1, 0)]
    for gate, call_count in (("fit", 2), ("trial", 4)):
        (gates / gate).write_text(str(call_count))
    for gate in ("fit", "trial"):
        with start_driver(cluster.address) as driver, wait_at_gate(driver, gate):
            driver.kill()
    (gates / "node").write_text(nodes[-1].node_id)
    with start_driver(cluster.address) as driver, wait_at_gate(driver, "node"):
        kill_node(nodes[-1])
    assert driver.returncode == 0
    absent = ["+systems.x.enhancer=absent", "only=x", f"output={directory}/rejected"]
    assert start_driver(cluster.address, *absent).wait() == 2
finally:
    cluster.shutdown()
