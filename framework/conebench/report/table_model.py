"""The table that the terminal, HTML, LaTeX, Markdown and CSV formatters take as input."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from conebench.report.notes import NOT_APPLICABLE

COLUMN_GAP = 2
"""The number of spaces between two columns."""
MISSING_TEXT = "-"
BEST_MEAN_NOTE = "Bold is the best mean among the systems that compete; it may be a tie."
_MAX_NORMAL_WIDTH = 100
"""In characters: what the HTML page holds at its normal font size."""


@dataclass(frozen=True, slots=True)
class NumericCell:
    """The numbers of one cell, rounded as displayed. `str(cell)` is its text: "+0.6 ± 0.3 (6 failed)".

    An interval is given either by `margin` or by `low` and `high`.
    """

    value: Decimal | None = None
    margin: Decimal | None = None
    low: Decimal | None = None
    high: Decimal | None = None
    total: Decimal | None = None
    """Displayed as "`value` of `total`"."""
    format_spec: str = "f"
    signed: bool = False
    """Whether a positive `value` is displayed with a plus sign."""
    prefix: str = ""
    """A mark before the value, such as "†" or "<"."""
    is_applicable: bool = True
    failed_count: int = 0

    def __str__(self) -> str:
        spec = self.format_spec
        parts = [self.prefix] if self.prefix else []
        if self.value is not None:
            parts.append(format(self.value, f"+{spec}" if self.signed else spec))
        elif self.low is None:
            parts.append(MISSING_TEXT)
        if self.margin is not None:
            parts.append(f"± {self.margin:{spec}}")
        if self.total is not None:
            parts.append(f"of {self.total:{spec}}")
        if self.low is not None:
            high = MISSING_TEXT if self.high is None else format(self.high, spec)
            interval = f"{self.low:{spec}} to {high}"
            parts.append(interval if self.value is None else f"({interval})")
        if not self.is_applicable:
            parts.append(f"({NOT_APPLICABLE})")
        if self.failed_count:
            parts.append(f"({self.failed_count:,} failed)")
        return " ".join(parts)


Cell = str | NumericCell
CellIndices = frozenset[tuple[int, int]]
"""(row, column) pairs."""


def round_number(value: float, decimal_count: int) -> Decimal | None:
    """Round `value` for display. A Decimal keeps its trailing zeros. None if `value` is not finite."""
    return Decimal(f"{value:z.{decimal_count}f}") if math.isfinite(value) else None


def round_percentage(fraction: float) -> Decimal | None:
    """Round `fraction` to a whole percentage, for a cell with `format_spec="%"`."""
    percentage = round_number(100 * fraction, 0)
    return None if percentage is None else percentage.scaleb(-2)


def build_count_cell(count: int, total: int | None = None) -> NumericCell:
    return NumericCell(Decimal(int(count)), total=None if total is None else Decimal(total), format_spec=",f")


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of the table's file name, and its LaTeX label."""
    title: str
    header: list[str]
    cells: list[list[Cell]]
    notes: tuple[str, ...] = ()
    """The sentences under the table."""
    text_columns: tuple[int, ...] = (0,)
    """The indices of the left-aligned columns. All others are numeric."""
    bold_cells: CellIndices = frozenset()
    dagger_cells: CellIndices = frozenset()
    mark_notes: tuple[str, ...] = ()
    """The sentences that explain `bold_cells` and `dagger_cells`."""
    short_notes: tuple[str, ...] = ()
    """Replaces `notes` in the one-screen summary of a run."""
    caveats: tuple[str, ...] = ()
    """Appended to the caption of an exported table. A page states them once, at its top."""

    @cached_property
    def rows(self) -> list[list[str]]:
        """The text of `cells`."""
        return [[str(cell) for cell in row] for row in self.cells]

    @property
    def legend(self) -> str:
        return " ".join([*self.notes, *self.mark_notes])

    @property
    def caption(self) -> str:
        caveats = [caveat for caveat in self.caveats if caveat not in self.notes]
        return " ".join([*self.notes, *self.mark_notes, *caveats])

    @property
    def is_wide(self) -> bool:
        """Whether the HTML page needs a small font and wrapped headings to fit the numeric columns."""
        columns = zip(self.header, *self.rows, strict=True)
        width = sum(max(map(len, column)) + COLUMN_GAP for column in columns)
        return len(self.text_columns) == 1 and width > _MAX_NORMAL_WIDTH


def split_columns(widths: list[int], max_width: int) -> list[list[int]]:
    """Split the column indices into blocks that fit `max_width`. Every block repeats column 0."""
    blocks = [[0]]
    for column in range(1, len(widths)):
        used_width = sum(widths[index] + COLUMN_GAP for index in blocks[-1])
        if len(blocks[-1]) > 1 and used_width + widths[column] > max_width:
            blocks.append([0])
        blocks[-1].append(column)
    return blocks
