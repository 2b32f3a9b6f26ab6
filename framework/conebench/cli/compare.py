"""conebench compare: compare runs on the trials that they share."""

import argparse

from rich.console import Console


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="conebench compare",
        description="Compare runs with the first, paired on the trials that they share.",
    )
    parser.add_argument(
        "first", metavar="RUN", help="the directory of the run to compare against, or of a sweep"
    )
    parser.add_argument("later", metavar="RUN", nargs="*", help="the directories of the other runs")
    parser.add_argument("--metric", help="default: the first metric that every run has")
    args = parser.parse_args(argv)

    from conebench.report.comparison import print_comparison
    from conebench.report.run import is_sweep, load_run, load_sweep
    from conebench.report.sweep import print_sweep

    if is_sweep(args.first) and not args.later:
        print_sweep(load_sweep(args.first), Console(), args.metric, full=True)
        return 0
    run_groups = [
        load_sweep(directory).runs if is_sweep(directory) else [load_run(directory)]
        for directory in (args.first, *args.later)
    ]
    print_comparison([run for runs in run_groups for run in runs], Console(), args.metric)
    return 0
