"""One metric's scores as trials x systems, which is the input of every statistic."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from conebench.numerics.arrays import Array
from conebench.provenance import RunMetadata
from conebench.results.failures import fill_missing_weights, get_failure_score, is_ranked
from conebench.results.intervals import ALPHA, MIN_RANDOM_LEVEL_COUNT, Design, adjust_holm, estimate_means
from conebench.text import format_list

NOISY = "noisy"
CLAIM_PREFIXES = ("", "second_")
"""The prefixes of the columns of the headline claim and of the second claim."""
_IDENTITY_DECIMALS = 9
"""Two systems whose scores agree to this many decimals in every trial are identical."""
_NOISY_WEIGHT_COLUMN = -1


@dataclass(frozen=True)
class Claim:
    """What an interval or a test generalises to: new levels of the `random_factors`, or new utterances."""

    random_factors: dict[str, int]
    """The number of levels of each."""
    design: Design

    @property
    def name(self) -> str:
        """The value of the `claim` column."""
        return "new " + format_list([f"{factor}s" for factor in self.random_factors] or ["utterances"])


@dataclass(frozen=True, eq=False, kw_only=True)
class Panel:
    """Its tables and series share one index, which omits the trials that are excluded for all systems.

    A metric that is a ratio of sums has `weights`: each score's denominator. Then `scores`, `noisy` and
    `values` are linearised, so that their unweighted means are the ratios, and their variances give the
    standard errors of those ratios.
    """

    metric: str
    metadata: RunMetadata
    trials: pd.DataFrame
    raw_scores: pd.DataFrame
    """NaN where a system failed."""
    raw_noisy_scores: pd.Series
    competing_systems: list[str]
    """The systems that are neither controls nor ceilings."""
    excluded_trial_count: int = 0
    weights: pd.DataFrame | None = None
    """A column for each system, and a last one for the noisy signal. NaN where there is no score."""
    raw_clean_scores: pd.Series | None = None
    """The reference's own score, if the metric computes one."""
    inapplicable_systems: tuple[str, ...] = ()
    """The systems to which the metric does not apply. They have means, but no rank and no test."""
    strata: tuple[str, ...] = ()
    """The labels within whose levels the scores are linearised; see `stratify`."""

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and otherwise -1."""
        return 1 if self.metadata.metrics[self.metric].higher_is_better else -1

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.metadata.metrics[self.metric].bounds
        return -math.inf if low is None else low, math.inf if high is None else high

    @property
    def quantity(self) -> str:
        """What systems are ranked by: "gain", or "score" in a test set with no noisy signals."""
        return "gain" if self.metadata.noisy else "score"

    @property
    def quantity_bounds(self) -> tuple[float, float] | None:
        """The `bounds` argument of `estimate_intervals` for `values`."""
        return None if self.quantity == "gain" else self.bounds

    @property
    def has_digests(self) -> bool:
        """Whether the record has the digests of the trials' audio."""
        return bool(self.trials.digest.notna().all())

    @cached_property
    def failed(self) -> pd.Series:
        """The number of trials that each system failed."""
        return self.raw_scores.isna().sum()

    @cached_property
    def ranked_systems(self) -> list[str]:
        """The systems that did not fail most trials, in the config's order."""
        return list(self.raw_scores.columns[is_ranked(self.raw_scores.to_numpy(float))])

    @cached_property
    def failure_score(self) -> float:
        metric = self.metadata.metrics[self.metric]
        return get_failure_score(
            metric, self.raw_scores.to_numpy(float), self.raw_noisy_scores.to_numpy(float)
        )

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The ranked systems' scores, with `failure_score` for each failure."""
        scores = self.raw_scores[self.ranked_systems].fillna(self.failure_score)
        return self._linearize(scores, self.raw_scores.columns.get_indexer(self.ranked_systems))

    @cached_property
    def noisy(self) -> pd.Series:
        return self._linearize_trial_scores(self.raw_noisy_scores)

    @cached_property
    def clean(self) -> pd.Series | None:
        return None if self.raw_clean_scores is None else self._linearize_trial_scores(self.raw_clean_scores)

    @cached_property
    def values(self) -> pd.DataFrame:
        """The ranked systems' `quantity`, from `scores`."""
        return self.sign * self.scores.sub(self.noisy, axis=0) if self.quantity == "gain" else self.scores

    @cached_property
    def relative_weights(self) -> pd.Series:
        """Each trial's weight, divided by the mean weight."""
        weights = pd.Series(
            1.0 if self.weights is None else self._filled_weights[:, _NOISY_WEIGHT_COLUMN], self.trials.index
        )
        return weights / weights.mean()

    @cached_property
    def _filled_weights(self) -> Array:
        assert self.weights is not None
        return fill_missing_weights(self.weights.to_numpy(float))

    def _linearize(self, scores: pd.DataFrame, weight_columns: Any) -> pd.DataFrame:
        """R + w (x - R) / mean(w), where R is the weighted mean: the delta method's term for each trial."""
        if self.weights is None or scores.empty:
            return scores
        weights = pd.DataFrame(self._filled_weights[:, weight_columns], scores.index, scores.columns)
        weights = weights.where(scores.notna())
        strata = [self.trials[label] for label in self.strata] or np.zeros(len(scores))
        mean_weight = weights.groupby(strata, dropna=False).transform("mean")
        ratio = (weights * scores).groupby(strata, dropna=False).transform("mean") / mean_weight
        return ratio + weights * (scores - ratio) / mean_weight

    def _linearize_trial_scores(self, scores: pd.Series) -> pd.Series:
        """Linearise `scores` that belong to no system, with the noisy signal's weights."""
        return self._linearize(scores.to_frame(), [_NOISY_WEIGHT_COLUMN]).iloc[:, 0]

    def stratify(self, *labels: str) -> "Panel":
        """The panel to use for means within the levels of the `labels`."""
        return self if self.weights is None else replace(self, strata=labels)

    @cached_property
    def claims(self) -> list[Claim]:
        """The headline claim, followed by the second claim if the trials support both."""
        # Each trial without a reference counts as a separate utterance.
        utterances = pd.factorize(self.trials.reference)[0]
        utterances = np.where(utterances < 0, -1 - np.arange(len(utterances)), utterances)
        level_counts, factors = {}, []
        for factor, groups in self.metadata.factors.items():
            codes, levels = pd.factorize(self.trials[factor].replace(groups))
            if len(levels) >= MIN_RANDOM_LEVEL_COUNT:
                level_counts[factor] = len(levels)
                factors.append(codes)
        utterance_count = len(set(utterances))
        if utterance_count >= MIN_RANDOM_LEVEL_COUNT:
            factors.append(utterances)
        narrow_claim, wide_claim = Claim({}, Design(utterances)), Claim(level_counts, Design(*factors))
        if not level_counts:
            return [narrow_claim]
        if utterance_count == 1:
            return [wide_claim]
        return (
            [narrow_claim, wide_claim] if self.metadata.test_set == "paired" else [wide_claim, narrow_claim]
        )

    def estimate_intervals(
        self, values: pd.DataFrame, bounds: tuple[float, float] | None = None, *, test: bool = False
    ) -> pd.DataFrame:
        """Each column's mean and count, and for each claim its interval and, if `test`, its p-value.

        The index of `values` is a subset of that of `trials`. Intervals are clipped to `bounds`, by default
        those of a difference of two scores.
        """
        span = self.bounds[1] - self.bounds[0]
        rows, bounds = self.trials.index.get_indexer(values.index), bounds or (-span, span)
        columns: dict[str, Any] = {}
        for prefix, claim in zip(CLAIM_PREFIXES, self.claims, strict=False):
            estimate = estimate_means(values.to_numpy(float), claim.design[rows])
            low, high = np.clip([estimate.low, estimate.high], *bounds)
            columns |= {"mean": estimate.mean, f"{prefix}low": low, f"{prefix}high": high, "n": estimate.n}
            columns[f"{prefix}claim"] = claim.name
            if test:
                columns[f"{prefix}p"] = estimate.p
        return pd.DataFrame(columns, index=values.columns)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The ranked systems' mean `quantity`, best first."""
        table = self.estimate_intervals(self.values, self.quantity_bounds)
        signed_means = table["mean"] if self.quantity == "gain" else self.sign * table["mean"]
        signed_means = signed_means.mask(signed_means.index.isin(self.inapplicable_systems))
        table["rank"] = signed_means.rank(ascending=False, method="min")
        return table.sort_values("rank", kind="stable")

    @property
    def standings(self) -> list[str]:
        """The competing systems that have a rank, best first."""
        return [
            name
            for name in self.ranking.index
            if name in self.competing_systems and name not in self.inapplicable_systems
        ]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The rows of summary.csv, one for each system."""
        ranking = self.ranking.reindex(self.raw_scores.columns)
        scores = self.estimate_intervals(self.scores, self.bounds)
        table = ranking[["mean", "low", "high"]].assign(
            n=len(self.trials) - self.failed,
            missing=self.excluded_trial_count + self.failed,
            noisy=self.noisy.mean(),
            enhanced=scores["mean"],
        )
        table = table.join(ranking[["mean", "low", "high", "n"]].add_prefix("common_"))
        table = table.assign(rank=ranking["rank"], failed=self.failed)
        table = table.assign(enhanced_low=scores.low, enhanced_high=scores.high)
        if self.clean is not None:
            table["clean"] = self.clean.mean()
        table = table.join(ranking.filter(regex="claim|second_"))
        table = table.assign(applicable=~table.index.isin(self.inapplicable_systems))
        table.insert(0, "metric", self.metric)
        return table.astype({"common_n": "Int64", "rank": "Int64"}).rename_axis("system").reset_index()

    def compute_contrasts(self, pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
        """The lead of `system` over `other` in each pair, with uncorrected tests for `correct_contrasts`.

        The column `test` identifies a test. Pairs that differ only by identical systems share it, and it is
        None for a pair of identical systems.
        """
        scores = {NOISY: self.noisy, **dict.fromkeys(self.raw_scores, self.noisy * np.nan), **self.scores}
        ids_by_content: dict[bytes, int] = {}
        system_ids = {}
        for name, column in scores.items():
            content = column.round(_IDENTITY_DECIMALS).to_numpy().tobytes()
            system_ids[name] = ids_by_content.setdefault(content, len(ids_by_content))
        leads, rows = np.empty((len(self.trials), len(pairs))), []
        for index, (system, other) in enumerate(pairs):
            low_id, high_id = sorted([system_ids[system], system_ids[other]])
            lead = self.sign * (scores[system] - scores[other])
            # Identical systems get an exact zero, and keep their NaN. Adding 0.0 converts -0.0 to 0.0.
            leads[:, index] = (0 * lead if low_id == high_id else lead) + 0.0
            rows.append([self.metric, system, other, None if low_id == high_id else f"{low_id} {high_id}"])
        table = pd.DataFrame(rows, columns=["metric", "system", "other", "test"])
        table = table.join(self.estimate_intervals(pd.DataFrame(leads, self.trials.index), test=True))
        table = table.join(self._retest_contrasts(table))
        is_inapplicable = table[["system", "other"]].isin(self.inapplicable_systems).any(axis=1)
        table.loc[is_inapplicable, table.filter(regex="(^|_)p$").columns] = np.nan
        return table

    def retest_without_failures(self, values: pd.DataFrame, expected_signs: pd.Series) -> pd.DataFrame:
        """Test each column of `values`, in which failed trials are NaN. `apply_retest` uses the result.

        A failure score is an outlier that widens the interval, so it could turn a reliable loss into a tie.
        `expected_signs` has the sign of each column's mean with its failures, or 0 if failures did not harm
        the loser. A retest applies only if its own mean has that sign, so a failure never earns a win.
        """
        tests = self.estimate_intervals(values, test=True)
        p_values = tests.filter(regex="^(second_)?p$").add_prefix("retest_")
        return p_values.assign(retest_applies=expected_signs * tests["mean"] > 0)

    def _retest_contrasts(self, contrasts: pd.DataFrame) -> pd.DataFrame:
        """Retest each pair without the trials that only its losing system failed.

        A pair with no such trial is retested without any failed trial. That retest never applies, but it
        counts in Holm's correction of the others.
        """
        is_failed = self.raw_scores.isna()
        has_failure = is_failed[self.ranked_systems].any(axis=1)
        if contrasts.empty or not has_failure.any():
            return contrasts.filter(regex="^(second_)?p$").add_prefix("retest_").assign(retest_applies=False)
        never_failed = pd.Series(False, self.trials.index)  # For the noisy signal.
        leads, expected_signs = {}, {}
        for pair in contrasts.itertuples():
            winner, loser = (pair.system, pair.other) if pair.mean > 0 else (pair.other, pair.system)
            only_loser_failed = is_failed.get(loser, never_failed) & ~is_failed.get(winner, never_failed)
            if only_loser_failed.any():
                is_included, expected_signs[pair.Index] = ~only_loser_failed, np.sign(pair.mean)
            else:
                is_included, expected_signs[pair.Index] = ~has_failure, 0
            lead = self._compute_scores(pair.system, is_included) - self._compute_scores(
                pair.other, is_included
            )
            leads[pair.Index] = self.sign * lead
        return self.retest_without_failures(pd.DataFrame(leads, self.trials.index), pd.Series(expected_signs))

    def _compute_scores(self, system: str, is_included: pd.Series) -> pd.Series:
        """A column of `scores`, or `noisy`, computed from only the trials where `is_included`."""
        if system not in self.raw_scores:
            return self._linearize_trial_scores(self.raw_noisy_scores.where(is_included))
        scores = self.raw_scores[[system]].fillna(self.failure_score)
        scores = scores.where(is_included & (system in self.ranked_systems), axis=0)
        return self._linearize(scores, [self.raw_scores.columns.get_loc(system)])[system]

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The rows of differences.csv, one for each pair of systems. The baseline is always the `other`."""
        baseline = self.metadata.baseline
        names = [name for name in self.raw_scores if name != baseline]
        if baseline:
            names.append(baseline)
        pairs = list(itertools.combinations(names, 2))
        families = [self._get_test_family(system, other) for system, other in pairs]
        return correct_contrasts(self.compute_contrasts(pairs).assign(family=families))

    def _get_test_family(self, system: str, other: str) -> str:
        """The family of tests within which Holm's correction is applied to this pair."""
        if system not in self.competing_systems:
            return "controls"
        if other == self.metadata.baseline:
            return "baseline"
        return "systems" if other in self.competing_systems else "controls"

    def get_differences_against(self, other: str) -> pd.DataFrame:
        """The rows of `differences` that include `other`, swapped so that it is their `other`, by system."""
        pairs = self.differences
        swapped = pairs.assign(system=pairs.other, other=pairs.system, mean=-pairs["mean"])
        for prefix in CLAIM_PREFIXES[: len(self.claims)]:
            swapped[f"{prefix}low"] = -pairs[f"{prefix}high"]
            swapped[f"{prefix}high"] = -pairs[f"{prefix}low"]
        return pd.concat([pairs[pairs.other == other], swapped[swapped.other == other]]).set_index("system")

    def get_trial_table(self, absolute: bool) -> pd.DataFrame:
        """`values` or, if `absolute`, `scores` preceded by the noisy signal's scores if there are any."""
        if not absolute:
            return self.values
        if self.quantity == "gain":
            return pd.concat([self.noisy.to_frame(NOISY), self.scores], axis=1)
        return self.scores

    def average_by(self, *labels: str, absolute: bool = False) -> pd.DataFrame:
        """The means of `get_trial_table` for each level of the `labels`. NaN counts as a level."""
        keys = [self.trials[label] for label in labels]
        return self.stratify(*labels).get_trial_table(absolute).groupby(keys, dropna=False).mean()


def join_panels(panels: Sequence[Panel], shared_trials: Sequence[pd.Index]) -> Panel:
    """One panel with the systems of several runs, each named `INDEX/NAME` after its panel's index.

    `shared_trials` has, for each panel, the indices of the same trials in the same order.
    """
    first_panel, trial_index = panels[0], shared_trials[0]

    def join_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        parts = (
            table.loc[rows].set_axis(trial_index).add_prefix(f"{index}/")
            for index, (table, rows) in enumerate(zip(tables, shared_trials, strict=True))
        )
        return pd.concat(parts, axis=1)

    def join_names(name_lists: Sequence[Sequence[str]]) -> list[str]:
        return [f"{index}/{name}" for index, names in enumerate(name_lists) for name in names]

    weights, weight_tables = None, [panel.weights for panel in panels if panel.weights is not None]
    if len(weight_tables) == len(panels):
        weights = join_tables([table.iloc[:, :_NOISY_WEIGHT_COLUMN] for table in weight_tables])
        weights = weights.assign(noisy=weight_tables[0].iloc[:, _NOISY_WEIGHT_COLUMN])
    return Panel(
        metric=first_panel.metric,
        metadata=first_panel.metadata,
        trials=first_panel.trials.loc[trial_index],
        raw_scores=join_tables([panel.raw_scores for panel in panels]),
        raw_noisy_scores=first_panel.raw_noisy_scores[trial_index],
        competing_systems=join_names([panel.competing_systems for panel in panels]),
        weights=weights,
        inapplicable_systems=tuple(join_names([panel.inapplicable_systems for panel in panels])),
    )


def stack_panels(panels: Sequence[Panel]) -> Panel:
    """One panel with the trials of several runs of the same systems."""

    def stack_tables(tables: Sequence[Any]) -> Any:
        if any(table is None for table in tables):
            return None
        return pd.concat(
            table.set_axis(table.index * len(tables) + index) for index, table in enumerate(tables)
        )

    inapplicable_systems = dict.fromkeys(name for panel in panels for name in panel.inapplicable_systems)
    return replace(
        panels[0],
        trials=stack_tables([panel.trials for panel in panels]),
        raw_scores=stack_tables([panel.raw_scores for panel in panels]),
        raw_noisy_scores=stack_tables([panel.raw_noisy_scores for panel in panels]),
        raw_clean_scores=stack_tables([panel.raw_clean_scores for panel in panels]),
        weights=stack_tables([panel.weights for panel in panels]),
        inapplicable_systems=tuple(inapplicable_systems),
    )


def apply_retest(p_values: pd.Series, retest_p_values: pd.Series, retest_applies: pd.Series) -> pd.Series:
    """The lower p-value where `Panel.retest_without_failures` applies, and otherwise the first."""
    return np.fmin(p_values, retest_p_values.where(retest_applies.astype(bool)))


def correct_contrasts(contrasts: pd.DataFrame) -> pd.DataFrame:
    """Apply Holm's correction to the distinct tests of each `family`, and add the column `different`."""
    table = contrasts.assign(tests=0)
    for _, family in table.groupby("family"):
        table.loc[family.index, "tests"] = family.dropna(subset="p").test.nunique()
    for prefix in CLAIM_PREFIXES:
        if (column := f"{prefix}p") not in table:
            continue
        p_values, retest_p_values = table[column], table[f"retest_{column}"].fillna(table[column])
        table[f"{column}_holm"] = apply_retest(
            _correct_p_values_by_family(table, p_values),
            _correct_p_values_by_family(table, retest_p_values),
            table.retest_applies,
        )
        table[column] = apply_retest(p_values, retest_p_values, table.retest_applies)
        table[f"{prefix}different"] = table[f"{column}_holm"] < ALPHA
    columns = ["metric", "system", "other", "mean", "low", "high", "n", "p", "p_holm", "different"]
    return table[[*columns, "family", "tests", "claim", *table.filter(regex="^second_")]]


def _correct_p_values_by_family(contrasts: pd.DataFrame, p_values: pd.Series) -> pd.Series:
    adjusted = p_values.copy()
    for _, family in contrasts.assign(p=p_values).dropna(subset="p").groupby("family"):
        by_test = family.groupby("test").p.first()
        adjusted_by_test = pd.Series(adjust_holm(by_test.to_numpy(float)), by_test.index)
        adjusted.update(family.test.map(adjusted_by_test).astype(float))
    return adjusted
