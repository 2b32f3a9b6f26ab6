import io
import re
import subprocess
import sys

import pytest
from rich.cells import cell_len
from rich.console import Console

from conebench.report.console import print_table
from conebench.report.table_model import Table

WIDE_TABLE = Table(
    "wide",
    "Wide",
    ["noise", *(f"a_rather_long_name_{index}" for index in range(15))],
    [
        ["語 a noise with a long name " * 2, *(f"{row - index / 7:.3f}" for index in range(15))]
        for row in range(4)
    ],
    bold_cells=frozenset({(0, 1)}),
)


def render_table(table, **options):
    console = Console(file=io.StringIO(), color_system=None, **options)
    print_table(table, console)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [40, 80, 200])
def test_a_wide_table_fits_a_terminal_and_loses_no_number(width):
    text = render_table(WIDE_TABLE, width=width, force_terminal=True)
    assert max(map(cell_len, text.splitlines())) <= width
    assert sorted(re.findall(r"-?\d+\.\d+", text)) == sorted(
        cell for row in WIDE_TABLE.rows for cell in row[1:]
    )


def test_outside_a_terminal_each_row_is_one_aligned_line():
    _, _, header, _, *lines = render_table(WIDE_TABLE, width=40).splitlines()
    assert header.split() == WIDE_TABLE.header
    assert [line.split() for line in lines] == [" ".join(row).split() for row in WIDE_TABLE.rows]
    assert {cell_len(line) for line in lines} == {len(header)}


def test_printing_imports_neither_pandas_nor_matplotlib():
    script = "import sys, conebench.report.console, conebench.results.failures; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pandas", "matplotlib", "scipy"} & set(modules)


def test_an_ascii_terminal_gets_a_rule_of_hyphens_and_no_grid():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_table(Table("a", "", ["system", "gain"], [["net", "0.5"]]), Console(file=stream))
    assert stream.buffer.getvalue().decode().splitlines() == ["system  gain", "------------", "net      0.5"]
