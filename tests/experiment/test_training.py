"""Trainable enhancers, on real workers."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import soundfile

import conebench
from conebench import testing
from conebench.cli import main
from conebench.errors import ConebenchError
from conebench.registry import Registry
from tests import trees
from tests.plans import compute_audio_digest
from tests.runs import ROOT, SMALL_OVERRIDES, create_plan, load_signal, write_plugin_file

pytestmark = pytest.mark.usefixtures("ray_instance", "working_directory")

MODELS = """
    import pickle, uuid
    from pathlib import Path

    @dataclass
    class Spy:
        '''Logs each fit's training audio, and which fit enhances which mixture.'''
        log: str
        scratch = property(lambda self: [self.log])

        def log_inputs(self, kind, *inputs):
            Path(self.log, f"{kind} {uuid.uuid4().hex}").write_bytes(pickle.dumps(inputs))

        def fit(self, training, folder):
            assert not hasattr(self, "name"), "an instance was used twice"
            self.name = uuid.uuid4().hex
            self.log_inputs("fit", self.name, training.speech, training.noises)
            (folder / "deep").mkdir()
            (folder / "deep/name").write_text(self.name)

        def load(self, folder):
            self.folder = folder
            self.log_inputs("load", (folder / "deep/name").read_text(), os.getpid())
            return self

        def __call__(self, scene):
            self.log_inputs("call", (self.folder / "deep/name").read_text(), scene.noisy)
            return scene.noisy / 2

    class Memoriser:
        '''Stores each training noise's spectrum, and removes the one nearest to the input's noise floor.'''

        def fit(self, training, folder):
            np.save(folder / "shapes.npy", [self.estimate_floor(noise) for noise in training.noises])

        def load(self, folder):
            shapes = np.load(folder / "shapes.npy")

            def enhance(scene):
                match = shapes @ self.estimate_floor(scene.noisy)
                spectrum, known = np.fft.rfft(scene.noisy), shapes[match.argmax()]
                if match.max() > 0.7:
                    spectrum[np.interp(np.linspace(0, 128, len(spectrum)), range(129), known) > 0.02] = 0
                return np.fft.irfft(spectrum, len(scene.noisy))

            return enhance

        def estimate_floor(self, signal):
            frames = signal[: len(signal) // 256 * 256].reshape(-1, 256) * np.hanning(256)
            floor = np.quantile(np.abs(np.fft.rfft(frames)), 0.2, axis=0)
            return floor / np.linalg.norm(floor)

    @dataclass
    class Fragile:
        fault: str

        def fit(self, training, folder):
            should_fail = training.seed == SEED
            if should_fail and self.fault == "raises":
                raise MemoryError("too large")
            time.sleep(600 * (should_fail and self.fault == "hangs"))
            np.save(folder / "gain.npy", np.nan if should_fail and self.fault == "diverges" else 0.5)

        def load(self, folder):
            gain = np.load(folder / "gain.npy")
            return lambda scene: gain * scene.noisy

    class Wide:
        fit_resources = {"CPU": 2}
        rate = 8000

        def fit(self, training, folder):
            from threadpoolctl import threadpool_info
            (folder / "model").touch()
            assert (training.rate, max(pool["num_threads"] for pool in threadpool_info())) == (8000, 2)

        def load(self, folder):
            return lambda scene: scene.noisy * (scene.rate == 8000)

    NETWORK = {"noise_count": 0}

    class Global:
        '''Uses one module-level network, which counts the noises that it was trained on.'''

        def fit(self, training, folder):
            NETWORK["noise_count"] += len(training.noises)
            (folder / "noise_count").write_text(str(NETWORK["noise_count"]))

        def load(self, folder):
            NETWORK["noise_count"] = int((folder / "noise_count").read_text())
            return lambda scene: scene.noisy / NETWORK["noise_count"]

    from conebench.fingerprint import derive_seed
    SEED = derive_seed(0, "fit", "noise fold 2")
"""


@pytest.fixture
def grid_overrides(working_directory):
    (working_directory / "log").mkdir()
    plugins = write_plugin_file(
        working_directory, MODELS, enhancers=["Spy", "Memoriser", "Fragile", "Wide", "Global"]
    )
    sizes = ["speech.options.speakers=4", "noise.options.noise_count=5", "noise.groups=[[hiss1,hiss2]]"]
    return [*SMALL_OVERRIDES, *sizes, f"plugins={plugins}", "cache=cache"]


def read_log(directory, kind):
    return [pickle.loads(path.read_bytes()) for path in directory.glob(f"log/{kind} *")]


def list_training_sources(plan, fit):
    """The speakers and noises in a fit's audio, all of which must be whole training audio."""
    splits = plan.test_set.splits
    speakers = {
        load_signal(clip).tobytes(): speaker.name
        for speaker in splits.speakers
        for clip in speaker.train.values()
    }
    noises = {noise.audio.load_train_segment().tobytes(): noise.name for noise in splits.noises}
    return {speakers[samples.tobytes()] for samples in fit[1]}, {
        noises[samples.tobytes()] for samples in fit[2]
    }


@pytest.mark.parametrize(
    ("keys", "count", "knows"),
    [("", 4, []), (",speech:own", 2, ["speaker"]), (",noise:known", 2, ["noise"])],
)
def test_a_fit_gets_no_test_audio_and_no_held_out_speaker_or_noise(
    grid_overrides, working_directory, keys, count, knows
):
    overrides = [
        *grid_overrides,
        f"+systems.spy={{enhancer:{{name:spy,log:log}}{keys}}}",
        "only=spy",
        "folds=2",
    ]
    run, plan = conebench.run(*overrides), create_plan(*overrides)
    assert (run.systems["spy"]["knows"], run.systems["spy"]["fits"]) == (knows, count)
    assert run.scores["error"].isna().all()
    fits = {fit[0]: list_training_sources(plan, fit) for fit in read_log(working_directory, "fit")}
    assert len(fits) == count
    fit_names = {noisy.tobytes(): name for name, noisy in read_log(working_directory, "call")}
    for trial in plan.trials:
        speakers, noises = fits[fit_names[load_signal(trial.noisy).tobytes()]]
        siblings = {"hiss1", "hiss2"} if "hiss" in trial.labels["noise"] else {trial.labels["noise"]}
        assert (trial.labels["speaker"] in speakers) == ("speaker" in knows)
        assert bool(siblings & noises) == ("noise" in knows)
    # Each worker loads a model once, and the worker that fitted it once more, to check it.
    loads = read_log(working_directory, "load")
    assert len(loads) <= len(set(loads)) + count


def test_in_generalisation_the_labels_match_each_fits_training_data(
    grid_overrides, working_directory, capsys
):
    system = ["+systems.spy.enhancer={name:spy,log:log}", "only=spy", "gaps=true", "affinity=[distance]"]
    assert main(["run", "--dry-run", *grid_overrides, *system]) == 0
    assert "fits: 3, of which 0 cached" in capsys.readouterr().out
    run, plan = conebench.run(*grid_overrides, *system), create_plan(*grid_overrides, *system)
    fits = {fit[0]: list_training_sources(plan, fit) for fit in read_log(working_directory, "fit")}
    calls = pd.DataFrame(
        [(name, noisy.tobytes()) for name, noisy in read_log(working_directory, "call")]
    ).drop_duplicates()
    for trial in plan.trials[::3]:
        rows = run.scores[run.scores["digest"] == compute_audio_digest(trial)]
        training_sets = [fits[name] for name in calls[0][calls[1].isin([load_signal(trial.noisy).tobytes()])]]
        seen_flags = [
            (trial.labels["speaker"] in speakers, trial.labels["noise"] in noises)
            for speakers, noises in training_sets
        ]
        assert sorted(seen_flags) == sorted(zip(rows["speaker_seen"], rows["noise_seen"], strict=True))
    nearest = {
        name: affinity["nearest"]
        for name, affinity in run.provenance["affinities"]["distance"]["noises"].items()
    }
    assert nearest["engine1"] == "engine2"
    assert "hiss" not in nearest["hiss1"]
    conebench.run(*grid_overrides, *system, "output=again")
    assert len(read_log(working_directory, "fit")) == 3
    conebench.run(*grid_overrides, *system, "output=again", "recompute=[spy]")
    assert len(read_log(working_directory, "fit")) == 6


def test_a_model_that_memorises_its_noises_has_a_gap_for_the_noise_and_none_for_the_speaker(
    grid_overrides, working_directory
):
    for index in range(6):
        spectrum = np.fft.rfft(np.random.default_rng(index).standard_normal(96000))
        spectrum[np.abs(np.fft.rfftfreq(96000, 1 / 16000) - 4500 - 600 * index) > 100] = 0
        trees.write_file(
            working_directory / f"bands/band{index}.wav", np.fft.irfft(spectrum), subtype="FLOAT"
        )
    data = ["speech.root=<synthetic>", "noise.root=bands", "+speech.options.speakers=6", "snr_db=0"]
    data += ["speech.train_utterances=1", "affinity=[]"]
    systems = [
        "+systems.memoriser.enhancer=memoriser",
        "+systems.own={enhancer:memoriser,speech:own}",
        "only=[memoriser,own,log_mmse]",
        "metrics=si_sdr",
    ]
    run = conebench.run(
        "experiment=generalisation", *data, *systems, *grid_overrides[-2:], "mlflow.enabled=false"
    )
    gaps = pd.read_csv(run.folder / "gaps.csv").set_index(["system", "factor"])
    assert (gaps.loc["memoriser"].loc[["noise", "both"], "low"] > 10).all()
    speaker = gaps.loc["memoriser", "speaker"]
    assert abs(speaker["gap"]) < 0.2
    assert speaker["low"] <= 0 <= speaker["high"]
    assert (gaps.loc["log_mmse", "gap"] == 0).all()
    assert gaps.loc["own", "gap"].dropna().index.tolist() == ["noise"]


def test_a_fit_that_raises_hangs_or_diverges_fails_only_its_own_trials(grid_overrides, capsys):
    causes = {"hangs": " of 10 s", "raises": "MemoryError: too large", "diverges": "diverged"}
    systems = [f"+systems.{fault}.enhancer={{name:fragile,fault:{fault}}}" for fault in causes]
    systems += [f"+systems.{fault}.speech=own" for fault in causes]
    overrides = [
        *grid_overrides,
        *systems,
        "+systems.mmse.enhancer=log_mmse",
        f"only=[{','.join(causes)},mmse]",
    ]
    overrides += ["folds=2", "noise.test=[engine1,engine2]"]
    scores = conebench.run(*overrides, "fit_timeout=10").scores.dropna(subset="error")
    assert set(zip(scores["speaker"], scores["noise"], strict=True)) == {
        (f"voice{number}", "engine2") for number in range(1, 5)
    }
    scores = scores[scores["speaker"] == "voice1"]
    assert scores["system"].tolist() == list(causes)
    for error, cause in zip(scores["error"], causes.values(), strict=True):
        assert re.search(rf"fragile \(noise fold 2\).*{cause}", error)
    assert main(["run", "--dry-run", *overrides]) == 0
    assert "fits: 6, of which 3 cached" in capsys.readouterr().out


def test_a_global_network_leaks_no_state_between_folds(grid_overrides):
    overrides = [*grid_overrides, "+systems.net={enhancer:global,speech:own}", "only=net"]
    run, plan = conebench.run(*overrides, "save_audio=true"), create_plan(*overrides)
    folds = plan.test_set.folds
    for trial in plan.trials:
        output = soundfile.read(run.folder / f"audio/net/{trial.name}.wav")[0]
        noise_count = len(folds.list_training_noises(folds.get_held_out_folds(trial)[1]))
        np.testing.assert_allclose(output * noise_count, load_signal(trial.noisy), atol=1e-6)


def test_a_fit_gets_the_cores_and_the_rate_that_it_declares(grid_overrides):
    run = conebench.run(*grid_overrides, "+systems.wide={enhancer:wide,speech:own,noise:known}", "only=wide")
    assert run.scores["error"].isna().all()


def test_specialists_each_learn_one_noise_and_have_the_papers_controls(grid_overrides, working_directory):
    spy = "enhancer:{name:spy,log:log}"
    systems = [
        f"+systems.picked={{{spy},measures:[distance]}}",
        f"+systems.best={{{spy},control:best_in_pool}}",
    ]
    systems += [
        f"+systems.all={{{spy},selector:combined}}",
        "only=[picked,best,all]",
        "speech.options.speakers=2",
        "folds=2",
    ]
    run, plan = conebench.run(*grid_overrides, *systems), create_plan(*grid_overrides, *systems)
    fits = {fit[0]: list_training_sources(plan, fit) for fit in read_log(working_directory, "fit")}
    assert (len(fits), {len(noises) for _, noises in fits.values()}) == (10, {1})
    assert run.scores["error"].isna().all()
    assert run.selectors()["system"].tolist() == ["picked", "all"]
    assert set(run.scores.query("system == 'picked' and noise == 'engine1'")["choice"]) == {"engine2"}
    trials = {load_signal(trial.noisy).tobytes(): trial.labels for trial in plan.trials}
    for name, noisy in read_log(working_directory, "call"):
        if labels := trials.get(noisy.tobytes()):
            assert labels["speaker"] not in fits[name][0]
            assert labels["noise"] not in fits[name][1]


def test_a_paired_set_trains_on_corpora_without_its_own_speakers_and_noises(
    grid_overrides, working_directory
):
    conebench.mix(*grid_overrides, "output=set")
    paired = ["experiment=paired", "test_set.clean=set/clean", "test_set.noisy=set/noisy", *grid_overrides]
    paired += ["+systems.spy.enhancer={name:spy,log:log}"]
    with pytest.raises(ConebenchError, match=r"needs speech\.root=DIR and noise\.root=DIR"):
        create_plan(*paired)
    paired += ["speech.root=<synthetic>", "noise.root=<synthetic>"]
    with pytest.raises(ConebenchError, match=r"(?s)take3 would train, but is in voice1.*noise hiss1 would"):
        create_plan(*paired, "speech.train_utterances=3")
    labelled = [*paired, "test_set.labels=set/labels.csv", "noise.train_share=0.6"]
    assert create_plan(*labelled).system_metadata["spy"].fits == 9
    trees.write_file(working_directory / "others/VOICE4/a.wav", trees.generate_speakers()["FABC0"]["SA1"])
    with pytest.raises(ConebenchError, match=r"speech\.background holds the test speakers voice4"):
        create_plan(*labelled, "speech.max_speakers=3", "speech.background=others")
    run = conebench.run(*paired, "+speech.options.seed=1", "+noise.options.seed=1", "speech.max_speakers=3")
    speaker_note, noise_note = run.provenance["notes"]
    assert "in the training corpora for voice4" in speaker_note
    assert "no noise labels" in noise_note
    assert run.scores["error"].isna().all()


def test_evaluate_fits_a_copy_of_an_object_for_each_fold(grid_overrides):
    class Learner:
        def __init__(self):
            self.noises = []

        def fit(self, training, folder):
            self.noises += training.noises
            (folder / "count").write_text(str(len(self.noises)))

        def load(self, folder):
            assert int((folder / "count").read_text()) in (2, 3)
            return lambda scene: scene.noisy / 2

    run = conebench.evaluate({"mine": (learner := Learner())}, *grid_overrides, "folds=2")
    assert (run.scores["error"].count(), learner.noises) == (0, [])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["folds=5"], "too few for 5 folds: 4 speakers and 4 noises"),
        (["gaps=true", "noise.test=[hiss1,engine1]"], "too few for 3 folds: 2 noises"),
        (["gaps=true", "folds=2"], "at least 3 folds"),
        (["+systems.a.speech=none"], "its speech is independent or own"),
        (["ray.workers=0"], "a process of its own"),
        (["speech.train_utterances=0"], "hold no sound"),
        (["+systems.a.clean=true"], "takes no mapping, frames or clean signal"),
    ],
)
def test_invalid_input_is_rejected_before_any_work(grid_overrides, overrides, message):
    with pytest.raises(ConebenchError, match=message):
        create_plan(*grid_overrides, "+systems.a.enhancer=memoriser", "only=a", *overrides)


def test_the_manuals_pytorch_model_is_short_and_learns(working_directory):
    source = (ROOT / "docs/training.md").read_text().split("```python\n")[1].partition("```")[0]
    assert len(source.splitlines()) < 40
    (working_directory / "mine.py").write_text(source)
    # One fit, which trains on the test speakers and noises.
    system = "+systems.mine={enhancer:{name:mine,steps:200},speech:own,noise:known}"
    run = conebench.run(*SMALL_OVERRIDES, "plugins=mine.py", system, "only=mine", "metrics=si_sdr")
    assert run.scores["error"].isna().all()
    assert run.scores["gain"].mean() > 0.5
    testing.check_enhancer(Registry(["mine.py"]).find("enhancer", "mine").create(steps=5))


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"load": lambda self, folder: None}, "saved nothing"),
        ({"__call__": lambda self, scene: scene.noisy}, "no load"),
    ],
)
def test_the_check_catches_a_model_that_cannot_be_loaded(methods, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_enhancer(
            type("Forgetful", (), {"fit": lambda self, training, folder: None, **methods})()
        )
