"""Overrides for small experiments, and helpers that run conebench through its API or in a subprocess."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from conebench.api.runner import Runner
from conebench.engine.blobs import load_value
from conebench.engine.scheduler import Scheduler

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "conebench"]
NETWORK_MONITOR = [sys.executable, ROOT / "tests/network_monitor.py"]
SMALL_OVERRIDES = [
    "+speech.options.speakers=2",
    "+speech.options.utterance_seconds=1",
    "+noise.options.noise_count=3",
    "+noise.options.noise_seconds=4",
    "speech.train_utterances=2",
    "nmf.rank=6",
    "metrics=[segsnr]",
    "mlflow.enabled=false",
]


def compose_config(*overrides):
    with Runner(overrides) as runner:
        return runner.compose_config()


def create_plan(*overrides):
    with Runner(overrides) as runner:
        return runner.build_plan(runner.compose_config())


def load_signal(signal):
    """The samples of a `Clip`, a `ReferenceSignal` or a `MixedSignal`."""
    scheduler = Scheduler()
    return load_value(scheduler.compute("", [signal.build_step()])[0])


def build_environment(**extra):
    """This process's environment plus `extra`, without the variables that a Ray instance has set."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | extra


def run_cli(*arguments, env=None, **options):
    arguments = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        arguments, capture_output=True, text=True, timeout=300, env=env or build_environment(), **options
    )


def write_plugin_file(directory, source, **hooks):
    """Write a single-file plugin. `hooks` maps a kind, such as measures, to the names of its classes."""
    text = "import os, time\nfrom dataclasses import dataclass\nimport numpy as np\n"
    text += "from conebench.hooks import hookimpl\n" + textwrap.dedent(source)
    for kind, names in hooks.items():
        entries = ", ".join(f"{name.lower()!r}: {name}" for name in names)
        text += f"\n@hookimpl\ndef conebench_{kind}():\n    return {{{entries}}}\n"
    path = directory / "my plugin.py"
    path.write_text(text)
    return path


def write_package(directory, name, source):
    """Write the files of an installed plugin package that has one module."""
    dist_info = directory / f"{name}-1.2.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
    (dist_info / "entry_points.txt").write_text(f"[conebench]\n{name} = {name}\n")
    (directory / f"{name}.py").write_text(source)


def pip_install(project, directory):
    """Build a project's wheel, and install it into `directory`."""
    options = [
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-compile",
        "--target",
        directory,
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, project], check=True)
    return directory


def list_marked_processes(marker):
    """The live processes that inherited the variable CONEBENCH_TEST_MARK=`marker`."""
    processes = psutil.process_iter(["environ", "status"])
    return [
        process
        for process in processes
        if (process.info["environ"] or {}).get("CONEBENCH_TEST_MARK") == marker
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after timeout={timeout} s."
        time.sleep(0.1)


def build_isolated_command(*arguments):
    """Wrap a command in a loopback-only network namespace. Return None if namespaces are unavailable."""
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    prefix = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return [*prefix, *map(str, arguments)]
