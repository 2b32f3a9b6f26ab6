"""What counts as one utterance, and ranks that agree with the tests."""

import numpy as np
import pytest
import soundfile

from conebench.audio.files import resample_audio
from tests.rankings.signals import add_noise, apply_delay, map_signals
from tests.results.fabricate import UNBOUNDED_METRIC, build_paired_trials, build_record, declare_system

COPIES = {
    "rescaled": lambda x, k: np.round(x * 0.9**k * 32768) / 32768,
    "padded": lambda x, k: apply_delay(x, 1234 * k),
    "cropped and resampled": lambda x, k: resample_audio(
        resample_audio(x[400 * k :], 16000, 22050), 22050, 16000
    ),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies_of_a_reference_are_one_utterance(data_directory, write_set, evaluate, kind):
    paths = sorted(data_directory.glob("speech/*/**/*.flac"))[::24]
    speech = [soundfile.read(path, dtype="float32")[0] for path in paths]
    clean = {f"u{index}_{k}": COPIES[kind](x, k) for index, x in enumerate(speech) for k in range(10)}
    outputs = write_set("outputs", map_signals(clean, lambda x: add_noise(x, 10)))
    run = evaluate({"a": outputs}, write_set("clean", clean), metrics="si_sdr")
    assert run.trials.reference.nunique() == len(paths) == 12
    assert (run.trials.groupby(run.trials.utterance.str.split("_").str[0]).reference.nunique() == 1).all()


def test_systems_that_tie_in_every_metric_share_their_rank():
    gains = np.array([0.5, 0.4, 0.6, 0.5, 0.3, 0.7])
    leads = np.array([0.09, 0.08, -0.04, 0.1, 0.06, -0.01])
    run = build_record(
        {"a": declare_system(gains + leads), "b": declare_system(gains)},
        build_paired_trials(6),
        metrics=list("wxyz"),
    )
    assert not run.differences().different.any()
    ranks = run.ranks()
    assert ranks[["place", "first", "place_low", "place_high"]].to_numpy().tolist() == [[1, 0.5, 1, 2]] * 2


@pytest.mark.parametrize("seed", range(20))
def test_a_system_is_certainly_ranked_ahead_only_if_it_leads_in_some_test(seed):
    random = np.random.default_rng(seed)
    systems = {name: declare_system(random.normal(random.normal(0, 0.1), 0.1, 8)) for name in "abc"}
    run = build_record(systems, build_paired_trials(8), metrics=list("xy"))
    run.provenance["metrics"]["y"] = UNBOUNDED_METRIC | {"category": "no reference"}
    ranks, leads = run.ranks().set_index("system"), run.differences().query("different")
    winners = set(leads.system.where(leads["mean"] > 0, leads.other))
    assert set(ranks.index[ranks.place_high < 3]) <= winners
