"""Exported tables and figures keep every row, level and number."""

import io
import math
import re
import shutil
import subprocess
from decimal import Decimal

import pandas as pd
import pytest

from conebench.report import figures, tables
from conebench.report.formats import format_csv
from conebench.report.latex import format_latex
from conebench.report.table_model import NumericCell, Table
from conebench.report.views import write_views
from conebench.report.wording import format_level
from tests.results.fabricate import MODELS, build_paired_trials, write_fake_run

requires_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
CAVEAT = "Failed trials count as the failure score of the metric, in six of the files. "
LABELS = [
    "αβγ",
    "Ωμέγα",
    "шум",
    "щум",
    "街道",
    "车站",
    "café",
    "gęś",
    "tiếng",
    "þ«ð»",
    "🚗",
    "🚌",
    "हिंदी",
]


def compile_pages(directory, body, class_options=""):
    """Compile `body` with pdflatex, and return the text of each page."""
    preamble = rf"\documentclass[{class_options}]{{article}}\usepackage{{booktabs}}\pagestyle{{empty}}"
    (directory / "paper.tex").write_text(rf"{preamble}\begin{{document}}Text.{body}\end{{document}}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout
    assert not re.findall(r"Overfull.*|Float too large.*|.*multiply.defined.*", process.stdout)
    command = ["pdftotext", "-layout", "paper.pdf", "-"]
    return subprocess.check_output(command, cwd=directory, encoding="utf-8").split("\f")


def build_table(row_count, system_count, caption):
    rows = [[f"level{row}x", *["+0.615 ± 0.304"] * system_count] for row in range(row_count)]
    return Table(
        "by_noise", "Gain", ["noise", *(f"system{index}" for index in range(system_count))], rows, (caption,)
    )


def build_cell(value=None, **fields):
    """Build a `NumericCell` whose numbers are given as strings."""
    numbers = {name: Decimal(fields[name]) for name in ("margin", "low", "high", "total") if name in fields}
    return NumericCell(None if value is None else Decimal(value), **fields | numbers)


def read_csv(table):
    return pd.read_csv(io.StringIO(format_csv(table)))


@pytest.mark.parametrize(
    "levels",
    [
        [0.0, 10.0, math.inf],
        [-math.inf, 5.0, math.inf, math.nan],
        [5.0, math.inf],
        [-math.inf, math.inf],
        [5.0, math.nan],
        [*map(float, range(12)), math.inf],
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error")
def test_non_finite_snr_is_shown_in_the_figure_and_the_table(tmp_path, levels):
    run = write_fake_run(
        tmp_path, MODELS, build_paired_trials(2 * len(levels), snr_db=[0.0]), metrics=["stoi"]
    )
    run.scores["snr_db"] = levels * 2 * len(MODELS)
    write_views(run)
    (axes,) = figures.plot_by_label(run, run.get_panel(), "snr_db").figure.axes
    ticks = {label.get_text(): label.get_position()[0] for label in axes.get_xticklabels()}
    points = {tuple(point) for line in axes.lines for point in line.get_xydata()}
    means, source = run.get_panel().average_by("snr_db"), (tmp_path / "tables/by_snr_stoi.tex").read_text()
    for level, mean in means["large"].items():
        if not math.isfinite(level):
            assert (ticks[format_level("snr_db", level).removesuffix(" dB")], mean) in points
            assert format_level("snr_db", level).split()[0] in source
    assert len(means) == len(levels)


@requires_latex
@pytest.mark.parametrize("class_options", ["", "twocolumn", "12pt"])
@pytest.mark.parametrize(
    ("row_count", "system_count", "block_count", "sentence_count"),
    [(76, 2, 1, 1), (76, 2, 1, 12), (500, 20, 5, 6), (3, 2, 1, 60)],
)
def test_long_table_keeps_every_row_and_its_caption(
    tmp_path, class_options, row_count, system_count, block_count, sentence_count
):
    table = build_table(row_count, system_count, CAVEAT * sentence_count)
    text = "".join(compile_pages(tmp_path, format_latex(table), class_options))
    assert sorted(re.findall(r"level\d+x", text)) == sorted([row[0] for row in table.rows] * block_count)
    assert text.count("0.615") == row_count * system_count
    assert text.count("six") == sentence_count
    assert set(re.findall(r"Table (\d+)", text)) == {"1"}


@requires_latex
def test_labels_in_any_script_compile_and_stay_distinct(tmp_path):
    rows = [[label, "0.5"] for label in [*LABELS, "街道" * 12]]
    table = Table("by_место", "By место", ["место", "模型"], rows, (f"Failed: {'街道' * 12}.",))
    other = Table("by_город", "By город", ["город", "a"], [["a", "1"]])
    text = "".join(compile_pages(tmp_path, format_latex(table) + format_latex(other)))
    assert len(set(re.findall(r"(\S.*?) +0\.5", text))) == len(rows)
    assert "αβγ" in text
    assert all(letter in format_latex(table) for letter in "街道шум🚗")


def test_every_column_block_repeats_both_labels():
    header = ["speaker", "noise", *(f"system{index}" for index in range(20))]
    source = format_latex(Table("a", "A", header, [["ann", "bus", *["0.500"] * 20]], text_columns=(0, 1)))
    assert source.count("ann & bus &") == source.count(r"\begin{tabular}") > 1


@pytest.mark.parametrize(
    ("cell", "text", "expected"),
    [
        (
            build_cell("0.615", margin="0.304", signed=True),
            "+0.615 ± 0.304",
            {"x": 0.615, "x low": 0.311, "x high": 0.919},
        ),
        (build_cell(low="-0.1", high="0.4"), "-0.1 to 0.4", {"x low": -0.1, "x high": 0.4}),
        (
            build_cell("0.6", low="0.1", high="0.9", signed=True),
            "+0.6 (0.1 to 0.9)",
            {"x": 0.6, "x low": 0.1, "x high": 0.9},
        ),
        (build_cell("0.849", failed_count=1006), "0.849 (1,006 failed)", {"x": 0.849, "x failed": 1006}),
        (build_cell(failed_count=6), "- (6 failed)", {"x failed": 6}),
        (build_cell("-8.20", is_applicable=False), "-8.20 (n/a)", {"x": -8.2, "x not applicable": True}),
        (
            build_cell("-8", margin="1", is_applicable=False, failed_count=6),
            "-8 ± 1 (n/a) (6 failed)",
            {"x": -8, "x low": -9, "x high": -7, "x failed": 6, "x not applicable": True},
        ),
        (build_cell("0.31", signed=True, prefix="†‡"), "†‡ +0.31", {"x": 0.31, "x mark": "†‡"}),
        (build_cell("0.001", prefix="<"), "< 0.001", {"x": 0.001, "x mark": "<"}),
        (build_cell("0.96", format_spec="%"), "96%", {"x": 0.96}),
        (
            build_cell(low="-0.05", high="1.20", format_spec="%"),
            "-5% to 120%",
            {"x low": -0.05, "x high": 1.2},
        ),
        (build_cell("1234", format_spec=",f"), "1,234", {"x": 1234}),
        (build_cell("6", total="25"), "6 of 25", {"x": 6, "x total": 25}),
        ("tie", "tie", {"x": "tie"}),
        ("=1+1", "=1+1", {"x": "'=1+1"}),
    ],
)
def test_csv_cell_becomes_numeric_columns(cell, text, expected):
    assert str(cell) == text
    frame = read_csv(Table("a", "Title", ["system", "x"], [["a", cell]]))
    assert frame.drop(columns=["system", "caption"]).iloc[0].dropna().to_dict() == expected


def test_csv_keeps_names_as_text_and_mixed_columns_numeric():
    rows = [
        ["1,234", build_cell("0.5", failed_count=2)],
        ["+1 ± 2", "not ranked"],
        ["6 of 25", "-"],
        ["96%", build_cell("0.25")],
    ]
    frame = read_csv(Table("a", "Title", ["system", "=x"], rows))
    assert frame.system.tolist() == ["1,234", "'+1 ± 2", "6 of 25", "96%"]
    assert frame["'=x"].dropna().tolist() == [0.5, 0.25]
    assert frame["'=x failed"].tolist() == [2, 0, 0, 0]
    assert frame["'=x note"].dropna().to_dict() == {1: "not ranked"}


def test_csv_of_gains_has_the_means_the_marks_and_the_caption(tmp_path):
    run = write_fake_run(tmp_path, MODELS, build_paired_trials(), metrics=["stoi"])
    table, ranking = tables.build_overview_table(run), run.get_panel().ranking
    frame = read_csv(table).set_index("system")
    assert frame[["stoi", "stoi low", "stoi high"]].to_numpy() == pytest.approx(
        ranking[["mean", "low", "high"]].to_numpy(float), abs=0.001
    )
    assert frame["stoi mark"].dropna().to_dict() == {"large": "† bold"}
    assert set(frame.caption) == {f"{table.title}. {table.caption}"}


def test_csv_of_differences_distinguishes_reliable_leads_from_ties(tmp_path):
    table = tables.build_differences_table(
        write_fake_run(tmp_path, MODELS, build_paired_trials()).get_panel()
    )
    assert read_csv(table)["small mark"].tolist() == ["bold"]


def test_figure_labels_without_glyphs_are_drawn_as_code_points(tmp_path):
    run = write_fake_run(
        tmp_path, MODELS, build_paired_trials(6, noise=["街道", "车站", "шум"]), metrics=["stoi"]
    )
    (axes,) = figures.plot_by_label(run, run.get_panel(), "noise").figure.axes
    assert {label.get_text() for label in axes.get_yticklabels()} == {"[8857][9053]", "[8F66][7AD9]", "шум"}
