"""conebench fetch: download a public corpus or a plugin's files, and print the command that uses them."""

import argparse
import shlex

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TimeRemainingColumn

from conebench.api.fetch import fetch, find_download, list_downloads


def main(argv: list[str]) -> int:
    download_names = ", ".join(
        dict.fromkeys(f"{candidate.name} ({candidate.content_kind})" for candidate in list_downloads())
    )
    parser = argparse.ArgumentParser(prog="conebench fetch", description="Download what a plugin offers.")
    parser.add_argument("name", metavar="NAME", help=download_names)
    parser.add_argument(
        "--to", metavar="DIR", help="the directory for downloads (default: your data directory)"
    )
    parser.add_argument("--mirror", metavar="URL", help="another URL that serves the same files")
    parser.add_argument(
        "--plugin", action="append", default=[], metavar="FILE.py", help="look in this file too"
    )
    args = parser.parse_args(argv)
    available_downloads = list_downloads(args.plugin)
    download = find_download(args.name, available_downloads)

    print(download.terms, flush=True)
    columns = ("{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        tasks: dict[str, TaskID] = {}

        def report_progress(file: str, done: int, total: int) -> None:
            if file not in tasks:
                tasks[file] = progress.add_task(file, total=total or None)
            progress.update(tasks[file], completed=done)

        root = fetch(download, args.to, mirror=args.mirror, report=report_progress)

    roots = {"speech": "DIR", "noise": "DIR"}
    if download.content_kind not in roots:
        print(f"\n{download.name} is at {root}.")
        return 0
    for candidate in (*reversed(available_downloads), download):
        if path := candidate.fetched(args.to):
            roots[candidate.content_kind] = shlex.quote(str(path))
    print(f"\nThe corpus is in {root}. Next:\n")
    print(
        f"  conebench run experiment=unseen_noise speech.root={roots['speech']} noise.root={roots['noise']}"
    )
    for content_kind, name in {
        candidate.content_kind: candidate.name for candidate in reversed(available_downloads)
    }.items():
        if roots.get(content_kind) == "DIR":
            print(f"\nDIR is your directory of {content_kind}. `conebench fetch {name}` downloads one.")
    return 0
