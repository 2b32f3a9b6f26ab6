import itertools

import numpy as np
import pytest
from scipy import stats

from conebench.results.intervals import Design, adjust_holm, estimate_means

REPLICATES, SYSTEMS = 2000, 5
# Standard deviations, beside a residual of 1.
EFFECTS = {"no": 0.0, "weak": 0.3, "strong": 1.5}


def build_crossed_design(speakers, noises):
    speaker, noise = np.divmod(np.arange(speakers * noises), noises)
    return Design(speaker, noise)


def simulate_intervals(design, *sds, systems=SYSTEMS):
    """Equal systems, each with its own effects of each factor."""
    random, shape = np.random.default_rng(0), (REPLICATES, systems)
    values = random.standard_normal((len(design.factors[0]), *shape), np.float32)
    variance = 1 / len(values)
    for labels, sd in zip(design.factors, sds, strict=True):
        values += sd * random.standard_normal((labels.max() + 1, *shape), np.float32)[labels]
        variance += sd**2 * np.sum((np.bincount(labels) / len(labels)) ** 2)
    result = estimate_means(values[..., 0], design)
    naive = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values[..., 0])
    pairs = itertools.combinations(range(systems), 2)
    p = np.column_stack([estimate_means(values[..., a] - values[..., b], design).p for a, b in pairs])
    return {
        "coverage": np.mean((result.low < 0) & (result.high > 0)),
        "naive": np.mean(np.abs(result.mean) < naive),
        "width": result.margin.mean() / (stats.norm.ppf(0.975) * np.sqrt(variance)),
        "false positives": np.mean((adjust_holm(p) < 0.05).any(axis=1)),
    }


@pytest.mark.parametrize("noise", EFFECTS)
@pytest.mark.parametrize("speaker", EFFECTS)
@pytest.mark.parametrize(("speakers", "noises", "max_width"), [(24, 15, 1.5), (5, 5, 1.7)])
def test_intervals_cover_and_tests_hold_their_level(speakers, noises, max_width, speaker, noise):
    result = simulate_intervals(build_crossed_design(speakers, noises), EFFECTS[speaker], EFFECTS[noise])
    print(f"\n{speakers} x {noises}, {speaker}, {noise}:", *(f"{k} {v:.3f}" for k, v in result.items()))
    assert result["coverage"] >= 0.92
    assert result["width"] <= max_width
    assert result["false positives"] <= 0.06
    if "strong" in (speaker, noise):
        assert result["naive"] < 0.8


@pytest.mark.parametrize("noises", [3, 5])
def test_intervals_cover_with_many_speakers_and_few_noises(noises):
    result = simulate_intervals(build_crossed_design(24, noises), 0.3, 0.6)
    assert result["coverage"] >= 0.92
    assert result["false positives"] <= 0.06


@pytest.mark.parametrize("sd", EFFECTS.values())
def test_intervals_cover_with_empty_and_uneven_cells(sd):
    design = build_crossed_design(12, 8)[np.random.default_rng(1).integers(96, size=90)]
    result = simulate_intervals(design, sd, sd, systems=2)
    assert result["coverage"] >= 0.92
    # The model assumes equal cell variances, which is conservative when their sizes differ.
    assert result["width"] <= 1.7


@pytest.mark.parametrize("sds", [(0, 0, 0), (0.3, 0.3, 1.5), (1.5, 1.5, 1.5)])
def test_intervals_cover_with_three_factors(sds):
    result = simulate_intervals(Design(*np.indices((6, 5, 5)).reshape(3, -1)), *sds, systems=3)
    assert result["coverage"] >= 0.93
    assert result["false positives"] <= 0.06
    assert result["width"] <= 1.8


def test_a_nested_factor_changes_nothing():
    speaker, utterance, noise = np.indices((6, 3, 5)).reshape(3, -1)
    values = np.random.default_rng(0).normal(size=(90, 2))
    nested = estimate_means(values, Design(speaker, noise, 3 * speaker + utterance))
    assert nested.margin == pytest.approx(estimate_means(values, Design(speaker, noise)).margin)


def test_a_full_grid_gives_the_analysis_of_variance():
    random = np.random.default_rng(0)
    y = random.normal(size=(6, 4)) + 3 * random.normal(size=(6, 1)) + 3 * random.normal(size=(1, 4))
    residuals = y - y.mean(axis=0) - y.mean(axis=1, keepdims=True) + y.mean()
    squares = np.array(
        [4 * y.mean(axis=1).var(ddof=1), 6 * y.mean(axis=0).var(ddof=1), -(residuals**2).sum() / 15]
    )
    result = estimate_means(y.reshape(-1, 1), build_crossed_design(6, 4))
    assert result.standard_error**2 == pytest.approx(squares.sum() / 24)
    assert result.degrees_of_freedom == pytest.approx(squares.sum() ** 2 / (squares**2 / [5, 3, 15]).sum())


def test_repeating_every_trial_narrows_nothing():
    values, design = np.random.default_rng(0).normal(size=(20, 3)), build_crossed_design(5, 4)
    repeated = np.tile(np.arange(20), 7)
    assert estimate_means(values[repeated], design[repeated]).margin == pytest.approx(
        estimate_means(values, design).margin
    )


@pytest.mark.parametrize(
    "design",
    [
        build_crossed_design(8, 1),
        build_crossed_design(1, 8),
        Design(np.zeros(8, int), np.zeros(8, int), np.arange(8)),
        Design(*[np.arange(8)] * 3),
    ],
    ids=["one noise", "one speaker", "one of each", "a noise for each speaker"],
)
def test_one_factor_gives_students_test(design):
    values = np.random.default_rng(0).normal(0.5, size=(8, 1))
    result, expected = estimate_means(values, design), stats.ttest_1samp(values[:, 0], 0)
    assert (result.low[0], result.high[0]) == pytest.approx(tuple(expected.confidence_interval()))
    assert result.p == pytest.approx(expected.pvalue)


def test_missing_values_are_excluded_only_from_their_own_column():
    values, design = np.random.default_rng(0).normal(size=(20, 3)), build_crossed_design(5, 4)
    values[:6, 0], values[:, 1], values[1:, 2] = np.nan, np.nan, np.inf
    result = estimate_means(values, design)
    assert list(result.n) == [14, 0, 1]
    assert result.low[0] == pytest.approx(estimate_means(values[6:, :1], design[np.arange(6, 20)]).low[0])
    assert result.mean[2] == values[0, 2]
    assert np.isnan([result.mean[1], result.low[2], result.p[2]]).all()


def test_identical_systems_do_not_differ():
    result = estimate_means(np.zeros((20, 1)), build_crossed_design(5, 4))
    assert (result.p, result.margin) == (1, 0)


def test_holm_adjusts_p_values_and_skips_nan():
    adjusted = adjust_holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    assert adjusted == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True)
