"""How well each of the papers' selectors chose from its pool."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from conebench.provenance import SystemMetadata
from conebench.results.intervals import ZERO_TOLERANCE
from conebench.results.panel import Panel

COLUMNS = ["system", "metric", "picked_best", "chance", "regret", "regret_low", "regret_high"]
COLUMNS += ["gap_closed", "gap_low", "gap_high", "n", "failed", "claim"]


def group_selectors_by_base(systems: Mapping[str, SystemMetadata]) -> dict[str, list[str]]:
    """The selectors of each base that a control uses. Only for those bases is the whole pool scored."""
    scored_bases = {system.base for system in systems.values() if system.is_control}
    selectors_by_base: dict[str, list[str]] = {}
    for name, system in systems.items():
        if system.role == "selector" and system.base is not None and system.base in scored_bases:
            selectors_by_base.setdefault(system.base, []).append(name)
    return selectors_by_base


def compute_member_gains(pool: pd.DataFrame, panel: Panel, base: str) -> pd.DataFrame:
    """Trials x members: each member's gain, or NaN if it is held out. A failure gets the failure score."""
    if pool.empty:
        return pd.DataFrame()
    rows = pool[(pool.kind == "metric") & (pool.name == panel.metric) & (pool.base == base)]
    rows = _index_by_trial(rows, panel)
    failure_gains = (panel.sign * (panel.failure_score - panel.raw_noisy_scores))[rows.index].to_numpy()
    weights = panel.relative_weights[rows.index].to_numpy()
    rows["gain"] = np.where(np.isfinite(rows.gain), rows.gain, failure_gains) * weights
    return rows.pivot(columns="member", values="gain")


def get_choices(scores: pd.DataFrame, panel: Panel, system: str) -> pd.Series:
    """The members that `system` chose in each of the panel's trials. NaN where it failed."""
    rows = scores[(scores.system == system) & (scores.metric == panel.metric) & scores.enhanced.notna()]
    return _index_by_trial(rows, panel).choice.reindex(panel.trials.index)


def compute_selector_statistics(
    scores: pd.DataFrame, pool: pd.DataFrame, panels: Iterable[Panel]
) -> pd.DataFrame:
    """The rows of selectors.csv. A selector that combines several members has no `picked_best`."""
    rows = []
    for panel in panels:
        for base, systems in group_selectors_by_base(panel.metadata.systems).items():
            member_gains = compute_member_gains(pool, panel, base)
            for system in systems:
                if system in panel.ranked_systems and len(member_gains):
                    choices = get_choices(scores, panel, system)[member_gains.index]
                    rows.append(_evaluate_selector(panel, system, member_gains, choices))
    return pd.DataFrame(rows, columns=COLUMNS)


def _index_by_trial(rows: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """The `rows` that belong to the panel's trials, with the panel's index."""
    labels = list(panel.metadata.labels)
    rows = rows.merge(panel.trials[labels].reset_index(names="trial number"), on=labels)
    return rows.set_index("trial number")


def _evaluate_selector(
    panel: Panel, system: str, member_gains: pd.DataFrame, choices: pd.Series
) -> list[object]:
    """The values of `COLUMNS` for one selector."""
    gains = panel.values[system][member_gains.index]
    best_gains, random_gains = member_gains.max(axis=1), member_gains.mean(axis=1)
    is_best = member_gains.eq(best_gains, axis=0).to_numpy(bool)
    member_indices = member_gains.columns.get_indexer(choices)
    picked_best = chance = np.nan
    if (member_indices >= 0).any():
        picked_best = (is_best[np.arange(len(choices)), member_indices] & (member_indices >= 0)).mean()
        chance = (is_best.sum(axis=1) / member_gains.count(axis=1)).mean()

    # `gap_closed` is a ratio of two means, which the delta method turns into the mean of one column.
    gap = (best_gains - random_gains).mean()
    gap = gap if gap > ZERO_TOLERANCE else np.nan
    gap_closed = (gains - random_gains).mean() / gap
    linearized = gap_closed + (gains - random_gains - gap_closed * (best_gains - random_gains)) / gap
    regret_interval = panel.estimate_intervals((best_gains - gains).to_frame())
    gap_interval = panel.estimate_intervals(linearized.to_frame(), (-np.inf, np.inf))
    intervals = pd.concat([regret_interval, gap_interval])[["mean", "low", "high"]].to_numpy().ravel()
    counts = len(gains), panel.failed[system]
    return [system, panel.metric, picked_best, chance, *intervals, *counts, panel.claims[0].name]
