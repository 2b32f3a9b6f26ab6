"""The tables of generalisation gaps: the gain that a system loses on an unseen speaker, noise, or both.

`intervals.py` defines a gap, and has its estimator.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from conebench.numerics.arrays import Array
from conebench.results.intervals import (
    GAP_FACTORS,
    Design,
    adjust_holm,
    compute_spearman_p_value,
    compute_trial_gaps,
    count_random_levels,
    estimate_gaps,
    subtract_fit_effects,
)
from conebench.results.panel import Claim, Panel

FOLD_LABELS = ["fold", "speaker_seen", "noise_seen"]
COLUMNS = ["system", "metric", "factor", "seen", "unseen", "gap", "low", "high"]
COLUMNS += ["p", "p_holm", "reliable", "n", "failed", "claim", "excluded_noises"]
NOISE_COLUMNS = ["system", "metric", "noise", "seen", "unseen", "gap"]
AFFINITY_COLUMNS = ["system", "metric", "measure", "noise", "nearest", "affinity", "gap"]
CORRELATION_COLUMNS = ["system", "metric", "measure", "rho", "p", "p_holm", "n"]
_RANK_DECIMALS = 12
"""Values that differ only by rounding error are tied in a rank correlation."""


@dataclass(frozen=True, eq=False)
class Gaps:
    """One metric's gaps, from a panel that has a row for each trial and fold."""

    panel: Panel

    @property
    def excluded_noises(self) -> list[str]:
        """The noises whose test stretch repeats their training stretch, and so have no seen score."""
        return list(self.panel.metadata.repeating_noises)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows of gaps.csv."""
        rows, trials, panel = [], self._trials, self.panel
        claim = Claim(count_random_levels(trials), Design()).name
        for system in panel.raw_scores:
            empty_row = {
                "system": system,
                "metric": panel.metric,
                "reliable": False,
                "n": 0,
                "failed": panel.failed[system],
                "claim": claim,
                "excluded_noises": "; ".join(self.excluded_noises),
            }
            statistics = {}
            if len(trials) and not self.list_failed_folds(system):
                is_scored = ~self._reshape_by_fold(panel.raw_scores[system].isna()).any(axis=1)
                statistics = estimate_gaps(self._compute_gains(system), trials, is_scored)
            for index, factor in enumerate(GAP_FACTORS):
                row = empty_row | {"factor": factor}
                if factor in self.list_gap_factors(system):
                    row |= {column: values[0, index] for column, values in statistics.items()}
                rows.append(row)
        return pd.DataFrame(rows, columns=COLUMNS)

    def list_gap_factors(self, system: str) -> list[str]:
        """The gaps that `system` has. It has none for a factor that no fold holds out of its training."""
        metadata = self.panel.metadata.systems[system]
        if system in self.panel.inapplicable_systems:
            return []
        if not metadata.is_trainable:
            return list(GAP_FACTORS) if metadata.base is None else []
        is_always_seen = {"speaker": metadata.speech == "own", "noise": metadata.noise == "known"}
        return [name for name, factors in GAP_FACTORS.items() if not any(map(is_always_seen.get, factors))]

    def list_failed_folds(self, system: str) -> list[int]:
        """The folds in which `system` failed most trials. If there is one, the system has no gaps."""
        failure_rates = self.panel.raw_scores[system].isna().groupby(self.panel.trials.fold).mean()
        return [int(fold) for fold in failure_rates.index[failure_rates > 0.5]]

    @cached_property
    def by_noise(self) -> pd.DataFrame:
        """The rows of gaps_by_noise.csv: each trainable system's gap for each noise, largest first."""
        rows, trials = [], self._trials
        for system in self.table.query("factor == 'noise'").dropna(subset="gap").system:
            if not self.panel.metadata.systems[system].is_trainable:
                continue
            # A noise is held out of only one fit, whose effect would otherwise count as that noise's gap.
            gains = subtract_fit_effects(self._compute_gains(system), trials)
            is_used, unseen, gap = compute_trial_gaps(gains, trials, "noise")
            cells = trials[is_used].assign(seen=(unseen + gap)[:, 0], unseen=unseen[:, 0], gap=gap[:, 0])
            fold_means = cells.groupby(["noise_name", "speaker_fold"])[["seen", "unseen", "gap"]].mean()
            means = fold_means.groupby("noise_name").mean().sort_values("gap", ascending=False, kind="stable")
            rows += [[system, self.panel.metric, *row] for row in means.itertuples()]
        return pd.DataFrame(rows, columns=NOISE_COLUMNS)

    @cached_property
    def affinities(self) -> pd.DataFrame:
        """The rows of gap_affinities.csv: each noise's gap and affinity to the nearest training noise."""
        rows = [
            [row.system, row.metric, measure, row.noise, neighbour.nearest, neighbour.value, row.gap]
            for measure, affinity in (self.panel.metadata.affinities or {}).items()
            for row in self.by_noise.itertuples()
            if (neighbour := affinity.noises.get(str(row.noise)))
        ]
        return pd.DataFrame(rows, columns=AFFINITY_COLUMNS).astype({"affinity": float})

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """The rows of gap_correlations.csv: Spearman's rho, positive if gaps grow with dissimilarity."""
        rows, metadata = [], self.panel.metadata
        for (system, measure), points in self.affinities.groupby(["system", "measure"], sort=False):
            assert metadata.affinities is not None
            points = points.dropna(subset="affinity")
            rho = points[["affinity", "gap"]].astype(float).round(_RANK_DECIMALS).corr("spearman").gap.iloc[0]
            if metadata.affinities[str(measure)].higher_is_alike:
                rho = -rho
            group_count = points.noise.replace(metadata.factors["noise"]).nunique()
            p_value = compute_spearman_p_value(rho, group_count)
            rows.append([system, self.panel.metric, measure, rho, p_value, np.nan, len(points)])
        table = pd.DataFrame(rows, columns=CORRELATION_COLUMNS)
        adjusted = table.groupby("system").p.transform(lambda p_values: adjust_holm(p_values.to_numpy(float)))
        return table.assign(p_holm=adjusted)

    @cached_property
    def _row_indices(self) -> Array:
        """Trials x fits: row indices of the panel. A trial excluded in one fold is excluded in all."""
        rows = self.panel.trials
        labels = [label for label in self.panel.metadata.labels if label not in FOLD_LABELS]
        trial_ids = rows.groupby(labels, dropna=False, sort=False).ngroup()
        indices = pd.Series(np.arange(len(rows)), [trial_ids, rows.fold]).unstack()
        indices = indices.drop(trial_ids[rows.noise.isin(self.excluded_noises)])
        return indices.dropna().to_numpy(int) if len(rows) else np.empty((0, 1), int)

    def _reshape_by_fold(self, column: pd.Series) -> Array:
        """A `column` of the panel as trials x fits."""
        return column.to_numpy()[self._row_indices]

    @cached_property
    def _trials(self) -> pd.DataFrame:
        """The `trials` argument of `estimate_gaps`, with each one's `noise_name`."""
        rows, groups = self.panel.trials, self.panel.metadata.factors
        first_fold = rows.iloc[self._row_indices[:, 0]]
        columns = {
            "noise_name": first_fold.noise.to_numpy(),
            "utterance": pd.factorize(first_fold.reference)[0],
        }
        for factor in GAP_FACTORS["both"]:
            columns[factor] = pd.factorize(first_fold[factor].replace(groups[factor]))[0]
            is_seen = self._reshape_by_fold(rows[f"{factor}_seen"].astype(bool))
            columns[f"{factor}_fold"] = is_seen.argmin(axis=1)
        return pd.DataFrame(columns)

    def _compute_gains(self, system: str) -> Array:
        """Trials x fits x 1: the weighted gains of `system`, with the failure score for each failure."""
        panel = self.panel
        scores = panel.raw_scores[system].fillna(panel.failure_score)
        gains = panel.sign * (scores - panel.raw_noisy_scores) * panel.relative_weights
        return self._reshape_by_fold(gains)[..., None]
