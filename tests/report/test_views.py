import html
import io
import re
import shutil
import subprocess
from functools import partial

import pandas as pd
import pytest
from rich.console import Console

from conebench.cli import main
from conebench.report import tables
from conebench.report.examples import select_examples
from conebench.report.latex import escape_latex, format_latex
from conebench.report.run import Sweep
from conebench.report.sweep import print_sweep, write_sweep
from conebench.report.terminal import print_run, print_summary
from conebench.report.views import write_views
from conebench.results.files import make_slug
from conebench.results.writer import write_run
from conebench.text import escape_csv_formula
from tests.results.fabricate import (
    HOSTILE_NAMES,
    MODELS,
    UNSEEN_SPEAKER,
    build_mixed_trials,
    build_paired_trials,
    declare_system,
    generate_run_data,
    write_fake_run,
    write_hostile_run,
)


def capture_output(print_function, subject, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_function(subject, console)
    return console.file.getvalue()


def write_run_views(run):
    write_views(run)
    return run


def read_page_text(directory):
    """Return the text of report.html without its markup."""
    body = (directory / "report.html").read_text().partition("<body>")[2].partition("<script")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def hostile_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hostile") / "run"
    return write_run_views(write_hostile_run(directory, lose="system == '=1+1' and noise == '=1+1'"))


def list_figure_names(run):
    return {path.stem for path in (run.folder / "figures").glob("*.pdf")}


def test_a_run_shows_only_what_applies(tmp_path, hostile_run):
    assert list_figure_names(hostile_run) == {
        "ranking",
        "by_noise",
        "by_snr",
        "by_speaker",
        "pool",
        make_slug(f"by_{HOSTILE_NAMES[4]}"),
    }
    run = write_run_views(write_fake_run(tmp_path, UNSEEN_SPEAKER, build_mixed_trials(noises=1)))
    assert list_figure_names(run) == {"ranking", "by_snr", "by_speaker", "adaptation"}
    page = (tmp_path / "report.html").read_text()
    assert re.findall(r'<h2 id="(\w+)"', page) == [
        "key",
        "differences",
        "conditions",
        "adaptation",
        "listen",
        "repeat",
    ]
    assert list(pd.read_csv(tmp_path / "summary.csv"))[:7] == [
        "system",
        "metric",
        "mean",
        "low",
        "high",
        "n",
        "missing",
    ]
    assert re.search(r"noisy +1\.500 +1\.750 +1\.625", capture_output(print_run, run))


def test_a_paired_run_leads_with_scores_and_never_mentions_dictionaries(tmp_path):
    trials = build_paired_trials(
        12, snr_db=[0.0, 10.0], mic=["near", "far", None], set=["test"], take=list("abcdefghijk")
    )
    systems = {
        "theirs": declare_system([0.5] * 12, trained_on="VCTK: p232"),
        "mine": declare_system([0.1, 0.3] * 6),
    }
    run = write_run_views(write_fake_run(tmp_path, systems, trials, metrics=["pesq_wb", "llr"]))
    assert list_figure_names(run) == {"ranking", "by_snr", "by_mic"}
    assert {"scores", "by_mic_llr", "by_snr_pesq_wb"} < {path.stem for path in tmp_path.glob("tables/*")}
    for text in (" ".join(capture_output(print_run, run).replace("─", "").split()), read_page_text(tmp_path)):
        text = text.replace(" †", "")
        first = text.index("system pesq_wb llr noisy 1.750 1.750 theirs 2.250 1.250 mine 1.950 1.550")
        assert first < text.index("Gain in pesq_wb")
        assert "no label 1.750 2.250 1.950" in text
        assert "VCTK: p232" in text
        assert not re.search("dictionar|atom|pool|selector|delay", text, re.IGNORECASE)


def test_with_no_noisy_signals_every_view_shows_scores_in_the_metrics_direction(tmp_path):
    options = {"metrics": ["llr", "stoi"], "noisy": False, "rate": None, "level": 0.7}
    systems = {"worse": declare_system([0.1, 0.0] * 5), "better": declare_system([0.2, 0.15] * 5)}
    run = write_run_views(
        write_fake_run(tmp_path, systems, build_paired_trials(10, room=["a", "b"]), **options)
    )
    assert run.finding().startswith("better has the lowest mean score in llr: 0.525")
    assert pd.read_csv(tmp_path / "summary.csv")["rank"].tolist() == [2, 1, 2, 1]
    for text in (
        capture_output(print_run, run),
        capture_output(print_sweep, Sweep(tmp_path, [run])),
        read_page_text(tmp_path),
    ):
        assert "0.525" in text
        assert not re.search(r"\b(gain|noisy|nan|None|missing)\b", text, re.IGNORECASE)


def test_delays_and_notes_are_counted_once_for_each_output(tmp_path, capsys):
    record = generate_run_data(MODELS, build_paired_trials(10), notes=["The speech was raised from 8 kHz."])
    scores = record["scores"]
    scores.loc[scores.system == "small", "delay"] = [0, 12, *[384] * 8] * 2
    scores.loc[scores.system == "large", "notes"] = [
        "7 samples short; inverted",
        "9 samples short",
        *[None] * 8,
    ] * 2
    write_run(tmp_path, **record)
    assert main(["report", str(tmp_path)]) == 0
    for text in (" ".join(capsys.readouterr().out.split()), read_page_text(tmp_path)):
        assert "small 9 of 10 12 to 384 0.75 to 24.00" in text
        assert "large 7 samples short (or the like) 2 of 10 large inverted 1 of 10" in text
        assert "The speech was raised from 8 kHz." in text


@pytest.mark.parametrize(
    ("trials", "options", "expected"),
    [
        (build_mixed_trials(1, 5), {}, "The speakers are too few for a claim about others"),
        (build_mixed_trials(100, 1), {}, "Intervals cover new speakers, judging by 100"),
        (
            build_mixed_trials(1, 1, snrs=[0]),
            {"systems": {"only": declare_system(0.1)}},
            "there are no intervals",
        ),
        (build_mixed_trials(2, 2), {"lose": "snr_db >= 0"}, "nothing to rank"),
        (build_mixed_trials(2, 2), {"unfit": "snr_db >= 0"}, "nothing to rank"),
        (build_mixed_trials(2, 2), {"lose": "metric == 'pesq_raw'"}, "48 of 96 scores are missing"),
        (
            build_mixed_trials(2, 2),
            {"lose": "system == 'cosine'", "baseline": "cosine"},
            "8 of 8 trials and is not ranked",
        ),
        (
            build_paired_trials(6, snr_db=[0.0, float("nan")]),
            {"systems": MODELS, "baseline": "noisy"},
            "against the noisy",
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_runs_have_views(tmp_path, trials, options, expected):
    run = write_run_views(write_fake_run(tmp_path, trials=trials, **options))
    for text in (" ".join(capture_output(print_run, run).split()), read_page_text(tmp_path)):
        assert expected in text
        assert not re.search(r"\b(nan|None)\b", text)


def test_the_examples_are_scored_trials_of_the_leader_and_one_is_hard():
    gains = [0.3, float("nan"), 0.1, 0.9, 0.5]
    systems = {
        "ideal": declare_system(2, knows=["clean"]),
        "leader": declare_system(gains),
        "last": declare_system(-1),
    }
    record = generate_run_data(
        systems, build_paired_trials(5, mic=["a", "a", None], snr_db=[-20.0, 0.0, 0.0, 0.0, 0.0])
    )
    selected = select_examples(record["scores"], record["metadata"])
    examples = {example.label: example for example in selected}
    assert {example.system for example in selected} == {"leader"}
    expected = {"median": 0.5, "worst": 0.3, "beaten": 0.1, "best": 0.9}
    assert {example.label: example.gain for example in selected} == pytest.approx(expected)
    assert examples["beaten"].trial == {"utterance": "file002", "mic": None, "snr_db": 0}


def test_the_summary_fits_one_screen(tmp_path):
    systems = {f"system_{index}": declare_system(index / 10) for index in range(14)}
    text = capture_output(print_summary, write_fake_run(tmp_path, systems))
    assert len(text.splitlines()) <= 23
    assert max(map(len, text.splitlines())) <= 80
    assert "The report has 4 more systems" in text
    assert "system_13 has the highest mean gain" in text


def test_a_lead_is_marked_only_if_it_is_reliable(tmp_path):
    run = write_fake_run(
        tmp_path,
        {"a": declare_system(0.5), "b": declare_system(0.3)},
        build_paired_trials(),
        metrics=["wide", "close"],
    )
    run.scores.loc[(run.scores.metric == "close") & (run.scores.system == "b"), "enhanced"] += 0.2
    table = tables.build_scores_table(run)
    assert table.dagger_cells == {(1, 1)}
    assert len(table.bold_cells) == 2
    assert format_latex(table).count(r"}\rlap{$^\dagger$}") == 1


def test_synthetic_data_prints_a_warning(tmp_path):
    assert "speech.root=DIR noise.root=DIR" in capture_output(
        print_run, write_fake_run(tmp_path, synthetic=True)
    )


def test_hostile_names_are_escaped_in_the_terminal(hostile_run):
    text = capture_output(print_run, hostile_run, 200)
    assert "\x1b" not in text
    assert "[/bold]\\x1b[31m" in text


def test_hostile_names_are_escaped_in_csv_files(hostile_run):
    for name in ("summary", "differences", "selectors"):
        table = pd.read_csv(hostile_run.folder / f"{name}.csv")
        assert "'=1+1" in set(table.system) & set(table.metric)
        assert not (table == "=1+1").any(axis=None)
    assert [escape_csv_formula(text) for text in (" -2", "@a", "\tx", "a=b")] == [
        "' -2",
        "'@a",
        "'\tx",
        "a=b",
    ]


def test_hostile_names_are_escaped_in_latex(hostile_run, tmp_path):
    assert escape_latex(r"[a_1]$%&\input{x}") == r"{[}a\_1{]}\$\%\&\textbackslash{}input\{x\}"
    assert {path.name for path in hostile_run.folder.parent.iterdir()} == {"run"}
    for path in (hostile_run.folder / "tables").iterdir():
        for block in path.read_text().split(r"\end{tabular}")[:-1]:
            rows = [line for line in block.splitlines() if line.endswith(r"\\")]
            assert len({len(re.findall(r"(?<!\\)&", row)) for row in rows}) == 1
        assert not re.search(r"(?<!\\)[%_^#]", path.read_text().partition(r"\begin{table*}")[2])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_within_the_pages_width(hostile_run, tmp_path):
    systems = {
        f"a_rather_long_model_name_{index}": declare_system(index / 10, trained_on="corpus (24 speakers)")
        for index in range(12)
    }
    run = write_fake_run(tmp_path / "run", systems, metrics=[f"dnsmos_metric_{index}" for index in range(13)])
    wide_tables = [
        tables.build_scores_table(run),
        tables.build_overview_table(run),
        tables.build_differences_table(run.get_panel()),
        tables.build_ranks_table(run),
    ]
    wide_tables += [
        tables.build_ranking_table(run, run.get_panel()),
        tables.build_leads_table(run, run.get_panel()),
        tables.build_label_table(run, run.get_panel(), "noise"),
    ]
    texts = [
        *map(format_latex, wide_tables),
        *(path.read_text() for path in (hostile_run.folder / "tables").iterdir()),
    ]
    body = r"\clearpage".join(texts)
    paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout.decode(
        errors="replace"
    )
    assert not re.findall(r"Overfull .hbox.*\n.*", log)


def test_the_report_holds_no_password_and_no_file_from_outside_the_run(tmp_path):
    uri = "https://me:secret@localhost"
    run = write_fake_run(
        tmp_path / "run", MODELS, build_paired_trials(3), config={"mlflow": {"uri": uri}}, command=[uri]
    )
    directory = run.folder
    (directory / "examples/best_clean.wav").rename(tmp_path / "private.wav")
    (directory / "examples/best_clean.wav").symlink_to(tmp_path / "private.wav")
    page = (write_run_views(run).folder / "report.html").read_text()
    assert "secret" not in page
    assert page.count("<audio") == 4 * (len(run.metadata.examples) - 1)


def test_a_sweep_has_a_table_and_a_figure(tmp_path):
    points = [{"nmf.rank": rank, "snr_db": [0, 5]} for rank in (20, 64, 257)]
    runs = [
        write_fake_run(
            tmp_path / str(index),
            seed=index,
            sweep={"id": "a", "point": point},
            lose=f"{index} == 2 and snr_db >= 0",
        )
        for index, point in enumerate(points)
    ]
    write_sweep(Sweep(tmp_path, runs))
    table = pd.read_csv(tmp_path / "sweep.csv")
    assert list(table[table["nmf.rank"] == 64]["mean"]) == pytest.approx(list(runs[1].summary()["mean"]))
    assert (tmp_path / "sweep.pdf").read_bytes().startswith(b"%PDF")
    text = capture_output(partial(print_sweep, full=True), Sweep(tmp_path, runs))
    assert "nmf.rank=257" in text
    assert "60 failed" in text
    assert f"{runs[1].get_panel().ranking['mean'].oracle:+.3f} " in text


def test_a_different_sweep_backs_up_the_previous_table_and_figure(tmp_path):
    runs = (
        write_fake_run(tmp_path / str(index), MODELS, sweep={"id": str(index), "point": {"seed": index}})
        for index in range(2)
    )
    first, second = (Sweep(tmp_path, [run]) for run in runs)

    def read_files(stem):
        return {path.suffix: path.read_bytes() for path in tmp_path.glob(f"{stem}.*")}

    write_sweep(first)
    before = read_files("sweep")
    write_sweep(second)
    assert read_files("sweep-1") == before != read_files("sweep")
    assert write_sweep(second) == []
    (tmp_path / "sweep.csv").write_text("my notes")
    assert write_sweep(second)[0].read_text() == "my notes"
    assert read_files("sweep-1") == before


@pytest.mark.parametrize("metrics", [["a", "b"], ["a", "b", "c"]])
def test_the_overview_marks_the_best_whether_or_not_it_is_transposed(tmp_path, metrics):
    table = tables.build_overview_table(
        write_fake_run(tmp_path, {"low": declare_system(-1), "high": declare_system(1)}, metrics=metrics)
    )
    assert len(table.header) == 3
    assert [table.rows[row][column][0] for row, column in table.bold_cells] == ["+"] * len(metrics)
