import os

import numpy as np
import pytest
import soundfile
import soxr

from conebench.api.score import score
from conebench.errors import ConebenchError
from tests.plugins.metrics.signals import add_white_noise, generate_vowel_bursts

CLEAN = generate_vowel_bursts()
NOISY = add_white_noise(CLEAN)

PLUGIN = """
import os, signal, time
import numpy as np
from conebench.hooks import hookimpl

class Base:
    unit, bounds, higher_is_better = "", (0, 1e9), True

class Raises(Base):
    def __call__(self, pair):
        np.seterr(all="raise")
        pair.estimate[:] = 0
        raise ValueError("expected error")

class Crashes(Base):
    def __call__(self, pair):
        if len(pair.clean) > 16000:
            os.kill(os.getpid(), signal.SIGKILL)
        return 1.0

class Sleeps(Base):
    def __call__(self, pair):
        time.sleep(600)

class Spins(Base):
    def __call__(self, pair):
        sum(range(10**15))  # Never checks for signals, like a loop in C.

class Nan(Base):
    def __call__(self, pair):
        return float("nan")

class Unready(Base):
    def __init__(self):
        raise OSError("no weights")

class Process(Base):
    def __call__(self, pair):
        return os.getpid()

class Threads(Base):
    def __call__(self, pair):
        from threadpoolctl import threadpool_info
        return max((pool["num_threads"] for pool in threadpool_info()), default=1)

@hookimpl
def conebench_metrics():
    return {each.__name__.lower(): each for each in Base.__subclasses__()}
"""


def write_audio_file(path, samples, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype="FLOAT" if path.suffix.lower() == ".wav" else "PCM_24")
    return path


def score_arrays(estimate=NOISY, clean=CLEAN, **options):
    return score(clean=clean, estimate=estimate, **{"rate": 16000, "metrics": "si_sdr"} | options)


@pytest.fixture
def directories(tmp_path):
    for name, length in [("a", 32000), ("sub/b", 16000)]:
        write_audio_file(tmp_path / "clean" / f"{name}.flac", CLEAN[:length])
        write_audio_file(tmp_path / "out" / f"{name}.WAV", NOISY[:length])
    return {"clean": tmp_path / "clean", "estimate": tmp_path / "out"}


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path / "mine.py"


def test_arrays_and_files_agree_on_all_metrics(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_audio_file(tmp_path / "clean.wav", CLEAN)
    write_audio_file(tmp_path / "é, (1).wav", np.c_[NOISY, NOISY])
    files = score(clean="~/clean.wav", estimate=tmp_path / "é, (1).wav")
    assert files.complete
    assert len(files.means) >= 13
    assert files.means == pytest.approx(score_arrays(metrics=None).means, abs=1e-4)
    assert files.rows[0].notes == ()


def test_scores_do_not_depend_on_the_number_of_workers(directories, tmp_path):
    in_process, one_worker, two_workers = (
        score(**directories, metrics="pesq_raw,covl,llr", workers=count, cache=tmp_path / str(count))
        for count in (0, 1, 2)
    )
    assert one_worker == two_workers
    assert list(one_worker.frame().index) == ["a", "sub/b"]
    assert in_process.frame().to_numpy() == pytest.approx(one_worker.frame().to_numpy(), abs=1e-9)
    assert one_worker.means == pytest.approx(dict(one_worker.frame().mean()))


def test_each_worker_is_a_process_with_one_thread(directories, plugin, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    table = score(**directories, metrics=["process", "threads"], plugins=[plugin], workers=2).frame()
    assert len(set(table.process) - {os.getpid()}) == 2
    assert list(table.threads) == [1, 1]
    for process in table.process:
        with pytest.raises(ProcessLookupError):
            os.kill(int(process), 0)


def test_a_faulty_metric_loses_only_its_own_scores(directories, plugin):
    result = score(**directories, metrics="raises,segsnr,crashes,nan,wss", plugins=[plugin], workers=1)
    first, second = result.rows
    assert first.errors["raises"] == "ValueError: expected error"
    assert "crashed its worker" in first.errors["crashes"]
    assert "not a finite number" in first.errors["nan"]
    assert second.values["crashes"] == 1
    assert (result.summary["crashes"].scored, result.summary["crashes"].missing) == (1, 1)
    expected_means = score(**directories, metrics="segsnr,wss", workers=0).means
    assert {name: result.means[name] for name in expected_means} == pytest.approx(expected_means)
    with pytest.raises(ConebenchError, match="unready could not be set up: no weights"):
        score(**directories, metrics="unready", plugins=[plugin])


def test_a_crash_on_one_pair_does_not_kill_the_caller(plugin):
    result = score_arrays(metrics="si_sdr,crashes", plugins=[plugin])
    assert result.means == {"si_sdr": pytest.approx(10, abs=0.1), "crashes": None}


def test_a_metric_that_hangs_loses_only_its_own_score(plugin):
    (row,) = score_arrays(metrics="sleeps,spins,process", plugins=[plugin], timeout=4).rows
    assert list(row.errors) == ["sleeps", "spins"]
    assert all(" of 4 s" in reason for reason in row.errors.values())


def test_a_mean_excludes_a_silent_reference_but_not_a_missing_estimate(directories):
    write_audio_file(directories["estimate"] / "extra.wav", CLEAN)
    write_audio_file(directories["clean"] / "cafe\u0301.wav", np.zeros(16000))
    write_audio_file(directories["estimate"] / "caf\u00e9.wav", NOISY[:16000])
    (directories["estimate"] / "._a.wav").write_text("junk")
    result = score(**directories, metrics="segsnr", workers=0)
    assert result.rows[1].errors == {"segsnr": "the reference is silent"}
    scored = result.frame()["segsnr"].dropna().tolist()
    assert result.means["segsnr"] == pytest.approx(np.mean(scored))
    write_audio_file(directories["clean"] / "lost.wav", CLEAN)
    result = score(**directories, metrics="segsnr", workers=0)
    assert (result.only_clean, result.only_estimate, result.complete) == (["lost"], ["extra"], False)
    summary = result.summary["segsnr"]
    assert (summary.mean, summary.scored, summary.missing) == (pytest.approx(np.mean([*scored, -10])), 2, 2)


@pytest.mark.parametrize("broken_output", [0 * NOISY, np.nan * NOISY])
def test_failing_the_hardest_file_does_not_raise_a_mean(directories, broken_output):
    write_audio_file(directories["estimate"] / "a.WAV", add_white_noise(CLEAN, -5))
    original_means = score(**directories, metrics="si_sdr,llr", workers=0).means
    write_audio_file(directories["estimate"] / "a.WAV", broken_output)
    failed_result = score(**directories, metrics="si_sdr,llr", workers=0)
    assert failed_result.means["si_sdr"] < original_means["si_sdr"]
    assert failed_result.means["llr"] >= original_means["llr"]
    assert "si_sdr: 1 failure, counted as -50" in failed_result.notes[0]


def test_an_estimate_is_resampled_to_the_rate_of_its_reference(tmp_path):
    clean = write_audio_file(tmp_path / "a.wav", soxr.resample(CLEAN, 16000, 44100)[:-2], 44100)
    pair = {"clean": clean, "estimate": write_audio_file(tmp_path / "b.wav", NOISY), "metrics": "si_sdr"}
    for rate, note in (
        (None, "resampled from 16000 to 44100 Hz"),
        (16000, "resampled from 44100 to 16000 Hz"),
    ):
        row = score(**pair, resample=rate).rows[0]
        assert row.values["si_sdr"] == pytest.approx(10, abs=0.4)
        assert note in row.notes


@pytest.mark.parametrize("rate", [44100, 48000])
def test_full_band_audio_is_resampled_for_the_metrics_that_need_it(rate):
    clean, estimate = (soxr.resample(samples, 16000, rate) for samples in (CLEAN, NOISY))
    result = score_arrays(estimate, clean, rate=rate, metrics=None)
    assert result.complete
    assert f"audio at {rate} Hz is resampled to 16000 Hz" in result.notes[0]
    expected = score_arrays(metrics="pesq_raw,stoi,wss").means
    assert {name: result.means[name] for name in expected} == pytest.approx(expected, rel=0.01)


def test_wideband_pesq_at_8_khz_is_an_error_if_named_and_otherwise_skipped(directories):
    result = score_arrays(rate=8000, metrics=None)
    assert result.complete
    assert "pesq_wb" not in result.means
    assert "pesq_wb" in result.notes[0]
    for directory in directories.values():
        write_audio_file(directory / "z.wav", CLEAN, 8000)
    with pytest.raises(ConebenchError, match="pesq_wb is defined at 16000 Hz, not at 8000"):
        score(**directories, metrics="pesq_wb", progress=pytest.fail)
    assert "8000 and 16000 Hz" in score(**directories, metrics="segsnr", workers=0).notes[0]


def test_all_invalid_files_are_reported_before_scoring(directories):
    (directories["clean"] / "a.flac").write_text("not audio")
    (directories["estimate"] / "sub/b.WAV").write_text("nor this")
    with pytest.raises(ConebenchError, match=r"(?s)a\.flac.*b\.WAV"):
        score(**directories, progress=pytest.fail)


def test_directories_that_cannot_be_matched_are_rejected(directories, tmp_path):
    (tmp_path / "empty").mkdir()
    write_audio_file(tmp_path / "other/z.wav", NOISY)
    write_audio_file(directories["estimate"] / "a.flac", NOISY)
    for estimate, message in [
        ("empty", "no audio files"),
        ("other", "No names match.*such as z"),
        ("out", "share a name"),
        ("out/a.flac", "two files, two directories"),
        ("absent", "no file or folder"),
    ]:
        with pytest.raises(ConebenchError, match=message):
            score(clean=directories["clean"], estimate=tmp_path / estimate)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimate": (NOISY * 32767).astype(np.int16)}, "int16"),
        ({"estimate": NOISY[None]}, r"shape \(1, 32000\)"),
        ({"rate": None}, "requires rate"),
        ({"resample": 16}, "whole number of Hz"),
        ({"metrics": "sisdr"}, "Did you mean si_sdr"),
        ({"metrics": ""}, "at least one"),
        ({"workers": -1}, "workers"),
        ({"timeout": 0}, "timeout=0"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(ConebenchError, match=message):
        score_arrays(**options)


def test_nan_and_empty_arrays_have_no_score():
    assert "NaN" in score_arrays(np.r_[np.nan, NOISY[1:]]).rows[0].errors["si_sdr"]
    assert score_arrays(NOISY[:0], CLEAN[:0]).means == {"si_sdr": None}
