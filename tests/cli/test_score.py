import csv
import json

import numpy as np
import pytest
import soundfile

from conebench.cli import main
from tests.plugins.metrics.signals import add_white_noise, generate_vowel_bursts

CLEAN = generate_vowel_bursts()
NAMES = ["=1+1", "[bold]<b>x", "a(1), é", "red\x1b[31m"]

VERBOSE_PLUGIN = """
import os
from conebench.hooks import hookimpl
print("loading")

class Verbose:
    unit, bounds, higher_is_better = "", (0, 1), True

    def __call__(self, pair):
        os.write(1, b"working")
        return 0.5

@hookimpl
def conebench_metrics():
    return {"verbose": Verbose}
"""


@pytest.fixture
def run_score(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for directory, samples in [("clean", CLEAN), ("out", add_white_noise(CLEAN, -5))]:
        (tmp_path / directory).mkdir()
        for name in [f"{directory}.wav", *(f"{directory}/{name}.wav" for name in NAMES)]:
            soundfile.write(name, samples, 16000, subtype="FLOAT")
    return lambda arguments: (main(["score", *arguments.split()]), *capfd.readouterr())


def test_stdout_holds_only_the_json_of_one_pair(run_score, tmp_path):
    (tmp_path / "verbose.py").write_text(VERBOSE_PLUGIN)
    status, out, err = run_score("clean.wav out.wav --json --metrics si_sdr,verbose --plugin verbose.py")
    assert (status, json.loads(out)) == (0, {"si_sdr": pytest.approx(-5, abs=0.2), "verbose": 0.5})
    assert "working" in err


def test_a_missing_score_is_null_with_its_reason(run_score):
    soundfile.write("out.wav", np.zeros_like(CLEAN), 16000)
    status, out, err = run_score("clean.wav out.wav --json --metrics pesq_raw,stoi,segsnr")
    assert json.loads(out) == {"pesq_raw": None, "stoi": None, "segsnr": None}
    assert (status, err) == (1, "out: no score: the output is silent\n")


def test_the_table_shows_units_directions_and_missing_counts(run_score, tmp_path):
    (tmp_path / "out/=1+1.wav").rename("out/stray.wav")
    status, out, err = run_score("clean out --metrics segsnr,llr")
    lines = [line.split() for line in out.splitlines()]
    assert status == 1
    assert lines[-2][2:] == ["dB", "higher", "3", "1"]
    assert lines[-1][2:] == ["lower", "3", "1"]
    assert "[bold]<b>x" in out
    assert "red\\x1b[31m" in out
    assert err.endswith("=1+1: no estimate has this name\nstray: no clean file has this name\n")


def test_csv_keeps_names_as_text_and_scores_as_numbers(run_score):
    soundfile.write("clean/@lost.wav", CLEAN, 16000)
    status, out, _ = run_score("clean out --metrics si_sdr --csv --workers 0")
    *rows, missing_row = csv.DictReader(out.splitlines())
    assert [row["name"] for row in rows] == ["'=1+1", "[bold]<b>x", "a(1), é", "red\\x1b[31m"]
    assert [float(row["si_sdr"]) for row in rows] == pytest.approx([-5] * 4, abs=0.2)
    assert (status, *missing_row.values()) == (1, "'@lost", "", "no estimate has this name", "")


def test_json_for_directories_has_rows_and_means(run_score):
    status, out, _ = run_score("clean out --metrics si_sdr --json --workers 0")
    result = json.loads(out)
    assert (status, [row["name"] for row in result["rows"]]) == (0, NAMES)
    assert result["summary"]["si_sdr"]["mean"] == pytest.approx(result["rows"][0]["values"]["si_sdr"])


def test_corrections_are_reported(run_score):
    soundfile.write("out.wav", np.r_[np.zeros(320), add_white_noise(CLEAN)], 16000)
    for flag in ("", "--align"):
        status, out, err = run_score(f"clean.wav out.wav --metrics si_sdr --json {flag}")
        assert json.loads(out)["si_sdr"] == pytest.approx(10, abs=0.1)
        assert (status, err) == (0, "Note: shifted, since it lags by 320 samples\n")
    _, out, err = run_score("clean.wav out.wav --metrics si_sdr --json --no-align")
    assert json.loads(out)["si_sdr"] < -5
    assert "a measured delay was not removed" in err


def test_wideband_pesq_at_8_khz_is_an_error(run_score):
    status, out, err = run_score("clean.wav out.wav --metrics pesq_wb --resample 8000 --json")
    assert (status, out) == (2, "")
    assert "pesq_wb is defined at 16000 Hz" in err
