"""The views step: the summary, figures and report of a run, and its copy in MLflow."""

from pathlib import Path
from typing import TYPE_CHECKING

from conebench.api.run_directory import RunDirectory
from conebench.api.session import Session
from conebench.config.schema import Config

if TYPE_CHECKING:
    from conebench.report.run import Run


def start_tracker(directory: RunDirectory, session: Session) -> None:
    """Import MLflow in the background, on a core that writing the record and the views leaves idle."""
    if tracker := session.get_tracker(directory.options.config):
        tracker.start()


def publish_views(run: "Run", directory: RunDirectory, session: Session) -> None:
    from conebench.report.views import write_views  # Loads matplotlib.

    write_views(run)
    log_to_mlflow(directory.path, directory.options.config, session)


def reuse_previous_run(directory: RunDirectory, session: Session) -> "Run":
    """Return the run that `directory` holds. Its files stay unchanged, but MLflow may not have it yet."""
    assert directory.previous_run is not None
    session.print_message(f"{directory.path} already holds this run, finished.")
    log_to_mlflow(directory.path, directory.options.config, session)
    return directory.previous_run


def log_to_mlflow(path: Path, config: Config, session: Session) -> None:
    """Log the run or sweep at `path`. A failure is only printed, since the results are already saved."""
    if (tracker := session.get_tracker(config)) and (message := tracker.log(path, config.mlflow.experiment)):
        session.print_message(message, "yellow")
