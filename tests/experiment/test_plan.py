"""Planning: the validation of the input, the splits, and the fits."""

import copy
import sys

import numpy as np
import pytest
from scipy import signal

from conebench.cli import main
from conebench.data.paired import load_paired_set
from conebench.engine import cluster
from conebench.engine.scheduler import Scheduler
from conebench.experiment.plan import build_plan
from conebench.experiment.systems import DirectorySystem
from conebench.plugin import PluginSet
from conebench.registry import Registry
from tests import trees
from tests.plans import build_fit_references, compute_audio_digest, list_fit_groups, list_trial_fit_groups
from tests.runs import SMALL_OVERRIDES, create_plan, load_signal

ADAPTATION_OVERRIDES = ["+systems.a={mapping:lcb,frames:10,noise:known}", "speech.adapt_utterances=1"]


@pytest.fixture
def corpus_overrides(tmp_path):
    speech = trees.write_plain_corpus(tmp_path / "speech", trees.generate_speakers(3))
    for name, samples in trees.generate_noises(3).items():
        trees.write_file(tmp_path / "noise" / f"{name}.wav", samples)
    return [f"speech.root={speech}", f"noise.root={tmp_path / 'noise'}", "speech.train_utterances=8"]


@pytest.fixture
def run_expecting_error(corpus_overrides, tmp_path, capsys, monkeypatch):
    """The message of a run that must fail before Ray starts."""
    monkeypatch.setattr(cluster, "connect_to_ray", lambda *_: pytest.fail("Ray was started"))
    if "ray" in sys.modules:  # An earlier test's connection would get the tasks that read the corpus.
        monkeypatch.setattr(sys.modules["ray"], "is_initialized", lambda: False)

    def run_command(*overrides):
        arguments = ["run", *corpus_overrides, f"output={tmp_path / 'run'}", "ray.workers=1", *overrides]
        assert main(arguments) == 2
        assert not (tmp_path / "run").exists()
        return capsys.readouterr().err

    return run_command


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+systems.a.measures=[distanse]"], "no measure named distanse. Did you mean distance?"),
        (["metrics=[pesq]"], "no metric named pesq"),
        (["metrics=[pesq_wb]", "stft.rate=8000"], "pesq_wb is defined at 16000 Hz"),
        (["only=[orakle]"], "Did you mean oracle?"),
        (["+systems.a.speech=own"], "needs a noise dictionary"),
        (["+systems.a.enhancer=ideal_ratio_mask"], "clean: true"),
        (["+systems.a={mapping:lcb,noise:known}"], "mapping and frames go together"),
        (["+systems.a={measures:[cosine],noise:known}"], "noise: pool goes with"),
        (["speech.train_utterances=10"], "Too few utterances: each speaker needs 11"),
        (["noise.groups=[[volvo,f16]]"], "the pool has 1 of the 3 noises"),
        (["noise.test=[volva]"], "Did you mean volvo?"),
        (["noise.train_share=0.99"], "f16.wav cannot be mixed"),
        ([*ADAPTATION_OVERRIDES, "speech.max_speakers=2"], "at least three speakers"),
        ([*ADAPTATION_OVERRIDES, "systems.a.frames=5000"], "asks for 5000 frames"),
        (["baseline=orakle"], "Did you mean oracle?"),
        (["recompute=[orakle]"], "Did you mean oracle?"),
        (["+systems.a={outputs:here,enhancer:log_mmse}"], "takes no enhancer"),
        (["test_set.clean=here"], "choose experiment=paired"),
        (["experiment=paired", "+systems.a.enhancer=log_mmse"], "needs test_set.clean=DIR"),
        (["speech.test_utterances=1000000"], "the limit is 1,000,000"),
    ],
)
def test_invalid_input_is_rejected_before_ray_starts(run_expecting_error, overrides, message):
    assert message in run_expecting_error(*overrides)


def test_the_error_names_an_empty_directory(run_expecting_error, tmp_path):
    (tmp_path / "empty").mkdir()
    assert str(tmp_path / "empty") in run_expecting_error(f"speech.root={tmp_path / 'empty'}")


def test_one_error_names_all_invalid_files(run_expecting_error, tmp_path):
    truncated_file = tmp_path / "speech/FABC0/SX397.wav"
    text_file = trees.write_file(tmp_path / "noise/notes.wav", "words")
    truncated_file.write_bytes(truncated_file.read_bytes()[:5000])
    message = run_expecting_error()
    assert str(truncated_file) in message
    assert str(text_file) in message


def compute_peak_correlation(noise, segment):
    """Pearson's correlation of `segment` with the part of `noise` that matches it best."""
    noise, segment = noise.astype(float), segment.astype(float) - segment.mean()
    window = np.ones(len(segment))
    sums, energies = (signal.correlate(values, window, "valid") for values in (noise, noise**2))
    norms = np.sqrt(energies - sums**2 / len(segment)) * np.linalg.norm(segment)
    return (signal.correlate(noise, segment, "valid") / norms).max()


def test_splits_are_disjoint_and_siblings_are_held_out_together():
    grouped = ["noise.options.noise_count=6", "noise.groups=[[hiss1,hiss2]]"]
    test_set = create_plan(
        *SMALL_OVERRIDES, *ADAPTATION_OVERRIDES, "speech.options.speakers=3", *grouped
    ).test_set
    assert all(
        len({clip.digest for clip in speaker.clips.values()}) == 4 for speaker in test_set.splits.speakers
    )
    noises = {noise.name: noise for noise in test_set.splits.noises}
    for trial in test_set.trials:
        noise = noises[trial.labels["noise"]]
        train, test = noise.audio.load_train_segment(), noise.audio.load_test_segment()
        assert len(train) + len(test) == noise.audio.blob.shape[0]
        added_noise = load_signal(trial.noisy) - load_signal(trial.clean)
        assert compute_peak_correlation(test, added_noise) > 0.9999
        assert compute_peak_correlation(train, added_noise) < 0.999
        held_out = {"hiss1", "hiss2"} if noise.name.startswith("hiss") else {noise.name}
        assert noises.keys() - {member.name for member in test_set.list_pool_noises(noise)} == held_out


def test_adding_a_speaker_changes_no_other_speakers_cache_keys():
    two, three = create_plan(*SMALL_OVERRIDES), create_plan(*SMALL_OVERRIDES, "speech.options.speakers=3")
    assert set(two.fits["dictionaries"]) < set(three.fits["dictionaries"])
    assert {trial.key for trial in two.trials} < {trial.key for trial in three.trials}
    assert not set(two.fits["dictionaries"]) & set(
        create_plan(*SMALL_OVERRIDES, "seed=1").fits["dictionaries"]
    )


@pytest.mark.parametrize(("fold_count", "ensemble_count"), [(32, 6), (3, 3)])
def test_the_held_out_speaker_is_excluded_from_the_ensemble(fold_count, ensemble_count):
    plan = create_plan(
        *SMALL_OVERRIDES,
        *ADAPTATION_OVERRIDES,
        "only=a",
        "speech.options.speakers=6",
        f"speech.folds={fold_count}",
    )
    ensemble_groups = {
        group: tuple(list_fit_groups(fit.build_step(build_fit_references(plan))))
        for group, fit in plan.fits["adapted dictionaries"].items()
    }
    assert len(set(ensemble_groups.values())) == ensemble_count
    speakers = {speaker.name: speaker for speaker in plan.test_set.splits.speakers}
    for trial in plan.trials:
        (adapted,) = ensemble_groups.keys() & list_trial_fit_groups(plan, plan.systems[0], trial)
        (ensemble,) = ensemble_groups[adapted]
        _, _, training_clips, _ = plan.fits["dictionaries"][ensemble].build_step({}).inputs
        own_samples = {
            load_signal(clip).tobytes() for clip in speakers[trial.labels["speaker"]].clips.values()
        }
        assert len(training_clips) == 6 - 6 // ensemble_count
        assert not own_samples & {load_signal(clip).tobytes() for clips in training_clips for clip in clips}


def test_training_utterances_are_required_only_if_a_system_trains(corpus_overrides):
    def list_test_trials(*overrides):
        plan = create_plan(*corpus_overrides, "+systems.mmse.enhancer=log_mmse", *overrides)
        return [(trial.labels["utterance"], compute_audio_digest(trial)) for trial in plan.trials]

    assert list_test_trials("only=mmse") == list_test_trials("only=oracle")
    assert {name for name, _ in list_test_trials("only=mmse", "speech.train_utterances=50")} == {"SX397"}


@pytest.mark.usefixtures("paired_overrides")
def test_planning_does_not_modify_the_test_set(tmp_path):
    (tmp_path / "noisy/p0_000.wav").rename(tmp_path / "noisy/extra.wav")
    scheduler, plugins = Scheduler(), PluginSet(Registry())
    test_set = load_paired_set(scheduler, tmp_path / "clean", None, rate=32000)
    expected = copy.deepcopy((test_set.notes, test_set.input_errors, test_set.data_sources))
    system, metric = DirectorySystem("model", tmp_path / "noisy"), plugins.get("metric", "pesq_wb")
    plan = build_plan(test_set, [system], [metric], plugins.registry, scheduler, align=True)
    assert "resampled to 16000 Hz" in plan.notes[-1]
    assert len(plan.unmatched) == 2
    assert list(plan.data_sources) == ["clean", "outputs of model"]
    assert (test_set.notes, test_set.input_errors, test_set.data_sources) == expected
