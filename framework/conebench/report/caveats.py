"""Caveats: sentences on whatever changes the meaning of a run's numbers. Every view includes them."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import pandas as pd

from conebench.report.diagnostics import describe_corrections, describe_delays
from conebench.report.notes import describe_inapplicable_metrics, describe_levels, list_plan_notes
from conebench.report.table_model import Table
from conebench.report.wording import describe_failures
from conebench.results.run import Record

_OUTPUT_CAVEAT_CACHE: WeakKeyDictionary[Record, list[str]] = WeakKeyDictionary()
"""These caveats need a pass over all scores, and a report has hundreds of tables."""


def list_caveats(run: Record, metrics: Sequence[str] | None = None) -> list[str]:
    """List the caveats that affect any of `metrics`, which defaults to all of the run's metrics."""
    metrics = metrics or run.metrics
    if run not in _OUTPUT_CAVEAT_CACHE:
        _OUTPUT_CAVEAT_CACHE[run] = describe_delays(run) + describe_corrections(run)
    return [
        *describe_failures([run.get_panel(metric) for metric in metrics]),
        *describe_inapplicable_metrics(run.metadata, metrics),
        *describe_levels(run.metadata, metrics),
        *_OUTPUT_CAVEAT_CACHE[run],
        *list_plan_notes(run.metadata),
    ]


def list_run_warnings(run: Record) -> list[str]:
    """List the caveats, followed by the notes on files that matched no trial."""
    return [*list_caveats(run), *run.metadata.unmatched]


def attach_caveats(table: Table, run: Record, metric: str | None = None) -> Table:
    return replace(table, caveats=tuple(list_caveats(run, [metric] if metric else None)))


def add_caveat_column(frame: pd.DataFrame, run: Record) -> pd.DataFrame:
    """Return `frame` with a last column that holds the caveats of each row's metric."""
    if "metric" not in frame:
        return frame.assign(caveats=" ".join(list_caveats(run)))
    caveats_by_metric = {metric: " ".join(list_caveats(run, [metric])) for metric in run.metrics}
    return frame.assign(caveats=frame["metric"].map(caveats_by_metric))
