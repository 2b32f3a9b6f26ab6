"""A system may not have the name of a row that the tables add."""

import pytest

import conebench
from conebench.api.score import score_run
from conebench.cli import main
from conebench.errors import ConebenchError
from conebench.report.views import write_views
from tests.results.fabricate import build_paired_trials, declare_system, write_fake_run


def test_run_rejects_a_system_named_noisy_before_the_trials(paired_overrides, working_directory, capsys):
    assert (
        main(["run", *paired_overrides, "+systems.noisy.enhancer=log_mmse", "ray.workers=0", "output=run"])
        == 2
    )
    assert "Rename the system" in " ".join(capsys.readouterr().err.split())
    assert not (working_directory / "run").exists()


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("name", ["noisy", "Noisy ", "clean reference"])
def test_evaluate_rejects_a_reserved_name(paired_overrides, name):
    with pytest.raises(ConebenchError, match=f"{name!r} is reserved"):
        conebench.evaluate({name: lambda noisy, rate: noisy}, *paired_overrides, "ray.workers=0")


@pytest.mark.usefixtures("paired_overrides")
def test_score_accepts_a_directory_named_noisy_as_its_only_noisy_row(working_directory):
    run = score_run(working_directory / "clean", [working_directory / "noisy"], metrics="si_sdr", workers=0)
    assert list(run.systems) == ["noisy"]


def test_an_earlier_run_with_a_system_named_noisy_opens(tmp_path):
    run = write_fake_run(
        tmp_path,
        {"noisy": declare_system(0.3), "net": declare_system(0.6)},
        build_paired_trials(),
        metrics=["stoi"],
    )
    write_views(run)
    assert run.get_panel().standings == ["net", "noisy"]
