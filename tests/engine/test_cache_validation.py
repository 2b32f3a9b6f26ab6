"""The cache returns no stale result, and no valid result is computed twice."""

import shutil
import sys

import pytest

import conebench
from conebench import dependencies, fingerprint
from conebench.errors import ConebenchError
from tests.runs import (
    ROOT,
    SMALL_OVERRIDES,
    build_environment,
    create_plan,
    run_cli,
    write_package,
    write_plugin_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")

MODELS = """
    from pathlib import Path

    def log_call(scene):
        with open(Path(__file__).with_name("calls"), "a") as log:
            print(scene.seed, file=log)

    @dataclass
    class Model:
        '''It blends the noisy signal with its neighbours, by a weight that it reads from a file.'''
        weights: str = ""

        def __call__(self, scene):
            log_call(scene)
            path = Path(self.weights or Path(__file__).with_name("hidden"))
            weight = float((path / "model.bin" if path.is_dir() else path).read_text())
            return scene.noisy + weight * (np.roll(scene.noisy, 1) + np.roll(scene.noisy, -1))

    class Jittery(Model):
        def __call__(self, scene):
            rounding = np.random.default_rng().normal(1, 1e-5, len(scene.noisy))
            return super().__call__(scene) * rounding

    class Overwritten(Model):
        def __call__(self, scene):
            call_count = len(set(Path("calls").read_text().split()))
            if Path("train").exists() and call_count == int(Path("train").read_text()):
                Path(self.weights).write_text("0.9")
            return super().__call__(scene)

    @dataclass
    class Logs:
        directory: str
        scratch = property(lambda self: [self.directory])

        def __call__(self, scene):
            log_call(scene)
            Path(self.directory, str(time.time_ns())).touch()
            return scene.noisy / 2

    class Hidden:
        unit, bounds, higher_is_better, higher_is_alike = "", (0, 9), True, True

        def __call__(self, pair_or_mixture, noise=None):
            weight = float(Path(__file__).with_name("hidden").read_text())
            return weight * float(1 if noise is None else noise.atoms[:30].sum())
"""
SCRIPT = """
import sys, soundfile, numpy as np
from helper import WEIGHT
extra = float(open(sys.argv[3].partition("=")[2]).read()) if sys.argv[3:] else 0
x, rate = soundfile.read(sys.argv[1])
soundfile.write(sys.argv[2], (x + (WEIGHT + extra) * (np.roll(x, 1) + np.roll(x, -1))) / 3, rate, "FLOAT")
"""


@pytest.fixture
def models(tmp_path):
    for name, text in {"hidden": "0.1", "calls": ""}.items():
        (tmp_path / name).write_text(text)
    enhancers = ["Model", "Jittery", "Overwritten", "Logs"]
    path = write_plugin_file(tmp_path, MODELS, enhancers=enhancers, metrics=["Hidden"], measures=["Hidden"])
    return f"plugins={path}"


@pytest.fixture
def run_enhancer(paired_overrides, models, tmp_path):
    """The enhanced scores of a run of one enhancer, and the number of trials on which it was called."""

    def run_enhancer(enhancer, *overrides):
        (tmp_path / "calls").write_text("")
        scores = conebench.run(
            *paired_overrides, models, f"+systems.mine.enhancer={enhancer}", *overrides
        ).scores
        return scores["enhanced"], len(set((tmp_path / "calls").read_text().split()))

    return run_enhancer


@pytest.mark.parametrize(("option", "file"), [("x.pt", "x.pt"), ("checkpoint", "checkpoint/model.bin")])
def test_new_weights_named_by_an_option_get_new_scores(run_enhancer, tmp_path, option, file, capsys):
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / file).write_text("0.1")
    before, _ = run_enhancer(f"{{name:model,weights:{option}}}")
    (tmp_path / file).write_text("0.5")
    after, call_count = run_enhancer(f"{{name:model,weights:{option}}}")
    assert ((after > before + 1).all(), call_count) == (True, 6)
    assert "computed repeated" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "edited"),
    [
        (["script.py", "{input}", "{output}", "model=x.pt"], "x.pt"),
        (["script.py", "{input}", "{output}"], "helper.py"),
        (["-m", "script", "{input}", "{output}"], "script.py"),
    ],
)
def test_a_change_to_a_commands_files_gets_new_scores(run_enhancer, tmp_path, arguments, edited):
    for name, text in {"script.py": SCRIPT, "helper.py": "WEIGHT = 0.1", "x.pt": "0"}.items():
        (tmp_path / name).write_text(text)
    enhancer = f"{{name:command,argv:{[sys.executable, *arguments]}}}"
    before, _ = run_enhancer(enhancer)
    changed = {"x.pt": "0.4", "helper.py": "WEIGHT = 0.50", "script.py": SCRIPT.replace("else 0", "else 0.4")}
    (tmp_path / edited).write_text(changed[edited])
    assert (run_enhancer(enhancer)[0] > before + 1).all()


@pytest.mark.parametrize("size", ["cache_gb=10", "cache_gb=0"])
def test_a_change_that_no_key_covers_is_detected_by_recomputing_three_results(
    run_enhancer, tmp_path, capsys, size
):
    before, call_count = run_enhancer("model", size, "output=run")
    assert call_count == 6
    repeated, call_count = run_enhancer("model", size, "output=run")
    assert (repeated.equals(before), call_count) == (True, 3)
    (tmp_path / "hidden").write_text("0.5")
    capsys.readouterr()
    after, _ = run_enhancer("model", size, "output=run")
    assert (after > before + 1).all()
    stderr = capsys.readouterr().err
    assert "A cached result of the enhancer model differs" in stderr
    assert conebench.load_run(stderr.split("kept as ")[1].strip()).scores["enhanced"].equals(before)
    repeated, call_count = run_enhancer("model", size, "output=run")
    assert (repeated.equals(after), call_count) == (True, 3)


def test_results_of_runs_that_shared_no_trial_are_each_checked(models, tmp_path):
    def run_snrs(snrs):
        system = ["+systems.mine.enhancer=model", "only=mine", "ray.workers=0", "cache=cache"]
        return conebench.run(*SMALL_OVERRIDES, models, *system, "noise.test=hiss1", f"snr_db={snrs}").scores

    run_snrs([10])
    (tmp_path / "hidden").write_text("0.5")
    run_snrs([0, 5, 15, 20])
    scores = run_snrs([0, 5, 10, 15, 20])
    shutil.rmtree("cache")
    assert scores["enhanced"].equals(run_snrs([0, 5, 10, 15, 20])["enhanced"])


def test_rounding_keeps_the_cache_and_recompute_ignores_it(run_enhancer):
    run_enhancer("jittery")
    assert run_enhancer("jittery")[1] == 3
    assert run_enhancer("jittery", "recompute=[mine]")[1] == 6


def test_a_plugin_that_fails_now_gets_no_cached_results_and_keeps_them_for_later(run_enhancer, tmp_path):
    before, _ = run_enhancer("model")
    (tmp_path / "hidden").rename("moved")
    with pytest.raises(ConebenchError, match="FileNotFoundError"):
        run_enhancer("model")
    (tmp_path / "moved").rename("hidden")
    repeated, call_count = run_enhancer("model")
    assert (repeated.equals(before), call_count) == (True, 3)


def test_a_third_party_metric_is_checked_too(run_enhancer, tmp_path):
    assert set(run_enhancer("log_mmse", "metrics=[hidden]")[0]) == {0.1}
    (tmp_path / "hidden").write_text("0.5")
    assert set(run_enhancer("log_mmse", "metrics=[hidden]")[0]) == {0.5}


def test_a_third_party_measure_is_checked_and_no_dictionary_is_learned_again(models, tmp_path, capsys):
    overrides = [
        *SMALL_OVERRIDES,
        models,
        "+systems.mine.measures=hidden",
        "only=mine",
        "cache=cache",
        "ray.workers=0",
    ]
    before = conebench.run(*overrides).scores["choice"]
    (tmp_path / "hidden").write_text("-0.1")
    capsys.readouterr()
    assert (conebench.run(*overrides).scores["choice"] != before).all()
    assert "dictionaries: 0 computed" in capsys.readouterr().err


@pytest.mark.parametrize("trial_count", [1, 4], ids=["before the repeated call", "after it"])
def test_a_checkpoint_that_is_overwritten_during_the_run_invalidates_that_system(
    paired_overrides, models, run_enhancer, tmp_path, trial_count
):
    enhancer = "{name:overwritten,weights:x.pt}"
    (tmp_path / "x.pt").write_text("0.1")
    (tmp_path / "train").write_text(str(trial_count))
    systems = ["+systems.mmse.enhancer=log_mmse", f"+systems.mine.enhancer={enhancer}", "ray.workers=1"]
    errors = conebench.run(*paired_overrides, models, *systems).scores.set_index("system")["error"]
    assert errors["mine"].str.contains("the plugin's files changed during the run").all()
    assert errors["mmse"].isna().all()
    (tmp_path / "train").unlink()
    (tmp_path / "x.pt").write_text("0.1")
    restored, call_count = run_enhancer(enhancer)
    assert call_count == 6
    assert restored.equals(run_enhancer("model")[0])


def test_scratch_and_the_runs_own_directories_do_not_count(run_enhancer, tmp_path):
    (tmp_path / "logs").mkdir()
    assert [run_enhancer("{name:logs,directory:logs}")[1] for _ in range(2)] == [6, 3]
    (tmp_path / "model.bin").write_text("0.1")
    assert [run_enhancer("{name:model,weights:.}")[1] for _ in range(2)] == [6, 3]


def test_adding_a_metric_runs_no_enhancer_again_unless_its_audio_is_evicted(run_enhancer, tmp_path):
    run_enhancer("model")
    scores, call_count = run_enhancer("model", "metrics=[si_sdr,segsnr]")
    assert call_count == 3  # Only the cache validation.
    shutil.rmtree(tmp_path / "cache/audio")
    repeated, call_count = run_enhancer("model", "metrics=[si_sdr,segsnr,llr]")
    assert call_count == 6
    assert set(scores) < set(repeated)


def test_only_cache_version_identifies_conebenchs_own_code(paired_overrides, tmp_path):
    for name in ("framework", "plugins", "conf"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    env = build_environment(PYTHONPATH=f"{tmp_path}/framework:{tmp_path}/plugins")
    arguments = [*paired_overrides, "+systems.mmse.enhancer=log_mmse"]
    conebench.run(*arguments)
    for name, edit, cached_count in (
        ("plugins/conebench_plugins/enhancers/log_mmse.py", "UNUSED = 1", 6),
        ("framework/conebench/fingerprint.py", "CACHE_VERSION += 1", 0),
    ):
        (tmp_path / name).write_text(f"{(tmp_path / name).read_text()}\n{edit}\n")
        assert f"of which {cached_count} cached" in run_cli("run", *arguments, "--dry-run", env=env).stdout


@pytest.mark.parametrize(("library", "is_cached"), [("filelock", True), ("numpy", False)])
def test_a_librarys_version_counts_only_for_plugins_that_compute_with_it(
    run_enhancer, monkeypatch, library, is_cached
):
    run_enhancer("model")
    get_release = dependencies._get_name_and_version

    def get_upgraded_release(distribution):
        name, version = get_release(distribution)
        return name, "999" if name == library else version

    monkeypatch.setattr(dependencies, "_get_name_and_version", get_upgraded_release)
    assert run_enhancer("model", "ray.workers=0")[1] == (3 if is_cached else 6)


def test_a_plain_word_names_no_directory(paired_overrides, tmp_path, monkeypatch):
    source = """
        @dataclass
        class Localised:
            language: str = ""
            weights: str = ""

            def __call__(self, scene): ...
    """
    overrides = [*paired_overrides, f"plugins={write_plugin_file(tmp_path, source, enhancers=['Localised'])}"]
    monkeypatch.setattr(fingerprint, "MAX_FILES", 1)
    shutil.copytree("clean", "en")
    assert create_plan(*overrides, "+systems.mine.enhancer={name:localised,language:en}").trials
    with pytest.raises(ConebenchError, match="too much to check"):
        create_plan(*overrides, "+systems.mine.enhancer={name:localised,weights:en}")


def test_an_edit_is_never_run_as_the_module_that_was_imported_before_it(tmp_path, monkeypatch):
    source = write_plugin_file(
        tmp_path, "class Old:\n    def __call__(self, scene): ...", enhancers=["Old"]
    ).read_text()
    write_package(tmp_path / "site-packages", "editedpack", source)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    create_plan(*SMALL_OVERRIDES, "+systems.old.enhancer=old", "only=old")
    (tmp_path / "site-packages/editedpack.py").write_text(source + "EDITED = True")
    with pytest.raises(ConebenchError, match="editedpack has been edited since it was imported"):
        create_plan(*SMALL_OVERRIDES, "+systems.old.enhancer=old", "only=old")


def test_rescaling_one_system_scores_no_other_output_again(paired_overrides, tmp_path):
    source = """
        class Counted:
            unit, bounds, higher_is_better = "", (0, 1), False

            def __call__(self, pair):
                with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as log:
                    log.write(".")
                return float(np.mean((pair.clean - pair.estimate) ** 2))
    """
    systems = {"quiet": lambda noisy, rate: noisy / 100, "louder": lambda noisy, rate: noisy * 1.1}
    plugins = f"plugins={write_plugin_file(tmp_path, source, metrics=['Counted'])}"
    run = conebench.evaluate(systems, *paired_overrides, plugins, "metrics=[counted]", "ray.workers=0")
    assert run.metadata.alignments["quiet"].gain_db == pytest.approx(40, abs=1)
    # Six trials of two systems and the noisy signal. The second pass validates up to three cached scores.
    assert 18 <= len((tmp_path / "calls").read_text()) <= 18 + 3
