"""conebench score: score enhanced files against clean ones."""

import argparse
import contextlib
import sys
from functools import partial
from pathlib import Path

from rich.console import Console

from conebench.api.score import score, score_run
from conebench.cli.run import show_run
from conebench.engine.progress import show_progress
from conebench.engine.scheduler import DEFAULT_TIMEOUT
from conebench.report.score_formats import print_csv, print_json, print_notes, print_score_tables
from conebench.report.scores import summarize_scores

SCORING_OPTIONS = ("metrics", "resample", "channel", "align", "plugins", "workers", "timeout", "cache")
RECORD_OPTIONS = ("noisy", "labels", "baseline", "output")
"""Any of these makes the command write a run directory, as a second estimate does."""


def main(argv: list[str]) -> int:
    args = _create_parser().parse_intermixed_args(argv)
    options = {name: getattr(args, name) for name in SCORING_OPTIONS}
    record_options = {name: getattr(args, name) for name in RECORD_OPTIONS}
    has_clean = len(args.paths) > 1 and not args.no_reference
    clean, estimates = (args.paths[0], args.paths[1:]) if has_clean else (None, args.paths)
    is_directory = Path(args.paths[0]).expanduser().is_dir()

    run = None
    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print, and stdout is only for the results.
        if len(estimates) > 1 or any(record_options.values()):
            command = ["conebench", "score", *argv]
            run = score_run(clean, estimates, **options, **record_options, command=command)
            scores_by_system = summarize_scores(run)
        else:
            report_progress = partial(show_progress, Console(stderr=True), with_summary=False)
            scores = score(clean=clean, estimate=estimates[0], **options, report_progress=report_progress)
            scores_by_system = {"estimate": scores}

    if args.json:
        print_json(scores_by_system, is_directory=is_directory)
    elif args.csv:
        print_csv(scores_by_system)
    elif run:
        show_run(run, Console(highlight=False))
    else:
        print_score_tables(scores_by_system["estimate"], is_directory=is_directory)
    sys.stdout.flush()
    if args.json or args.csv or not run:  # `show_run` prints the notes itself.
        print_notes(scores_by_system)
    return 0 if all(scores.complete for scores in scores_by_system.values()) else 1


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="conebench score",
        usage="%(prog)s [options] CLEAN ESTIMATE...\n       %(prog)s [options] [--no-reference] ESTIMATE...",
        description="Score files, or directories matched by name. With several estimates, or any of --noisy, "
        "--labels, --baseline and --output, it also compares them, and writes a run directory and a report.",
        epilog="Exits with 1 if a score is missing or a name is unmatched.",
    )
    add = parser.add_argument
    add("paths", metavar="PATH", nargs="+", help="the clean file or directory, then that of each system")
    add("--no-reference", action="store_true", help="every path is an estimate; implied by a single path")
    add("--noisy", metavar="PATH", help="the systems' input, to measure gains over")
    add("--labels", metavar="FILE", help="a table of each file's speaker, noise, SNR or other labels")
    add("--baseline", metavar="NAME", help="the system that each of the others is tested against")
    add("--output", metavar="RUN", help="the run directory; default: a new one under runs/")
    add(
        "--metrics",
        metavar="A,B",
        help="a metric with options is {name:NAME,OPTION:VALUE}; default: the standard metrics",
    )
    add("--resample", type=int, metavar="HZ", help="resample every file to this rate first")
    add("--channel", metavar="N|mean|all", help="default: all if the references have several, else 1")
    add(
        "--align",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="correct delay, polarity and level",
    )
    add("--plugin", action="append", default=[], dest="plugins", metavar="FILE.py", help="more metrics")
    add("--workers", type=int, metavar="N", help="default: one for each core")
    add("--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS", help="per score; default: 300")
    add("--cache", metavar="DIR", help="default: your cache directory")
    output_format = parser.add_mutually_exclusive_group()
    output_format.add_argument("--json", action="store_true", help="print JSON")
    output_format.add_argument("--csv", action="store_true", help="print CSV, a row for each name")
    return parser
