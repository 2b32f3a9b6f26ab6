import contextlib
import http.server
import json
import re
import runpy
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from importlib.metadata import distribution
from pathlib import Path

import psutil
import pytest
import sqlalchemy

import conebench
from conebench.cli import main
from conebench.report.run import Sweep, load_run
from conebench.report.sweep import write_sweep
from conebench.report.views import write_views
from conebench.tracking.store import find_logged_run_id, get_default_database_path
from conebench.tracking.tracker import Tracker
from tests.browser import launch_chromium
from tests.report.test_gaps import build_pilot_run
from tests.results.fabricate import (
    HOSTILE_NAMES,
    MODELS,
    UNSEEN_NOISE,
    build_paired_trials,
    declare_system,
    write_fake_run,
    write_hostile_run,
)
from tests.results.test_format import FORMAT_1

CONEBENCH = [sys.executable, "-m", "conebench"]


def read_entries(store, experiment, level):
    """The active runs of one level by name, each with its tags, parameters and metrics."""
    query = """select run_uuid, runs.name from runs join experiments using (experiment_id)
               where experiments.name = ? and runs.lifecycle_stage = 'active' and status = 'FINISHED'"""
    runs = []
    with contextlib.closing(sqlite3.connect(store)) as database:
        for run, name in database.execute(query, [experiment]).fetchall():
            runs.append({"id": run, "name": name})
            for table in ("params", "tags", "latest_metrics"):
                runs[-1].update(database.execute(f"select key, value from {table} where run_uuid = ?", [run]))
    return sorted((run for run in runs if run["level"] == level), key=lambda run: run["name"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A database that two commands created at once, each logging one point of a sweep."""
    root = tmp_path_factory.mktemp("tracking")
    path, commands = root / "new directory" / "mlflow.db", []
    for rank in (20, 64):
        sweep, config = {"id": "a", "point": {"nmf.rank": rank}}, {"mlflow": {"uri": f"sqlite:///{path}"}}
        directory = write_fake_run(
            root / str(rank), experiment="swept", seed=rank, seconds=0.1, sweep=sweep, config=config
        ).folder
        (directory / "report.html").write_text("the report")
        commands.append(subprocess.Popen([*CONEBENCH, "log", directory]))
    assert [command.wait(300) for command in commands] == [0, 0]
    write_sweep(Sweep(root, [load_run(root / name) for name in ("20", "64")], id="a"))
    assert main(["log", str(root)]) == 0
    return path


@pytest.fixture(scope="module")
def tracker(store):
    with Tracker(f"sqlite:///{store}") as tracker:
        yield tracker


def test_a_sweep_is_the_parent_of_its_points_and_a_point_of_its_systems(store):
    (sweep,), points, systems = (read_entries(store, "swept", level) for level in ("sweep", "run", "system"))
    assert [(point["name"], point["mlflow.parentRunId"]) for point in points] == [
        ("nmf.rank=20", sweep["id"]),
        ("nmf.rank=64", sweep["id"]),
    ]
    children = {run["system"]: run for run in systems if run["mlflow.parentRunId"] == points[1]["id"]}
    assert set(children) == set(UNSEEN_NOISE)
    expected = load_run(points[1]["folder"]).get_panel("segsnr").ranking.loc["cosine"]
    assert children["cosine"]["gain/segsnr"] == points[1]["system_gain/segsnr/cosine"] == expected["mean"]
    assert (children["cosine"]["gain_low/segsnr"], children["cosine"]["nmf.rank"]) == (expected.low, "64")
    assert len(list(store.parent.glob(f"artifacts/swept/{points[1]['id']}/artifacts/report.html"))) == 1


def test_a_runs_row_has_its_leader_and_a_sweeps_its_curve_and_report(store):
    (sweep,), (_, point) = (read_entries(store, "swept", level) for level in ("sweep", "run"))
    panel = load_run(point["folder"]).get_panel()
    assert set(sweep["controls"].split(", ")) == set(panel.raw_scores) - set(panel.competing_systems)
    assert point["leader"] == panel.standings[0] != panel.ranking.index[0]
    assert point["gain/pesq_raw"] == panel.ranking["mean"][point["leader"]]
    with contextlib.closing(sqlite3.connect(store)) as database:
        query = (
            "select step, value from metrics where run_uuid = ? and key = 'gain_by_setting/pesq_raw/oracle'"
        )
        curve = dict(database.execute(query, [sweep["id"]]))
    assert (sorted(curve), curve[64]) == ([20, 64], panel.ranking["mean"].oracle)
    names = {path.name for path in store.parent.glob(f"artifacts/swept/{sweep['id']}/artifacts/*")}
    assert {"report.html", "sweep.png", "sweep.csv", "sweep_best.csv"} <= names


def test_mlflows_variables_are_obeyed_and_a_run_has_its_true_duration(
    store, paired_overrides, working_directory, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "from the variable")
    overrides = *paired_overrides, "+systems.same.outputs=noisy", "mlflow.enabled=true", "ray.workers=0"
    seconds = conebench.run(*overrides).metadata.seconds
    conebench.run(*overrides, "mlflow.experiment=from the key")
    assert len(read_entries(store, "from the key", "run")) == 1
    with contextlib.closing(sqlite3.connect(store)) as database:
        query = "select end_time - start_time from runs where run_uuid = ?"
        ((duration_ms,),) = database.execute(
            query, [read_entries(store, "from the variable", "run")[0]["id"]]
        )
    assert duration_ms == round(1000 * seconds) > 0


def test_a_view_that_the_user_has_changed_is_not_overwritten(store, tracker, tmp_path):
    def log_metric(name):
        assert (
            tracker.log(write_fake_run(tmp_path / name, MODELS, metrics=[name], experiment="viewed").folder)
            is None
        )

    where = "where key like 'mlflow.sharedViewState%' and experiment_id = "
    where += "(select experiment_id from experiments where name = 'viewed')"
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as database:
        log_metric("first")
        log_metric("second")
        assert "gain/second" in database.execute(f"select value from experiment_tags {where}").fetchone()[0]
        database.execute(f"update experiment_tags set value = 'mine' {where}")
        log_metric("third")
        assert database.execute(f"select value from experiment_tags {where}").fetchall() == [("mine",)]


def test_a_directory_has_one_entry_which_is_replaced_if_its_scores_change(store, tracker, tmp_path):
    directory = write_fake_run(tmp_path, experiment="again", lose="system == 'cosine'").folder
    assert tracker.log(directory) is None
    first = read_entries(store, "again", "run")
    assert tracker.log(directory) is None
    assert read_entries(store, "again", "run") == first
    assert sum(run["missing/segsnr"] for run in read_entries(store, "again", "system")) == 60
    assert tracker.log(write_fake_run(tmp_path, experiment="again").folder) is None
    assert len(read_entries(store, "again", "run")) == 1
    assert [run["missing/segsnr"] for run in read_entries(store, "again", "system")] == [0] * len(
        UNSEEN_NOISE
    )


def test_failures_count_and_a_set_with_no_noisy_signals_logs_scores(store, tracker, tmp_path):
    systems = {"steady": declare_system([0.3, 0.1] * 2), "failing": declare_system([0.4, float("nan")] * 2)}
    options = {"metrics": ["llr"], "noisy": False, "experiment": "scores"}
    assert (
        tracker.log(
            write_fake_run(tmp_path, systems, build_paired_trials(4, snr_db=[0.0, 10.0]), **options).folder
        )
        is None
    )
    failing, steady = read_entries(store, "scores", "system")
    assert (failing["failed/llr"], steady["failed/llr"]) == (2, 0)
    assert (failing["score/llr"], steady["score/llr"]) == pytest.approx((1.55, 1.55))
    assert failing["score_by_snr/llr"] == pytest.approx(2.0)
    assert not any("gain" in key for key in steady | read_entries(store, "scores", "run")[0])


def test_format_1_is_logged(store, tracker):
    assert tracker.log(FORMAT_1) is None
    run = load_run(FORMAT_1)
    (parent,) = read_entries(store, run.metadata.experiment, "run")
    assert parent[f"system_gain/{run.metrics[0]}/oracle"] == pytest.approx(3.327823)


def test_special_characters_in_names_are_logged(store, tracker, tmp_path):
    sweep = {"id": "' or 1", "point": {"+a(1)": "=" * 7000}}
    assert tracker.log(write_hostile_run(tmp_path, sweep=sweep).folder) is None
    assert {run["system"] for run in read_entries(store, HOSTILE_NAMES[0], "system")} >= set(
        HOSTILE_NAMES[:3]
    )
    assert "<" not in read_entries(store, HOSTILE_NAMES[0], "run")[0]["mlflow.note.content"]


def test_an_invalid_directory_does_not_stop_the_tracker(tracker, tmp_path):
    assert "not a finished run" in tracker.log(tmp_path)
    assert tracker.log(write_fake_run(tmp_path, experiment="recovered").folder) is None


def test_a_server_that_is_down_gives_the_command_for_later(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with Tracker(f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}") as tracker:
            message = tracker.log(write_fake_run(tmp_path / "a run").folder)
    assert "cannot be reached" in message
    assert message.endswith(f"conebench log '{tmp_path / 'a run'}'")
    assert "secret" not in message


def test_a_server_that_never_responds_times_out(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        Tracker(f"http://127.0.0.1:{silent.getsockname()[1]}", idle_timeout=1) as tracker,
    ):
        assert "no progress for 1 s" in tracker.log(write_fake_run(tmp_path).folder)
        assert "no progress for 1 s" in tracker.log(tmp_path)


def test_http_429_and_503_are_retried_and_a_long_error_ends_on_a_whole_word(tmp_path):
    statuses = [429, 429, 503]

    class TrackingHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps({"error_code": "PERMISSION_DENIED", "message": "unauthorized " * 200}).encode()
            self.send_response(statuses.pop(0) if statuses else 403)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), TrackingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with Tracker(f"http://127.0.0.1:{server.server_port}") as tracker:
            message = tracker.log(write_fake_run(tmp_path, MODELS).folder)
        server.shutdown()
    assert not statuses
    assert "unauthorized unauthorized [...]. The results are saved" in message


def execute_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def test_the_default_store_is_backed_up_and_upgraded_however_long_that_takes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    path = get_default_database_path()
    path.parent.mkdir(parents=True)
    # MLflow's first schema, with the first migration applied.
    models_path = distribution("mlflow").locate_file("mlflow/store/tracking/dbmodels/initial_models.py")
    engine = sqlalchemy.create_engine(f"sqlite:///{path}", poolclass=sqlalchemy.NullPool)
    runpy.run_path(str(models_path))["Base"].metadata.create_all(engine)
    execute_sql(path, "alter table metrics add column step bigint not null default 0")
    execute_sql(path, "create table alembic_version as select '451aebb31d03' as version_num")
    execute_sql(path, "insert into experiments values (7, 'earlier', '', 'active')")
    with Tracker(idle_timeout=4) as tracker:  # Importing MLflow and migrating take longer than that.
        assert tracker.log(write_fake_run(tmp_path / "run", MODELS, experiment="upgraded").folder) is None
    assert len(read_entries(path, "upgraded", "run")) == 1
    assert execute_sql(path, "select name from experiments where experiment_id = 7") == [("earlier",)]
    assert execute_sql(f"{path}.451aebb31d03.backup", "select name from experiments") == [("earlier",)]


@pytest.mark.parametrize(
    ("revision", "expected"),
    [("451aebb31d03", "older than .* run `mlflow db upgrade 'sqlite:.*mlflow.db'`"), ("f00", "newer than")],
)
def test_a_users_store_with_another_schema_is_not_changed(store, tracker, tmp_path, revision, expected):
    ((current_revision,),) = execute_sql(store, "select version_num from alembic_version")
    execute_sql(store, f"update alembic_version set version_num = '{revision}'")
    try:
        content = store.read_bytes()
        assert re.search(expected, tracker.log(write_fake_run(tmp_path, MODELS).folder))
        assert store.read_bytes() == content
    finally:
        execute_sql(store, f"update alembic_version set version_num = '{current_revision}'")


def test_a_repeat_imports_no_mlflow_and_starts_no_process(store):
    script = """
import sys
events = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and events.append(event))
from conebench.tracking.tracker import Tracker
with Tracker(sys.argv[1]) as tracker:
    assert [tracker.log(directory) for directory in sys.argv[2:]] == [None, None]
assert not events and "mlflow" not in sys.modules
"""
    sweep_directory = store.parents[1]
    command = [sys.executable, "-c", script, f"sqlite:///{store}", sweep_directory / "20", sweep_directory]
    assert subprocess.run(command).returncode == 0


def test_a_repeat_is_logged_again_if_its_entry_was_deleted_or_moved(store, tracker, tmp_path):
    directory = write_fake_run(tmp_path / "run", MODELS, experiment="repeated").folder
    earlier_store = shutil.copy(store, tmp_path)
    assert tracker.log(directory) is None
    (entry,) = read_entries(store, "repeated", "run")
    assert find_logged_run_id(store, directory, None) == entry["id"]
    assert find_logged_run_id(Path(earlier_store), directory, None) is None
    assert find_logged_run_id(store, directory, "another") is None
    for statement in (
        f"update runs set lifecycle_stage = 'deleted' where run_uuid = '{entry['id']}'",
        "update experiments set name = 'renamed' where name = 'repeated'",
    ):
        execute_sql(store, statement)
        assert tracker.log(directory) is None
        assert len(read_entries(store, "repeated", "run")) == 1
    execute_sql(store, "update experiments set lifecycle_stage = 'deleted' where name = 'repeated'")
    assert find_logged_run_id(store, directory, None) is None


def test_a_sweep_with_a_deleted_point_does_not_count_as_logged(store, tmp_path):
    copy = Path(shutil.copy(store, tmp_path))
    assert find_logged_run_id(copy, store.parents[1], None) == read_entries(copy, "swept", "sweep")[0]["id"]
    execute_sql(copy, "update runs set lifecycle_stage = 'deleted' where name = 'nmf.rank=20'")
    assert find_logged_run_id(copy, store.parents[1], None) is None


def wait_for_exit(processes):
    _, alive = psutil.wait_procs(processes, timeout=0)
    for _ in range(600):
        with contextlib.suppress(psutil.NoSuchProcess):
            if all(process.status() == psutil.STATUS_ZOMBIE for process in alive):
                return True
        _, alive = psutil.wait_procs(alive, timeout=0.1)
    return False


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_the_tracker_exits_with_its_caller(tmp_path, signal_number):
    script = f"""
import signal, time
import psutil
from conebench.tracking.tracker import Tracker
signal.signal(signal.SIGINT, signal.default_int_handler)
with Tracker("sqlite:///{tmp_path}/mlflow.db") as tracker:
    tracker.start()
    while not psutil.Process().children():
        time.sleep(0.01)
    print(flush=True)
    for _ in range(600):  # One long sleep would miss a signal that came just before it.
        time.sleep(0.1)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as caller:
        caller.stdout.readline()
        children = psutil.Process(caller.pid).children(recursive=True)
        caller.send_signal(signal_number)
    assert len(children) == 1
    assert wait_for_exit(children)


def open_dashboard_page(address, experiment):
    """A new browser navigates from the list of experiments, not from the printed address."""
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1900, "height": 900})
        page.set_default_timeout(90_000)
        page.goto(f"{address}/#/experiments")
        page.get_by_role("link", name="swept", exact=True).click()
        page.get_by_role("link", name="sweep of nmf.rank").click()
        page.get_by_text("Model metrics").click()
        page.get_by_text("gain_by_setting/pesq_raw").wait_for()
        page.goto("about:blank")
        page.goto(f"{address}/#/experiments/{experiment}/runs?viewStateShareKey=conebench")
        for heading in ("leader", "Duration"):
            page.get_by_role("columnheader").filter(has_text=heading).first.wait_for()


def test_ui_serves_the_store_on_loopback_and_accepts_runs(store, tmp_path):
    copy = shutil.copy(store, tmp_path)
    with subprocess.Popen(
        [*CONEBENCH, "ui", f"--uri=sqlite:///{copy}", "--port=0"], stdout=subprocess.PIPE
    ) as ui_process:
        try:
            address, page = ui_process.stdout.readline().decode().split()[-1].split("/#")
            descendants = psutil.Process(ui_process.pid).children(recursive=True)
            listening_addresses = {
                connection.laddr.ip for process in descendants for connection in process.net_connections()
            }
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(
                f"{address}/api/2.0/mlflow/experiments/get?experiment_id={page.split('/')[2]}"
            ) as response:
                tags = {tag["key"] for tag in json.load(response)["experiment"]["tags"]}
            open_dashboard_page(address, page.split("/")[2])
            status = main(
                ["log", str(write_fake_run(tmp_path / "run", experiment="remote").folder), "--uri", address]
            )
        finally:
            ui_process.terminate()
    assert listening_addresses == {"127.0.0.1"}
    assert "mlflow.sharedViewState.conebench" in tags
    assert (status, ui_process.returncode) == (0, 0)
    assert len(read_entries(copy, "remote", "system")) == len(UNSEEN_NOISE)
    assert wait_for_exit(descendants)


def test_ui_errors_name_their_cause(store, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        assert main(["ui", f"--uri=sqlite:///{store}", f"--port={occupied.getsockname()[1]}"]) == 2
    assert main(["ui", f"--uri=sqlite:///{tmp_path}/absent.db"]) == 2
    assert main(["ui", "--uri=http://localhost:1"]) == 2
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("is in use", "Nothing has been logged", "not an SQLite store"))


def test_each_system_has_its_gaps(store, tracker, tmp_path):
    run = build_pilot_run(tmp_path, experiment="gaps", lose="system == 'mmse' and speaker == 's00'")
    write_views(run)
    assert tracker.log(tmp_path) is None
    (parent,), (mmse, net) = (read_entries(store, "gaps", level) for level in ("run", "system"))
    noise = run.gaps().iloc[1]
    assert [net[f"gap_noise{suffix}/pesq_raw"] for suffix in ("", "_low", "_reliable")] == [
        noise.gap,
        noise.low,
        1,
    ]
    assert net["gain/pesq_raw"] == pytest.approx(run.gaps().unseen[2])
    assert net["gap_rho/pesq_raw/distance"] == run.gap_correlations().rho[0]
    assert (mmse["gap_both/pesq_raw"], mmse["missing/pesq_raw"]) == (0, 90)
    assert len(list(store.parent.glob(f"artifacts/gaps/{parent['id']}/artifacts/gap*.csv"))) == 4
