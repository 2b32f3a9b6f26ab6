"""The table and the findings of each system's gain under each degradation."""

from dataclasses import replace
from typing import Any

import pandas as pd

from conebench.report.notes import MAX_SHORT_LIST_COUNT
from conebench.report.rounding import build_number_cell, format_with_unit
from conebench.report.table_model import Cell, NumericCell, Table
from conebench.report.wording import capitalize_first, describe_quantity, describe_score_handling
from conebench.results.panel import Panel
from conebench.results.run import Record
from conebench.text import format_list

_MARKS_NOTE = (
    "Positive is better. † It breaks: it reliably loses gain, and keeps under half of its gain in "
    "noise alone. ? It may break: it keeps under half, but the loss is not reliable. "
    "‡ It does harm: it is reliably worse than the noisy signal."
)
_SHORT_MARKS_NOTE = "† It breaks. ? It may break, but the loss is not reliable. ‡ It does harm."


def build_table(run: Record, panel: Panel) -> Table:
    """Systems by degradations. The table has no rows if the run has no degradations."""
    results = run.robustness()
    results = results[results.metric == panel.metric]
    degradations = list(results.degradation.unique())
    cells: list[list[Cell]] = []
    if degradations:
        noisy_scores = panel.average_by("degradation", absolute=True).iloc[:, 0]
        cells.append(
            ["noisy signal's score", *(build_number_cell(panel, noisy_scores[name]) for name in degradations)]
        )
    for system, rows in results.groupby("system", sort=False):
        cells.append([str(system), *(_build_gain_cell(panel, row) for row in rows.itertuples())])
    return Table(
        f"robustness_{panel.metric}",
        f"{capitalize_first(describe_quantity(panel))}, by degradation",
        ["system", *degradations],
        cells,
        notes=(_MARKS_NOTE, *describe_score_handling(panel)),
        short_notes=(_SHORT_MARKS_NOTE,),
    )


def list_findings(run: Record, panel: Panel) -> list[str]:
    """For each system, state where it breaks in the panel's metric, and where it does harm in any metric."""
    sentences = []
    for system, rows in run.robustness().groupby("system", sort=False):
        metric_rows = rows[rows.metric == panel.metric]
        if not metric_rows.empty:
            sentences.append(
                f"{system} {_describe_breakdowns(run, panel, metric_rows)}, and {_describe_harm(rows)}"
            )
    return sentences


def _build_gain_cell(panel: Panel, row: Any) -> NumericCell:
    prefix = ""
    if row.breaks:
        prefix = "†"
    elif row.halved:
        prefix = "?"
    if row.harm:
        prefix += "‡"
    return replace(build_number_cell(panel, row.gain, signed=True), prefix=prefix)


def _describe_breakdowns(run: Record, panel: Panel, rows: pd.DataFrame) -> str:
    def format_gains(selected_rows: pd.DataFrame) -> str:
        gains = [
            f"{row.degradation} ({format_with_unit(panel, row.gain)})" for row in selected_rows.itertuples()
        ]
        return format_list(gains, MAX_SHORT_LIST_COUNT)

    undegraded_rows = rows[rows.degradation == run.metadata.undamaged]
    masks = {"breaks": rows.breaks, "may break": rows.halved & ~rows.breaks}
    clauses = [
        f"{verb} under {format_gains(rows[mask].sort_values('gain'))}"
        for verb, mask in masks.items()
        if mask.any()
    ]
    if not clauses:
        clauses = [f"gains least under {format_gains(rows.drop(undegraded_rows.index).nsmallest(1, 'gain'))}"]
    undegraded_clauses = [
        f"gains {format_with_unit(panel, gain)} in noise alone" for gain in undegraded_rows.gain
    ]
    return ", ".join(undegraded_clauses + clauses)


def _describe_harm(rows: pd.DataFrame) -> str:
    clauses = []
    for metric, metric_rows in rows.groupby("metric", sort=False):
        if metric_rows.harm.all():
            clauses.append(f"to {metric} under every condition")
        elif degradations := list(metric_rows.degradation[metric_rows.harm]):
            clauses.append(f"to {metric} under {format_list(degradations, MAX_SHORT_LIST_COUNT)}")
    if not clauses:
        return "does no harm that is reliable"
    return f"does harm {format_list(clauses, MAX_SHORT_LIST_COUNT)}"
