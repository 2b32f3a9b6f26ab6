"""Reading CSV and TSV files. Every cell stays a string: `007` is not `7`, and `NA` is a name."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from conebench.errors import ConebenchError

Sex = Literal["F", "M"]
TableLines = list[tuple[str, list[str]]]
"""Each line's location, for error messages, and its cells."""

_SEXES: dict[str, Sex | None] = {
    **dict.fromkeys(("f", "female", "w", "woman"), "F"),
    **dict.fromkeys(("m", "male", "man"), "M"),
    **dict.fromkeys(("", "-", "?", "na", "n/a", "#n/a", "null", "u", "unknown", "other", "x"), None),
}
_COLUMNS = ("path", "speaker", "utterance", "noise", "sex")
_COLUMN_ALIASES = {
    **dict.fromkeys(("file", "filename", "filepath"), "path"),
    "speakerid": "speaker",
    "utteranceid": "utterance",
    "gender": "sex",
    **dict.fromkeys(("transcript", "transcription", "sentence"), "text"),
    "noisename": "noise",
}
_MAX_TITLE_ROW_COUNT = 20


@dataclass(frozen=True)
class SheetRow:
    location: str
    """The file and line, for messages."""
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        if not self.cells.get(column):
            raise ConebenchError(f"{self.location} has no {column}.")
        return self.cells[column] if column == "path" else normalize_unicode(self.cells[column])


@dataclass(frozen=True)
class _TableRecord:
    location: str
    cells: list[str]
    has_ambiguous_quote: bool


def normalize_unicode(name: str) -> str:
    """Compose accents, since macOS stores file names in decomposed form."""
    return unicodedata.normalize("NFC", name)


def normalize_heading(cell: str) -> str:
    """For example, `Speaker ID` becomes `speakerid`."""
    return "".join(filter(str.isalnum, cell.casefold()))


def read_text(path: Path, format_name: str = "CSV UTF-8") -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConebenchError(f"{path} is not UTF-8 text. Save it as {format_name}.") from error
    except OSError as error:
        raise ConebenchError(f"{path} cannot be read: {error.strerror}.") from error


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[list[str], TableLines] | None:
    """The first line that satisfies `is_header` and the data lines, with the same delimiter; or None."""
    text = read_text(path)
    for delimiter in ",\t;|":
        records = _parse_records(text, delimiter, path)
        for record in islice(records, _MAX_TITLE_ROW_COUNT):
            if is_header(record.cells):
                return record.cells, list(_iter_data_lines(record.cells, records))
    return None


def read_sheet(path: Path, *columns: str) -> list[SheetRow]:
    """The rows of a table about a corpus, which must have all the `columns`."""
    table = read_table(path, lambda cells: set(columns) <= set(map(_get_column_name, cells)))
    if not table:
        raise ConebenchError(f"{path} needs a header row with the columns: {', '.join(columns)}.")
    header = list(map(_get_column_name, table[0]))
    for name in _COLUMNS:
        if header.count(name) > 1:
            raise ConebenchError(f"{path} has more than one column for the {name}.")
    rows = [SheetRow(location, dict(zip(header, cells, strict=True))) for location, cells in table[1]]
    for row in rows:
        if control := re.search(r"[\x00-\x1f\x7f]", "".join(row.cells.get(name, "") for name in _COLUMNS)):
            raise ConebenchError(f"{row.location} has {control[0]!r} inside a cell. Remove it.")
    return rows


def parse_sexes(rows: Iterable[SheetRow]) -> dict[str, Sex]:
    """The sex of each speaker for whom any row gives one."""
    sexes: dict[str, Sex] = {}
    for row in rows:
        word = row.cells.get("sex", "")
        if word.casefold() not in _SEXES:
            raise ConebenchError(f"{row.location} gives the sex {word!r}. Write F or M, or leave it empty.")
        if (sex := _SEXES[word.casefold()]) and sexes.setdefault(row["speaker"], sex) != sex:
            raise ConebenchError(f"{row.location} gives the speaker {row['speaker']!r} a second sex.")
    return sexes


def _get_column_name(cell: str) -> str:
    return _COLUMN_ALIASES.get(normalize_heading(cell), normalize_heading(cell))


def _parse_records(text: str, delimiter: str, path: Path) -> Iterator[_TableRecord]:
    """Split `text` into records. A quotation mark that does not enclose exactly one cell is literal text.

    The `csv` module instead extends such a cell to the next quotation mark, and so merges rows.
    """
    quoted_cell = re.compile(rf' *"((?:[^"]|"")*+)" *(?=[{delimiter}\n]|\Z)')
    plain_cell = re.compile(rf"[^{delimiter}\n]*")
    offset, line_number = 0, 1
    while offset < len(text):
        start, has_ambiguous_quote = offset, False
        cells: list[str] = []
        while not cells or text[offset - 1 : offset] == delimiter:
            match = quoted_cell.match(text, offset)
            if match and not _is_merging_rows(match[1], delimiter, len(cells)):
                cells.append(match[1].replace('""', '"').strip())
            else:
                match = plain_cell.match(text, offset)
                assert match
                cells.append(cell := match[0].strip())
                # Sentences contain commas and semicolons, so there the end of the cell is unknown.
                if delimiter in ",;" and cell.startswith('"') and cell.count('"') % 2:
                    has_ambiguous_quote = True
            offset = match.end() + 1
        yield _TableRecord(f"Line {line_number} of {path}", cells, has_ambiguous_quote)
        line_number += text.count("\n", start, offset)


def _is_merging_rows(cell: str, delimiter: str, column_index: int) -> bool:
    """Whether a quoted cell has a line with enough delimiters to be part of another row."""
    lines = cell.split("\n")
    if column_index == 0:
        return any(delimiter in line for line in lines[:-1])
    return any(line.count(delimiter) >= column_index for line in lines[1:])


def _iter_data_lines(header: list[str], records: Iterable[_TableRecord]) -> Iterator[tuple[str, list[str]]]:
    """Yield the data lines, padded to the width of `header`, without blank lines and repeated headers."""
    names = list(map(_get_column_name, header))
    for record in records:
        location, cells = record.location, record.cells
        if record.has_ambiguous_quote:
            raise ConebenchError(
                f"{location} has a quotation mark that opens a cell and is unclosed, or closed in another "
                'row. Write a literal mark as "" inside a quoted cell, or save the table as TSV.'
            )
        if any(cells[len(header) :]):
            raise ConebenchError(
                f"{location} has more cells than the header. Quote a cell that holds a comma."
            )
        if any(cells) and list(map(_get_column_name, cells)) != names:
            yield location, (cells + [""] * len(header))[: len(header)]
