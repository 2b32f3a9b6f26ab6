"""An experiment without the papers' systems must not execute their code."""

import json
import subprocess
import sys

import pytest
import soundfile

from tests.runs import build_environment
from tests.trees import write_file

PAPER_MODULES = (
    "conebench.dictionaries",
    "conebench.dictionary",
    "conebench.numerics.nmf",
    "conebench.numerics.cone",
    "conebench.report.papers",
)
TRACED_CLI = """
import inspect, json, sys, threading

calls = set()
# The built-in plugins import Dictionary and Cone. Defining those classes runs these generated functions.
CLASS_DEFINITION_FUNCTIONS = ("__annotate__", "__create_fn__")

def record_call(frame, event, argument):
    code = frame.f_code
    is_function = code.co_flags & inspect.CO_OPTIMIZED  # The bodies of modules and classes lack this flag.
    if is_function and code.co_name not in CLASS_DEFINITION_FUNCTIONS:
        calls.add((frame.f_globals.get("__name__") or "", code.co_qualname))

threading.settrace(record_call)
sys.settrace(record_call)
from conebench.cli import main
exit_code = main(sys.argv[2:])
sys.settrace(None)
with open(sys.argv[1], "w") as file:
    json.dump({"calls": list(calls), "modules": list(sys.modules)}, file)
sys.exit(exit_code)
"""


def trace_cli(directory, *arguments):
    """Run the CLI in a new process. Return the called (module, function) pairs and the imported modules."""
    trace_file = directory / "trace.json"
    command = [sys.executable, "-c", TRACED_CLI, str(trace_file), *arguments]
    result = subprocess.run(
        command, cwd=directory, env=build_environment(), capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    trace = json.loads(trace_file.read_text())
    return trace["calls"], trace["modules"]


def is_paper_module(name):
    return any(name == module or name.startswith(f"{module}.") for module in PAPER_MODULES)


@pytest.mark.parametrize("command", ["run", "score"])
def test_a_paired_run_of_two_directories_calls_no_function_of_the_papers(paired_overrides, tmp_path, command):
    for system, gain in (("first", 0.5), ("second", 0.8)):
        for path in (tmp_path / "noisy").iterdir():
            noisy, clean = soundfile.read(path)[0], soundfile.read(tmp_path / "clean" / path.name)[0]
            write_file(tmp_path / system / path.name, clean + gain * (noisy - clean), subtype="FLOAT")
    # With no workers, the stages run in the traced process.
    arguments = {
        "run": [
            *paired_overrides,
            "+systems.first.outputs=first",
            "+systems.second.outputs=second",
            "ray.workers=0",
            "output=run",
        ],
        "score": ["clean", "first", "second", "--metrics", "si_sdr", "--workers", "0", "--output", "run"],
    }
    calls, modules = trace_cli(tmp_path, command, *arguments[command])

    assert (tmp_path / "run/report.html").is_file()
    called_modules = {module for module, _ in calls}
    assert "conebench.experiment.stages" in called_modules
    assert any(module.startswith("conebench.report.") for module in called_modules)
    assert sorted(call for call in calls if is_paper_module(call[0])) == []
    assert "conebench.dictionaries" not in modules
