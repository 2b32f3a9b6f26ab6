"""The style and helpers that all figures share. They do not use pyplot, so they need no display."""

import io
import math
import warnings
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from conebench.text import escape_control_characters

FIGURE_WIDTH_INCHES = 4.0
"""About one column of a paper. On a phone, the text is then 11 px high."""
MAX_TICK_LABEL_COUNT = 24
"""More labels than this overlap across the width of a figure."""
MAX_ROW_LABEL_COUNT = 48
"""More labelled rows than this make a figure taller than a page."""
MAX_MARKERS_PER_ROW = 6
"""The markers of more systems than this are indistinguishable in one row."""
MAX_LINEAR_AXIS_RATIO = 20
"""If the largest value exceeds this multiple of the smallest, a linear axis crowds the small values."""
_LEGEND_LINE_WIDTH, _LEGEND_HANDLE_WIDTH = 52, 6
"""In characters."""
BLUE, GREY = "#0072b2", "#737b85"
# Okabe and Ito's colours, which colour-blind readers can distinguish, and five more.
COLOURS = [BLUE, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
COLOURS += ["#6a3d9a", "#8c510a", "#999933", "#111111", "#882255"]
MARKERS = "os^Dv<>PXp*h"
LINE_STYLES = ["-", "--", "-.", (0, (4, 1, 1, 1, 1, 1))]
RC_PARAMS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "text.usetex": False,
    # Publishers reject Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.hashsalt": "conebench",
}


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_svg_(self) -> str:
        return render_figure(self, "svg").decode()


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    figure: Figure


def create_figure(height_inches: float) -> Figure:
    return NotebookFigure(figsize=(FIGURE_WIDTH_INCHES, height_inches), layout="constrained")


def format_label(name: object, max_length: int = 32) -> str:
    """Escape `name` so that matplotlib draws it literally, and elide its middle beyond `max_length`."""
    text = "".join(map(_replace_missing_glyph, escape_control_characters(str(name))))
    if len(text) > max_length:
        text = f"{text[: max_length // 2 - 1]}…{text[1 - max_length // 2 :]}"
    return text.replace("$", r"\$")


def _replace_missing_glyph(character: str) -> str:
    """Replace a character that no configured font has by its code point, since all those look identical."""
    if character.isascii():
        return character
    paths = (
        font_manager.findfont(font_manager.FontProperties(family=[family]))
        for family in matplotlib.rcParams["font.family"]
    )
    has_glyph = any(font_manager.get_font(path).get_char_index(ord(character)) for path in paths)
    return character if has_glyph else f"[{ord(character):04X}]"


def assign_styles(systems: list[str], competing_systems: list[str]) -> dict[str, dict[str, Any]]:
    """Give each system its own marker, so that colour is redundant. Controls are grey, hollow and dotted."""
    styles: dict[str, dict[str, Any]] = {}
    for index, system in enumerate(system for system in systems if system in competing_systems):
        styles[system] = {
            "color": COLOURS[index % len(COLOURS)],
            "marker": MARKERS[index % len(MARKERS)],
            "linestyle": LINE_STYLES[(index + index // len(MARKERS)) % len(LINE_STYLES)],
        }
    for index, system in enumerate(system for system in systems if system not in competing_systems):
        marker = MARKERS[index % len(MARKERS)]
        styles[system] = {"color": GREY, "marker": marker, "markerfacecolor": "white", "linestyle": ":"}
    return styles


def add_legend(figure: Figure, handles: list[Any], names: list[str]) -> None:
    """Add a legend below the axes, and increase the height of `figure` to fit it."""
    labels = [format_label(name, 24) for name in names]
    column_count = max(1, _LEGEND_LINE_WIDTH // (_LEGEND_HANDLE_WIDTH + max(map(len, labels), default=0)))
    figure.set_figheight(figure.get_figheight() + 0.19 * math.ceil(len(labels) / column_count))
    figure.legend(
        handles, labels, loc="outside lower center", ncols=column_count, columnspacing=1, handletextpad=0.4
    )


def set_x_tick_labels(axes: Axes, names: list[str]) -> None:
    axes.set_xticks(range(len(names)), [format_label(name, 14) for name in names], rotation=90)


def set_x_scale(axes: Axes, min_value: float, max_value: float) -> None:
    """Use a logarithmic x axis if the values are positive and span a wide range."""
    if max_value > MAX_LINEAR_AXIS_RATIO * min_value > 0:
        axes.set_xscale("log")
        axes.minorticks_off()


def plot_level_means(
    means: pd.DataFrame,
    styles: dict[str, dict[str, Any]],
    *,
    level_label: str,
    value_label: str,
    draw_zero_line: bool,
) -> Figure:
    """Plot levels x systems with a row for each level: as markers or, with many systems, as a heat map."""
    level_count, system_count = means.shape
    rows, has_row_labels = np.arange(level_count), level_count <= MAX_ROW_LABEL_COUNT
    is_heat_map = system_count > MAX_MARKERS_PER_ROW
    margin_height = 0.8 + 1.6 if is_heat_map else 0.8
    row_height = 0.18 if is_heat_map else max(0.18, 0.06 * system_count)
    figure = create_figure(margin_height + row_height * min(level_count, MAX_ROW_LABEL_COUNT))
    axes = figure.subplots()
    if is_heat_map:
        image = axes.imshow(means, cmap="cividis", aspect="auto", interpolation="none")
        figure.colorbar(image, location="top", aspect=30, label=format_label(value_label, 44))
        set_x_tick_labels(axes, list(means))
    else:
        handles = []
        for index, system in enumerate(means):
            offset = 0.7 * ((index + 0.5) / system_count - 0.5)
            style: dict[str, Any] = styles[system] | {
                "linestyle": "none",
                "markersize": 4.5 if has_row_labels else 2,
            }
            handles += axes.plot(means[system], rows + offset, **style)
        if has_row_labels:
            for row in rows[::2]:
                axes.axhspan(row - 0.5, row + 0.5, color="#f3f4f6", linewidth=0, zorder=0)
        if draw_zero_line:
            axes.axvline(0, color="black", linewidth=0.7)
        axes.set_xlabel(format_label(value_label, 36))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        add_legend(figure, handles, list(means))
    if has_row_labels:
        axes.set_yticks(rows, [format_label(level, 16) for level in means.index])
    else:
        axes.set_yticks([])
    axes.set(ylim=(level_count - 0.5, -0.5), ylabel=format_label(level_label))
    return figure


def plot_intervals(axes: Axes, positions: Any, means: pd.DataFrame, **style: Any) -> Any:
    """Plot the column "mean" as a line, with error bars from "low" to "high". Return the line."""
    axes.vlines(positions, means.low, means.high, color=style["color"], linewidth=1, alpha=0.6)
    return axes.plot(positions, means["mean"], markersize=5, linewidth=1.3, **style)[0]


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Render `figure` as "pdf", "svg" or "png" without a timestamp, so that the bytes are reproducible."""
    buffer = io.BytesIO()
    metadata = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(file_format)
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        figure.savefig(buffer, format=file_format, metadata=metadata, dpi=150)
    # Computing the layout takes most of the time, and the result is the same in every format.
    figure.set_layout_engine("none")
    return buffer.getvalue()
