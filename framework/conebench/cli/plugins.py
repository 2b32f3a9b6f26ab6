"""conebench plugins: list the installed plugins."""

import argparse
import inspect

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from conebench.errors import ConebenchError
from conebench.interfaces import KINDS
from conebench.registry import Registry
from conebench.text import escape_control_characters

REDIRECTED_WIDTH = 200
"""In characters. Output that is redirected to a file or a pipe keeps each plugin on one line."""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="conebench plugins", description="List the installed plugins.")
    parser.add_argument("files", nargs="*", metavar="FILE.py", help="single-file plugins to list as well")
    registry = Registry(parser.parse_args(argv).files)
    headings = [Column(name, no_wrap=True) for name in ("name", "kind", "package", "version")]
    table = Table(*headings, Column("options", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False)
    errors = list(registry.failures)
    for entry in sorted(registry.entries, key=lambda entry: (KINDS.index(entry.kind), entry.name)):
        options = " ".join(
            option if default is inspect.Parameter.empty else f"{option}={default}"
            for option, default in entry.options.items()
        )
        cells = (entry.name, entry.kind, entry.package, entry.version, options)
        table.add_row(*(Text(escape_control_characters(cell)) for cell in cells))
        try:
            registry.find(entry.kind, entry.name)
        except ConebenchError as error:
            errors.append(str(error))
    console = Console()
    if not console.is_terminal:
        console.width = REDIRECTED_WIDTH
    console.print(table)
    for message in dict.fromkeys(errors):
        console.print(Text(escape_control_characters(message), "red"), soft_wrap=True)
    return 0
