"""Write the views of a run: the files in its directory that can be rebuilt from its record."""

import shlex

import matplotlib
import yaml

from conebench.report import (
    diagnostics,
    examples,
    figures,
    gaps,
    glossary,
    papers,
    robustness,
    tables,
    wording,
)
from conebench.report.caveats import add_caveat_column, attach_caveats, list_run_warnings
from conebench.report.drawing import RC_PARAMS, Chart, render_figure
from conebench.report.explorer import build_explorer_tables
from conebench.report.finding import list_findings, list_weaknesses
from conebench.report.latex import format_latex
from conebench.report.page import render_page
from conebench.report.table_model import Cell, Table
from conebench.results.files import encode_csv, make_slug, write_files
from conebench.results.panel import Panel
from conebench.results.run import Record
from conebench.text import format_count, redact_passwords

MAX_REASON_COUNT = 50
"""The number of reasons for missing scores that the page lists. scores.parquet has all of them."""


def write_views(run: Record) -> None:
    """Write the CSV files, tables/*.tex, figures/*.pdf and, last of all, report.html."""
    files: dict[str, str | bytes] = dict(_encode_csv_files(run))
    candidates = (
        tables.build_scores_table(run),
        tables.build_overview_table(run),
        tables.build_ranks_table(run),
    )
    run_tables = {table.name: attach_caveats(table, run) for table in candidates if table.cells}
    tables_by_metric = {metric: _build_metric_tables(run, run.get_panel(metric)) for metric in run.metrics}
    for group in (run_tables, *tables_by_metric.values()):
        files |= {f"tables/{make_slug(table.name)}.tex": format_latex(table) for table in group.values()}
    charts = plot_charts(run, run.get_panel())
    files |= {f"figures/{make_slug(chart.name)}.pdf": render_figure(chart.figure, "pdf") for chart in charts}
    files["report.html"] = _render_report(run, run_tables, tables_by_metric, charts)
    write_files(run.folder, files)


def plot_charts(run: Record, panel: Panel) -> list[Chart]:
    if not panel.ranked_systems:
        return []
    with matplotlib.rc_context(RC_PARAMS):
        charts = [figures.plot_ranking(run, panel)]
        charts += [figures.plot_by_label(run, panel, label) for label in run.conditions]
        charts += gaps.plot_charts(run, panel)
        if run.metadata.has_paper_systems:
            charts += papers.plot_charts(run, panel)
    return charts


def _encode_csv_files(run: Record) -> dict[str, bytes]:
    """summary.csv and differences.csv are always written, and the other files only if they have rows."""
    frames = {"summary": run.summary(), "differences": run.differences()}
    optional_frames = {"selectors": run.selectors()} if run.metadata.has_paper_systems else {}
    optional_frames |= {
        "ranks": run.ranks(),
        "robustness": run.robustness(),
        "gaps": run.gaps(),
        "gaps_by_noise": run.gaps_by_noise(),
        "gap_affinities": run.gap_affinities(),
        "gap_correlations": run.gap_correlations(),
    }
    frames |= {name: frame for name, frame in optional_frames.items() if not frame.empty}
    files = {f"{name}.csv": encode_csv(add_caveat_column(frame, run)) for name, frame in frames.items()}
    if not (texts := run.texts()).empty:
        files["texts.csv"] = encode_csv(texts)
    return files


def _build_metric_tables(run: Record, panel: Panel) -> dict[str, Table]:
    """Build the non-empty tables of one metric, keyed by the names that report.html uses."""
    candidates = {
        "leads": tables.build_leads_table(run, panel),
        "ranking": tables.build_ranking_table(run, panel),
        "differences": tables.build_differences_table(panel),
    }
    if run.metadata.has_paper_systems:
        candidates["selectors"] = papers.build_selection_table(run, panel)
    candidates["robustness"] = robustness.build_table(run, panel)
    candidates |= gaps.build_tables(run, panel)
    for label in run.conditions:
        candidates[wording.get_split_name(run, label)] = tables.build_label_table(run, panel, label)
    return {
        name: attach_caveats(table, run, panel.metric) for name, table in candidates.items() if table.cells
    }


def _render_report(
    run: Record,
    run_tables: dict[str, Table],
    tables_by_metric: dict[str, dict[str, Table]],
    charts: list[Chart],
) -> str:
    utterance_count = run.trials.reference.fillna(run.trials.utterance).nunique()
    correction_tables = diagnostics.build_delays_table(run), diagnostics.build_corrections_table(run)
    return render_page(
        "report.html",
        charts,
        build_explorer_tables(run),
        title=wording.format_run_title(run),
        run=run,
        metadata=run.metadata,
        wording=wording,
        subtitle=f"{format_count(len(run.metadata.systems), 'system')}, tested on "
        f"{glossary.describe_test_data(run)}. {wording.describe_run_size(run)}. "
        f"It rests on {format_count(utterance_count, 'utterance')}.",
        findings={metric: list_findings(run, run.get_panel(metric)) for metric in run.metrics},
        weaknesses=list_weaknesses(run),
        warnings=list_run_warnings(run),
        run_tables=run_tables,
        tables_by_metric=tables_by_metric,
        split_names=[wording.get_split_name(run, label) for label in run.conditions],
        glossary={
            "Systems": glossary.describe_systems(run),
            "Metrics": glossary.describe_metrics(run),
            "Terms": glossary.describe_terms(run),
        },
        correction_tables=[table for table in correction_tables if table.cells],
        missing_table=diagnostics.build_missing_table(run, MAX_REASON_COUNT),
        plugins_table=_build_plugins_table(run),
        excerpts=examples.build_excerpts(run),
        spectrogram_range_db=examples.SPECTROGRAM_RANGE_DB,
        command=redact_passwords(shlex.join(run.metadata.command)),
        repeat_command=f"conebench run --config {shlex.quote(str(run.folder / 'config.yaml'))} output=NEW",
        config=redact_passwords(yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True)),
    )


def _build_plugins_table(run: Record) -> Table:
    cells: list[list[Cell]] = []
    for plugin in run.metadata.plugins:
        options = ", ".join(f"{key}={value}" for key, value in plugin.options.items())
        models = ", ".join(
            f"{name} ({digest[:12]})" if digest else name for name, digest in plugin.models.items()
        )
        package = f"{plugin.package} {plugin.version}"
        cells.append([plugin.name, plugin.kind, package, options, plugin.code[:12], models])
    header = ["name", "kind", "package", "options", "code", "models"]
    return Table("plugins", "Plugins", header, cells, text_columns=tuple(range(len(header))))
