"""conebench enhance: enhance a file or a directory."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from conebench.api.enhance.files import enhance_pairs
from conebench.api.enhance.output_paths import resolve_output_paths
from conebench.api.enhance.system import System
from conebench.text import escape_control_characters, format_count


def main(argv: list[str]) -> int:
    args = _build_parser().parse_args(argv)
    system = System(
        args.enhancer,
        options=dict(args.option),
        speech=args.speech,
        noise=args.noise,
        pool=args.pool,
        measure=args.measure,
        plugins=args.plugin,
        seed=args.seed,
        workers=args.workers,
    )
    pairs = resolve_output_paths(args.noisy, args.out, system, overwrite=args.overwrite)
    failure_count = 0
    for outcome in enhance_pairs(pairs, system):
        for message in filter(None, (outcome.error, *outcome.notes)):
            print(escape_control_characters(f"{outcome.source}: {message}"), file=sys.stderr)
        if outcome.error:
            failure_count += 1
        else:
            print(escape_control_characters(str(outcome.target)), flush=True)
    if Path(args.noisy).expanduser().is_dir():
        print(
            f"{system.name} enhanced {len(pairs) - failure_count} of {format_count(len(pairs), 'file')}.",
            file=sys.stderr,
        )
    if not failure_count:
        return 0
    return 1 if failure_count < len(pairs) else 2


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="conebench enhance",
        description="Enhance a file or a folder, keeping the length, rate, channels and sample format.",
        epilog="The enhancer gets the file's own rate, unless it declares one. With --speech, --noise or "
        "--pool it works at up to 16 kHz, and the sound above 8 kHz follows the gain from 4 to 8 kHz. "
        "Exits with 1 if some files failed.",
    )
    add = parser.add_argument
    add("noisy", metavar="NOISY", help="the noisy file or folder")
    add("out", metavar="OUT", help="the file or folder to write")
    add("--speech", action="append", metavar="PATH", help="clean speech of the speaker: a file or a folder")
    add("--noise", action="append", metavar="PATH", help="a sample of the noise: a file or a folder")
    add("--pool", metavar="FOLDER", help="noises to pick from, read as an experiment's noise.root")
    add("--measure", metavar="NAME", help="the measure that picks from the pool; default: noise_floor")
    add(
        "--enhancer",
        metavar="NAME",
        help="default: adaptive_nmf_generic; with --speech, adaptive_nmf; with --speech and --pool, nmf",
    )
    add(
        "--option",
        action="append",
        default=[],
        type=_parse_option,
        metavar="NAME=VALUE",
        help="an enhancer option",
    )
    add("--plugin", action="append", default=[], metavar="FILE.py", help="load plugins from this file too")
    add("--seed", type=int, default=0, help="the seed for learning dictionaries")
    add("--workers", type=int, metavar="N", help="default: one per core for a built-in enhancer, else 0")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    return parser


def _parse_option(text: str) -> tuple[str, Any]:
    """The value is JSON, such as a number or a list, or else plain text."""
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
