"""Tables as LaTeX, for `\\input` into a paper that loads booktabs.

A table must fit the smallest usual page, 345 x 548 pt. A wide one gets a small font and wrapped headings, and
if it is still too wide, its columns continue in a second block. A long one continues in further floats, since
`longtable` is another package and does not work in two columns.
"""

import functools
import re
import textwrap
import unicodedata
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells

from conebench.report.table_model import COLUMN_GAP, MISSING_TEXT, Table, split_columns
from conebench.results.files import make_slug
from conebench.text import escape_control_characters

FULL_SIZE_LINE_WIDTH, SMALL_SIZE_LINE_WIDTH = 62, 76
"""The number of characters in a line at each font size, including the gaps between columns."""
CAPTION_LINE_WIDTH = 70
"""Prose is narrower per character than a table of digits."""
MAX_HEADING_WIDTH, MAX_TEXT_CELL_WIDTH = 9, 30
"""At the small font size, the widths at which a heading and a text cell wrap."""
MAX_KEY_PAIR_CELL_WIDTH = 22
"""Replaces `MAX_TEXT_CELL_WIDTH` if every block repeats two text columns."""
PAGE_LINE_COUNT = 35
"""The height of a float, in lines of 12 pt type."""
SMALL_LINE_HEIGHT = 0.7
"""The height of a line of small type, relative to one of full size."""
RULE_LINE_COUNT = 1.5
"""The height of a block's rules and the space after it."""
MAX_CAPTION_LINE_COUNT = 24
CODE_POINT_WIDTH = 10
"""The width of `[U+8A9E]`, in characters."""

_ESCAPES = (
    {mark: "\\" + mark for mark in "&%$#_{}"}
    # At the start of a row, a bracket or a star would be read as part of the line break before it.
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "†": r"$\dagger$",
        "‡": r"$\ddagger$",
    }
    # Every engine sets these in its default fonts.
    | {character: character for character in "ßæÆœŒøØłŁ\u0131\u2013\u2014\u2018\u2019“”…°µ\u00d7·¡¿£€§"}
)
_MATH_ACCENTS = {"\u0301": "acute", "\u0308": "ddot"}
_TEXT_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
_GREEK_SOURCES = r"""
\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi \rho
\varsigma \sigma \tau \upsilon \varphi \chi \psi \omega
A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma T \Upsilon \Phi X \Psi \Omega
"""
_GREEK = dict(zip("αβγδεζηθικλμνξοπρςστυφχψωΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", _GREEK_SOURCES.split(), strict=True))
# ISO 9 transliteration, which is one-to-one.
_CYRILLIC = dict(zip("абвгдежзиклмнопрстуфхцчшщыэюяєії", "abvgdežziklmnoprstufhcčšŝyèûâêìï", strict=True))
_CYRILLIC |= {letter.upper(): latin.upper() for letter, latin in _CYRILLIC.items()}
_CYRILLIC |= {"ь": "'", "ъ": "''"}

_CHARACTER_MACRO = r"""% \conebenchchar{code}{character}{substitute}: the character if the font has it.
\ifdefined\Umathchar
\providecommand{\conebenchchar}[3]{\iffontchar\font\numexpr#1\relax#2\else#3\fi}
\else
\providecommand{\conebenchchar}[3]{#3}
\fi"""
# LaTeX fails after about 50 floats with no page output. Each deferred float adds to \deadcycles.
_FLUSH_FLOATS = r"\par\ifnum\deadcycles>30 \clearpage\fi"


@dataclass(frozen=True)
class _LatexRow:
    source: str
    line_count: int


@dataclass(frozen=True)
class _ColumnBlock:
    """Columns that fit the width of a page."""

    alignments: str
    header: _LatexRow
    rows: list[_LatexRow]


def escape_latex(text: str) -> str:
    return "".join(map(_escape_character, _normalize_text(text)))


def format_latex(table: Table) -> str:
    columns = [list(map(_measure_width, column)) for column in zip(table.header, *table.rows, strict=True)]
    widths = list(map(max, columns))
    # Every block repeats the columns that identify a row.
    key_count = 2 if table.text_columns[:2] == (0, 1) and len(table.text_columns) < len(widths) else 1
    if is_small := sum(widths) + COLUMN_GAP * len(widths) > FULL_SIZE_LINE_WIDTH:
        limit = MAX_TEXT_CELL_WIDTH if key_count == 1 else MAX_KEY_PAIR_CELL_WIDTH
        widths = [min(max(column), max([MAX_HEADING_WIDTH, *column[1:]]), limit) for column in columns]
    key_width = sum(widths[:key_count]) + COLUMN_GAP * (key_count - 1)
    blocks = [
        _build_block(table, [*range(key_count), *(index + key_count - 1 for index in indices[1:])], widths)
        for indices in split_columns([key_width, *widths[key_count:]], SMALL_SIZE_LINE_WIDTH)
    ]
    lines = []
    for index, (caption, tabulars) in enumerate(_paginate_blocks(table, blocks, is_small)):
        if index > 0:
            lines.append(_FLUSH_FLOATS)
        lines += [r"\begin{table*}", r"\centering"]
        if index == 0:
            # The list of tables is read before \conebenchchar is defined, so its entry has substitutes only.
            entry = "".join(map(_replace_character, _normalize_text(table.title)))
            lines += [rf"\caption[{{{entry}}}]{{{escape_latex(caption)}}}"]
            lines += [rf"\label{{tab:{re.sub(r'[^A-Za-z0-9.]', '-', make_slug(table.name))}}}"]
        else:
            lines += [r"\addtocounter{table}{-1}", rf"\caption[(continued)]{{{escape_latex(caption)}}}"]
        if is_small:
            lines.append(r"\scriptsize\setlength{\tabcolsep}{3pt}")
        lines += ["\n\\par\\medskip\n".join(tabulars), r"\end{table*}"]
    source = "\n".join(lines) + "\n"
    return f"{_CHARACTER_MACRO}\n{source}" if r"\conebenchchar" in source else source


def _paginate_blocks(table: Table, blocks: list[_ColumnBlock], is_small: bool) -> list[tuple[str, list[str]]]:
    """Return the caption and the tabulars of each float. A caption longer than a page continues too."""
    line_height = SMALL_LINE_HEIGHT if is_small else 1.0
    caption_lines = _wrap_caption(f"{table.title}. {table.caption}".strip())
    pending = [(block, block.rows) for block in blocks]
    pages: list[tuple[str, list[str]]] = []
    while pending or caption_lines:
        caption = "".join(caption_lines[:MAX_CAPTION_LINE_COUNT])
        free_height: float = PAGE_LINE_COUNT - 1 - len(caption_lines[:MAX_CAPTION_LINE_COUNT])
        del caption_lines[:MAX_CAPTION_LINE_COUNT]
        tabulars: list[str] = []
        while pending:
            block, rows = pending[0]
            free_height -= RULE_LINE_COUNT + block.header.line_count * line_height
            row_count = 0
            while (
                row_count < len(rows)
                and (free_height := free_height - rows[row_count].line_count * line_height) >= 0
            ):
                row_count += 1
            if row_count < len(rows) and tabulars:
                break
            row_count = max(1, row_count)
            tabulars.append(_format_tabular(block, rows[:row_count]))
            if rows[row_count:]:
                pending[0] = block, rows[row_count:]
                break
            del pending[0]
        pages.append(((f"(continued) {caption}" if pages else caption).strip(), tabulars))
    return pages


def _wrap_caption(caption: str) -> list[str]:
    """Split `caption` into lines that fit the page's width and concatenate to the whole text."""
    lines = textwrap.wrap(
        _normalize_text(caption), CAPTION_LINE_WIDTH, drop_whitespace=False, break_on_hyphens=False
    )
    return [part for line in lines for part in _split_at_width(line, CAPTION_LINE_WIDTH)]


def _build_block(table: Table, columns: list[int], widths: list[int]) -> _ColumnBlock:
    alignments = {column: "l" if column in table.text_columns else "r" for column in columns}

    def build_row(texts: list[str], row: int | None) -> _LatexRow:
        cells, line_count = [], 1
        for column in columns:
            lines = [
                part
                for line in _wrap_cell(texts[column], widths[column])
                for part in _split_at_width(line, widths[column])
            ]
            line_count = max(line_count, len(lines))
            cell = r"\\".join(map(escape_latex, lines))
            if len(lines) > 1:
                cell = rf"\shortstack[{alignments[column]}]{{{cell}}}"
            if row is not None and column not in table.text_columns and cell != MISSING_TEXT:
                cell = cell.replace("-", "$-$")
            if (row, column) in table.bold_cells:
                cell = rf"\textbf{{{cell}}}"
            if (row, column) in table.dagger_cells:
                cell += r"\rlap{$^\dagger$}"
            cells.append(cell)
        return _LatexRow(" & ".join(cells) + r" \\", line_count)

    rows = [build_row(texts, row) for row, texts in enumerate(table.rows)]
    return _ColumnBlock("".join(alignments.values()), build_row(table.header, None), rows)


def _format_tabular(block: _ColumnBlock, rows: list[_LatexRow]) -> str:
    head = [rf"\begin{{tabular}}{{{block.alignments}}}", r"\toprule", block.header.source, r"\midrule"]
    return "\n".join([*head, *(row.source for row in rows), r"\bottomrule", r"\end{tabular}"])


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", escape_control_characters(text))


def _wrap_cell(text: str, width: int) -> list[str]:
    """Wrap `text` at spaces and after underscores, and within a word only if the word exceeds `width`."""
    if cell_len(text) <= width:
        return [text]
    lines = [""]
    for word in re.split(r"(?<=[_ ])|\n", text):
        if lines[-1] and cell_len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [part for line in lines for part in chop_cells(line.rstrip(), width)]


def _split_at_width(text: str, width: int) -> list[str]:
    if _measure_width(text) <= width:
        return [text]
    lines = [""]
    for character in text:
        if lines[-1] and _measure_width(lines[-1] + character) > width:
            lines.append("")
        lines[-1] += character
    return lines


def _measure_width(text: str) -> int:
    """Measure `text` in characters, assuming that the font needs every substitute."""
    if text.isascii():
        return len(text)
    return sum(CODE_POINT_WIDTH if "U+" in _replace_character(character) else 1 for character in text)


@functools.cache
def _escape_character(character: str) -> str:
    substitute = _replace_character(character)
    if character.isascii() or character in _ESCAPES:
        return substitute
    return rf"\protect\conebenchchar{{{ord(character)}}}{{{character}}}{{{substitute}}}"


@functools.cache
def _replace_character(character: str) -> str:
    """Return source that pdfLaTeX can set in its default fonts, and that is unique to `character`."""
    if character.isascii() or character in _ESCAPES:
        return _ESCAPES.get(character, character)
    base, *accents = list(unicodedata.normalize("NFD", character))
    if base in _CYRILLIC:
        latin = _CYRILLIC.get(character) or unicodedata.normalize("NFC", "".join([_CYRILLIC[base], *accents]))
        return rf"\textit{{{''.join(map(_replace_character, latin))}}}"
    if base in _GREEK and all(accent in _MATH_ACCENTS for accent in accents):
        return f"${_apply_accents(_GREEK[base], accents, _MATH_ACCENTS)}$"
    if base.isascii() and base.isalpha() and all(accent in _TEXT_ACCENTS for accent in accents):
        return _apply_accents(base, accents, _TEXT_ACCENTS)
    # The glue lets a caption break, and stretch, between code points.
    return rf"{{[}}U+{ord(character):04X}{{]}}\hspace{{0pt plus 2em}}"


def _apply_accents(source: str, accents: list[str], commands: dict[str, str]) -> str:
    for accent in accents:
        source = rf"\{commands[accent]}{{{source}}}"
    return source
