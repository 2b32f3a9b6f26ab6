"""The tables behind the report's menus: every metric by every label, and by every pair of labels."""

import itertools

from conebench.report.caveats import attach_caveats
from conebench.report.table_model import Table
from conebench.report.tables import build_breakdown_table
from conebench.results.run import Record

MAX_TOTAL_CELL_COUNT = 250_000
"""Bounds the size and the build time of the page. The largest tables by two labels are omitted first."""
MAX_ROW_COUNT = 1000
"""A longer table by two labels is too long to read on a page."""
_TABLE_OVERHEAD_CELL_COUNT = 300
"""Building a table takes about as long as filling this many cells."""


def list_label_combinations(run: Record) -> list[tuple[str, ...]]:
    """List every label, and then the pairs of labels that fit the limits, from the smallest table."""
    row_counts = {
        labels: run.trials.groupby(list(labels), dropna=False).ngroups
        for labels in itertools.combinations(run.conditions, 2)
    }
    tables_per_pair = len(run.metrics) * len(_list_quantities(run))
    column_count = len(run.metadata.systems) + 3  # Two labels and the noisy signal.
    combinations: list[tuple[str, ...]] = [(label,) for label in run.conditions]
    cell_count = 0
    for labels in sorted(row_counts, key=row_counts.__getitem__):
        cell_count += tables_per_pair * (row_counts[labels] * column_count + _TABLE_OVERHEAD_CELL_COUNT)
        if cell_count <= MAX_TOTAL_CELL_COUNT and row_counts[labels] <= MAX_ROW_COUNT:
            combinations.append(labels)
    return combinations


def build_explorer_tables(run: Record) -> dict[str, Table]:
    """The keys, which report.js builds too, are "METRIC_INDEX QUANTITY LABEL_INDICES"."""
    tables = {}
    for labels in list_label_combinations(run):
        label_indices = "-".join(str(run.conditions.index(label)) for label in labels)
        for (metric_index, metric), quantity in itertools.product(
            enumerate(run.metrics), _list_quantities(run)
        ):
            panel = run.get_panel(metric)
            if panel.ranked_systems:
                table = build_breakdown_table(run, panel, labels, absolute=quantity == "score")
                tables[f"{metric_index} {quantity} {label_indices}"] = attach_caveats(table, run, metric)
    return tables


def _list_quantities(run: Record) -> list[str]:
    return ["score", "gain"] if run.metadata.noisy else ["score"]
