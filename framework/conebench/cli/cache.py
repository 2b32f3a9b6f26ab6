"""conebench cache: show or clear the cache."""

import argparse

from conebench.engine.cache import Cache


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="conebench cache", description="Show or clear the cache. Run directories are never changed."
    )
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    parser.add_argument("--dir", help="the directory that runs were given as cache=DIR")
    args = parser.parse_args(argv)
    cache = Cache(args.dir)
    group_count, value_bytes, audio_bytes = cache.measure_usage()
    if args.action == "clear":
        cache.clear()
    verb = "held" if args.action == "clear" else "holds"
    values = f"{group_count:,} files, fits and trials in {value_bytes / 1e6:,.1f} MB"
    print(f"{cache.directory} {verb} {values}, and {audio_bytes / 1e6:,.1f} MB of audio.")
    return 0
