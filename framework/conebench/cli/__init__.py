"""The command line. Each command is a module with `main(argv) -> int` that parses and prints."""

import argparse
import atexit
import gc
import importlib
import sys

from conebench.errors import ConebenchError
from conebench.text import escape_control_characters

GC_THRESHOLD = 50_000
"""Allocations between collections. At the default, they take a sixth of a short command."""
COMMANDS = {
    "run": "run an experiment, or a sweep with -m",
    "report": "rebuild a run's summary and report",
    "compare": "compare runs",
    "ui": "open the MLflow dashboards",
    "log": "log finished runs to MLflow",
    "score": "score enhanced files against clean ones",
    "mix": "write an experiment's test set as clean and noisy files",
    "enhance": "enhance a file or a directory",
    "fetch": "download a public corpus",
    "plugins": "list the installed plugins",
    "cache": "show or clear the cache",
}


def main(argv: list[str] | None = None) -> int:
    """Exit with 0 on success, 1 if some results are missing, and 2 on an error."""
    if argv is None:  # The process is conebench's own, so its garbage collector can be tuned.
        argv = sys.argv[1:]
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
    parser = argparse.ArgumentParser(
        prog="conebench", description="Evaluate speech enhancers under unseen noises and speakers."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1] or ["--help"]).command
    try:
        status: int = importlib.import_module(f"conebench.cli.{command}").main(argv[1:])
    except (ConebenchError, OSError) as error:
        print(*map(escape_control_characters, f"conebench: {error}".split("\n")), sep="\n", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("conebench: interrupted", file=sys.stderr)
        return 130
    return status
