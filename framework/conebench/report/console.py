"""Print text and tables for every command. User-supplied names are never interpreted as markup."""

import rich.table
from rich.box import Box
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.text import Text

from conebench.report.table_model import BEST_MEAN_NOTE, COLUMN_GAP, Table, split_columns
from conebench.text import escape_control_characters

# rich's SIMPLE_HEAD becomes a full grid on an ASCII terminal. These have only the rule under the header.
_HEADER_RULE = Box("    \n    \n ── \n" + "    \n" * 5)
_ASCII_HEADER_RULE = Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)
_MIN_WRAPPED_TEXT_WIDTH = 22
"""A text column is not wrapped below this width, at which most system names fit on one line."""


def print_text(console: Console, text: str, style: str = "", *, wrap: bool = True) -> None:
    """Print `text` literally. Pass `wrap=False` for a path or a command that the user may copy."""
    console.print(Text(escape_control_characters(text), style), soft_wrap=not wrap)


def print_table(table: Table, console: Console) -> None:
    """Print `table` without truncating a number. If the output is not a terminal, each row is one line."""
    if not table.cells:
        return
    if table.title:
        console.print()
        print_text(console, table.title, "bold")
    columns = [
        [escape_control_characters(text) for text in column]
        for column in zip(table.header, *table.rows, strict=True)
    ]
    widths = [max(1, *map(cell_len, column)) for column in columns]
    full_width = sum(widths) + COLUMN_GAP * (len(widths) - 1)
    if console.is_terminal and full_width > console.width:
        _print_column_blocks(table, columns, console)
    else:
        layout = _build_rich_table(table, columns, dict(enumerate(widths)), console)
        # console.print(layout) would shrink the table to the console's width. Older versions of rich count
        # the last column's padding too.
        options = console.options.update_width(full_width + COLUMN_GAP)
        console.print(Segments(console.render(layout, options)), crop=False)
    notes = list(table.notes)
    if table.mark_notes and console.is_terminal:
        notes.append(BEST_MEAN_NOTE)
    if notes:
        print_text(console, " ".join(notes), "dim")


def _print_column_blocks(table: Table, columns: list[list[str]], console: Console) -> None:
    """Split a table that is wider than the terminal, because rich would crop its numbers."""
    min_widths = [
        _measure_min_width(column, index in table.text_columns, console.width)
        for index, column in enumerate(columns)
    ]
    # The last character is reserved for the padding that older versions of rich count.
    for block_index, block in enumerate(split_columns(min_widths, console.width - 1)):
        if block_index > 0:
            console.print()
        widths = {index: None if index in table.text_columns else min_widths[index] for index in block}
        console.print(_build_rich_table(table, columns, widths, console))


def _measure_min_width(column: list[str], is_text: bool, console_width: int) -> int:
    """Measure the width of `column` if its heading and any text wrap, and its numbers do not."""
    heading, *cells = column
    # With a third of the line each, the first column and one other always fit.
    max_wrapped_width = console_width // 3
    if is_text:
        return min(max(1, *map(cell_len, column)), _MIN_WRAPPED_TEXT_WIDTH, max_wrapped_width)
    longest_word_width = max(map(cell_len, heading.split(" ")))
    return max(1, *map(cell_len, cells), min(longest_word_width, max_wrapped_width))


def _build_rich_table(
    table: Table, columns: list[list[str]], widths: dict[int, int | None], console: Console
) -> rich.table.Table:
    """`widths` maps the index of each column to show to its width, or to None if rich may wrap it."""
    layout = rich.table.Table(
        box=_ASCII_HEADER_RULE if console.options.ascii_only else _HEADER_RULE,
        show_edge=False,
        pad_edge=False,
        padding=(0, COLUMN_GAP - 1, 0, 0),  # The box's blank divider is the rest of the gap.
        header_style=None,
    )
    for index, width in widths.items():
        layout.add_column(
            Text(columns[index][0]),
            justify="left" if index in table.text_columns else "right",
            overflow="fold",
            width=width,
        )
    for row in range(len(table.cells)):
        layout.add_row(
            *(
                Text(columns[index][row + 1], "bold" if (row, index) in table.bold_cells else "")
                for index in widths
            )
        )
    return layout
