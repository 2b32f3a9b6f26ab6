"""The baseline release and the working tree, each as a source directory that runs through PYTHONPATH."""

import compileall
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.benchmarks.measurement import measure_command
from tests.runs import ROOT, build_environment

BASELINE_NAME = "0.2.0"
BASELINE_COMMIT = "3d89596"
SOURCE_DIRECTORIES = ("framework", "plugins", "conf")
PRINT_SOURCE_PATHS = """
import conebench, conebench_plugins
try:
    from conebench.config.compose import get_builtin_config_directory
except ImportError:  # The baseline.
    from conebench.experiment.compose import conf_folder as get_builtin_config_directory
print(conebench.__file__, conebench_plugins.__file__, get_builtin_config_directory(), sep="\\n")
"""


class Version:
    """Its bytecode cache, Numba cache and default MLflow store are private, under `root`."""

    def __init__(self, root):
        self.name = root.name
        self._environment = build_environment(
            PYTHONPATH=os.pathsep.join([str(root / "framework"), str(root / "plugins")]),
            XDG_DATA_HOME=str(root / "data"),
        )
        assert compileall.compile_dir(root, quiet=1)
        paths = measure_command("-c", PRINT_SOURCE_PATHS, env=self._environment).stdout.splitlines()
        assert all(Path(path).is_relative_to(root) for path in paths), f"{paths} are not all under {root}"

    def run_command(self, *arguments):
        """Measure `conebench ARGUMENTS` in the working directory."""
        return measure_command("-m", "conebench", *arguments, env=self._environment)


def extract_baseline(parent_directory):
    command = ["git", "-C", ROOT, "archive", BASELINE_COMMIT, *SOURCE_DIRECTORIES]
    try:
        archive = subprocess.run(command, check=True, capture_output=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(
            f"git cannot read {BASELINE_COMMIT} ({BASELINE_NAME}); it needs a clone with full history"
        )
    (root := parent_directory / BASELINE_NAME).mkdir()
    subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
    return Version(root)


def copy_working_tree(parent_directory):
    """A copy is imported as the baseline is, and is unaffected by edits during the benchmarks."""
    root = parent_directory / "current"
    for name in SOURCE_DIRECTORIES:
        shutil.copytree(ROOT / name, root / name)
    return Version(root)
