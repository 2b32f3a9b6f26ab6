"""The metrics that are logged to MLflow, which groups its charts by the prefix of each metric's name."""

from collections.abc import Iterator
from typing import NamedTuple

from conebench.report.run import Run, Sweep
from conebench.report.sweep_wording import list_best_settings
from conebench.report.wording import get_split_name
from conebench.results.files import make_slug
from conebench.results.sweeps import find_numeric_key

MAX_EXACT_STEP = 2**53
"""A float cannot represent every integer beyond this."""
_COLUMNS_BY_SUFFIX = {"": "mean", "_low": "low", "_high": "high"}


class LoggedValue(NamedTuple):
    name: str
    value: float
    step: int = 0


_SystemValues = Iterator[tuple[str, LoggedValue]]
"""Pairs of a system's name and one of its values."""


def list_run_values(run: Run) -> list[LoggedValue]:
    """Every system's means, and those of the headline metric's leader under the names that children use."""
    values = []
    leaders = run.get_panel().standings[:1]
    for metric in run.metrics:
        panel, metric_slug = run.get_panel(metric), make_slug(metric)
        values += [
            LoggedValue(f"system_{panel.quantity}/{metric_slug}/{make_slug(system)}", mean)
            for system, mean in panel.ranking["mean"].items()
            if system not in panel.inapplicable_systems
        ]
        applicable_leaders = [system for system in leaders if system not in panel.inapplicable_systems]
        for _, row in panel.ranking.reindex(applicable_leaders).iterrows():
            values += [
                LoggedValue(f"{panel.quantity}{suffix}/{metric_slug}", row[column])
                for suffix, column in _COLUMNS_BY_SUFFIX.items()
            ]
    return values


def group_system_values(run: Run) -> dict[str, list[LoggedValue]]:
    """The values of each system's child entry, by system name."""
    pairs = [*_iterate_table_values(run), *_iterate_gap_values(run)]
    for metric in run.metrics:
        pairs += [*_iterate_summary_values(run, metric), *_iterate_condition_values(run, metric)]
    values: dict[str, list[LoggedValue]] = {system: [] for system in run.metadata.systems}
    for system, value in pairs:
        values[system].append(value)
    return values


def list_sweep_values(sweep: Sweep) -> list[LoggedValue]:
    """Each system's mean at each setting. The step is the swept value if it is an integer, or else its rank.

    A swept number is also logged as a metric, so that a chart can use it as an axis.
    """
    settings, quantity = sweep.points.settings, sweep.runs[0].get_panel().quantity
    swept_key, swept_numbers = find_numeric_key(settings) or ("", [])
    steps = dict(
        zip((setting.name for setting in settings), _assign_steps(swept_numbers, len(settings)), strict=True)
    )
    values = [
        LoggedValue(f"swept/{make_slug(swept_key)}", number, steps[setting.name])
        for setting, number in zip(settings, swept_numbers, strict=False)
    ]
    for row in sweep.settings().to_dict("records"):
        name = _format_name(f"{quantity}_by_setting", row["metric"], row["system"])
        values.append(LoggedValue(name, row["mean"], steps[row["setting"]]))
    for row in list_best_settings(sweep)[:1]:
        values.append(LoggedValue(_format_name(quantity, row["metric"]), row["cv_mean"]))
    for row in sweep.best()[lambda table: table.among == ""].to_dict("records"):
        name = _format_name(f"tuned_{quantity}", row["metric"], row["system"])
        values.append(LoggedValue(name, row["cv_mean"]))
    return values


def _assign_steps(swept_numbers: list[float], setting_count: int) -> list[int]:
    """The step of each setting. `swept_numbers` is empty unless the sweep varies one numeric key."""
    if not swept_numbers:
        return list(range(setting_count))
    if all(number.is_integer() and abs(number) < MAX_EXACT_STEP for number in swept_numbers):
        return [int(number) for number in swept_numbers]
    sorted_indices = sorted(range(setting_count), key=swept_numbers.__getitem__)
    return [sorted_indices.index(index) for index in range(setting_count)]


def _iterate_summary_values(run: Run, metric: str) -> _SystemValues:
    panel = run.get_panel(metric)
    columns = {"score": panel.scores.mean()}
    columns |= {
        f"{panel.quantity}{suffix}": panel.ranking[name] for suffix, name in _COLUMNS_BY_SUFFIX.items()
    }
    columns |= {"missing": run.count_missing_scores(metric), "failed": panel.failed}
    if panel.inapplicable_systems:
        columns["applicable"] = panel.summary.set_index("system").applicable.astype(float)
    selectors = run.selectors(metric).set_index("system")
    columns |= {name: selectors[name] for name in ("picked_best", "regret", "gap_closed")}
    for prefix, column in columns.items():
        for system, value in column.items():
            yield system, LoggedValue(_format_name(prefix, metric), value)


def _iterate_condition_values(run: Run, metric: str) -> _SystemValues:
    """A curve for each label whose levels are integers, as MLflow's steps must be."""
    panel = run.get_panel(metric)
    for label in run.conditions:
        means = panel.average_by(label)
        if not all(isinstance(level, float) and level.is_integer() for level in means.index):
            continue
        name = _format_name(make_slug(f"{panel.quantity}_{get_split_name(run, label)}"), metric)
        for system, column in means.items():
            for level, mean in column.items():
                yield system, LoggedValue(name, mean, int(level))


def _iterate_table_values(run: Run) -> _SystemValues:
    """The values of ranks.csv and robustness.csv."""
    for row in run.ranks().to_dict("records"):
        for column in ("place", "mean_rank", "first"):
            yield row["system"], LoggedValue(f"across_metrics/{column}", row[column])
    for row in run.robustness().to_dict("records"):
        name = _format_name("gain_by_degradation", row["metric"], row["degradation"])
        yield row["system"], LoggedValue(name, row["gain"])


def _iterate_gap_values(run: Run) -> _SystemValues:
    for row in run.gaps().to_dict("records"):
        for column in ("gap", "low", "high", "seen", "unseen", "reliable"):
            prefix = f"gap_{row['factor']}" if column == "gap" else f"gap_{row['factor']}_{column}"
            yield row["system"], LoggedValue(_format_name(prefix, row["metric"]), row[column])
    for row in run.gaps_by_noise().to_dict("records"):
        yield (
            row["system"],
            LoggedValue(_format_name("gap_by_noise", row["metric"], row["noise"]), row["gap"]),
        )
    for row in run.gap_correlations().to_dict("records"):
        for column in ("rho", "p", "p_holm"):
            name = _format_name(f"gap_{column}", row["metric"], row["measure"])
            yield row["system"], LoggedValue(name, row[column])


def _format_name(prefix: str, *parts: str) -> str:
    """`parts` are user-defined, and may contain characters that MLflow rejects."""
    return "/".join([prefix, *map(make_slug, parts)])
