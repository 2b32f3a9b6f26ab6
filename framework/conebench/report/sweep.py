"""Write a sweep's files, figure and report, and print its results."""

import itertools
import json
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from rich.console import Console

from conebench.errors import ConebenchError, format_suggestion
from conebench.report import drawing, glossary, sweep_wording, wording
from conebench.report.caveats import add_caveat_column
from conebench.report.console import print_table, print_text
from conebench.report.page import render_page
from conebench.report.run import Sweep
from conebench.report.tables import MAX_SUMMARY_SYSTEM_COUNT
from conebench.results.files import encode_csv, write_files
from conebench.results.run import format_point_name, get_sweep_point
from conebench.results.sweeps import find_numeric_key

FIGURE_CAPTION = (
    "Each system's mean at each setting. Where settings share their trials, a whisker is the paired 95% "
    "interval of the difference from that system's best. A star marks a control or a ceiling."
)
# More tick labels than these overlap.
_MAX_HORIZONTAL_TICK_COUNT = 6
_MAX_VERTICAL_TICK_COUNT = 20


def build_sweep_summary(sweep: Sweep) -> pd.DataFrame:
    """Concatenate the runs' summaries, after a column for the run directory and one for each swept key."""
    frames = []
    for run in sweep.runs:
        summary = add_caveat_column(run.summary(), run)
        summary["control"] = summary.system.isin(sweep.points.get_controls(run))
        settings: dict[str, object] = {"run": run.folder.name}
        for key, value in get_sweep_point(run).items():
            column = f"{key} (setting)" if key in summary else key
            settings[column] = value if np.isscalar(value) else str(value)
        frames.append(pd.DataFrame(settings, index=summary.index).join(summary))
    return pd.concat(frames, ignore_index=True)


def write_sweep(sweep: Sweep) -> list[Path]:
    """Write the sweep's files. Rename those of a different, earlier sweep, and return their new paths."""
    if not sweep.runs:
        return []
    figure = plot_sweep(sweep)
    manifest = {"id": sweep.id, "runs": [run.folder.name for run in sweep.runs], "failures": sweep.failures}
    preserved_files = {
        "sweep.csv": encode_csv(build_sweep_summary(sweep)),
        "sweep.json": json.dumps(manifest, indent=1).encode(),
        "sweep.pdf": drawing.render_figure(figure, "pdf"),
        "sweep.png": drawing.render_figure(figure, "png"),
    }
    renames = _find_backup_paths(sweep.folder, preserved_files)
    overwritten_files = {
        "sweep_settings.csv": encode_csv(sweep.settings()),
        "sweep_best.csv": encode_csv(sweep.best()),
        "report.html": _render_report(sweep, figure).encode(errors="replace"),
    }
    write_files(sweep.folder, preserved_files | overwritten_files, renames)
    return list(renames.values())


def _find_backup_paths(directory: Path, new_files: dict[str, bytes]) -> dict[Path, Path]:
    """If any existing file differs from `new_files`, map each existing one to an unused sweep-N name."""
    existing_paths = [directory / name for name in new_files if (directory / name).exists()]
    if all(path.read_bytes() == new_files[path.name] for path in existing_paths):
        return {}
    number = next(number for number in itertools.count(1) if not any(directory.glob(f"sweep-{number}.*")))
    return {path: path.with_stem(f"sweep-{number}") for path in existing_paths}


def print_sweep(sweep: Sweep, console: Console, metric: str | None = None, *, full: bool = False) -> None:
    """Print a one-screen summary or, with `full`, every system at every setting."""
    if sweep.runs:
        metric = metric or sweep.points.metrics[0]
        if metric not in sweep.points.metrics:
            raise ConebenchError(
                f"The sweep has no metric {metric}. {format_suggestion(metric, sweep.points.metrics)}"
            )
        console.print()
        print_text(
            console,
            f"{sweep.runs[0].metadata.experiment}, {sweep_wording.describe_sweep_size(sweep)}",
            "bold",
        )
        best_table = sweep_wording.build_best_table(sweep, metric, None if full else MAX_SUMMARY_SYSTEM_COUNT)
        if full or not best_table.cells:
            print_table(sweep_wording.build_settings_table(sweep, metric), console)
        print_table(best_table, console)
        console.print()
        print_text(console, ". ".join(sweep_wording.list_sweep_findings(sweep, metric)) + ".", "bold")
    for point_name, reason in sweep.failures.items():
        print_text(console, f"{point_name} failed: {' '.join(reason.split())}", "red")


def plot_sweep(sweep: Sweep) -> Figure:
    """Plot the headline metric at each setting."""
    settings, metric = sweep.points.settings, sweep.points.metrics[0]
    means = sweep.points.build_settings_table(metric)
    if "lead" in means:
        margin = (means.lead_high - means.lead).mask(means.result == "best", 0)
        means = means.assign(
            low=(means["mean"] - margin).fillna(means.low), high=(means["mean"] + margin).fillna(means.high)
        )
    systems, competing_systems = list(means.system.unique()), list(means.system[~means.control.astype(bool)])
    styles = drawing.assign_styles(systems, competing_systems)
    swept_keys = list(dict.fromkeys(key for setting in settings for key in setting.values))
    numeric_key = find_numeric_key(settings)
    positions = pd.Series(
        numeric_key[1] if numeric_key else range(len(settings)), [setting.name for setting in settings], float
    ).sort_values()
    with matplotlib.rc_context(drawing.RC_PARAMS):
        figure = drawing.create_figure(3.0 if numeric_key else 4.0)
        axes, handles = figure.subplots(), []
        for system in systems:
            system_means = means[means.system == system].set_index("setting").reindex(positions.index)
            # Adjacent settings are joined by a line only along a single numeric key.
            style = styles[system] if numeric_key else styles[system] | {"linestyle": "none"}
            handles.append(drawing.plot_intervals(axes, positions, system_means, **style))
        if numeric_key:
            drawing.set_x_scale(axes, positions.min(), positions.max())
        if not numeric_key or len(positions) <= _MAX_HORIZONTAL_TICK_COUNT:
            labels = {
                setting.name: drawing.format_label(" / ".join(map(str, setting.values.values())) or "all", 22)
                for setting in settings
            }
            ticks = positions[:: 1 + len(positions) // _MAX_VERTICAL_TICK_COUNT]
            axes.set_xticks(ticks, [labels[name] for name in ticks.index], rotation=0 if numeric_key else 90)
        quantity = wording.describe_quantity(sweep_wording.get_any_panel(sweep, metric))
        axes.set(
            xlabel=drawing.format_label(" / ".join(swept_keys), 44), ylabel=drawing.format_label(quantity, 36)
        )
        axes.grid(axis="y")
        names = [system if system in competing_systems else f"{system} *" for system in systems]
        drawing.add_legend(figure, handles, names)
    return figure


def _render_report(sweep: Sweep, figure: Figure) -> str:
    first_run, metrics = sweep.runs[0], sweep.points.metrics
    system_descriptions: dict[str, str] = {}
    metric_descriptions: dict[str, str] = {}
    for run in sweep.runs:
        if run.metadata.systems.keys() - system_descriptions:
            system_descriptions |= glossary.describe_systems(run)
        metric_descriptions |= glossary.describe_metrics(run)
    tables_by_metric = {}
    for metric in metrics:
        tables = (
            sweep_wording.build_best_table(sweep, metric),
            sweep_wording.build_settings_table(sweep, metric),
        )
        tables_by_metric[metric] = [table for table in tables if table.cells]
    return render_page(
        "sweep.html",
        [drawing.Chart("sweep", FIGURE_CAPTION, figure)],
        title=f"Sweep: {first_run.metadata.experiment}",
        subtitle=f"{sweep_wording.describe_sweep_size(sweep)}, "
        f"tested on {glossary.describe_test_data(first_run)}. "
        f"The first point has {wording.describe_run_size(first_run)}.",
        metrics=metrics,
        findings={metric: sweep_wording.list_sweep_findings(sweep, metric) for metric in metrics},
        is_synthetic=first_run.metadata.synthetic,
        wording=wording,
        failures=sweep.failures,
        tables_by_metric=tables_by_metric,
        glossary={
            "Systems": system_descriptions,
            "Metrics": metric_descriptions,
            "Terms": sweep_wording.TERMS | glossary.describe_terms(first_run),
        },
        run_directories={format_point_name(run): run.folder.name for run in sweep.runs},
    )
