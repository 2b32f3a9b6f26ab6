"""Builds the table of `scores.parquet` from the outcomes of all trials."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from conebench.columns import (
    OPTIONAL_SCORE_COLUMNS,
    POOL_COLUMNS,
    SCORE_COLUMNS,
    STANDARD_LABEL_COLUMNS,
    ColumnTypes,
)
from conebench.experiment.outcome import TrialOutcome
from conebench.experiment.plan import Plan
from conebench.experiment.rows import iterate_score_rows

TRIAL_INDEX_COLUMN: ColumnTypes = {"trial": int}
"""An index into the plan's trials, which `join_trial_labels` replaces by the trial's labels."""
CHUNK_ROW_COUNT = 50_000
"""Rows are converted to columns in chunks, because tuples take several times as much memory."""


def build_scores_dataframe(
    plan: Plan, outcomes: Sequence[TrialOutcome], derived_rows: Sequence[pd.DataFrame] = ()
) -> pd.DataFrame:
    """`outcomes` is by trial index. `derived_rows` holds the rows of the derived systems."""
    rows = (
        (index, *row)
        for index, outcome in enumerate(outcomes)
        for row in iterate_score_rows(plan, index, outcome)
    )
    output_rows = build_table(rows, TRIAL_INDEX_COLUMN | SCORE_COLUMNS)
    columns = TRIAL_INDEX_COLUMN | {
        name: column_type
        for name, column_type in SCORE_COLUMNS.items()
        if name not in OPTIONAL_SCORE_COLUMNS or output_rows[name].notna().any()
    }
    parts = [
        cast_columns(part.reindex(columns=list(columns)), columns) for part in (output_rows, *derived_rows)
    ]
    scores = pd.concat(parts, ignore_index=True)
    gains = compute_gains(plan, scores["enhanced"] - scores["noisy"], scores["metric"])
    scores.insert(scores.columns.get_loc("error"), "gain", gains)
    system_indices = scores["system"].map({system.name: index for index, system in enumerate(plan.systems)})
    scores = scores.assign(system_index=system_indices).sort_values(["trial", "system_index"], kind="stable")
    return join_trial_labels(
        plan,
        scores.drop(columns="system_index"),
        digest=[outcome.digest for outcome in outcomes],
        reference=[plan.test_set.get_utterance_id(trial) for trial in plan.trials],
    )


def build_empty_pool_table(plan: Plan) -> pd.DataFrame:
    return join_trial_labels(plan, build_table([], TRIAL_INDEX_COLUMN | POOL_COLUMNS))


def build_table(rows: Iterable[tuple[Any, ...]], columns: ColumnTypes) -> pd.DataFrame:
    remaining_rows, chunks = iter(rows), []
    while True:
        chunk = pd.DataFrame(list(islice(remaining_rows, CHUNK_ROW_COUNT)), columns=list(columns))
        chunks.append(cast_columns(chunk, columns))
        if len(chunk) < CHUNK_ROW_COUNT:
            return pd.concat(chunks, ignore_index=True)


def cast_columns(table: pd.DataFrame, columns: ColumnTypes) -> pd.DataFrame:
    """Text gets the installed pandas's default text type, which preserves missing cells."""
    text_dtype = pd.Series([""]).dtype
    dtypes = {str: text_dtype, str | None: text_dtype, int | None: "Int64", float | None: float}
    return table.astype({name: dtypes.get(column_type, column_type) for name, column_type in columns.items()})


def join_trial_labels(plan: Plan, table: pd.DataFrame, **trial_columns: list[Any]) -> pd.DataFrame:
    """Replace the column "trial" by that trial's labels and `trial_columns`, which are by trial index."""
    labels = pd.DataFrame([trial.labels for trial in plan.trials])
    standard_labels = cast_columns(
        labels.reindex(columns=list(STANDARD_LABEL_COLUMNS)), STANDARD_LABEL_COLUMNS
    )
    other_labels = labels.drop(columns=list(STANDARD_LABEL_COLUMNS), errors="ignore")
    trials = standard_labels.join(other_labels).assign(**trial_columns)
    row_labels = trials.iloc[table["trial"]].reset_index(drop=True)
    return row_labels.join(table.drop(columns="trial").reset_index(drop=True))


def compute_gains(plan: Plan, differences: pd.Series, metric_names: pd.Series) -> pd.Series:
    """Sign the score `differences` so that a positive gain is an improvement in every metric."""
    signs = {metric.name: 1.0 if metric.driver_instance.higher_is_better else -1.0 for metric in plan.metrics}
    return differences * metric_names.map(signs).astype(float)
