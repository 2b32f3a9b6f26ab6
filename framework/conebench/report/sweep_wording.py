"""A sweep's findings and tables. A `row` is a row of sweep_best.csv or sweep_settings.csv."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from conebench.report.caveats import list_caveats
from conebench.report.notes import MAX_SHORT_LIST_COUNT
from conebench.report.rounding import (
    build_interval_cell,
    build_number_cell,
    format_interval,
    format_with_unit,
    round_score,
)
from conebench.report.run import Sweep
from conebench.report.table_model import MISSING_TEXT, Cell, NumericCell, Table
from conebench.report.wording import CONTROL_NOTE, capitalize_first, describe_claim, describe_quantity
from conebench.results.panel import Panel
from conebench.results.run import format_point_name, get_sweep_point
from conebench.results.sweeps import SEED_KEY
from conebench.text import format_count, format_list

TERMS = {
    "setting": "One combination of the swept values. Its seeds are averaged, and never chosen among.",
    "behind the best": "A setting's difference from the best one, trial by trial, on the same audio.",
    "cross-validated": "What to expect after tuning. Each speaker, or with few speakers each utterance, "
    "is scored with the setting that is best on all the others. Luck flatters the best one's own mean.",
}
_GAIN_DECIMAL_COUNT = 9
"""A mean gain that rounds to zero at this precision is floating-point error."""


def get_any_panel(sweep: Sweep, metric: str) -> Panel:
    """Return the panel of any point that has `metric`, for the metric's unit and direction."""
    return next(run for run in sweep.runs if metric in run.metrics).get_panel(metric)


def describe_sweep_size(sweep: Sweep) -> str:
    swept_keys = list(dict.fromkeys(key for run in sweep.runs for key in get_sweep_point(run)))
    text = format_count(len(sweep.runs), "point")
    if swept_keys:
        text += f" over {format_list(swept_keys, MAX_SHORT_LIST_COUNT)}"
    if SEED_KEY in swept_keys:
        text += f", averaged over {format_count(len(sweep.points.settings[0].runs), 'seed')}"
    return text


def list_best_settings(sweep: Sweep, metric: str | None = None) -> list[dict[str, Any]]:
    """List the row of each competing system's best setting, from the best system."""
    return [
        row for row in _sort_best_settings(sweep, metric or sweep.points.metrics[0]) if not row["control"]
    ]


def describe_lack_of_gain(sweep: Sweep, metric: str) -> str:
    """Return a sentence unless a competing system is reliably ahead of the noisy signal at some setting."""
    rows = sweep.points.build_settings_table(metric).dropna(subset="mean")
    competing_rows = rows[~rows.control.astype(bool)]
    if get_any_panel(sweep, metric).quantity != "gain" or competing_rows.empty:
        return ""
    if (competing_rows.against_noisy == "ahead").any():
        return ""
    if round(competing_rows["mean"].max(), _GAIN_DECIMAL_COUNT) <= 0:
        text = f"No setting beats the noisy signal in {metric}"
    elif competing_rows.against_noisy.isna().all():
        text = f"The trials are too few to tell whether any setting beats the noisy signal in {metric}"
    else:
        text = f"No setting reliably beats the noisy signal in {metric}"
    return f"{text}, controls and ceilings aside" if len(competing_rows) < len(rows) else text


def describe_failures(sweep: Sweep, metric: str) -> str:
    """State the failed trials and failed points that affect the means of `metric`. "" if there are none."""
    rows, sentences = sweep.points.build_settings_table(metric), []
    if failures := [
        f"{row.system} at {row.setting} ({row.failed:,})" for row in rows.itertuples() if row.failed
    ]:
        sentences.append(f"Failed trials count against the system: {format_list(failures, max_count=10)}.")
    if sweep.failures:
        point_count = format_count(len(sweep.failures), "failed point")
        sentences.append(f"The means exclude {point_count}: {format_list(list(sweep.failures))}.")
    return " ".join(sentences)


def list_sweep_findings(sweep: Sweep, metric: str) -> list[str]:
    panel, lack_of_gain = get_any_panel(sweep, metric), describe_lack_of_gain(sweep, metric)
    sentences = [lack_of_gain] if lack_of_gain else []
    if rows := list_best_settings(sweep, metric):
        sentences += _describe_best_setting(sweep, rows[0], lacks_gain=bool(lack_of_gain))
    elif len(sweep.points.settings) > 1:
        sentences.append(
            "No real system was scored at two settings on the same trials, so none is called the best"
        )
    else:
        sentences.append(
            f"There is one setting, so the table gives each system's mean {panel.quantity} over the seeds"
        )
    return sentences


def _describe_best_setting(sweep: Sweep, row: dict[str, Any], *, lacks_gain: bool) -> list[str]:
    panel = get_any_panel(sweep, row["metric"])
    is_gain, has_interval = panel.quantity == "gain", math.isfinite(row["cv_low"])
    predicate = "has the highest mean gain" if lacks_gain else f"does best in {panel.metric}"
    best_mean = format_with_unit(panel, row["mean"], signed=is_gain)
    text = f"{row['system']} {predicate}, at {row['best']}: {best_mean}"
    if row["among"]:
        text = f"With {row['among']}, {text}"
    if is_gain and not lacks_gain and row["against_noisy"] != "ahead":
        text += ", which is not reliably ahead of the noisy signal"
    sentences = [text]
    if has_interval:
        ties = _list_tied_settings(sweep, row)
        outcome = f"ties with {format_list(ties)}" if ties else "is reliably ahead of its other settings"
        sentences.append(f"For {describe_claim(panel.claims[0])}, that {outcome}")
    if math.isfinite(row["cv_mean"]):
        mean = format_with_unit(panel, row["cv_mean"], signed=is_gain)
        interval = (
            f" (95% interval {format_interval(panel, row['cv_low'], row['cv_high'])})" if has_interval else ""
        )
        sentences.append(f"Cross-validated over {row['cv_over']}, expect {mean}{interval}")
    return sentences


def build_best_table(sweep: Sweep, metric: str, max_row_count: int | None = None) -> Table:
    """If a single key is swept, the heading names it, and the cells hold only its values."""
    panel, all_rows = get_any_panel(sweep, metric), _sort_best_settings(sweep, metric)
    rows = all_rows[:max_row_count]
    swept_keys = list({key for setting in sweep.points.settings for key in setting.values})
    heading, prefix = (
        (f"best {swept_keys[0]}", f"{swept_keys[0]}=") if len(swept_keys) == 1 else ("best setting", "")
    )
    cells: list[list[Cell]] = []
    for row in rows:
        ties = [name.removeprefix(prefix) for name in _list_tied_settings(sweep, row)]
        ties_text = (
            "all others" if len(ties) == row["settings"] - 1 else format_list(ties, max_count=3) or "none"
        )
        means = [
            build_number_cell(panel, row[key], signed=panel.quantity == "gain") for key in ("mean", "cv_mean")
        ]
        cells.append([_format_system_name(row), row["best"].removeprefix(prefix), ties_text, *means])
    notes = _list_table_notes(sweep, metric, rows)
    if omitted_count := len(all_rows) - len(rows):
        notes.append(f"The report has {format_count(omitted_count, 'more row')}.")
    title = f"Each system's best setting, by {describe_quantity(panel)}"
    header = ["system", heading, "ties with", panel.quantity, "cross-validated"]
    return Table(f"best_{metric}", title, header, cells, tuple(notes), text_columns=(0, 1, 2))


def build_settings_table(sweep: Sweep, metric: str) -> Table:
    panel, frame = get_any_panel(sweep, metric), sweep.points.build_settings_table(metric)
    system_order = list(
        dict.fromkeys([*(row["system"] for row in _sort_best_settings(sweep, metric)), *frame.system])
    )
    rows = sorted(frame.to_dict("records"), key=lambda row: system_order.index(row["system"]))
    header = ["system", "setting", panel.quantity, "95% interval"]
    if has_results := "result" in frame:
        header += ["behind the best", "result"]
    cells = []
    for row in rows:
        mean = build_number_cell(panel, row["mean"], signed=panel.quantity == "gain")
        row_cells: list[Cell] = [
            _format_system_name(row),
            row["setting"],
            replace(mean, is_applicable=bool(row["applicable"]), failed_count=int(row["failed"])),
            build_interval_cell(panel, row["low"], row["high"]),
        ]
        if has_results:
            lead, lead_high = row.get("lead", math.nan), row.get("lead_high", math.nan)
            row_cells.append(
                NumericCell(round_score(panel, -lead), margin=round_score(panel, lead_high - lead))
            )
            row_cells.append(row["result"] if isinstance(row["result"], str) else MISSING_TEXT)
        cells.append(row_cells)
    notes = (
        *_list_table_notes(sweep, metric, rows),
        f"Intervals cover {panel.claims[0].name}. Settings are compared only if they have the same "
        "trials, and then in pairs, which is far more precise. They tie unless p < 0.05 by Holm's method.",
    )
    title = f"{capitalize_first(describe_quantity(panel))} at each setting"
    return Table(f"settings_{metric}", title, header, cells, notes, text_columns=(0, 1))


def _format_system_name(row: dict[str, Any]) -> str:
    return f"{row['system']} *" if row["control"] else str(row["system"])


def _list_tied_settings(sweep: Sweep, best_row: dict[str, Any]) -> list[str]:
    """List the settings that tie with the best setting of `best_row`, in its family."""
    rows = sweep.points.build_settings_table(best_row["metric"])
    is_same_family = (rows.system == best_row["system"]) & (rows.among == best_row["among"])
    return list(rows.setting[is_same_family & (rows.result == "tie")])


def _list_table_notes(sweep: Sweep, metric: str, rows: list[dict[str, Any]]) -> list[str]:
    notes = [CONTROL_NOTE] if any(row["control"] for row in rows) else []
    if lack_of_gain := describe_lack_of_gain(sweep, metric):
        notes.append(f"{lack_of_gain}.")
    notes += _list_point_caveats(sweep, metric)
    if failures := describe_failures(sweep, metric):
        notes.append(failures)
    return notes


def _list_point_caveats(sweep: Sweep, metric: str) -> list[str]:
    """List each caveat once, with the names of the points that have it unless all do."""
    runs = [run for run in sweep.runs if metric in run.metrics]
    points_by_caveat = defaultdict(list)
    for run in runs:
        for caveat in list_caveats(run, [metric]):
            points_by_caveat[caveat].append(format_point_name(run))
    return [
        caveat if len(names) == len(runs) else f"At {format_list(names, max_count=3)}: {caveat}"
        for caveat, names in points_by_caveat.items()
    ]


def _sort_best_settings(sweep: Sweep, metric: str) -> list[dict[str, Any]]:
    """Return the row of each system's best setting, from the best system."""
    panel = get_any_panel(sweep, metric)
    is_lower_better = panel.quantity != "gain" and panel.sign < 0
    frame = sweep.points.build_best_table(metric).sort_values("mean", ascending=is_lower_better)
    return list(frame.astype(dict.fromkeys(["cv_mean", "cv_low", "cv_high"], float)).to_dict("records"))
