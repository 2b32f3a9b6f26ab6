"""Print a run's results: a one-screen summary, or all of its main tables."""

from dataclasses import replace

from rich.console import Console

from conebench.report import diagnostics, gaps, papers, robustness, tables
from conebench.report.caveats import list_run_warnings
from conebench.report.console import print_table, print_text
from conebench.report.finding import format_finding
from conebench.report.table_model import Table
from conebench.report.wording import REAL_DATA_COMMAND, SYNTHETIC_DATA_WARNING, describe_run_size
from conebench.results.run import Record

# These limits keep the terminal's output short. report.html has the rest.
MAX_LEVEL_COUNT = 20
MAX_NOISE_COUNT = 5
MAX_REASON_COUNT = 8
MAX_SUMMARY_REASON_COUNT = 3


def print_summary(run: Record, console: Console) -> None:
    """Print one table: the gaps or the robustness if the run has them, and otherwise the scores."""
    panel = run.get_panel()
    candidates = [*gaps.build_tables(run, panel).values(), robustness.build_table(run, panel)]
    table = next((table for table in candidates if table.cells), None) or tables.build_summary_table(run)
    warnings = [*diagnostics.describe_missing_scores(run, MAX_SUMMARY_REASON_COUNT), *list_run_warnings(run)]
    _print_results(run, console, [replace(table, notes=table.short_notes, mark_notes=())], warnings)


def print_run(run: Record, console: Console) -> None:
    panel, has_paper_systems = run.get_panel(), run.metadata.has_paper_systems
    labels = [
        label
        for label in run.conditions
        if (run.metadata.test_set == "paired" or label != "speaker")
        and run.trials[label].nunique() <= MAX_LEVEL_COUNT
    ]
    result_tables = [tables.build_scores_table(run)]
    for metric in papers.list_paper_metrics(run) if has_paper_systems else [panel.metric]:
        result_tables += [tables.build_label_table(run, run.get_panel(metric), label) for label in labels]
    if has_paper_systems:
        result_tables.append(papers.build_selection_table(run, panel))
    if len(run.metrics) > 1:
        result_tables.append(tables.build_overview_table(run))
    result_tables += [
        tables.build_ranking_table(run, panel),
        tables.build_leads_table(run, panel),
        tables.build_ranks_table(run),
        *gaps.build_tables(run, panel, MAX_NOISE_COUNT).values(),
        *(robustness.build_table(run, run.get_panel(metric)) for metric in run.metrics),
        diagnostics.build_delays_table(run),
        diagnostics.build_corrections_table(run),
        diagnostics.build_missing_table(run, MAX_REASON_COUNT),
    ]
    _print_results(run, console, result_tables, list_run_warnings(run))


def _print_results(run: Record, console: Console, result_tables: list[Table], warnings: list[str]) -> None:
    console.print()
    print_text(console, f"{run.metadata.experiment}, {describe_run_size(run)}", "bold")
    for table in result_tables:
        print_table(table, console)
    for warning in warnings:
        print_text(console, warning, "yellow")
    # The finding is last, because the end of the output stays on the screen.
    console.print()
    print_text(console, format_finding(run, run.get_panel()), "bold")
    if run.metadata.synthetic:
        print_text(console, SYNTHETIC_DATA_WARNING, "yellow")
        print_text(console, f"  {REAL_DATA_COMMAND}", wrap=False)
