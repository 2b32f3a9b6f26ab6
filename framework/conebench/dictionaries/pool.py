"""Builds the table of `pool.parquet`, and derives the scores of the controls from it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from conebench.columns import POOL_COLUMNS, ColumnTypes
from conebench.engine.steps import Failure
from conebench.experiment.outcome import ChoiceDetails, ScoreResult, TrialOutcome
from conebench.experiment.plan import Plan
from conebench.experiment.rows import get_score_cells
from conebench.experiment.tables import build_table, compute_gains, join_trial_labels

_ROW_COLUMNS: ColumnTypes = {
    "trial": int,
    "base": str,
    "member": str,
    "kind": str,
    "name": str,
    "noisy": float,
    "value": float,
    "error": str,
    "fault": str,
}
"""The controls need the columns `noisy` and `fault`, which `pool.parquet` does not have."""


@dataclass(frozen=True, slots=True)
class PoolDetails(ChoiceDetails):
    """The details of a selector or a control in one trial. Its candidates are the members of the pool."""

    base: str
    """The speech dictionary and the enhancer. Systems with the same base share their rows of the table."""
    members: Sequence[str]
    affinities: dict[str, list[float] | Failure]
    """By measure label and member index."""
    is_control: bool


def build_pool_tables(
    plan: Plan, outcomes: Sequence[TrialOutcome]
) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """The pool table, and each control's rows for the scores table. `outcomes` is by trial index."""
    rows = (
        (index, *row) for index, outcome in enumerate(outcomes) for row in _iterate_pool_rows(plan, outcome)
    )
    pool = build_table(rows, _ROW_COLUMNS)
    pool["gain"] = compute_gains(plan, pool["value"] - pool["noisy"], pool["name"])
    trial_noises = pd.Series([trial.labels.get("noise") for trial in plan.trials])
    scores = pool[pool["kind"] == "metric"].assign(noise=pool["trial"].map(trial_noises))
    control_rows = [
        _derive_control_rows(system.role, scores[scores["base"] == system.base]).assign(system=name)
        for name, system in plan.system_metadata.items()
        if system.is_control
    ]
    return join_trial_labels(plan, pool[["trial", *POOL_COLUMNS]]), control_rows


def _iterate_pool_rows(plan: Plan, outcome: TrialOutcome) -> Iterator[tuple[Any, ...]]:
    """The rows of one trial, in the order of `_ROW_COLUMNS` after "trial"."""
    for (base, member, measure), value in _merge_details(outcome).items():
        if isinstance(value, list):
            for index, metric in enumerate(plan.metrics):
                yield base, member, "metric", metric.name, *get_score_cells(outcome, index, value[index])
        elif isinstance(value, Failure):
            yield base, member, "measure", measure, math.nan, math.nan, str(value), None
        else:
            yield base, member, "measure", measure, math.nan, value, None, None


def _merge_details(
    outcome: TrialOutcome,
) -> dict[tuple[str, str, str | None], list[ScoreResult] | float | Failure]:
    """By base, member and measure: the member's affinity, or its scores where the measure is None."""
    merged: dict[tuple[str, str, str | None], list[ScoreResult] | float | Failure] = {}
    for details in outcome.details.values():
        assert isinstance(details, PoolDetails)
        for measure, affinities in details.affinities.items():
            for index, member in enumerate(details.members):
                value = affinities if isinstance(affinities, Failure) else affinities[index]
                merged[details.base, member, measure] = value
        for member, scores in details.candidate_scores.items():
            # A control's scores take precedence, because all of its members share one correction.
            if details.is_control or (details.base, member, None) not in merged:
                merged[details.base, member, None] = scores
    return merged


def _derive_control_rows(control: str, member_scores: pd.DataFrame) -> pd.DataFrame:
    """A control has no score where any member failed, because a subset of the pool would bias it."""
    keys = ["trial", "name"]
    groups = member_scores.groupby(keys, sort=False)
    rows = groups[["noisy", "error", "fault"]].first()
    complete = member_scores[groups["error"].transform("count") == 0]
    if control == "random_pick":
        selected = complete.groupby(keys)[["value"]].mean().assign(member=None)
    else:
        gains = complete["gain"]
        if control == "best_per_noise":
            gains = complete.groupby(["noise", "name", "member"])["gain"].transform("mean")
        best_indices = gains.groupby([complete[key] for key in keys]).idxmax()
        selected = complete.loc[best_indices].set_index(keys)[["value", "member"]]
    score_column_names = {"name": "metric", "value": "enhanced", "member": "choice"}
    return rows.join(selected).reset_index().rename(columns=score_column_names)
