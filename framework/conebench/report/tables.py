"""Build the tables of scores, gains, differences and ranks that every run has."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd

from conebench.report.notes import MAX_LISTED_NAME_COUNT, NOT_APPLICABLE
from conebench.report.rounding import (
    add_system_status,
    build_interval_cell,
    build_mean_cell,
    build_number_cell,
)
from conebench.report.table_model import (
    BEST_MEAN_NOTE,
    MISSING_TEXT,
    Cell,
    CellIndices,
    NumericCell,
    Table,
    build_count_cell,
    round_number,
    round_percentage,
)
from conebench.report.wording import (
    CONTROL_NOTE,
    capitalize_first,
    classify_difference,
    describe_interval_scope,
    describe_quantity,
    describe_score_handling,
    format_baseline_name,
    format_knowledge,
    format_label_name,
    format_level,
    format_metric_name,
    get_split_name,
    list_systems_by_rank,
)
from conebench.results.panel import CLAIM_PREFIXES, NOISY, Panel
from conebench.results.run import Record
from conebench.text import format_count, format_list

CLEAN_ROW_NAME = "clean reference"
MAX_SUMMARY_SYSTEM_COUNT = 10
"""With this many systems, the summary of a run fits a terminal of 24 lines."""
MAX_SUMMARY_METRIC_COUNT = 5
"""With more metrics than this as columns, the summary of a run does not fit 80 characters."""
MAX_TRANSPOSED_COLUMN_COUNT = 13
"""The levels of a numeric label are columns, as in papers, if they and the column "all" fit a page."""


def build_scores_table(run: Record) -> Table:
    """Systems by metrics, between a row for the noisy signal and one for the clean reference."""
    panels = _list_panels(run)
    cells: list[list[Cell]] = []
    if run.metadata.noisy:
        cells.append([NOISY, *(build_number_cell(panel, panel.noisy.mean()) for panel in panels)])
    first_system_row = len(cells)
    for system in list_systems_by_rank(run):
        cells.append(
            [_format_system_name(run, system), *(_build_score_cell(panel, system) for panel in panels)]
        )
    if any(panel.clean is not None for panel in panels):
        clean_cells = [
            NumericCell() if panel.clean is None else build_number_cell(panel, panel.clean.mean())
            for panel in panels
        ]
        cells.append([CLEAN_ROW_NAME, *clean_cells])
    notes = _describe_lower_is_better(panels) or ["Higher is better."]
    header = ["system", *map(format_metric_name, panels)]
    table = Table("scores", "Mean scores", header, cells, (*notes, *_describe_controls(run)))
    return _mark_leaders(table, run, first_system_row)


def build_summary_table(run: Record) -> Table:
    """The scores and the headline gain of the leading systems, to fit one screen."""
    panel, scores_table, systems = run.get_panel(), build_scores_table(run), list_systems_by_rank(run)
    shown_systems = systems[:MAX_SUMMARY_SYSTEM_COUNT]
    numeric_columns: dict[str, list[Cell]] = {}
    if run.metadata.noisy:
        numeric_columns[f"{panel.metric} gain"] = [build_mean_cell(panel, system) for system in shown_systems]
    text_columns = _build_knowledge_columns(run, shown_systems, with_details=False)
    extra_columns = numeric_columns | text_columns

    first_system_row = 1 if run.metadata.noisy else 0
    padding: list[Cell] = ["" for _ in extra_columns]
    cells = [row + padding for row in scores_table.cells[:first_system_row]]
    for index in range(len(shown_systems)):
        cells.append(
            scores_table.cells[first_system_row + index]
            + [column[index] for column in extra_columns.values()]
        )
    bold_cells = frozenset((row, column) for row, column in scores_table.bold_cells if row < len(cells))
    cells += [row + padding for row in scores_table.cells[first_system_row + len(systems) :]]

    notes = [*_describe_lower_is_better(_list_panels(run)), *_describe_controls(run)]
    if omitted_count := len(systems) - len(shown_systems):
        notes.append(f"The report has {format_count(omitted_count, 'more system')}.")
    header = ["system", *run.metrics, *extra_columns]
    table = Table("summary", "", header, cells, bold_cells=bold_cells, short_notes=tuple(notes))
    if len(run.metrics) > max(MAX_SUMMARY_METRIC_COUNT, len(cells)):
        return _transpose_table(table, "")
    return replace(table, text_columns=(0, *range(len(header) - len(text_columns), len(header))))


def build_overview_table(run: Record) -> Table:
    """Systems by metrics with their intervals, transposed if there are more metrics than systems."""
    panels = _list_panels(run)
    title = f"{capitalize_first(panels[0].quantity)} in every metric"
    header = ["system", *map(format_metric_name, panels)]
    cells: list[list[Cell]] = [
        [_format_system_name(run, system), *(build_mean_cell(panel, system) for panel in panels)]
        for system in list_systems_by_rank(run)
    ]
    notes = _describe_intervals(panels)
    if run.metadata.noisy:
        notes.append("Positive is better.")
    table = _mark_leaders(Table("overview", title, header, cells, tuple(notes)), run, first_system_row=0)
    return _transpose_table(table, "metric") if len(panels) > len(cells) else table


def build_ranking_table(run: Record, panel: Panel) -> Table:
    systems = list(dict.fromkeys([*panel.ranking.index, *run.metadata.systems]))
    is_gain = panel.quantity == "gain"
    mean_cells = {
        system: replace(
            build_number_cell(panel, mean, signed=is_gain),
            is_applicable=system not in panel.inapplicable_systems,
        )
        for system, mean in panel.ranking["mean"].items()
    }
    columns: dict[str, list[Cell]] = {
        "system": [_format_system_name(run, system) for system in systems],
        panel.quantity: [mean_cells.get(system, "not ranked") for system in systems],
    }
    for prefix, heading in _get_interval_headings(panel).items():
        intervals = panel.ranking[[f"{prefix}low", f"{prefix}high"]].reindex(systems).to_numpy(float)
        columns[heading] = [build_interval_cell(panel, low, high) for low, high in intervals]
    if panel.failed.any():
        columns["failed"] = [build_count_cell(panel.failed[system]) for system in systems]
    first_text_column = len(columns)
    columns |= _build_knowledge_columns(run, systems, with_details=True)

    notes = _describe_controls(run)
    if panel.ranked_systems:
        notes.append(describe_interval_scope(panel))
    notes += describe_score_handling(panel)
    if len(panel.ranked_systems) < len(systems):
        notes.append("A system that failed most trials is not ranked.")
    if run.metadata.gaps:
        trial_count = format_count(len(panel.trials), "trial")
        notes.append(f"Only the {trial_count} with both speaker and noise held out count.")
    title = capitalize_first(describe_quantity(panel))
    if is_gain:
        title += " over the noisy signal"
    cells = [list(row) for row in zip(*columns.values(), strict=True)]
    text_columns = (0, *range(first_text_column, len(columns)))
    return Table(f"ranking_{panel.metric}", title, list(columns), cells, tuple(notes), text_columns)


def build_leads_table(run: Record, panel: Panel) -> Table:
    """Each system against the baseline, or against the leader if the run has no baseline."""
    baseline = run.metadata.baseline or next(iter(panel.standings), "")
    differences = panel.get_differences_against(baseline).reindex(panel.ranking.index).dropna(subset="mean")
    title = f"Each system against {format_baseline_name(run, baseline)}, in {format_metric_name(panel)}"
    return build_contrasts_table(f"leads_{panel.metric}", title, panel, differences)


def build_contrasts_table(
    name: str, title: str, panel: Panel, differences: pd.DataFrame, notes: tuple[str, ...] = ()
) -> Table:
    """Tabulate `differences`, named by its index, with an interval and a result for each claim."""
    headings = _get_interval_headings(panel)
    header = ["system", "lead"]
    for heading in headings.values():
        header += [heading, "result"]
    cells = []
    for system, difference in zip(differences.index, differences.to_dict("records"), strict=True):
        row: list[Cell] = [str(system), build_number_cell(panel, difference["mean"], signed=True)]
        for prefix in headings:
            row.append(build_interval_cell(panel, difference[f"{prefix}low"], difference[f"{prefix}high"]))
            row.append(classify_difference(difference, prefix))
        cells.append(row)
    notes = (
        *notes,
        f"Positive is better. A lead is a tie unless {_describe_significance(differences)}.",
        *_describe_retest(panel),
        *describe_score_handling(panel),
    )
    return Table(name, title, header, cells, notes)


def build_differences_table(panel: Panel) -> Table:
    """The upper triangle of systems by systems."""
    systems = list(panel.ranking.index)
    cells: list[list[Cell]] = [[system, *("" for _ in systems[1:])] for system in systems[:-1]]
    bold_cells = set()
    for column, other in enumerate(systems[1:], 1):
        for row, difference in enumerate(
            panel.get_differences_against(other).loc[systems[:column]].itertuples()
        ):
            is_applicable = {difference.Index, other}.isdisjoint(panel.inapplicable_systems)
            cell = build_number_cell(panel, difference.mean, signed=True)
            cells[row][column] = replace(cell, is_applicable=is_applicable)
            if difference.different:
                bold_cells.add((row, column))
    tied_leads = "The others" if bold_cells else "Here, all"
    notes = (
        f"How far the row is ahead of the column. Bold leads are reliable for {panel.claims[0].name}: "
        f"{_describe_significance(panel.differences)}. {tied_leads} are ties.",
        *_describe_retest(panel),
        *describe_score_handling(panel),
    )
    title = f"Paired differences in {format_metric_name(panel)}"
    header = ["", *systems[1:]]
    return Table(f"differences_{panel.metric}", title, header, cells, notes, bold_cells=frozenset(bold_cells))


def build_label_table(run: Record, panel: Panel, label: str) -> Table:
    """The default table for `label`, which is written to tables/ and printed."""
    table = build_breakdown_table(run, panel, (label,), absolute=_should_show_scores(run, label))
    is_numeric = pd.api.types.is_float_dtype(panel.trials[label])
    if is_numeric and 0 < len(table.cells) <= MAX_TRANSPOSED_COLUMN_COUNT:
        return _transpose_table(table, "system")
    return table


def _should_show_scores(run: Record, label: str) -> bool:
    """Whether the default table for `label` holds scores. A mixed set's text labels get gains instead."""
    return pd.api.types.is_float_dtype(run.trials[label]) or run.metadata.test_set == "paired"


def build_breakdown_table(run: Record, panel: Panel, labels: tuple[str, ...], *, absolute: bool) -> Table:
    """Combinations of levels by systems. The cells are scores if `absolute`, and otherwise gains."""
    means = panel.average_by(*labels, absolute=absolute)
    values = np.vstack([means.to_numpy(float), panel.get_trial_table(absolute).mean().to_numpy(float)])
    row_names = [list(map(format_level, labels, key if len(labels) > 1 else [key])) for key in means.index]
    row_names.append(["all" for _ in labels])
    if not panel.ranked_systems:
        values, row_names = values[:0], []
    cells: list[list[Cell]] = [
        [*names, *(build_number_cell(panel, value) for value in row)]
        for names, row in zip(row_names, values.tolist(), strict=True)
    ]
    # Higher is better in `oriented`, and only the competing systems can be best.
    oriented = np.where(
        means.columns.isin(panel.standings), values * (panel.sign if absolute else 1), -np.inf
    )
    is_best = np.isfinite(oriented) & (oriented == oriented.max(axis=1, keepdims=True, initial=-np.inf))

    name = "_".join([*(get_split_name(run, label) for label in labels), panel.metric])
    if len(labels) > 1 or absolute != _should_show_scores(run, labels[0]):
        name += "_scores" if absolute else "_gains"
    label_names = [format_label_name(label) for label in labels]
    system_names = [
        f"{system} ({NOT_APPLICABLE})" if system in panel.inapplicable_systems else system for system in means
    ]
    return Table(
        name,
        f"{capitalize_first(describe_quantity(panel, absolute=absolute))}, by {format_list(label_names)}",
        [*label_names, *system_names],
        cells,
        notes=tuple(describe_score_handling(panel)),
        text_columns=tuple(range(len(labels))),
        bold_cells=frozenset((int(row), int(column) + len(labels)) for row, column in np.argwhere(is_best)),
        mark_notes=(BEST_MEAN_NOTE,),
    )


def build_ranks_table(run: Record) -> Table:
    ranks = run.ranks().set_index("system")
    category_columns = [column for column in ranks if column.startswith("rank_")]
    if len(category_columns) == 1:
        category_columns = []  # It would repeat the mean rank.
    categories = [column.removeprefix("rank_") for column in category_columns]
    header = ["system", "place", "mean rank", *categories, "comes first", "possible places"]
    cells: list[list[Cell]] = [
        [
            str(system),
            NumericCell(Decimal(f"{row.place:g}")),
            *(NumericCell(round_number(rank, 2)) for rank in row[["mean_rank", *category_columns]]),
            NumericCell(round_percentage(row["first"]), format_spec="%"),
            NumericCell(low=Decimal(f"{row.place_low:g}"), high=Decimal(f"{row.place_high:g}")),
        ]
        for system, row in ranks.iterrows()
    ]
    notes = [
        "In each metric, systems that tie in the paired tests share a rank. Ranks are averaged within each "
        "category of metric, and then over the categories. The last two columns break the ties at random."
    ]
    excluded_metrics = [
        panel.metric
        for panel in _list_panels(run)
        if set(panel.inapplicable_systems) & set(run.competing_systems)
    ]
    if excluded_metrics:
        names = format_list(excluded_metrics, MAX_LISTED_NAME_COUNT)
        notes.append(f"Left out for all systems, as not applicable to some: {names}.")
    return Table("ranks", "Rank across metrics", header, cells, tuple(notes))


def build_runs_table(runs: dict[str, Record], metric: str) -> Table:
    """Systems by runs, with each run's unpaired means."""
    panels = {name: run.get_panel(metric) for name, run in runs.items() if metric in run.metrics}
    systems = dict.fromkeys(system for panel in panels.values() for system in panel.raw_scores)
    cells: list[list[Cell]] = [
        [
            system,
            *(
                build_mean_cell(panel, system) if system in panel.raw_scores else NumericCell()
                for panel in panels.values()
            ),
        ]
        for system in systems
    ]
    quantities = list(dict.fromkeys(map(describe_quantity, panels.values())))
    title = f"{capitalize_first(format_list(quantities))} in each run"
    notes = (*_describe_intervals(list(panels.values())), "They are not paired.")
    return Table(f"across_{metric}", title, ["system", *panels], cells, notes)


def _list_panels(run: Record) -> list[Panel]:
    return [run.get_panel(metric) for metric in run.metrics]


def _format_system_name(run: Record, system: str) -> str:
    return system if system in run.competing_systems else f"{system} *"


def _build_score_cell(panel: Panel, system: str) -> NumericCell:
    is_ranked = system in panel.ranked_systems
    cell = build_number_cell(panel, panel.scores[system].mean()) if is_ranked else NumericCell()
    return add_system_status(cell, panel, system)


def _build_knowledge_columns(run: Record, systems: list[str], *, with_details: bool) -> dict[str, list[Cell]]:
    """Build the columns "knows" and "trained on", each only if some system of the run has a value.

    `with_details` keeps the parenthesis that may end a `trained_on`, as in "VCTK (24 speakers)".
    """
    metadata = run.metadata.systems
    columns: dict[str, list[Cell]] = {}
    if any(system.knows for system in metadata.values()):
        columns["knows"] = [format_knowledge(metadata[system]) for system in systems]
    if any(system.trained_on for system in metadata.values()):
        texts = [metadata[system].trained_on or MISSING_TEXT for system in systems]
        columns["trained on"] = [text if with_details else text.partition(" (")[0] for text in texts]
    return columns


def _mark_leaders(table: Table, run: Record, first_system_row: int) -> Table:
    """Return `table` (systems by metrics) with the best means in bold and daggers on reliable leads."""
    rows = {system: row for row, system in enumerate(list_systems_by_rank(run), first_system_row)}
    bold_cells, dagger_cells = set(), set()
    for column, panel in enumerate(_list_panels(run), 1):
        ranks = panel.ranking["rank"][panel.standings]
        bold_cells |= {(rows[system], column) for system in ranks.index[ranks == ranks.min()]}
        dagger_cells |= {(rows[system], column) for system in _list_reliable_leaders(run, panel)}
    mark_notes = [BEST_MEAN_NOTE]
    if dagger_cells:
        baseline = run.metadata.baseline
        others = format_baseline_name(run, baseline) if baseline else "every other system"
        claim = run.get_panel().claims[0].name
        mark_notes.append(f"† Reliably ahead of {others}, for {claim} (paired test, p < 0.05 by Holm).")
    return replace(
        table,
        bold_cells=frozenset(bold_cells),
        dagger_cells=frozenset(dagger_cells),
        mark_notes=tuple(mark_notes),
    )


def _list_reliable_leaders(run: Record, panel: Panel) -> list[str]:
    """List the competing systems that are reliably ahead of the baseline or, without one, of all others."""
    if baseline := run.metadata.baseline:
        return [
            system
            for system, difference in panel.get_differences_against(baseline).iterrows()
            if system in run.competing_systems and classify_difference(difference) == "ahead"
        ]
    if len(panel.standings) < 2:
        return []
    leader, *others = panel.standings
    return [leader] if panel.get_differences_against(leader).loc[others].different.all() else []


def _transpose_table(table: Table, first_heading: str) -> Table:
    def transpose_indices(indices: CellIndices) -> CellIndices:
        return frozenset((column - 1, row + 1) for row, column in indices)

    names, *cells = map(list, zip(table.header, *table.cells, strict=True))
    return replace(
        table,
        header=[first_heading, *map(str, names[1:])],
        cells=cells,
        bold_cells=transpose_indices(table.bold_cells),
        dagger_cells=transpose_indices(table.dagger_cells),
    )


def _get_interval_headings(panel: Panel) -> dict[str, str]:
    """Map the column prefix of each claim to the heading of its intervals."""
    return {prefix: f"95%, {claim.name}" for prefix, claim in zip(CLAIM_PREFIXES, panel.claims, strict=False)}


def _describe_controls(run: Record) -> list[str]:
    return [CONTROL_NOTE] if len(run.competing_systems) < len(run.metadata.systems) else []


def _describe_lower_is_better(panels: list[Panel]) -> list[str]:
    metrics = [panel.metric for panel in panels if panel.sign < 0]
    return [f"Lower is better in {format_list(metrics, MAX_LISTED_NAME_COUNT)}."] if metrics else []


def _describe_intervals(panels: list[Panel]) -> list[str]:
    claims = list(dict.fromkeys(panel.claims[0].name for panel in panels if panel.ranked_systems))
    return [f"Means with 95% intervals for {', or '.join(claims)}."] if claims else []


def _describe_retest(panel: Panel) -> list[str]:
    if not panel.failed[panel.ranked_systems].any():
        return []
    return ["A system is also behind if it is so without the trials that only it failed."]


def _describe_significance(differences: pd.DataFrame) -> str:
    """State the significance level, and the size of each family of tests that Holm's method corrects."""
    test_counts = differences.groupby("family").tests.max().to_dict()
    if max(test_counts.values(), default=0) <= 1:
        return "p < 0.05"
    family_phrases = {
        "baseline": " with the baseline",
        "systems": " between the other systems" if "baseline" in test_counts else "",
        "controls": " with controls and ceilings",
    }
    families = [
        format_count(int(test_counts[family]), "comparison") + phrase
        for family, phrase in family_phrases.items()
        if test_counts.get(family)
    ]
    return f"p < 0.05 after Holm's correction for {', and separately for '.join(families)}"
