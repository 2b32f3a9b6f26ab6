"""The figures that every run has: the ranking, and the means by each label."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from conebench.report.drawing import (
    BLUE,
    GREY,
    Chart,
    add_legend,
    assign_styles,
    create_figure,
    format_label,
    plot_level_means,
)
from conebench.report.wording import (
    describe_quantity,
    describe_score_handling,
    format_label_name,
    format_level,
    get_split_name,
)
from conebench.results.panel import Panel
from conebench.results.run import Record

_MAX_LEVEL_TICK_COUNT = 8
"""With more levels than this, a tick at each would overlap, so the axis gets round ticks."""


def plot_ranking(run: Record, panel: Panel) -> Chart:
    ranking = panel.ranking
    rows, is_control = np.arange(len(ranking)), ~ranking.index.isin(run.competing_systems)
    figure = create_figure(0.8 + 0.24 * len(ranking))
    axes = figure.subplots()
    if panel.quantity == "gain":
        axes.axvline(0, color="black", linewidth=0.7)
    if ranking.low.notna().any():
        axes.hlines(
            rows, ranking.low, ranking.high, colors=list(np.where(is_control, GREY, BLUE)), linewidth=1.8
        )
    axes.plot(ranking["mean"][~is_control], rows[~is_control], "o", color=BLUE)
    axes.plot(ranking["mean"][is_control], rows[is_control], "o", color=GREY, markerfacecolor="white")
    axes.set(xlabel=format_label(describe_quantity(panel), 36), ylim=(len(ranking) - 0.4, -0.6))
    axes.set_yticks(rows, [format_label(system, 22) for system in ranking.index])
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines.left.set_visible(False)
    axes.grid(axis="y")
    sentences = [f"Mean {panel.quantity}, with 95% intervals for {panel.claims[0].name}."]
    if is_control.any():
        sentences.append("Hollow marks are controls and ceilings.")
    sentences.append("Systems whose intervals overlap can still differ: the paired differences decide.")
    return Chart("ranking", " ".join(sentences + describe_score_handling(panel)), figure)


def plot_by_label(run: Record, panel: Panel, label: str) -> Chart:
    """Plot curves along a numeric `label`. The levels of any other label are rows, sorted by their mean."""
    means = panel.average_by(label)[panel.ranking.index]
    label_name, is_gain = format_label_name(label), panel.quantity == "gain"
    styles = assign_styles(list(run.metadata.systems), run.competing_systems)
    if pd.api.types.is_float_dtype(means.index):
        figure = create_figure(2.8)
        axes = figure.subplots()
        handles = _plot_curves(axes, means, label, styles)
        unit = " (dB)" if label == "snr_db" else ""
        axes.set(xlabel=format_label(label_name) + unit, ylabel=format_label(describe_quantity(panel), 36))
        axes.grid(axis="y")
        if is_gain:
            axes.axhline(0, color="black", linewidth=0.7)
        add_legend(figure, handles, list(means))
    else:
        means = means.iloc[np.argsort(means.mean(axis=1).to_numpy(), kind="stable")]
        means = means.set_axis([format_level(label, level) for level in means.index])
        figure = plot_level_means(
            means,
            styles,
            level_label=label_name,
            value_label=describe_quantity(panel),
            draw_zero_line=is_gain,
        )
    return Chart(
        get_split_name(run, label), f"Mean {panel.quantity} in {panel.metric} by {label_name}.", figure
    )


def _plot_curves(
    axes: Axes, means: pd.DataFrame, label: str, line_styles: dict[str, dict[str, Any]]
) -> list[Any]:
    """Plot levels x systems and return the lines. A non-finite level is a separate point with a tick."""
    levels = means.index.to_numpy(float)
    is_finite = np.isfinite(levels)
    ticks = levels[is_finite]
    low, high = (ticks.min(), ticks.max()) if len(ticks) else (0.0, 0.0)
    if len(ticks) > _MAX_LEVEL_TICK_COUNT:
        ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
        ticks = ticks[(ticks >= low) & (ticks <= high)]
    spacing, positions = (high - low) / 4 or 1.0, levels.copy()
    positions[np.isneginf(levels)] = low - spacing
    is_trailing = np.isposinf(levels) | np.isnan(levels)
    positions[is_trailing] = high + spacing * np.arange(1, is_trailing.sum() + 1)
    lines = []
    for system in means:
        values = means[system].to_numpy(float)
        style: dict[str, Any] = line_styles[system] | {"markersize": 5, "linewidth": 1.3}
        lines += axes.plot(positions[is_finite], values[is_finite], **style)
        style["linestyle"] = "none"
        axes.plot(positions[~is_finite], values[~is_finite], **style)
    names = [format_level(label, level, with_unit=False) for level in levels[~is_finite]]
    axes.set_xticks([*ticks, *positions[~is_finite]], [*(f"{tick:zg}" for tick in ticks), *names])
    return lines
