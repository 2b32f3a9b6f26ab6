"""The tables, findings and figures of the generalisation gap.

Each public function returns an empty result for a run without gaps. The plotting functions import matplotlib
themselves, so that printing a table does not.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from conebench.provenance import RunMetadata
from conebench.report.notes import MAX_LISTED_NAME_COUNT
from conebench.report.rounding import (
    build_interval_cell,
    build_number_cell,
    format_interval,
    format_with_unit,
)
from conebench.report.table_model import MISSING_TEXT, Cell, NumericCell, Table, round_number
from conebench.report.wording import format_metric_name
from conebench.results.gaps import Gaps
from conebench.results.intervals import ALPHA
from conebench.results.panel import Panel
from conebench.results.run import Record
from conebench.text import format_count, format_list

if TYPE_CHECKING:
    from conebench.report.drawing import Chart

_FACTOR_PHRASES = {"speaker": "the speaker", "noise": "the noise", "both": "both"}
_MIN_DISPLAYED_P_VALUE = 0.001


def build_tables(run: Record, panel: Panel, max_noise_count: int | None = None) -> dict[str, Table]:
    """Tabulate the gaps, those of the `max_noise_count` worst noises, and their correlations."""
    if not (gaps := run.gaps_by_metric.get(panel.metric)):
        return {}
    tables = {
        "gaps": _build_gap_table(gaps),
        "gaps_by_noise": _build_noise_table(gaps, max_noise_count),
        "gap_correlations": _build_correlation_table(gaps),
    }
    if not (exclusion := describe_gap_exclusions(run.metadata)):
        return tables
    return {
        name: replace(table, notes=(*table.notes, exclusion), short_notes=(*table.short_notes, exclusion))
        for name, table in tables.items()
    }


def describe_gap_exclusions(metadata: RunMetadata) -> str:
    if not metadata.gaps or not metadata.repeating_noises:
        return ""
    return (
        f"The gaps exclude {format_list(list(metadata.repeating_noises), MAX_LISTED_NAME_COUNT)}, whose test "
        "stretch repeats the training stretch and so has no seen score."
    )


def plot_charts(run: Record, panel: Panel) -> "list[Chart]":
    if not (gaps := run.gaps_by_metric.get(panel.metric)) or gaps.by_noise.empty:
        return []
    charts = [_plot_gaps_by_noise(run, gaps)]
    if not gaps.correlations.empty:
        charts.append(_plot_gap_affinities(run, gaps))
    return charts


def list_findings(run: Record, panel: Panel) -> list[str]:
    """State the gaps of each competing system that is trainable."""
    if not (gaps := run.gaps_by_metric.get(panel.metric)):
        return []
    sentences = []
    for system in run.competing_systems:
        if run.metadata.systems[system].is_trainable:
            is_selected = (gaps.table.system == system) & gaps.table.factor.isin(
                gaps.list_gap_factors(system)
            )
            if is_selected.any():
                sentences.append(_describe_system_gaps(gaps, system, gaps.table[is_selected]))
    return sentences


def _describe_system_gaps(gaps: Gaps, system: str, rows: pd.DataFrame) -> str:
    panel, claim = gaps.panel, rows.claim.iloc[0]
    if gaps.list_failed_folds(system):
        return _describe_failed_fits(gaps, system)
    if rows.p.isna().all():
        return f"The scores of {system} are too few to test its generalisation gaps"
    if not rows.reliable.any():
        return f"{system} has no reliable generalisation gap for {claim}"
    losses = [
        f"{format_with_unit(panel, row.gap, signed=False)} ({format_interval(panel, row.low, row.high)}) "
        f"with {_FACTOR_PHRASES[row.factor]} unseen"
        for row in rows[rows.reliable].itertuples()
    ]
    text = f"For {claim}, {system} reliably loses {format_list(losses)}"
    if other_factors := [_FACTOR_PHRASES[factor] for factor in rows.factor[~rows.reliable]]:
        text += f"; no loss is shown for {' or for '.join(other_factors)}"
    return text


def _describe_failed_fits(gaps: Gaps, system: str) -> str:
    folds = [str(fold) for fold in gaps.list_failed_folds(system)]
    noun = "folds" if len(folds) > 1 else "fold"
    return (
        f"The gaps of {system} are unknown, since it failed most trials in {noun} "
        f"{format_list(folds, MAX_LISTED_NAME_COUNT)}"
    )


def _classify_gap(metadata: RunMetadata, row: Any) -> str:
    if row.gap == 0 and not metadata.systems[row.system].is_trainable:
        return "untrained"
    if row.reliable:
        return "reliable"
    return "not reliable" if math.isfinite(row.p) else MISSING_TEXT


def _build_gap_table(gaps: Gaps) -> Table:
    panel = gaps.panel
    cells: list[list[Cell]] = [
        [
            row.system,
            row.factor,
            *(build_number_cell(panel, gain, signed=True) for gain in (row.seen, row.unseen, row.gap)),
            build_interval_cell(panel, row.low, row.high),
            _classify_gap(panel.metadata, row),
        ]
        for row in gaps.table.itertuples()
    ]
    notes = [
        "A gap is the gain of the fits that saw a trial's speaker and noise, less that of the fit that lacks "
        f"the factor. Intervals cover {gaps.table.claim.iloc[0]}, and like the results have Holm's "
        "correction for a system's three gaps. The gap for both comes from other trials, so its gains "
        "differ."
    ]
    failures = [
        f"{system} ({count:,})"
        for system, count in panel.failed.items()
        if count and not gaps.list_failed_folds(system)
    ]
    if failures:
        notes.append(
            "Failures count as the metric's failure score, and a gap must also hold without them: "
            f"{format_list(failures, MAX_LISTED_NAME_COUNT)}."
        )
    notes += [
        f"{_describe_failed_fits(gaps, system)}."
        for system in panel.raw_scores
        if gaps.list_failed_folds(system)
    ]
    unmeasured_systems = [
        system
        for system in panel.raw_scores
        if len(gaps.list_gap_factors(system)) < len(_FACTOR_PHRASES)
        and system not in panel.inapplicable_systems
    ]
    if unmeasured_systems:
        names = format_list(unmeasured_systems, MAX_LISTED_NAME_COUNT)
        notes.append(f"There is no gap for what a system does not hold out by fold: {names}.")
    return Table(
        f"gaps_{panel.metric}",
        f"Generalisation gaps in {format_metric_name(panel)}",
        ["system", "factor", "seen", "unseen", "gap", "95% interval", "result"],
        cells,
        tuple(notes),
        text_columns=(0, 1),
        short_notes=(
            "The gains of a model that has trained on the trial's speaker or noise, and of one that has not.",
        ),
    )


def _pivot_gaps_by_noise(gaps: Gaps) -> pd.DataFrame:
    """Noises x systems, in descending order of the mean gap."""
    means = gaps.by_noise.pivot(index="noise", columns="system", values="gap")[gaps.by_noise.system.unique()]
    return means.iloc[np.argsort(-means.mean(axis=1).to_numpy(float), kind="stable")]


def _build_noise_table(gaps: Gaps, max_noise_count: int | None) -> Table:
    panel, means = gaps.panel, _pivot_gaps_by_noise(gaps)
    cells: list[list[Cell]] = [
        [noise, *(build_number_cell(panel, gap, signed=True) for gap in row)]
        for noise, *row in means.iloc[:max_noise_count].itertuples()
    ]
    notes = ["The gain lost by not having trained on the noise. Each rests on one fit, so none is tested."]
    if omitted_count := len(means) - len(cells):
        notes.append(f"The report has {format_count(omitted_count, 'more noise')}.")
    title = f"The noises that cost most, by their gap in {format_metric_name(panel)}"
    return Table(f"gaps_by_noise_{panel.metric}", title, ["noise", *means], cells, tuple(notes))


def _build_correlation_table(gaps: Gaps) -> Table:
    cells: list[list[Cell]] = [
        [
            row.system,
            row.measure,
            _build_rho_cell(row.rho),
            _build_p_value_cell(row.p),
            _build_p_value_cell(row.p_holm),
        ]
        for row in gaps.correlations.itertuples()
    ]
    notes = ["Spearman's rho is positive if noises less like the nearest training noise have larger gaps."]
    for system, rows in gaps.correlations.groupby("system", sort=False):
        is_reliable = rows.p_holm < ALPHA
        prediction = "{measures} foresee{s} where {system} breaks"
        masks_by_template = {
            prediction: is_reliable & (rows.rho > 0),
            "{measures} point{s} the wrong way for {system}": is_reliable & (rows.rho < 0),
            f"This run does not show that {prediction}": ~is_reliable & rows.p.notna(),
            f"The noises are too few or too alike to tell whether {prediction}": rows.p.isna(),
        }
        for template, mask in masks_by_template.items():
            if measures := list(rows.measure[mask]):
                names, verb_ending = (
                    format_list(measures, MAX_LISTED_NAME_COUNT),
                    "s" if len(measures) == 1 else "",
                )
                notes.append(template.format(measures=names, s=verb_ending, system=system) + ".")
    title = f"Does a measure foresee the gap in {format_metric_name(gaps.panel)}?"
    header = ["system", "measure", "rho", "p", "p, Holm"]
    return Table(
        f"gap_correlations_{gaps.panel.metric}", title, header, cells, tuple(notes), text_columns=(0, 1)
    )


def _build_rho_cell(rho: float) -> NumericCell:
    return NumericCell(round_number(rho, 2), signed=True)


def _build_p_value_cell(p_value: float) -> NumericCell:
    if p_value < _MIN_DISPLAYED_P_VALUE:
        return NumericCell(round_number(_MIN_DISPLAYED_P_VALUE, 3), prefix="<")
    return NumericCell(round_number(p_value, 3))


def _plot_gaps_by_noise(run: Record, gaps: Gaps) -> "Chart":
    from conebench.report.drawing import Chart, assign_styles, plot_level_means

    figure = plot_level_means(
        _pivot_gaps_by_noise(gaps),
        assign_styles(list(run.metadata.systems), run.competing_systems),
        level_label="held-out noise",
        value_label=f"gap in {format_metric_name(gaps.panel)}",
        draw_zero_line=True,
    )
    return Chart("gaps_by_noise", "The gain lost on each noise by not having trained on it.", figure)


def _plot_gap_affinities(run: Record, gaps: Gaps) -> "Chart":
    """Plot gap against affinity for each system and measure, with the less similar noises on the right."""
    from conebench.report.drawing import Chart, assign_styles, create_figure, format_label

    correlations, affinities = gaps.correlations, run.metadata.affinities or {}
    styles = assign_styles(list(run.metadata.systems), run.competing_systems)
    figure, groups = create_figure(2.0 * len(correlations)), gaps.affinities.groupby(["system", "measure"])
    for index, row in enumerate(correlations.itertuples(), 1):
        axes, points = (
            figure.add_subplot(len(correlations), 1, index),
            groups.get_group((row.system, row.measure)),
        )
        style: dict[str, Any] = styles[row.system] | {"linestyle": "none", "markersize": 4}
        axes.plot(points.affinity, points.gap, **style)
        axes.axhline(0, color="black", linewidth=0.7)
        axes.margins(0.12)
        for point in points.dropna(subset="affinity").head(3).itertuples():
            label = format_label(point.noise, 16)
            axes.annotate(label, (point.affinity, point.gap), (0, 4), textcoords="offset points", ha="center")
        axes.xaxis.set_inverted(affinities[row.measure].higher_is_alike)
        axes.set_title(
            f"{format_label(row.system, 20)}: rho {_build_rho_cell(row.rho)}, p {_build_p_value_cell(row.p)}"
        )
        axes.set(xlabel=f"{format_label(row.measure, 24)} (less alike →)")
        axes.set_ylabel(format_label(f"gap in {gaps.panel.metric}", 24))
    caption = "Each held-out noise's gap against its affinity to the nearest noise that its fit trained on."
    return Chart("gap_affinities", f"{caption} The three costliest are named.", figure)
