"""Each system's gain under each degradation, compared with its gain on undegraded mixtures.

The column `harm` is true where the gain is reliably below zero. `breaks` is true where the gain is reliably
lower than on undegraded mixtures, and less than half of that. Holm's correction is applied to one metric's
tests of one of those kinds.
"""

from collections.abc import Iterable

import pandas as pd

from conebench.results.intervals import ALPHA, adjust_holm
from conebench.results.panel import Panel, apply_retest

COLUMNS = ["system", "metric", "degradation", "gain", "low", "high", "p_holm", "harm"]
COLUMNS += ["loss", "loss_low", "loss_high", "loss_p_holm", "halved", "breaks", "n", "claim"]


def compute_robustness(panels: Iterable[Panel]) -> pd.DataFrame:
    """The rows of robustness.csv."""
    tables = [_test_degradations(panel) for panel in panels if _has_degradations(panel)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def _has_degradations(panel: Panel) -> bool:
    """In a paired test set, `degradation` is only a user's label."""
    has_label = panel.metadata.test_set == "mixed" and "degradation" in panel.trials
    return has_label and bool(panel.standings) and panel.trials.degradation.nunique() > 1


def _test_degradations(panel: Panel) -> pd.DataFrame:
    systems = [name for name in panel.ranked_systems if name in panel.standings]
    gains = panel.stratify("degradation").values[systems]
    losses, is_failed = _compute_losses(panel, gains), panel.raw_scores[systems].isna()
    tables = []
    for degradation, rows in panel.trials.groupby("degradation", sort=False).groups.items():
        gain = _test_means(panel, gains.loc[rows], is_failed.loc[rows], harmful_sign=-1)
        loss = _test_means(panel, losses.loc[rows], is_failed.loc[rows], harmful_sign=1)
        table = gain.rename(columns={"mean": "gain"}).assign(loss=loss["mean"], degradation=degradation)
        tables.append(table.join(loss[["low", "high", "p"]].add_prefix("loss_")))
    table = pd.concat(tables).rename_axis("system").reset_index().assign(metric=panel.metric)
    table["p_holm"] = adjust_holm(table.p.to_numpy(float))
    table["loss_p_holm"] = adjust_holm(table.loss_p.to_numpy(float))
    table["harm"] = (table.p_holm < ALPHA) & (table.gain < 0)
    undegraded_gain = table.gain + table.loss
    table["halved"] = (undegraded_gain > 0) & (table.gain < undegraded_gain / 2)
    table["breaks"] = table.halved & (table.loss_p_holm < ALPHA)
    return table[COLUMNS]


def _compute_losses(panel: Panel, gains: pd.DataFrame) -> pd.DataFrame:
    """The gain on the same mixture without degradation, minus each trial's. NaN for undegraded trials."""
    trials = panel.trials
    is_undegraded = trials.degradation == panel.metadata.undamaged
    labels = ["speaker", "utterance", "noise", "snr_db"]
    if "room" in trials and trials.room[is_undegraded].nunique() > 1:  # Rooms are crossed with degradations.
        labels.append("room")
    mixture_ids = trials.groupby(labels, dropna=False).ngroup()
    undegraded_gains = gains[is_undegraded].set_axis(mixture_ids[is_undegraded])
    return (undegraded_gains.reindex(mixture_ids).set_axis(trials.index) - gains).mask(is_undegraded, axis=0)


def _test_means(
    panel: Panel, values: pd.DataFrame, is_failed: pd.DataFrame, *, harmful_sign: int
) -> pd.DataFrame:
    """Test each column of `values`. A mean with `harmful_sign` is retested without its failed trials."""
    tests = panel.estimate_intervals(values, test=True)
    if not is_failed.any(axis=None):
        return tests
    expected_signs = pd.Series(harmful_sign, tests.index).where(harmful_sign * tests["mean"] > 0, 0)
    retests = panel.retest_without_failures(values.mask(is_failed), expected_signs)
    return tests.assign(p=apply_retest(tests.p, retests.retest_p, retests.retest_applies))
