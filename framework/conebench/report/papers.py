"""The views of the two papers' systems: dictionaries, specialists, selectors and adaptation.

Callers check `RunMetadata.has_paper_systems` first, so that a paired run calls nothing here. The plotting
functions import matplotlib themselves, so that printing a table does not.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from conebench.provenance import SystemMetadata
from conebench.report.rounding import build_number_cell
from conebench.report.table_model import Cell, NumericCell, Table, build_count_cell, round_percentage
from conebench.report.wording import describe_quantity, describe_score_handling
from conebench.results import selectors
from conebench.results.panel import Panel
from conebench.results.run import Record

if TYPE_CHECKING:
    from conebench.report.drawing import Chart

_SPEECH_DESCRIPTIONS: dict[str | None, str] = {
    "own": "the speaker's own",
    "independent": "speaker-independent",
    "none": "none",
}
_NOISE_DESCRIPTIONS: dict[str | None, str] = {
    "best_in_pool": "the best member for each trial, in hindsight",
    "best_per_noise": "the best member for each noise, in hindsight",
    "random_pick": "the mean score over the pool",
    "known": "the true noise",
    "none": "none",
}
_COLOUR_LIMIT_QUANTILE = 0.98
"""The colour scale of the pool's figure ends here, so that one outlier does not fade the other cells."""
_MAX_LARGE_MARKER_ROW_COUNT = 8
"""With more noises, the cells of the pool's figure are too small for full-size markers."""


def _get_dictionary_systems(run: Record) -> dict[str, SystemMetadata]:
    """Return the systems that have a dictionary or a pool of specialists."""
    return {
        name: system
        for name, system in run.metadata.systems.items()
        if system.base is not None and (system.speech, system.noise) != ("none", "none")
    }


def _get_noise_settings(system: SystemMetadata) -> tuple[object, ...]:
    """Return the settings of `system` other than those of its speech dictionary."""
    return system.role, system.noise, system.selector, system.measures, system.enhancer


def find_ablation_baseline(run: Record, panel: Panel, leader: str) -> str | None:
    """Find the ranked system that equals `leader` without its adaptation, or without its noise selection."""
    systems = {
        name: system for name, system in _get_dictionary_systems(run).items() if name in panel.ranked_systems
    }
    if (system := systems.get(leader)) is None:
        return None
    for name, other in systems.items():
        if system.speech == "adapted":
            if other.speech == "independent" and _get_noise_settings(other) == _get_noise_settings(system):
                return name
        elif system.role == "selector" and other.role == "random_pick" and other.base == system.base:
            return name
    return None


def list_paper_metrics(run: Record) -> list[str]:
    """List the headline metric and, if the run has them, the papers' PESQ and segmental SNR."""
    if not _get_dictionary_systems(run):
        return run.metrics[:1]
    first_pesq = next((metric for metric in run.metrics if metric.startswith("pesq")), None)
    return [metric for metric in run.metrics if metric in (run.metrics[0], first_pesq, "segsnr")]


def describe_system(system: SystemMetadata) -> str | None:
    """Describe the dictionaries or specialists of `system`. None if its enhancer's summary is sufficient."""
    if system.noise == "none" and system.speech in ("own", "none"):
        return None
    if system.is_trainable:
        return (
            f"{system.enhancer}, with one specialist trained for each noise; {_describe_selection(system)}."
        )
    source = "the noisy utterance" if system.frames == "noisy" else f"{system.frames} frames"
    speech = _SPEECH_DESCRIPTIONS.get(system.speech, f"adapted by {system.mapping} from {source}")
    noise = _NOISE_DESCRIPTIONS.get(system.noise) or _describe_selection(system)
    return f"The enhancer {system.enhancer}. Speech dictionary: {speech}. Noise dictionary: {noise}."


def describe_terms(run: Record) -> dict[str, str]:
    terms, systems = {}, _get_dictionary_systems(run).values()
    plugin_kinds = ["measure", "mapping"]
    if any(not system.is_trainable for system in systems):
        terms["dictionary"] = (
            "A set of spectra learned from one speaker or noise, of which a signal is taken to be a sum."
        )
    if any(system.noise == "pool" for system in systems):
        terms["pool, member"] = (
            "What was learned from each of the other noises. The test noise is never in it."
        )
        plugin_kinds.append("selector")
    if any(plugin.kind == "measure" for plugin in run.metadata.plugins):
        terms["measure"] = (
            "A way to judge how alike two noises are. Each is described by its typical spectra (rays) "
            "and all their sums (a cone). Equations are those of doi:10.21437/Interspeech.2020-1269."
        )
    for plugin in run.metadata.plugins:
        if plugin.kind in plugin_kinds and plugin.summary:
            terms[f"{plugin.name} ({plugin.kind})"] = plugin.summary
    return terms


def _describe_selection(system: SystemMetadata) -> str:
    measures = f" ({', '.join(system.measures)})" if system.measures else ""
    return _NOISE_DESCRIPTIONS.get(system.role) or f"picked from the pool by {system.selector}{measures}"


def build_selection_table(run: Record, panel: Panel) -> Table:
    statistics = run.selectors(panel.metric).sort_values("regret")
    cells: list[list[Cell]] = [
        [
            row.system,
            _build_percentage_cell(row.picked_best),
            build_number_cell(panel, row.regret),
            _build_percentage_cell(row.gap_closed),
            NumericCell(
                low=round_percentage(row.gap_low), high=round_percentage(row.gap_high), format_spec="%"
            ),
            build_count_cell(row.n),
        ]
        for row in statistics.itertuples()
    ]
    notes = [
        "Regret is the gain lost against the best member. The gap runs from a random pick to the best member."
    ]
    if statistics.chance.notna().any():
        notes.append(
            f"Chance picks the best in {_build_percentage_cell(statistics.chance.mean())} of trials."
        )
    notes += [f"Intervals cover {panel.claims[0].name}.", *describe_score_handling(panel)]
    header = ["selector", "picked best", "regret", "gap closed", "95% interval", "trials"]
    return Table(
        f"selectors_{panel.metric}", f"Selection, judged by {panel.metric}", header, cells, tuple(notes)
    )


def _build_percentage_cell(fraction: float) -> NumericCell:
    return NumericCell(round_percentage(fraction), format_spec="%")


def plot_charts(run: Record, panel: Panel) -> "list[Chart]":
    return [chart for chart in (plot_pool(run, panel), plot_adaptation(run, panel)) if chart]


def plot_pool(run: Record, panel: Panel) -> "Chart | None":
    """Plot each pool member's gain on each noise, for the `base` that most selectors share."""
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.ticker import MaxNLocator

    from conebench.report import drawing

    selectors_by_base = selectors.group_selectors_by_base(run.metadata.systems)
    base, systems = max(selectors_by_base.items(), key=lambda item: len(item[1]), default=("", []))
    member_gains = selectors.compute_member_gains(run.pool, panel, base)
    if member_gains.empty or "noise" not in panel.trials:
        return None
    means = member_gains.groupby(panel.trials.noise).mean()
    relative_gains = means.sub(means.mean(axis=1), axis=0)
    figure = drawing.create_figure(min(2.6 + 0.2 * len(means), 7))
    axes = figure.subplots()
    member_name = "specialist" if run.metadata.systems[systems[0]].is_trainable else "pool dictionary"
    axes.set(facecolor="#8b929b", xlabel=member_name, ylabel="true noise")
    # Pale ends keep the markers legible.
    colours = LinearSegmentedColormap.from_list("", ["#e69f00", "#f7f7f7", "#56b4e9"])
    limit = max(float(np.nanquantile(relative_gains.abs(), _COLOUR_LIMIT_QUANTILE)), 1e-6)
    image = axes.imshow(
        relative_gains, cmap=colours, vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    title = f"{drawing.format_label(describe_quantity(panel), 44)},\nless the pool's mean"
    figure.colorbar(image, location="top", aspect=30, ticks=MaxNLocator(4, symmetric=True), label=title)

    choices = _find_most_frequent_choices(run, panel, systems, means)
    styles, handles = drawing.assign_styles(list(run.metadata.systems), run.competing_systems), []
    marker_size = 6 if len(means) <= _MAX_LARGE_MARKER_ROW_COUNT else 3
    # The selectors' markers share a cell, in two rows.
    markers_per_row = math.ceil(len(choices) / 2)
    for index, (system, members) in enumerate(choices.items()):
        row, column = divmod(index, markers_per_row)
        x = means.columns.get_indexer(members) + 0.8 * ((column + 0.5) / markers_per_row - 0.5)
        y = means.index.get_indexer(members.index) + (0.4 * row - 0.2 if len(choices) > 1 else 0.0)
        style: dict[str, Any] = styles[system] | {"linestyle": "none", "markeredgecolor": "black"}
        handles += axes.plot(x, y, markersize=marker_size, markeredgewidth=0.5, **style)
    if handles:
        drawing.add_legend(figure, handles, list(choices))
    if max(means.shape) <= drawing.MAX_TICK_LABEL_COUNT:
        drawing.set_x_tick_labels(axes, list(means))
        axes.set_yticks(range(len(means)), [drawing.format_label(noise, 14) for noise in means.index])
    caption = (
        f"How well each {member_name} serves each true noise. Blue beats a random pick, and grey is held "
        "out. A mark is the member that a selector picked most often."
    )
    return drawing.Chart("pool", caption, figure)


def _find_most_frequent_choices(
    run: Record, panel: Panel, systems: list[str], means: pd.DataFrame
) -> dict[str, pd.Series]:
    """For each system that selects single members, find its most frequent one for each noise in `means`."""
    noises, most_frequent = panel.trials.noise, {}
    for system in systems:
        choices = selectors.get_choices(run.scores, panel, system)
        choices = choices[choices.isin(means.columns) & noises.isin(means.index)]
        if not choices.empty:
            most_frequent[system] = choices.groupby(noises).agg(lambda members: members.mode().iloc[0])
    return most_frequent


def plot_adaptation(run: Record, panel: Panel) -> "Chart | None":
    """Plot a curve for each family of systems that differ only in their number of adaptation frames."""
    from conebench.report import drawing

    systems = {
        name: system for name, system in _get_dictionary_systems(run).items() if name in panel.ranked_systems
    }
    frame_counts = {name: system.frames for name, system in systems.items() if isinstance(system.frames, int)}
    families: dict[tuple[str | None, object], list[str]] = {}
    for name in sorted(frame_counts, key=frame_counts.__getitem__):
        families.setdefault((systems[name].mapping, _get_noise_settings(systems[name])), []).append(name)
    if all(len(names) < 2 for names in families.values()):
        return None
    noise_settings = {settings for _, settings in families}
    reference_systems = [
        name
        for name, system in systems.items()
        if name not in frame_counts and _get_noise_settings(system) in noise_settings
    ]
    # Against a baseline the intervals are paired, and therefore narrow enough to show a trend.
    baseline = next((name for name in reference_systems if systems[name].speech == "independent"), None)
    means = panel.estimate_intervals(
        panel.values.sub(panel.values[baseline], axis=0) if baseline else panel.values
    )

    figure = drawing.create_figure(3.6)
    axes, handles, labels = figure.subplots(), [], []
    styles = drawing.assign_styles(list(run.metadata.systems), run.competing_systems)
    ticks = sorted(set(frame_counts.values()))
    for index, ((mapping, _), names) in enumerate(families.items()):
        # A small offset keeps families with the same number of frames from overlapping.
        positions = [frame_counts[name] + 0.05 * index * ticks[0] for name in names]
        handles.append(drawing.plot_intervals(axes, positions, means.loc[names], **styles[names[0]]))
        labels.append(str(mapping) if len(noise_settings) == 1 else names[0])
    for name in reference_systems:
        colour, line_style = ("black", "-") if name == baseline else (styles[name]["color"], "--")
        handles.append(axes.axhline(means["mean"][name], color=colour, linestyle=line_style, linewidth=1))
    drawing.set_x_scale(axes, ticks[0], ticks[-1])
    axes.set_xticks(ticks, map(str, ticks))
    y_label = drawing.format_label(describe_quantity(panel), 36)
    if baseline:
        y_label += f"\nover {drawing.format_label(baseline)}"
    axes.set(xlabel="adaptation frames", ylabel=y_label)
    drawing.add_legend(figure, handles, labels + reference_systems)
    caption = f"Gain over {baseline or 'the noisy signal'} against adaptation frames"
    return drawing.Chart("adaptation", f"{caption}, with 95% intervals for {panel.claims[0].name}.", figure)
