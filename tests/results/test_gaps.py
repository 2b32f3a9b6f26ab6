import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from conebench.results.compare import compare
from conebench.results.gaps import estimate_gaps
from tests.results.fabricate import (
    MODELS,
    build_fold_trials,
    build_paired_trials,
    write_fake_run,
    write_gaps_run,
)

STANDARD = (8, 8, 8), (5, 5, 5), 1
GRIDS = {
    "standard": STANDARD,
    "unequal": ((9, 3, 2), (1, 4, 7), 1),
    "five folds": ((2, 2, 2, 2, 2), (3, 2, 2, 2, 1), 1),
    "small": ((2, 2, 2), (2, 2, 1), 1),
    "fixed speakers": ((1, 1, 1), (5, 5, 5), 2),
    "fixed noises": ((4, 4, 4), (2, 1, 1), 1),
    "both fixed": ((2, 1, 1), (1, 1, 1), 3),
}
# Its mean is 0.16 and its standard error 0.05.
PILOT = np.array([0.73, 0.39, 0.25, 0.2, 0.17, 0.15, 0.13, 0.11, 0.09, 0.07, 0.06, 0.04, 0.02, 0.0, -0.01])


def simulate_gaps(
    speakers, noises, utterances, runs=5000, effect_sds=(0.05, 0.03, 0.02), speaker=0.0, noise=0.0
):
    """`effect_sds` are those of fit, fit x noise and fit x speaker. A gap is a number, or levels x runs."""
    random, folds = np.random.default_rng(0), len(noises)
    s, u, n, _ = np.indices((sum(speakers), utterances, sum(noises), 2)).reshape(4, -1)
    a, b = np.repeat(range(folds), speakers)[s], np.repeat(range(folds), noises)[n]
    trials = pd.DataFrame({"speaker": s, "noise": n, "utterance": s * utterances + u})
    gains = 0.04 * random.standard_normal((len(s), folds, runs), np.float32)
    for levels, sd in zip((0 * s, n, s), effect_sds, strict=True):
        gains += random.normal(0, sd, (levels.max() + 1, folds, runs)).astype(np.float32)[levels]
    for levels, fold, gap in ((s, a, speaker), (n, b, noise)):
        gains[np.arange(len(s)), fold] -= np.broadcast_to(gap, (levels.max() + 1, runs))[levels]
    return estimate_gaps(gains, trials.assign(speaker_fold=a, noise_fold=b), np.ones(len(s), bool))


@pytest.mark.parametrize("name", GRIDS)
def test_fit_effects_cause_few_false_positives(name):
    cases = [(0.05, 0, 0), (0.05, 0.1, 0.1)]
    rates = [simulate_gaps(*GRIDS[name], effect_sds=sds)["reliable"].any(axis=1).mean() for sds in cases]
    print(f"\n{name}: false positives {rates[0]:.1%} by level, {rates[1]:.1%} also by noise and speaker")
    assert max(rates) <= 0.06


@pytest.mark.parametrize("name", ["standard", "unequal", "five folds", "small"])
def test_intervals_cover_the_gaps_of_new_speakers_and_noises(name):
    random, (speakers, noises, _) = np.random.default_rng(1), GRIDS[name]
    speaker, noise = (
        random.normal(0.1, 0.04, (sum(speakers), 2000)),
        random.normal(0.3, 0.1, (sum(noises), 2000)),
    )
    result, truth = simulate_gaps(*GRIDS[name], 2000, speaker=speaker, noise=noise), np.array([0.1, 0.3, 0.4])
    coverage = ((result["low"] <= truth) & (truth <= result["high"])).mean(axis=0)
    print(f"\n{name}: coverage {coverage.round(3)}")
    assert 0.935 <= coverage.min() <= coverage.max() <= (0.998 if name == "small" else 0.975)
    assert result["gap"].mean(axis=0) == pytest.approx(truth, abs=0.005)


@pytest.mark.parametrize(
    ("name", "gaps", "min_power"), [("pilot", PILOT, 0.9), ("steady", np.full(15, 0.05), 0.95)]
)
def test_a_true_noise_gap_is_detected_and_none_for_the_speaker(name, gaps, min_power):
    shuffled_gaps = np.random.default_rng(2).permuted(np.tile(gaps, (1000, 1)), axis=1).T
    result = simulate_gaps(*STANDARD, 1000, noise=shuffled_gaps)
    speaker, noise, _ = result["reliable"].mean(axis=0)
    print(f"\n{name}: the noise's gap is found in {noise:.1%}, and one for the speaker in {speaker:.1%}")
    assert noise >= min_power
    assert speaker <= 0.06
    assert result["gap"][:, 1].mean() == pytest.approx(gaps.mean(), abs=0.002)


def test_fit_effects_change_neither_a_gap_nor_its_interval():
    without_effects, with_effects = (
        simulate_gaps(*GRIDS["unequal"], 5, (sd, 0.03, 0.02), noise=0.1) for sd in (0, 1)
    )
    for column in ("gap", "low", "high"):
        assert with_effects[column] == pytest.approx(without_effects[column], abs=1e-5)


def generate_gains(rows, gap=0.2):
    return 0.7 - gap * ~rows.noise_seen + np.random.default_rng(3).normal(0, 0.03, len(rows))


def get_gaps(run, system="net"):
    return run.gaps().query("system == @system and metric == 'pesq_raw'").set_index("factor")


def test_gaps_follow_their_definition_with_unequal_folds(tmp_path):
    rows = build_fold_trials((3, 1, 2, 1), (1, 2, 4, 2))
    rows = rows.assign(gain=np.random.default_rng(0).normal(0.5, 0.2, len(rows)))
    run = write_gaps_run(tmp_path, rows.drop(columns="gain"), rows.gain, metrics=("pesq_raw", "llr"))
    records = []
    for _, trial in rows.groupby("digest"):
        gain, seen = trial.set_index("fold").gain, trial.gain[trial.speaker_seen & trial.noise_seen].mean()
        a, b = trial.fold[~trial.speaker_seen].item(), trial.fold[~trial.noise_seen].item()
        unseen_folds = {"both": a} if a == b else {"speaker": a, "noise": b}
        records += [(factor, a, b, seen, gain[j], seen - gain[j]) for factor, j in unseen_folds.items()]
    table = pd.DataFrame(records, columns=["factor", "a", "b", "seen", "unseen", "gap"])
    expected = table.groupby(["factor", "a", "b"]).mean().groupby("factor").mean()
    for _, actual in run.gaps().query("system == 'net'").groupby("metric"):
        actual = actual.set_index("factor").loc[expected.index, expected.columns]
        assert actual.to_numpy() == pytest.approx(expected.to_numpy())
    assert set(run.gaps().claim) == {"new speakers and noises"}


def test_an_untrained_system_has_no_gap_even_where_it_fails(tmp_path):
    rows = build_fold_trials((2,) * 5, (2,) * 5)
    run = write_gaps_run(tmp_path, rows, generate_gains(rows, 2), lose="system == 'mmse' and snr_db == 0")
    gaps = get_gaps(run, "mmse")
    assert (gaps[["gap", "low", "high"]] == 0).all(axis=None)
    assert not gaps.reliable.any()
    assert set(run.gaps_by_noise().system) == {"net"}


def test_rankings_use_only_the_rows_with_both_unseen(tmp_path):
    rows = build_fold_trials((2, 2, 2), (2, 2, 2))
    gain = 0.5 + rows.speaker_seen + rows.noise_seen
    run = write_gaps_run(tmp_path / "a", rows, gain, lose="system == 'net' and noise_seen and snr_db == 0")
    net = run.summary().iloc[0]
    assert (net["mean"], net.n, net.failed, net.missing) == (pytest.approx(0.5), 24, 0, 72)
    assert set(run.conditions) == {"speaker", "noise", "snr_db"}
    assert not any(e["trial"]["speaker_seen"] or e["trial"]["noise_seen"] for e in run.provenance["examples"])
    change = compare([run, write_gaps_run(tmp_path / "b", rows, 2 * gain)]).iloc[0]
    assert (change["mean"], change.n) == (pytest.approx(0.5), 24)


def test_a_users_labels_of_the_same_names_are_only_labels(tmp_path):
    run = write_fake_run(
        tmp_path, MODELS, build_paired_trials(fold=[1, 2], speaker_seen=[True, False], noise_seen=[True])
    )
    assert len(run.trials) == 40
    assert "fold" in run.conditions
    assert run.gaps().empty


def test_a_failed_fit_leaves_no_gap(tmp_path):
    rows = build_fold_trials()
    run = write_gaps_run(tmp_path, rows, generate_gains(rows), lose="system == 'net' and fold == 2")
    assert get_gaps(run).gap.isna().all()
    assert not get_gaps(run).reliable.any()
    assert run.gaps_by_noise().empty
    assert "unknown, since it failed most trials in fold 2" in run.finding()


@pytest.mark.parametrize("where", ["fold == 1 and not noise_seen", "snr_db == 0 and not noise_seen"])
def test_failures_count_but_make_no_reliable_gap(tmp_path, where):
    rows = build_fold_trials()
    gaps = get_gaps(
        write_gaps_run(tmp_path, rows, generate_gains(rows, 0), lose=f"system == 'net' and {where}")
    )
    assert gaps.unseen["noise"] < 0.5
    assert not gaps.reliable.any()


def test_a_gap_stays_reliable_with_a_few_failures_and_excluded_trials(tmp_path):
    rows, lose = build_fold_trials(), "system == 'net' and speaker == 's00' and fold == 2 and snr_db == 0"
    gaps = get_gaps(write_gaps_run(tmp_path, rows, generate_gains(rows), lose=lose, unfit="speaker == 's09'"))
    assert list(gaps.reliable) == [False, True, True]
    assert gaps.low["noise"] < 0.2 < gaps.high["noise"]


def test_each_noises_gap_excludes_fit_effects_and_is_correlated_with_affinity(tmp_path):
    rows, names = build_fold_trials(), [f"noise{k}" for k in range(15)]
    true_gaps = pd.Series(PILOT, names)
    distances = true_gaps + np.random.default_rng(0).normal(0, 0.05, 15)
    affinities = {
        name: {
            "higher_is_alike": sign < 0,
            "noises": {n: {"nearest": "x", "value": sign * distances[n]} for n in names},
        }
        for name, sign in (("distance", 1), ("cosine", -1))
    }
    gain = 0.7 + rows.fold / 5 - rows.noise.map(true_gaps) * ~rows.noise_seen - 0.1 * ~rows.speaker_seen
    run = write_gaps_run(tmp_path, rows, gain, affinities=affinities, metrics=["pesq_raw"])
    assert run.gaps_by_noise().set_index("noise").gap.to_dict() == pytest.approx(true_gaps.to_dict())
    expected, correlations = spearmanr(distances, true_gaps), run.gap_correlations()
    assert list(correlations.rho) == pytest.approx([expected.statistic] * 2)
    assert expected.statistic > 0.7
    assert list(correlations.p) == pytest.approx([expected.pvalue] * 2)


def test_noises_of_one_group_count_as_one(tmp_path):
    rows, groups = build_fold_trials((2, 2, 2), (2, 2, 2)), {f"noise{k}": f"group{k // 2}" for k in range(6)}
    run = write_gaps_run(tmp_path, rows, generate_gains(rows), factors={"speaker": {}, "noise": groups})
    assert set(run.gaps().claim) == {"new speakers"}
    assert list(run.gaps_by_noise().gap) == pytest.approx([0.2] * 12, abs=0.05)
