"""Every form of `score` uses the pipeline, and the forms with one estimate stay light."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import conebench
from conebench.api.score import score_run
from conebench.report.scores import summarize_scores
from tests.scenes import generate_mixture
from tests.trees import write_file

SLOW_PACKAGES = {"hydra", "omegaconf", "mlflow", "matplotlib", "pandas", "ray"}


@pytest.mark.usefixtures("paired_overrides")
@pytest.mark.parametrize("paths", [["clean", "noisy"], ["clean/p0_000.wav", "noisy/p0_000.wav"]])
def test_score_with_one_estimate_imports_no_slow_package_and_writes_no_run(working_directory, paths):
    arguments = ["score", *paths, "--metrics", "si_sdr", "--workers", "0"]
    code = f"import json, sys, conebench.cli as cli; cli.main({arguments}); print(json.dumps([*sys.modules]))"
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "si_sdr" in stdout
    modules = set(json.loads(stdout.splitlines()[-1]))
    assert not modules & {*SLOW_PACKAGES, "conebench.dictionaries"}
    assert not (working_directory / "runs").exists()


def test_a_run_in_memory_and_a_recorded_run_have_the_same_view(working_directory):
    clean, noisy = generate_mixture(2, snr_db=10)
    outputs = {"late": np.pad(noisy, (320, 0)), "inverted": -noisy, "silent": 0 * noisy, "plain": noisy}
    for name in [*outputs, "missing"]:
        write_file(working_directory / f"clean/{name}.wav", clean, subtype="FLOAT")
    for name, samples in (outputs | {"extra": noisy}).items():
        write_file(working_directory / f"out/{name}.wav", samples, subtype="FLOAT")
    options = {"metrics": "si_sdr,segsnr", "workers": 0}
    expected_scores = conebench.score(clean="clean", estimate="out", **options)
    assert (expected_scores.only_clean, expected_scores.only_estimate) == (["missing"], ["extra"])
    scores = summarize_scores(score_run("clean", ["out"], **options))["out"]
    # Only a recorded run has confidence intervals, and so a note that its references are one utterance.
    assert replace(scores, notes=[]) == replace(expected_scores, notes=[])
    assert set(expected_scores.notes) <= set(scores.notes)
