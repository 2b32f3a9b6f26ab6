"""conebench report: rebuild the views of a run or a sweep."""

import argparse
from pathlib import Path

from rich.console import Console

from conebench.report.console import print_text


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="conebench report", description="Rebuild a run's summary, tables, figures and report."
    )
    parser.add_argument("run", metavar="RUN", help="the directory of a run or a sweep")
    directory = parser.parse_args(argv).run

    from conebench.report.run import is_sweep, load_run, load_sweep
    from conebench.report.sweep import print_sweep, write_sweep
    from conebench.report.terminal import print_run
    from conebench.report.views import write_views

    console = Console(highlight=False)
    if is_sweep(directory):
        print_sweep(sweep := load_sweep(directory), console, full=True)
        for run in sweep.runs:
            write_views(run)
        write_sweep(sweep)
    else:
        print_run(run := load_run(directory), console)
        write_views(run)
    print_text(console, f"Report: {Path(directory, 'report.html')}", wrap=False)
    return 0
