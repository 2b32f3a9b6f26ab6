"""What intervals and tests cover, and which comparisons are corrected together."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conebench.report.tables import build_overview_table
from tests.results.fabricate import (
    MODELS,
    UNSEEN_NOISE,
    build_mixed_trials,
    build_paired_trials,
    declare_system,
    write_fake_run,
)

VOICEBANK = build_paired_trials(
    824, speaker=["p232", "p257"], noise=["bus", "cafe", "living", "office", "psquare"]
)


def test_a_fixed_test_set_has_power_for_a_small_lead_and_few_false_positives(tmp_path):
    panel = write_fake_run(tmp_path, MODELS, VOICEBANK).get_panel()
    differences = pd.DataFrame(np.random.default_rng(0).normal(0, 0.25, (824, 5000)))
    false_positive_rate, power = (
        (panel.estimate_intervals(differences + lead, test=True).p < 0.05).mean() for lead in (0, 0.05)
    )
    print(f"\nA lead of 0.05 is found in {power:.2%} of runs, and no lead in {false_positive_rate:.2%}.")
    assert power >= 0.95
    assert false_positive_rate <= 0.06


@pytest.mark.parametrize(
    "trials",
    [
        build_paired_trials(20, speaker=["a", "b"]),
        build_mixed_trials(2, 10, snrs=[0]),
        build_mixed_trials(2, 1, 10, [0]),
    ],
)
def test_twenty_leads_on_two_speakers_are_reliable(tmp_path, trials):
    systems = {
        "ahead": declare_system(np.random.default_rng(0).uniform(0.1, 0.5, 20)),
        "behind": declare_system([0.0] * 20),
    }
    assert write_fake_run(tmp_path, systems, trials).differences().different.all()


def test_a_paired_sets_headline_is_a_t_test_over_clean_utterances_beside_the_wider_claim(tmp_path):
    trials = build_paired_trials(30, noise=list("abcde")).assign(reference=np.repeat(list("ghijklmnop"), 3))
    leads = np.random.default_rng(0).normal(0.1, 0.2, 30)
    run = write_fake_run(tmp_path, {"a": declare_system(leads), "b": declare_system([0.0] * 30)}, trials)
    pair, expected = run.differences().iloc[0], stats.ttest_1samp(leads.reshape(10, 3).mean(axis=1), 0)
    assert [pair.p, pair.low, pair.high] == pytest.approx([expected.pvalue, *expected.confidence_interval()])
    assert (pair.claim, pair.second_claim) == ("new utterances", "new noises")
    assert pair.second_p > pair.p


def test_a_lead_in_one_noise_holds_for_new_utterances_but_is_a_tie_for_new_noises(tmp_path):
    systems = {
        "a": declare_system(np.where(VOICEBANK.noise == "bus", 0.7, 0.2)),
        "b": declare_system([0.2] * 824),
    }
    finding = write_fake_run(tmp_path, systems, VOICEBANK).finding()
    assert finding.endswith(
        "conditions, it is reliably ahead of b (+0.100). For new noises, it is tied with b (+0.100)."
    )


@pytest.mark.parametrize(
    ("trials", "options", "claims"),
    [
        (build_mixed_trials(5, 5), {}, ["new speakers and noises", "new utterances"]),
        (build_mixed_trials(5, 4), {}, ["new speakers", "new utterances"]),
        (build_mixed_trials(1, 5), {}, ["new noises"]),
        (build_mixed_trials(4, 4), {}, ["new utterances"]),
        (build_mixed_trials(2, 5), {"factors": {"noise": {"noise1": "noise0"}}}, ["new utterances"]),
        (
            build_mixed_trials(5, 5).merge(pd.DataFrame({"room": list("abcde")}), how="cross"),
            {},
            ["new speakers, noises and rooms", "new utterances"],
        ),
    ],
)
def test_a_factor_is_random_with_five_independent_levels(tmp_path, trials, options, claims):
    summary = write_fake_run(tmp_path, MODELS, trials, **options).summary()
    assert list(summary.filter(like="claim").iloc[0]) == claims
    assert (summary.low < summary.high).all()


def test_noises_of_one_group_count_as_one_level(tmp_path):
    trials = build_mixed_trials(noises=6)
    grouped = write_fake_run(tmp_path, MODELS, trials, factors={"speaker": {}, "noise": {"noise5": "noise0"}})
    before = grouped.summary()
    merged = type(grouped).load(tmp_path)
    is_grouped = merged.scores.noise == "noise5"
    merged.scores.loc[is_grouped, "snr_db"] += 100
    merged.scores.loc[is_grouped, "noise"] = "noise0"
    pd.testing.assert_frame_equal(before, merged.summary())


@pytest.mark.parametrize("noisy", [True, False])
def test_intervals_are_clipped_to_the_bounds(tmp_path, noisy):
    run = write_fake_run(
        tmp_path,
        {"a": declare_system([0.9, 0.6])},
        build_paired_trials(2),
        metrics=["stoi"],
        level=0.05,
        noisy=noisy,
    )
    row = run.summary().iloc[0]
    assert [row.enhanced_low, row.enhanced_high, row.low, row.high] == [0, 1, -noisy, 1]
    assert (
        build_overview_table(run).rows[0][1].endswith("0.000 to 1.000)" if not noisy else "(-1.000 to 1.000)")
    )


def count_family_tests(run):
    return run.get_panel().differences.groupby("family").tests.max().to_dict()


def test_controls_and_ceilings_are_a_family_of_their_own(tmp_path):
    assert count_family_tests(write_fake_run(tmp_path, UNSEEN_NOISE)) == {"systems": 3, "controls": 12}


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("distance", {"baseline": 2, "systems": 1, "controls": 12}),
        ("noisy", {"baseline": 3, "systems": 3, "controls": 15}),
        ("random_pick", {"baseline": 3, "systems": 3, "controls": 9}),
    ],
)
def test_comparisons_with_the_baseline_are_corrected_for_each_other_alone(tmp_path, baseline, expected):
    run = write_fake_run(tmp_path, UNSEEN_NOISE, baseline=baseline)
    pairs = run.get_panel().differences.query("family == 'baseline'")
    assert count_family_tests(run) == expected
    assert set(pairs.other) == {baseline}
    assert pairs.p_holm.min() == pytest.approx(len(pairs) * pairs.p.min())


def test_identical_systems_count_once_and_tie(tmp_path):
    system = declare_system(np.random.default_rng(0).normal(0.1, 0.2, 40))
    run = write_fake_run(
        tmp_path,
        {"a": system, "b": system, "c": system, "d": declare_system([0.0] * 40)},
        build_paired_trials(40),
    )
    pairs = run.get_panel().differences
    assert list(pairs.p_holm) == pytest.approx(list(pairs.p))
    assert list(pairs.different) == list(pairs.other == "d")
    assert run.finding().endswith("reliably ahead of d (+0.088), and tied with b (+0.000) and c (+0.000).")
