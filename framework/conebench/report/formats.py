"""Export a table as CSV, Markdown or LaTeX."""

import csv
import io

from conebench.report.latex import format_latex
from conebench.report.table_model import MISSING_TEXT, Cell, NumericCell, Table
from conebench.text import escape_control_characters, escape_csv_formula, escape_markdown

_CSV_FIELD_DEFAULTS = {
    "value": "",
    "low": "",
    "high": "",
    "total": "",
    "failed": "0",
    "not applicable": "False",
    "note": "",
}
"""The CSV columns that one column of a table can expand to, and their content in a row without that field."""


def export_table(table: Table) -> dict[str, str]:
    """Format `table` in every export format, keyed by file extension."""
    return {"csv": format_csv(table), "md": format_markdown(table), "tex": format_latex(table)}


def format_csv(table: Table) -> str:
    """Write a column for each number in a cell, then the columns of marks, then the caption."""
    columns, mark_columns = [], []
    for column_index, heading in enumerate(table.header):
        is_text = column_index in table.text_columns
        records = [_get_csv_fields(row[column_index], is_text) for row in table.cells]
        fields = [field for field in _CSV_FIELD_DEFAULTS if any(field in record for record in records)]
        for field in fields or ["value"]:
            name = heading if field == "value" or fields == ["note"] else f"{heading} {field}"
            values = [record.get(field, _CSV_FIELD_DEFAULTS[field]) for record in records]
            columns.append([escape_csv_formula(name), *values])
        marks = [_format_marks(table, row_index, column_index) for row_index in range(len(table.cells))]
        if any(marks):
            mark_columns.append([escape_csv_formula(f"{heading} mark"), *marks])
    caption = escape_csv_formula(_format_full_caption(table))
    caption_column = ["caption", *(caption for _ in table.cells)]
    buffer = io.StringIO()
    csv.writer(buffer).writerows(zip(*columns, *mark_columns, caption_column, strict=True))
    return buffer.getvalue()


def _get_csv_fields(cell: Cell, is_text_column: bool) -> dict[str, str]:
    """Map keys of `_CSV_FIELD_DEFAULTS` to their content. Text, such as "not ranked", is the field "note"."""
    if isinstance(cell, str):
        is_empty = not is_text_column and cell in ("", MISSING_TEXT)
        return {} if is_empty else {"note": escape_csv_formula(cell)}
    numbers = {"value": cell.value, "low": cell.low, "high": cell.high, "total": cell.total}
    if cell.value is not None and cell.margin is not None:
        numbers |= {"low": cell.value - cell.margin, "high": cell.value + cell.margin}
    fields = {name: f"{number:f}" for name, number in numbers.items() if number is not None}
    if cell.failed_count:
        fields["failed"] = str(cell.failed_count)
    if not cell.is_applicable:
        fields["not applicable"] = "True"
    return fields


def _format_marks(table: Table, row_index: int, column_index: int) -> str:
    cell = table.cells[row_index][column_index]
    marks = [cell.prefix] if isinstance(cell, NumericCell) and cell.prefix else []
    if (row_index, column_index) in table.dagger_cells:
        marks.append("†")
    if (row_index, column_index) in table.bold_cells:
        marks.append("bold")
    return " ".join(marks)


def format_markdown(table: Table) -> str:
    def format_cell(row_index: int, column_index: int) -> str:
        text = escape_markdown(table.rows[row_index][column_index])
        if (row_index, column_index) in table.bold_cells:
            text = f"**{text}**"
        return f"{text}†" if (row_index, column_index) in table.dagger_cells else text

    columns = range(len(table.header))
    lines = [
        [escape_markdown(heading) for heading in table.header],
        ["---" if column in table.text_columns else "---:" for column in columns],
        *([format_cell(row, column) for column in columns] for row in range(len(table.cells))),
    ]
    caption = escape_markdown(_format_full_caption(table))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{caption}\n"


def _format_full_caption(table: Table) -> str:
    return escape_control_characters(f"{table.title}. {table.caption}".strip())
