"""A noise whose test segment repeats its training segment has no seen score."""

import numpy as np
import pandas as pd
import pytest

import conebench
from conebench.report import tables
from conebench.report.terminal import print_run, print_summary
from tests import trees
from tests.report.test_views import capture_output, read_page_text, write_run_views
from tests.results.fabricate import build_fold_trials, write_gaps_run
from tests.runs import create_plan, write_plugin_file
from tests.scenes import generate_noise

MEMORISER = """
    from scipy.signal import correlate

    class Memoriser:
        '''Subtracts the segment of a training noise that correlates best with the input.'''

        def fit(self, training, directory):
            np.save(directory / "noise.npy", np.concatenate(training.noises))

        def load(self, directory):
            noise = np.load(directory / "noise.npy")

            def enhance(scene):
                start = correlate(noise, scene.noisy, "valid").argmax()
                segment = noise[start : start + len(scene.noisy)]
                return scene.noisy - 0.9 * segment * (segment @ scene.noisy) / (segment @ segment)

            return enhance
"""


@pytest.fixture
def overrides(working_directory):
    """Four noises, of which the second is a loop."""
    for seed, name in enumerate(["fan", "loop", "rain", "wind"]):
        samples = np.tile(generate_noise(32000, seed), 4) if name == "loop" else generate_noise(128000, seed)
        trees.write_file(working_directory / f"noise/{name}.wav", samples, subtype="FLOAT")
    speech = ["speech.root=<synthetic>", "+speech.options.speakers=3", "+speech.options.utterance_seconds=1"]
    settings = ["speech.train_utterances=1", "snr_db=0", "metrics=si_sdr", "nmf.rank=4", "cache=cache"]
    return [*speech, "noise.root=noise", *settings, "mlflow.enabled=false"]


@pytest.mark.usefixtures("ray_instance")
def test_a_model_that_memorises_a_loop_has_no_gap(overrides, working_directory):
    plugins = write_plugin_file(working_directory, MEMORISER, enhancers=["Memoriser"])
    system = [f"plugins={plugins}", "+systems.net.enhancer=memoriser", "only=net"]
    run = conebench.run("experiment=generalisation", *overrides, *system, "affinity=[distance]")
    assert (run.gaps().gap.abs() < 0.1).all()
    assert not run.scores.query("noise == 'loop'").noise_seen.any()
    assert "loop" in set(run.get_panel().trials.noise)
    assert set(run.gaps_by_noise().noise) == set(run.gap_affinities().noise) == {"fan", "rain", "wind"}
    assert run.provenance["data"]["noise"]["repeating"] == ["loop"]
    assert "12 trials: 3 speakers, 4 noises" in read_page_text(run.folder)


def test_a_system_that_knows_the_noise_is_shown_as_knowing_the_test_stretch(overrides):
    overrides += ["only=[distance,oracle]"]
    first, cached = create_plan(*overrides), create_plan(*overrides)
    assert first.system_metadata["oracle"].knows == ("speaker", "noise", "test stretch")
    assert first.system_metadata["distance"].knows == ("speaker",)
    assert cached.system_metadata == first.system_metadata
    assert (cached.data_sources, cached.notes) == (first.data_sources, first.notes)
    assert create_plan(*overrides, "noise.test=fan").system_metadata["oracle"].knows == ("speaker", "noise")


def create_repeating_run(directory, names):
    """The gain is 5 higher on a repeating noise where it is seen, and 0.2 higher on any other."""
    rows = build_fold_trials((2, 2, 2), (2, 2, 2), snrs=[0])
    gain = rows.noise_seen * np.where(rows.noise.isin(names), 5, 0.2)
    data = {name: {"root": name, "fingerprint": ""} for name in ("speech", "noise")}
    data["noise"]["repeating"] = names
    return write_run_views(write_gaps_run(directory, rows, gain, data=data, metrics=["stoi"]))


def test_every_view_of_the_gaps_names_the_excluded_noise(tmp_path):
    run = create_repeating_run(tmp_path, ["noise0"])
    gaps = pd.read_csv(tmp_path / "gaps.csv").query("system == 'net'")
    assert gaps.seen.tolist() == pytest.approx([0.2] * 3)
    assert set(gaps.excluded_noises) == {"noise0"}
    assert "noise0" in set(tables.build_label_table(run, run.get_panel(), "noise").rows[0])
    views = [capture_output(print_summary, run), capture_output(print_run, run), read_page_text(tmp_path)]
    views += [(tmp_path / f"tables/{name}_stoi.tex").read_text() for name in ("gaps", "gaps_by_noise")]
    for text in views:
        assert "The gaps exclude noise0" in " ".join(text.split())


@pytest.mark.parametrize("count", [2, 6])
def test_a_fold_with_only_repeating_noises_leaves_no_gap(tmp_path, count):
    run = create_repeating_run(tmp_path, [f"noise{index}" for index in range(count)])
    assert run.gaps().gap.isna().all()
    assert "too few to test its generalisation gaps" in run.finding()
