"""The public `Run` and `Sweep`: a record and its statistics, with the finding and the figures."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from conebench.errors import ConebenchError
from conebench.report.finding import format_finding
from conebench.results.migration import read_sweep_index
from conebench.results.run import Record
from conebench.results.sweeps import SweepComparison
from conebench.results.writer import RECORD_FILES

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run(Record):
    def finding(self, metric: str | None = None) -> str:
        """State what the statistics of `metric` support. The default is the headline metric."""
        return format_finding(self, self.get_panel(metric))

    def figures(self, metric: str | None = None) -> "dict[str, Figure]":
        """Plot the report's figures for `metric`, keyed by name."""
        from conebench.report.views import plot_charts

        return {chart.name: chart.figure for chart in plot_charts(self, self.get_panel(metric))}


@dataclass(frozen=True)
class Sweep:
    folder: Path
    runs: list[Run] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """The error message of each point that failed, by the name of the point."""
    id: str = ""

    @cached_property
    def points(self) -> SweepComparison:
        return SweepComparison(self.runs)

    def settings(self) -> pd.DataFrame:
        """Each system at each setting, and its paired lead over its best, as in sweep_settings.csv."""
        return self.points.build_settings_table()

    def best(self) -> pd.DataFrame:
        """Each system's best setting, its ties and its cross-validated gain, as in sweep_best.csv."""
        return self.points.build_best_table()


def load_sweep(folder: str | Path) -> Sweep:
    """Read the directory that `conebench run -m` wrote."""
    directory = Path(folder).expanduser()
    if not is_sweep(directory):
        raise ConebenchError(f"{directory} is not a sweep's folder: it has no sweep.csv.")
    index = read_sweep_index(directory)
    return Sweep(directory, [load_run(path) for path in index.run_directories], index.failures, index.id)


def is_sweep(directory: str | Path) -> bool:
    return any(
        (Path(directory).expanduser() / f"sweep.{extension}").is_file() for extension in ("json", "csv")
    )


def load_run(folder: str | Path) -> Run:
    """Read the directory that `conebench run` wrote."""
    return Run.load(folder)


def load_completed_run(directory: Path) -> Run | None:
    """Load the run in a locked `directory`. None if a file is missing, or if a failed score needs a retry."""
    if not all((directory / name).is_file() for name in (*RECORD_FILES, "report.html")):
        return None
    run = load_run(directory)
    return run if run.scores["error"].isna().all() else None
