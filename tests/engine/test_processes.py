"""Whole commands that start their own Ray: killed, interrupted, concurrent, and monitored."""

import os
import re
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing

import pandas as pd
import pytest

from conebench.cli import main
from tests.runs import (
    COMMAND,
    NETWORK_MONITOR,
    build_environment,
    build_isolated_command,
    list_marked_processes,
    run_cli,
    wait_until,
    write_plugin_file,
)

GATED_PLUGIN = """
    @dataclass
    class Gated:
        '''Blocks in its fourth trial, until the file `open` exists.'''
        directory: str
        scratch = property(lambda self: [self.directory])

        def __call__(self, scene):
            marker, gate = f"{self.directory}/{scene.seed}", f"{self.directory}/open"
            while len(os.listdir(self.directory)) >= 3 and not any(map(os.path.exists, [marker, gate])):
                open(f"{self.directory}/waiting", "w").close()
                time.sleep(0.05)
            open(marker, "w").close()
            return scene.noisy * np.random.uniform(0.4, 0.6)
"""


def start_run(*arguments, **variables):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job would otherwise pass on an ignored SIGINT.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    return subprocess.Popen(
        [*COMMAND, "run", *arguments], env=build_environment(**variables), **pipes, **options
    )


def read_dry_run(arguments, capsys):
    """The output of `conebench run -n`. It is polled, so it runs in this process, without start-up time."""
    capsys.readouterr()
    assert main(["run", "-n", *arguments]) == 0
    return capsys.readouterr().out


def test_a_killed_or_interrupted_run_leaves_nothing_and_resumes(small_overrides, tmp_path, capsys):
    gate, marker_value = tmp_path / "gate", str(tmp_path)
    gate.mkdir()
    arguments = [
        *small_overrides,
        f"plugins={write_plugin_file(tmp_path, GATED_PLUGIN, enhancers=['Gated'])}",
        f"+systems.gated.enhancer={{name:gated,directory:'{gate}'}}",
        "only=[distance,gated]",
    ]
    for signal_number, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        (gate / "waiting").unlink(missing_ok=True)
        with start_run(*arguments, "ray.workers=1", CONEBENCH_TEST_MARK=marker_value) as driver:
            wait_until((gate / "waiting").exists)
            wait_until(lambda: "trials: 6, of which 3 cached" in read_dry_run(arguments, capsys))
            running = list_marked_processes(marker_value)
            assert any(process.name().startswith("ray::") for process in running)
            driver.send_signal(signal_number)
            assert driver.wait(30) == status
            wait_until(lambda: not list_marked_processes(marker_value), 30)
            assert "Traceback" not in driver.stderr.read()
    (gate / "open").touch()
    resumed = run_cli("run", *arguments, "ray.workers=1")
    assert "dictionaries: 0 computed, 5 cached" in resumed.stderr
    assert "trials: 3 computed, 3 cached" in resumed.stderr
    # One worker and two give the same scores, and so does a run that was never stopped.
    run_cli(
        "run",
        *arguments,
        "ray.workers=2",
        f"cache={tmp_path}/c",
        f"output={tmp_path}/uninterrupted",
        check=True,
    )
    for table in ("scores.parquet", "pool.parquet"):
        first, second = (pd.read_parquet(tmp_path / run / table) for run in ("run", "uninterrupted"))
        pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_two_runs_at_once_on_a_new_cache_and_database_both_finish(small_overrides, tmp_path):
    arguments = [
        *small_overrides,
        "only=[oracle]",
        "ray.workers=1",
        "mlflow.enabled=true",
        f"mlflow.uri=sqlite:///{tmp_path}/new.db",
    ]
    drivers = [start_run(*arguments, f"snr_db=[5,{snr}]", f"output={tmp_path}/{snr}") for snr in (0, 10)]
    for driver in drivers:
        assert "Could not log" not in driver.communicate(timeout=240)[1]
        assert driver.returncode == 0
    with closing(sqlite3.connect(tmp_path / "new.db")) as database:
        assert database.execute("select count(*) from runs where status = 'FINISHED'").fetchone() == (4,)


def test_an_embedded_run_uses_only_loopback_and_writes_no_token(small_overrides, tmp_path):
    arguments = build_isolated_command(
        *NETWORK_MONITOR, *COMMAND, "run", *small_overrides, "only=[oracle]", "mlflow.enabled=true"
    )
    if arguments is None:
        pytest.skip("needs a network namespace")
    home, long_directory = tmp_path / "home", tmp_path / ("long" * 30)
    home.mkdir()
    long_directory.mkdir()
    env = build_environment(HOME=str(home), TMPDIR=str(long_directory))
    del env["MLFLOW_DISABLE_TELEMETRY"]
    # MLflow disables its telemetry by itself if either of these is set.
    env = {name: value for name, value in env.items() if name not in ("CI", "PYTEST_CURRENT_TEST")}
    result = subprocess.run(arguments, env=env, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    assert not list(home.rglob("auth_token"))


def test_an_address_without_a_cluster_is_named(small_overrides):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_socket.getsockname()[1]}"
        result = run_cli("run", *small_overrides, f"ray.address={address}")
    assert result.returncode == 2
    assert f"The Ray cluster at {address} cannot be joined" in result.stderr


def test_a_fit_that_is_killed_leaves_nothing_and_a_finished_one_is_not_repeated(
    small_overrides, tmp_path, capsys
):
    source = """
        from pathlib import Path
        from conebench.experiment import fitting
        if "CONEBENCH_FIT" in os.environ:
            fitting.PROGRESS_INTERVAL_SECONDS = 0.1

        class Slow:
            def fit(self, training, folder):
                log = Path(__file__).with_name("fits")
                log.write_text(log.read_text() + f"{folder}\\n")
                (folder / "partial").touch()
                training.progress(0.25)
                if len(log.read_text().splitlines()) == 2:
                    time.sleep(600)
                (folder / "complete").touch()

            def load(self, folder):
                assert (folder / "complete").exists()
                return lambda scene: scene.noisy
    """
    (log := tmp_path / "fits").touch()
    arguments = [
        *small_overrides,
        f"plugins={write_plugin_file(tmp_path, source, enhancers=['Slow'])}",
        "ray.workers=1",
    ]
    arguments += ["+systems.slow={enhancer:slow,speech:own}", "only=slow"]
    with start_run(*arguments) as driver:
        assert any(re.search(r"fitting slow, noise fold \d: 25% after", line) for line in driver.stderr)
        # Only the second fit blocks, so it must have started before the driver is killed.
        wait_until(lambda: len(log.read_text().splitlines()) == 2)
        wait_until(lambda: "fits: 3, of which 1 cached" in read_dry_run(arguments, capsys))
        driver.kill()
    wait_until(lambda: not any(map(os.path.exists, log.read_text().splitlines())), 30)
    assert "fits: 2 computed, 1 cached" in run_cli("run", *arguments, check=True).stderr
    assert len(log.read_text().splitlines()) == 4
