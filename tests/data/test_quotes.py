"""A quotation mark in a sentence never costs a table a row."""

import csv

import pytest

from conebench.data.labels import read_labels
from conebench.data.sheets import read_sheet
from conebench.errors import ConebenchError

UNBALANCED_SENTENCES = [
    ['"Stop, he said.', "Nobody did.", "It rained."],
    ['"Stop, he said.', "Nobody did.", 'Go home."', "It rained."],
    ['"One.', '"Two.', '"Three," he said.', '"', 'A 12" disc.'],
    ["It rained.", '"The last line.'],
]
SPREADSHEET_CELLS = ['"Stop," he said.', '"Open', "a\tb;c|d", "One, two,\nthree, four.", '""', "plain"]


def write_table(path, sentences, delimiter, columns=("path", "speaker", "text")):
    rows = [{"path": f"{n}.wav", "speaker": "s", "text": text} for n, text in enumerate(sentences)]
    lines = [columns, *([row[column] for column in columns] for row in rows)]
    path.write_text("".join(delimiter.join(line) + "\n" for line in lines))
    return rows


@pytest.mark.parametrize("sentences", UNBALANCED_SENTENCES)
@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize("columns", [("path", "speaker", "text"), ("text", "path", "speaker")])
def test_manifest_with_unbalanced_quotes_has_one_row_per_line(tmp_path, sentences, delimiter, columns):
    expected_rows = write_table(tmp_path / "a.tsv", sentences, delimiter, columns)
    assert [row.cells for row in read_sheet(tmp_path / "a.tsv", "path", "speaker")] == expected_rows


@pytest.mark.parametrize("sentences", UNBALANCED_SENTENCES)
def test_labels_with_unbalanced_quotes_have_one_row_per_line(tmp_path, sentences):
    write_table(tmp_path / "a.tsv", sentences, "\t")
    labels, errors = read_labels(tmp_path / "a.tsv", {str(n): str(n) for n in range(len(sentences))})
    assert [row["transcript"] for row in labels.values()] == sentences
    assert not errors


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("last_sentence", ["Go home.", 'Go home."', '"Go home."'])
def test_ambiguous_quote_in_csv_names_its_line(tmp_path, delimiter, last_sentence):
    write_table(tmp_path / "a.csv", ["Fine.", '"Stop.', "Nobody did.", last_sentence], delimiter)
    with pytest.raises(ConebenchError, match=r"Line 3 of .*a\.csv.*quot"):
        read_sheet(tmp_path / "a.csv", "path", "speaker")


@pytest.mark.parametrize("delimiter", ",\t")
def test_quotation_at_the_start_of_an_unquoted_cell_keeps_its_marks(tmp_path, delimiter):
    expected_rows = write_table(tmp_path / "a.txt", ['"Stop" he said.', '"Yes" or "no"'], delimiter)
    assert [row.cells for row in read_sheet(tmp_path / "a.txt", "path")] == expected_rows


@pytest.mark.parametrize("delimiter", ",\t;|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_cells_quoted_by_a_spreadsheet_are_unquoted(tmp_path, delimiter, quoting):
    with (tmp_path / "a.txt").open("w", newline="") as file:
        rows = [["path", "speaker", "text"], *(["a.wav", "s", text] for text in SPREADSHEET_CELLS)]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    rows = read_sheet(tmp_path / "a.txt", "path", "speaker")
    assert [row.cells["text"] for row in rows] == SPREADSHEET_CELLS
    assert rows[-1].location.startswith("Line 8 of")
