import pytest

from conebench.report.run import load_run
from conebench.report.views import write_views
from tests.browser import launch_chromium
from tests.results.fabricate import (
    UNSEEN_NOISE,
    build_mixed_trials,
    build_paired_trials,
    declare_system,
    write_fake_run,
)

SYSTEMS = UNSEEN_NOISE | {f"other_{k}": declare_system(k / 10) for k in range(4)}
METRICS = ["pesq_raw", "pesq_wb", "segsnr", "si_sdr", "stoi"]


@pytest.mark.parametrize(("speakers", "utterances"), [(24, 1), (168, 4)])
def test_summaries(tmp_path, time_call, record_row, speakers, utterances):
    lose = "system == 'volume' and speaker == 's01' and snr_db == 0"
    write_fake_run(
        tmp_path, SYSTEMS, build_mixed_trials(speakers, 15, utterances), metrics=METRICS, lose=lose
    )

    def compute_statistics():
        run = load_run(tmp_path)
        return run.summary(), run.differences(), run.selectors()

    def compute_naive_intervals():
        return load_run(tmp_path).scores.groupby(["system", "metric"]).gain.agg(["mean", "sem"])

    feature = f"intervals, paired tests and selectors, {len(load_run(tmp_path).scores):,} scores"
    record_row(
        feature,
        time_call(compute_statistics, 2),
        "pandas: naive intervals only",
        time_call(compute_naive_intervals, 2),
    )


def test_the_standard_grids_report(tmp_path, time_call, time_command, record_row):
    # Noise is the least compressible audio, so the size is an upper bound.
    write_fake_run(tmp_path, SYSTEMS, build_mixed_trials(24, 15), metrics=METRICS, seconds=4)
    seconds = time_call(lambda: write_views(load_run(tmp_path)), 2)
    size = (tmp_path / "report.html").stat().st_size / 1e6
    record_row("views of 720 trials, from Python", seconds, note=f"report.html is {size:.1f} MB")
    record_row("conebench report, 720 trials", time_command("report", tmp_path))
    assert size < 10


def test_a_large_paired_report(tmp_path, time_call, time_command, record_row):
    systems, metrics = (
        {f"model_{k}": declare_system(k / 10) for k in range(10)},
        [f"metric_{k}" for k in range(10)],
    )
    trials = build_paired_trials(824, speaker=["a", "b"], noise=list("vwxyz"), snr_db=[2.5, 7.5, 12.5, 17.5])
    write_fake_run(tmp_path, systems, trials, metrics=metrics, seconds=4)
    seconds, size = time_command("report", tmp_path), (tmp_path / "report.html").stat().st_size / 1e6
    with launch_chromium() as browser:
        page = browser.new_page()
        load_seconds = time_call(lambda: page.goto((tmp_path / "report.html").as_uri()), 1)
    note = f"it is {size:.1f} MB, and opens in {load_seconds:.1f} s"
    record_row("conebench report, 10 systems, 10 metrics, 824 trials", seconds, note=note)
    assert size < 10


def test_logging(tmp_path, time_command, record_row):
    directory = write_fake_run(tmp_path / "run", SYSTEMS, build_mixed_trials(24, 15), metrics=METRICS).folder
    uri = f"--uri=sqlite:///{tmp_path}/mlflow.db"
    record_row("conebench log, to a new database", time_command("log", directory, uri))
    record_row("conebench log, already logged", time_command("log", directory, uri))
