"""conebench log: log finished runs to MLflow."""

import argparse
import contextlib

from rich.console import Console

from conebench.report.console import print_text
from conebench.text import redact_passwords
from conebench.tracking.tracker import Tracker


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="conebench log",
        description="Log finished runs to MLflow. A run that is already logged is skipped.",
    )
    parser.add_argument("runs", metavar="RUN", nargs="+", help="the directories of runs or sweeps")
    parser.add_argument(
        "--uri", help="default: each run's mlflow.uri, MLFLOW_TRACKING_URI, or the embedded store"
    )
    parser.add_argument(
        "--experiment", help="default: each run's mlflow.experiment, or MLFLOW_EXPERIMENT_NAME"
    )
    args = parser.parse_args(argv)

    from conebench.report.run import is_sweep, load_run, load_sweep

    runs = {
        directory: load_sweep(directory).runs[0] if is_sweep(directory) else load_run(directory)
        for directory in args.runs
    }
    settings = {directory: run.config.get("mlflow") or {} for directory, run in runs.items()}
    uris = {
        directory: args.uri or mlflow_settings.get("uri") for directory, mlflow_settings in settings.items()
    }
    status = 0
    with contextlib.ExitStack() as stack:
        trackers = {uri: stack.enter_context(Tracker(uri)) for uri in set(uris.values())}
        for directory, uri in uris.items():
            if error_message := trackers[uri].log(
                directory, args.experiment or settings[directory].get("experiment")
            ):
                print_text(Console(stderr=True), error_message, wrap=False)
                status = 2
            else:
                print_text(Console(), redact_passwords(f"{directory} is in {trackers[uri].uri}"), wrap=False)
    return status
