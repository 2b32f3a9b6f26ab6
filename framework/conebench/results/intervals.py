"""The estimators of all standard errors, 95% intervals and p-values.

`estimate_means` is for a mean over trials that share utterances, speakers, noises or any other random factor.
With one factor, the interval is Student's over its levels. With more, the mean of each cell (a level of
every factor) is modelled as mu + an effect of each factor + residual, all random. The variance components
come from Henderson's method III, which is the analysis of variance on a full grid and stays unbiased when
cells are empty. The degrees of freedom are Satterthwaite's.

`estimate_gaps` is for generalisation gaps. Every trial ran through k fits, and fit j was trained on all data
except speaker fold j and noise fold j. A gap is the mean gain of the fits that saw both, minus that of the
fit that lacks exactly that factor. It is averaged within each pair of a speaker fold and a noise fold, and
then over the pairs, so that each fit has the same weight on both sides and its random effect cancels.
Variances are computed within folds, so that the effect cancels there too.
"""

import math
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtr, stdtridf, stdtrit

from conebench.numerics.arrays import Array

ALPHA = 0.05
MIN_RANDOM_LEVEL_COUNT = 5
"""A factor with fewer levels gives too poor an estimate of its variance, and is treated as fixed."""
ZERO_TOLERANCE = 1e-12
"""A difference below this is rounding error."""
GAP_FACTORS = {"speaker": ["speaker"], "noise": ["noise"], "both": ["speaker", "noise"]}
"""The three gaps, and the factors that are unseen in each."""
_MIN_DIVISOR = 1e-100
"""Avoids 0 / 0 where all values are equal."""
_RANK_TOLERANCE = 1e-8
"""A smaller eigenvalue of a normal matrix, whose entries are counts of cells, is zero."""
_PSEUDOINVERSE_CUTOFF = 1e-9
"""The fits' effects are determined only up to a constant, so one singular value is rounding error."""


class Design:
    """For each random factor, each trial's level as an integer. Trials that share one are not independent."""

    def __init__(self, *factors: Array) -> None:
        self.factors = factors

    def __getitem__(self, rows: Array) -> "Design":
        return Design(*(levels[rows] for levels in self.factors))


@dataclass(frozen=True)
class MeanEstimate:
    """Each field has one entry for each column of values, which is NaN if there are too few trials."""

    mean: Array
    standard_error: Array
    degrees_of_freedom: Array
    min_degrees_of_freedom: Array
    """Those of the factor with the fewest levels."""
    n: Array

    @property
    def margin(self) -> Array:
        return self.compute_margin(ALPHA)

    @property
    def low(self) -> Array:
        return self.mean - self.margin

    @property
    def high(self) -> Array:
        return self.mean + self.margin

    @property
    def p(self) -> Array:
        """The two-sided p-value of a true mean of zero.

        Corrected tests use the far tail, where Satterthwaite's approximation is anti-conservative if one
        factor has few levels. So the test uses `min_degrees_of_freedom`.
        """
        t_statistic = np.abs(self.mean) / np.maximum(self.standard_error, _MIN_DIVISOR)
        return 2 * stdtr(self.min_degrees_of_freedom, -t_statistic)

    def compute_margin(self, alpha: Array | float) -> Array:
        """The half-width of the interval with confidence 1 - `alpha`."""
        return stdtrit(self.degrees_of_freedom, 1 - alpha / 2) * self.standard_error


def adjust_holm(p_values: Array) -> Array:
    """Holm's adjusted p-values along the last axis. A NaN stays NaN, and is not counted as a test."""
    order = np.argsort(p_values, axis=-1)
    remaining_counts = np.isfinite(p_values).sum(axis=-1, keepdims=True) - np.arange(p_values.shape[-1])
    adjusted = np.maximum.accumulate(np.take_along_axis(p_values, order, -1) * remaining_counts, axis=-1)
    return np.take_along_axis(np.minimum(adjusted, 1), np.argsort(order, axis=-1), -1)


def compute_spearman_p_value(rho: float, count: int) -> float:
    """The two-sided p-value of a rank correlation over `count` independent points; NaN for too few."""
    if count < MIN_RANDOM_LEVEL_COUNT or not math.isfinite(rho):
        return np.nan
    t_statistic = abs(rho) * math.sqrt((count - 2) / max(1 - rho**2, ZERO_TOLERANCE))
    # The t approximation can fall below the exact minimum: two of the count! permutations.
    return max(2 * stdtr(count - 2, -t_statistic), 2 / math.factorial(count))


def build_indicator_matrix(levels: Array) -> sparse.csr_array:
    """Distinct levels x entries, with a one where the entry has that level."""
    codes = np.unique(levels, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


# Means


def estimate_means(values: Array, design: Design) -> MeanEstimate:
    """The mean of each column of trials x columns over its finite entries, with its standard error."""
    is_finite = np.isfinite(values)
    result = np.full((4, values.shape[1]), np.nan)
    # Columns with the same missing entries are estimated together, which is much faster.
    columns_by_mask: dict[bytes, list[int]] = {}
    for column, mask in enumerate(np.packbits(is_finite, axis=0).T):
        columns_by_mask.setdefault(mask.tobytes(), []).append(column)
    for columns in columns_by_mask.values():
        rows = is_finite[:, columns[0]]
        if rows.any():
            block = values[:, columns][rows].astype(float)
            for index, statistic in enumerate((block.mean(axis=0), *_estimate_variance(block, design[rows]))):
                result[index, columns] = statistic
    mean, variance, degrees_of_freedom, min_degrees_of_freedom = result
    counts = is_finite.sum(axis=0)
    return MeanEstimate(mean, np.sqrt(variance), degrees_of_freedom, min_degrees_of_freedom, counts)


def _estimate_variance(values: Array, design: Design) -> tuple[Array | float, Array | float, float]:
    """The variance of each column's mean, its degrees of freedom, and those of the smallest factor."""
    factors: list[sparse.csr_array] = []
    for factor in sorted(map(build_indicator_matrix, design.factors), key=lambda factor: factor.shape[0]):
        # A factor that is nested in another adds no variance: new speakers imply new utterances.
        level_count = factor.shape[0]
        if level_count > 1 and all((factor @ coarser.T).nnz > level_count for coarser in factors):
            factors.append(factor)
    while len(factors) > 1:
        if crossed_estimate := _estimate_crossed_variance(values, factors):
            return crossed_estimate
        factors.pop()
    if not factors:
        return np.nan, np.nan, np.nan
    counts = factors[0].sum(axis=1)
    means = factors[0] @ values / counts[:, None]
    return means.var(axis=0, ddof=1) * ((counts / len(values)) ** 2).sum(), len(counts) - 1, len(counts) - 1


def _estimate_crossed_variance(
    values: Array, factors: list[sparse.csr_array]
) -> tuple[Array, Array, int] | None:
    """As `_estimate_variance`, or None if the effects of the `factors` are confounded."""
    cell_ids = np.ravel_multi_index(
        [factor.tocsc().indices for factor in factors], [factor.shape[0] for factor in factors]
    )
    _, first_trials, counts = np.unique(cell_ids, return_index=True, return_counts=True)
    cell_means = build_indicator_matrix(cell_ids) @ (values - values.mean(axis=0)) / counts[:, None]
    weights = counts / len(cell_ids)
    factors = [factor[:, first_trials] for factor in factors]
    explained, rank = _compute_explained_squares(cell_means, factors)
    if (residual_degrees := len(cell_means) - rank) == 0:
        return None
    residual_square = np.maximum((cell_means**2).sum(axis=0) - explained, 0) / residual_degrees

    # The variance is a weighted sum of mean squares. A component with a negative estimate is dropped.
    residual_weight, min_degrees = np.full(values.shape[1], (weights**2).sum()), len(cell_means)
    variance, denominator = np.zeros((2, values.shape[1]))
    for factor in factors:
        other_factors = [other for other in factors if other is not factor]
        explained_by_others, reduced_rank = _compute_explained_squares(cell_means, other_factors)
        if (degrees := rank - reduced_rank) == 0:
            return None
        mean_square, min_degrees = (explained - explained_by_others) / degrees, min(min_degrees, degrees)
        residual_trace = len(cell_means) - _compute_explained_squares(factor.T, other_factors)[0].sum()
        weight = ((factor @ weights) ** 2).sum() * degrees / residual_trace
        weight = np.where(mean_square > residual_square, weight, 0)
        variance += weight * mean_square
        denominator += (weight * mean_square) ** 2 / degrees
        residual_weight -= weight
    variance += residual_weight * residual_square
    denominator += (residual_weight * residual_square) ** 2 / residual_degrees
    satterthwaite = np.divide(variance**2, denominator, out=np.ones_like(denominator), where=denominator > 0)
    return variance, np.maximum(satterthwaite, min_degrees), min_degrees


def _compute_explained_squares(
    values: Array | sparse.csc_array, factors: list[sparse.csr_array]
) -> tuple[Array, int]:
    """Each column's sum of squares that the effects of the `factors` explain, and the rank of the model."""
    # The factor with the most levels is absorbed, so that only the others' effects are solved for.
    *other_factors, absorbed = factors
    normalized = absorbed.multiply(absorbed.sum(axis=1)[:, None] ** -0.5).tocsr()
    sums = normalized @ values
    explained, rank = (sums * sums).sum(axis=0), absorbed.shape[0]
    if other_factors:
        others = sparse.csr_array(sparse.vstack(other_factors))
        cross_products = others @ normalized.T
        normal_matrix = others @ others.T - cross_products @ cross_products.T
        right_side = others @ values - cross_products @ sums
        eigenvalues, eigenvectors = np.linalg.eigh(normal_matrix.toarray())
        is_nonzero = eigenvalues > _RANK_TOLERANCE
        projections = eigenvectors[:, is_nonzero].T @ right_side
        explained = explained + (projections**2 / eigenvalues[is_nonzero, None]).sum(axis=0)
        rank += int(is_nonzero.sum())
    return explained, rank


# Generalisation gaps. `gains` is trials x fits x columns. `trials` has the integer columns `speaker`, `noise`
# (its group) and `utterance`, and `speaker_fold` and `noise_fold`, which are counted from 0.


def estimate_gaps(gains: Array, trials: pd.DataFrame, is_scored: Array) -> dict[str, Any]:
    """The statistics of gaps.csv, each as columns x the three gaps, with Holm's correction.

    `is_scored` marks the trials that no fit failed. Failures must not create a gap, so the test must also
    hold on those trials alone, and the interval includes theirs.
    """
    subsets = [(gains, trials)]
    if not is_scored.all():
        subsets.append((gains[is_scored], trials[is_scored]))
    results = [[_estimate_gap(*subset, factor) for factor in GAP_FACTORS] for subset in subsets]
    unseen = np.transpose([unseen_gain for unseen_gain, _ in results[0]])
    # Each field is subsets x columns x gaps.
    estimates = MeanEstimate(
        *np.array([[astuple(gap) for _, gap in row] for row in results]).transpose(2, 0, 3, 1)
    )
    gaps = estimates.mean
    p_values = np.where(gaps * gaps[0] < 0, 1, estimates.p).max(axis=0)
    # A gap that cannot be tested still counts as one of the three tests.
    adjusted = np.where(np.isnan(p_values), np.nan, adjust_holm(np.nan_to_num(p_values, nan=1)))
    # At the alpha where Holm's procedure stopped, an interval excludes zero exactly if its gap is reliable.
    alpha = ALPHA / np.maximum(len(GAP_FACTORS) - (adjusted < ALPHA).sum(axis=1, keepdims=True), 1)
    margins = estimates.compute_margin(alpha)
    return {
        "seen": unseen + gaps[0],
        "unseen": unseen,
        "gap": gaps[0],
        "n": estimates.n[0].astype(int),
        "low": (gaps - margins).min(axis=0),
        "high": (gaps + margins).max(axis=0),
        "p": p_values,
        "p_holm": adjusted,
        "reliable": adjusted < ALPHA,
    }


def count_random_levels(trials: pd.DataFrame) -> dict[str, int]:
    """The number of levels of each random factor.

    A factor is random if it has enough levels and some share a fold, as variances are taken within folds.
    """
    counts = trials.nunique()
    return {
        factor: counts[factor]
        for factor in GAP_FACTORS["both"]
        if counts[factor] >= max(MIN_RANDOM_LEVEL_COUNT, counts[f"{factor}_fold"] + 1)
    }


def compute_trial_gaps(gains: Array, trials: pd.DataFrame, factor: str) -> tuple[Array, Array, Array]:
    """The mask of the trials that measure the gap of `factor`, and their unseen gains and gaps."""
    has_same_fold = (trials.speaker_fold == trials.noise_fold).to_numpy()
    is_used = has_same_fold if factor == "both" else ~has_same_fold
    gains, trials = gains[is_used], trials[is_used]
    unseen = gains[np.arange(len(gains)), trials[f"{GAP_FACTORS[factor][0]}_fold"].to_numpy()]
    is_seen = _build_seen_mask(trials, gains.shape[1], "speaker", "noise")
    # Subtracting before averaging gives exactly zero where all fits have the same gain.
    gaps = np.einsum("tf,tfc->tc", is_seen / is_seen.sum(axis=1)[:, None], gains - unseen[:, None])
    return is_used, unseen, gaps


def subtract_fit_effects(gains: Array, trials: pd.DataFrame) -> Array:
    """The `gains` without each fit's overall effect, as estimated from the trials that the fit saw."""
    return (
        gains - _estimate_fit_effects(gains, _build_seen_mask(trials, gains.shape[1], "speaker", "noise"))[0]
    )


def _build_seen_mask(trials: pd.DataFrame, fold_count: int, *factors: str) -> Array:
    """Trials x fits: whether the fit was trained on the trial's level of all the `factors`."""
    folds = np.arange(fold_count)
    return np.all([trials[[f"{factor}_fold"]].to_numpy() != folds for factor in factors], axis=0)


def _estimate_gap(gains: Array, trials: pd.DataFrame, factor: str) -> tuple[Array, MeanEstimate]:
    """The mean unseen gain, and the gap. The fits' effects cancel only if every pair of folds has a trial."""
    is_used, unseen, trial_gaps = compute_trial_gaps(gains, trials, factor)
    _, fold_count, column_count = gains.shape
    used_trials, random_factors = trials[is_used], list(count_random_levels(trials))
    pair_ids = (used_trials.speaker_fold * fold_count + used_trials.noise_fold).to_numpy()
    pair_count = fold_count if factor == "both" else fold_count * (fold_count - 1)
    undefined, counts = np.full(column_count, np.nan), np.full(column_count, len(used_trials))
    if len(set(pair_ids)) < pair_count:
        return undefined, MeanEstimate(undefined, undefined, undefined, undefined, counts)
    weights = 1 / (pair_count * np.bincount(pair_ids)[pair_ids])
    gap = weights @ trial_gaps
    gap[np.abs(gap) < ZERO_TOLERANCE] = 0
    residuals = _subtract_level_means(trial_gaps, pair_ids)

    # If the speakers are fixed, the utterances are sampled instead.
    sampled_factors = list(random_factors)
    min_utterance_count = max(MIN_RANDOM_LEVEL_COUNT, fold_count + 1) if random_factors else fold_count + 1
    if "speaker" not in random_factors and used_trials.utterance.nunique() >= min_utterance_count:
        sampled_factors.append("utterance")
    components = [
        _estimate_cluster_variance(residuals, weights, used_trials[name].to_numpy(), fold_count)
        for name in sampled_factors
    ]
    cell_variance = np.zeros_like(gap)
    if len(sampled_factors) == 2:
        # Both components include the variance of their cells, which must be counted once.
        first, second = (used_trials[name].to_numpy() * fold_count**2 + pair_ids for name in sampled_factors)
        residuals = _subtract_level_means(_subtract_level_means(residuals, first), second)
        parameter_count = len(set(first)) + len(set(second)) - pair_count
        cell_ids = first * (second.max() + 1) + second
        cell_variance = np.nan_to_num(
            _estimate_cluster_variance(residuals, weights, cell_ids, parameter_count)[0]
        )
    variance = undefined
    if sampled_factors:
        variance = cell_variance + sum(
            np.maximum(component - cell_variance, 0) for component, _ in components
        )
    for name in GAP_FACTORS[factor]:
        if name not in random_factors:
            interaction, degrees = _estimate_interaction_variance(gains, trials, name)
            interaction *= (
                fold_count / (fold_count - 1) * (np.bincount(used_trials[name], weights) ** 2).sum()
            )
            components.append((interaction, degrees))
            variance = variance + interaction
    degrees_of_freedom = _combine_degrees_of_freedom(components)
    return weights @ unseen, MeanEstimate(
        gap, np.sqrt(variance), degrees_of_freedom, degrees_of_freedom, counts
    )


def _combine_degrees_of_freedom(components: list[tuple[Array, float]]) -> Array:
    """The degrees of freedom that give Cochran's weighted critical value, from (variance, degrees) pairs.

    Satterthwaite's approximation is anti-conservative with so few degrees of freedom.
    """
    quantile = 1 - ALPHA / 2 / len(GAP_FACTORS)
    variances = np.array([variance for variance, _ in components]) + _MIN_DIVISOR
    critical_values = stdtrit([degrees for _, degrees in components], quantile)
    return stdtridf(quantile, critical_values @ variances / variances.sum(axis=0))


def _compute_level_means(values: Array, levels: Array) -> Array:
    indicator = build_indicator_matrix(levels)
    return indicator @ values / indicator.sum(axis=1)[:, None]


def _subtract_level_means(values: Array, levels: Array) -> Array:
    return values - _compute_level_means(values, levels)[np.unique(levels, return_inverse=True)[1]]


def _estimate_cluster_variance(
    residuals: Array, weights: Array, levels: Array, parameter_count: int
) -> tuple[Array, float]:
    """The variance of a weighted mean, from the mean residual of each level, and its degrees of freedom."""
    indicator = build_indicator_matrix(levels)
    level_weights = indicator @ weights
    means = indicator @ (weights[:, None] * residuals) / level_weights[:, None]
    degrees = len(level_weights) - parameter_count if len(level_weights) > parameter_count else np.nan
    return (means**2).sum(axis=0) / degrees * (level_weights**2).sum(), degrees


def _estimate_fit_effects(gains: Array, is_seen: Array) -> tuple[Array, Array]:
    """Each fit's effect, by least squares within rows where `is_seen`, and the residual sum of squares."""
    row_weights, gains = is_seen / is_seen.sum(axis=1)[:, None], gains - gains[:, :1]
    centred = is_seen[..., None] * (gains - np.einsum("tf,tfc->tc", row_weights, gains)[:, None])
    sums = centred.sum(axis=0)
    normal_matrix = np.diag(is_seen.sum(axis=0)) - row_weights.T @ is_seen
    effects = np.linalg.pinv(normal_matrix, _PSEUDOINVERSE_CUTOFF) @ sums
    return effects, np.maximum((centred**2).sum(axis=(0, 1)) - (effects * sums).sum(axis=0), 0)


def _estimate_interaction_variance(gains: Array, trials: pd.DataFrame, factor: str) -> tuple[Array, float]:
    """The variance of the interaction of a fit with a level of `factor`, and its degrees of freedom.

    It is estimated from the differences between the fits that were trained on that level.
    """
    fold_count, levels = gains.shape[1], trials[factor].to_numpy()
    means = _compute_level_means(gains.reshape(len(gains), -1), levels).reshape(-1, *gains.shape[1:])
    is_seen = _build_seen_mask(trials, fold_count, factor)[np.unique(levels, return_index=True)[1]]
    degrees = len(means) * (fold_count - 2) - (fold_count - 1)
    return _estimate_fit_effects(means, is_seen)[1] / degrees, degrees
