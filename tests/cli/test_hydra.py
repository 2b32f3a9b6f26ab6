"""What Hydra's users type either works, or gets a message that says what to type."""

import datetime

import pandas as pd
import pytest
import yaml

import conebench
from conebench.cli import main
from tests.runs import write_plugin_file
from tests.trees import write_file

SWEEPER = "defaults: [config, _self_]\nhydra:\n sweeper:\n  params:\n   nmf.rank: 8,16\n   seed: range(2)"


@pytest.fixture
def show_configs(working_directory, capsys):
    """The config of each point that a command would run."""

    def run_command(*arguments):
        assert main(["run", *arguments, "--cfg", "job"]) == 0
        return [yaml.safe_load(text) for text in capsys.readouterr().out.split("\n\n") if text.strip()]

    return run_command


def test_a_config_is_points_by_its_name(show_configs, working_directory):
    write_file(working_directory / "conf/mine.yaml", "defaults: [config, _self_]\nseed: 7")
    write_file(working_directory / "other/custom.yml", "defaults: [config, _self_]\nseed: 8")
    assert show_configs("--config-name", "mine")[0]["seed"] == 7
    assert show_configs("--config-path", "other", "-cn", "custom.yaml", "--resolve")[0]["seed"] == 8
    assert show_configs("--config-name=config") == show_configs()
    assert (
        show_configs("-cn", "paired")
        == show_configs("+experiment=paired")
        == show_configs("experiment=paired")
    )


@pytest.mark.parametrize(
    ("override", "key", "values"),
    [
        ("seed=choice(3,5)", "seed", [3, 5]),
        ("seed=range(1,6,2)", "seed", [1, 3, 5]),
        ("timeout=1e-5,1e2", "timeout", [1e-5, 100]),
        ("experiment=glob(*,exclude=[u*,g*,l*,r*,s*])", "experiment", ["demo", "paired"]),
        ("+experiment=demo,paired", "experiment", ["demo", "paired"]),
        ("+hydra.sweeper.params={seed:'4,5'}", "seed", [4, 5]),
        ("+hydra.sweeper.params.seed=4,5", "seed", [4, 5]),
    ],
)
def test_each_way_to_state_a_sweep(show_configs, override, key, values):
    assert [config[key] for config in show_configs("-m", override, "hydra/launcher=basic")] == values


def test_a_file_can_state_a_sweep_which_the_command_line_narrows(show_configs, working_directory):
    write_file(working_directory / "grid.yaml", SWEEPER)
    points = [(config["nmf"]["rank"], config["seed"]) for config in show_configs("-m", "-cn", "grid")]
    assert points == [(8, 0), (8, 1), (16, 0), (16, 1)]
    assert len(show_configs("-cn", "grid", "hydra.mode=MULTIRUN", "seed=9")) == 2


def test_hydra_directories_and_the_now_resolver_set_the_output(show_configs, working_directory):
    write_file(
        working_directory / "mine.yaml",
        "defaults: [config, _self_]\nhydra: {run: {dir: 'one/${seed}'}, sweep: {dir: all}}",
    )
    assert (
        show_configs("hydra.run.dir=out/${now:%Y}")[0]["output"]
        == f"{working_directory}/out/{datetime.date.today().year}"
    )
    assert show_configs("-cn", "mine", "seed=3")[0]["output"] == f"{working_directory}/one/3"
    assert show_configs("-cn", "mine", "-m")[0]["output"] == f"{working_directory}/all"
    assert show_configs("-cn", "mine", "output=here")[0]["output"] == f"{working_directory}/here"


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("hydra/launcher=joblib", "set ray.workers=N"),
        ("-m hydra/sweeper=optuna", "A sweep is a grid"),
        ("-cn launcher", "set ray.workers=N"),
        ("-cn grid", "Add -m"),
        ("-cn absent", "--config-dir DIR"),
        ("hydra.job.chdir=true", "does not change the working directory"),
        ("hydra.verbose=true", "are run.dir, sweep.dir"),
        ("-m hydra.run.dir=x", "output=DIR or hydra.sweep.dir=DIR"),
        ("hydra.run.dir=x output=y", "once"),
        ("-m seed=interval(0,1)", "range(FROM,TO,STEP)"),
        ("-m only=glob(*)", "List the values"),
        ("output=${hydra:runtime.cwd}/x", "Write the value itself"),
    ],
)
def test_an_unsupported_setting_is_rejected_with_a_hint(working_directory, capsys, arguments, hint):
    write_file(working_directory / "grid.yaml", SWEEPER)
    write_file(
        working_directory / "launcher.yaml",
        "defaults: [config, _self_, {override hydra/launcher: submitit_slurm}]",
    )
    assert main(["run", "--show-config", *arguments.split()]) == 2
    assert hint in capsys.readouterr().err


def test_a_sweep_over_a_plugins_option_and_the_commands_that_take_its_directory(
    paired_overrides, working_directory, capsys
):
    source = "@dataclass\nclass AddNoise:\n  level: float = 1.0\n  def __call__(self, scene):\n"
    source += "    return scene.noisy + self.level * np.random.default_rng(0).normal(size=len(scene.noisy))"
    arguments = [
        *paired_overrides,
        f"plugins={write_plugin_file(working_directory, source, enhancers=['AddNoise'])}",
        "ray.workers=0",
        "output=sweep",
    ]
    assert (
        main(["run", "-m", *arguments, "+systems.x.enhancer=addnoise", "systems.x.enhancer.level=1e-2,1e-5"])
        == 0
    )
    finding = "at systems.x.enhancer.level=1e-5"
    assert finding in " ".join(capsys.readouterr().out.split())
    best = pd.read_csv("sweep/sweep_best.csv")
    assert best.cv_mean[0] == pytest.approx(conebench.load_sweep("sweep").runs[1].summary()["mean"][0])
    (working_directory / "sweep/report.html").unlink()
    for command in ("compare", "report"):
        assert main([command, "sweep"]) == 0
        assert "behind the best" in capsys.readouterr().out
    assert finding in (working_directory / "sweep/report.html").read_text()
    assert not list(working_directory.glob("sweep/sweep-*"))
    (working_directory / "sweep/sweep.json").unlink()  # Version 0.1.0 did not write it.
    assert conebench.load_sweep("sweep").best().best[0] == best.best[0]
