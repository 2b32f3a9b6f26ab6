"""Comparing the points of a sweep.

A **setting** is a point without its seed: the seeds of a setting are pooled, and never selected from.
Settings with the same trials form a **family**, within which they are compared in pairs.

The gain of the best of many settings has a selection bias. So it is also cross-validated: each speaker, or
each utterance, is scored with the setting that is best on all the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from conebench.numerics.arrays import Array
from conebench.results.intervals import MIN_RANDOM_LEVEL_COUNT, build_indicator_matrix
from conebench.results.panel import NOISY, Panel, correct_contrasts, join_panels, stack_panels
from conebench.results.run import Record, get_sweep_point
from conebench.scalars import coerce_scalars

SEED_KEY = "seed"
BEST_COLUMNS = ["metric", "system", "among", "best", "ties", "settings", "mean"]
BEST_COLUMNS += ["cv_mean", "cv_low", "cv_high", "cv_over", "claim", "control", "failed", "against_noisy"]
_EMPTY_SETTINGS_COLUMNS = ["metric", "system", "setting", "mean", "failed", "control", "against_noisy"]
_NOISY_SCORE_DECIMALS = 4
"""Noisy scores that agree to this many decimals are taken to come from the same audio."""


@dataclass(frozen=True, eq=False)
class Setting:
    values: dict[str, Any]
    """By config key."""
    runs: dict[Any, Record]
    """By seed."""

    @property
    def name(self) -> str:
        return _format_setting_name(self.values)

    @cached_property
    def trials(self) -> frozenset[str]:
        """A key that is equal for settings with the same audio. Without digests, noisy scores identify it."""
        keys = set()
        for seed, run in self.runs.items():
            audio_ids = run.trials.digest
            if audio_ids.isna().any():
                audio_ids = run.get_panel().raw_noisy_scores.round(_NOISY_SCORE_DECIMALS)
            keys.add(repr((seed, audio_ids.tolist())))
        return frozenset(keys)

    def get_panel(self, metric: str) -> Panel:
        """The trials of all seeds."""
        return stack_panels([run.get_panel(metric) for run in self.runs.values()])


class SystemComparison(NamedTuple):
    """One system's settings in one family and metric."""

    settings_table: pd.DataFrame
    best_row: dict[str, Any] | None
    """None unless the system has several competing settings, and one has a rank."""


@dataclass(frozen=True, eq=False)
class SweepComparison:
    runs: Sequence[Record]
    _comparisons_by_metric: dict[str, list[SystemComparison]] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(metric for run in self.runs for metric in run.metrics))

    @cached_property
    def settings(self) -> list[Setting]:
        """If a point failed, each setting keeps only the seeds that all have, so that they can be paired."""
        by_values: dict[str, Setting] = {}
        for run in self.runs:
            values = _get_setting_values(run)
            by_values.setdefault(repr(values), Setting(values, {})).runs[
                get_sweep_point(run).get(SEED_KEY)
            ] = run
        settings = list(by_values.values())
        shared_seeds = [
            seed for seed in settings[0].runs if all(seed in setting.runs for setting in settings)
        ]
        if not shared_seeds:
            return settings
        return [
            replace(setting, runs={seed: setting.runs[seed] for seed in shared_seeds}) for setting in settings
        ]

    @cached_property
    def families(self) -> list[list[Setting]]:
        families = defaultdict(list)
        for setting in self.settings:
            families[setting.trials].append(setting)
        return list(families.values())

    def get_controls(self, run: Record) -> set[str]:
        """The systems that are controls or ceilings at the sweep point of `run`."""
        return self._controls[_format_setting_name(_get_setting_values(run))]

    @cached_property
    def _controls(self) -> dict[str, set[str]]:
        return {name: systems for family in self.families for name, systems in find_controls(family).items()}

    def build_settings_table(self, metric: str | None = None) -> pd.DataFrame:
        """The rows of sweep_settings.csv: each system's settings, with their lead over the family's best."""
        tables = []
        for name in [metric] if metric else self.metrics:
            metric_tables = [comparison.settings_table for comparison in self._compare_settings(name)]
            tables.append(pd.concat(metric_tables or [pd.DataFrame(columns=_EMPTY_SETTINGS_COLUMNS)]))
        return pd.concat(tables, ignore_index=True)

    def build_best_table(self, metric: str | None = None) -> pd.DataFrame:
        """The rows of sweep_best.csv: each system's best setting in each family that has several."""
        rows = [
            comparison.best_row
            for name in ([metric] if metric else self.metrics)
            for comparison in self._compare_settings(name)
            if comparison.best_row
        ]
        return pd.DataFrame(rows, columns=BEST_COLUMNS)

    def _compare_settings(self, metric: str) -> list[SystemComparison]:
        if metric not in self._comparisons_by_metric:
            families = [
                [setting for setting in family if all(metric in run.metrics for run in setting.runs.values())]
                for family in self.families
            ]
            families = [family for family in families if family]
            comparisons = []
            for family in families:
                family_name = _format_family_name(family) if len(families) > 1 else ""
                comparisons += _compare_family(family, family_name, metric, self._controls)
            self._comparisons_by_metric[metric] = comparisons
        return self._comparisons_by_metric[metric]


def _get_setting_values(run: Record) -> dict[str, Any]:
    return {key: value for key, value in get_sweep_point(run).items() if key != SEED_KEY}


def _format_setting_name(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items()) or "all seeds"


def _format_family_name(family: Sequence[Setting]) -> str:
    """The values that all settings of the `family` share."""
    shared_values = {
        key: value
        for key, value in family[0].values.items()
        if all(setting.values.get(key) == value for setting in family)
    }
    return _format_setting_name(shared_values) if shared_values else ""


def find_controls(family: Sequence[Setting]) -> dict[str, set[str]]:
    """The controls and ceilings of each setting, by its name.

    A system that knows the noise competes only if all competing systems know it, throughout the `family`.
    """
    runs = {setting.name: next(iter(setting.runs.values())) for setting in family}
    competing = {
        name: {
            system for system in run.competing_systems if "noise" not in run.metadata.systems[system].knows
        }
        for name, run in runs.items()
    }
    if not any(competing.values()):
        competing = {name: set(run.competing_systems) for name, run in runs.items()}
    return {name: set(run.metadata.systems) - competing[name] for name, run in runs.items()}


def compare_with_noisy(panel: Panel, is_control: pd.Series) -> pd.Series:
    """For each ranked column that can be tested: "ahead" of the noisy signal, "behind" it, or a "tie".

    Holm's correction spans all competing systems and settings, since the best is selected from all of them.
    """
    if panel.quantity != "gain" or not panel.ranked_systems:
        return pd.Series(dtype=object)
    pairs = panel.compute_contrasts([(column, NOISY) for column in panel.ranked_systems])
    pairs = correct_contrasts(pairs.assign(family=pairs.system.map(is_control)))
    pairs = pairs.set_index("system").dropna(subset="p")
    directions = pd.Series(np.where(pairs["mean"] > 0, "ahead", "behind"), pairs.index)
    return directions.where(pairs.different, "tie")


def cross_validate_settings(scores: Array, groups: Array) -> Array:
    """For each row of trials x settings, the setting with the highest mean outside that trial's group."""
    sums = build_indicator_matrix(groups) @ scores
    return np.asarray((sums.sum(axis=0) - sums).argmax(axis=1)[np.unique(groups, return_inverse=True)[1]])


def _compare_family(
    family: list[Setting], family_name: str, metric: str, controls: dict[str, set[str]]
) -> list[SystemComparison]:
    panels = [setting.get_panel(metric) for setting in family]
    shared_trials = panels[0].trials.index
    for panel in panels:
        shared_trials = shared_trials.intersection(panel.trials.index)
    joined_panel = join_panels(panels, [shared_trials] * len(panels))
    setting_names: dict[str, dict[str, str]] = defaultdict(dict)
    control_flags = {}
    for index, (setting, panel) in enumerate(zip(family, panels, strict=True)):
        for system in panel.raw_scores:
            setting_names[system][f"{index}/{system}"] = setting.name
            control_flags[f"{index}/{system}"] = system in controls[setting.name]
    is_control = pd.Series(control_flags)
    status = pd.DataFrame(
        {"control": is_control, "against_noisy": compare_with_noisy(joined_panel, is_control)}
    )
    return [
        _compare_system_settings(joined_panel, system, names, family_name, status)
        for system, names in setting_names.items()
    ]


def _compare_system_settings(
    panel: Panel, system: str, setting_names: dict[str, str], family_name: str, status: pd.DataFrame
) -> SystemComparison:
    """`setting_names` is keyed by the system's columns of `panel`. `status` has a row for each column."""
    key_columns = {"metric": panel.metric, "system": system, "among": family_name}
    table = pd.DataFrame(key_columns | {"setting": list(setting_names.values())}, index=list(setting_names))
    table = table.join(panel.ranking[["mean", "low", "high"]]).assign(failed=panel.failed).join(status)
    table["applicable"] = ~table.index.isin(panel.inapplicable_systems)
    candidates = list(setting_names)
    if not table.control.all():
        # A setting that turns a competing system into a control or a ceiling is no candidate.
        candidates = [column for column in candidates if not table.control[column]]
    ranked = [column for column in panel.ranking.index if column in candidates and table.applicable[column]]
    if len(candidates) < 2 or not ranked:
        return SystemComparison(table, None)
    best, *others = ranked
    table.loc[best, "result"] = "best"
    if others:
        pairs = panel.compute_contrasts([(other, best) for other in others])
        pairs = correct_contrasts(pairs.assign(family="")).set_index("system")
        table = table.join(pairs[["mean", "low", "high"]].set_axis(["lead", "lead_low", "lead_high"], axis=1))
        table = table.join(pairs.p_holm)
        table.loc[others, "result"] = np.where(pairs.different, "behind", "tie")
    best_row = {
        **key_columns,
        "best": setting_names[best],
        "ties": "; ".join(table.setting[table.result == "tie"]),
        "settings": len(candidates),
        **{column: table[column][best] for column in ("mean", "control", "failed", "against_noisy")},
        **_estimate_cross_validated_mean(panel, [column for column in candidates if column in ranked]),
        "claim": panel.claims[0].name,
    }
    return SystemComparison(table, best_row)


def _estimate_cross_validated_mean(panel: Panel, columns: list[str]) -> dict[str, Any]:
    """The `cv_` values of sweep_best.csv for a choice among `columns`. Empty if there is only one group."""
    trials = panel.trials
    has_enough_speakers = "speaker" in trials and trials.speaker.nunique() >= MIN_RANDOM_LEVEL_COUNT
    groups = trials.speaker if has_enough_speakers else trials.reference.fillna(trials.utterance)
    if groups.nunique() < 2:
        return {}
    signed_scores = (panel.sign * panel.scores[columns]).to_numpy(float)
    selected = cross_validate_settings(signed_scores, pd.factorize(groups, use_na_sentinel=False)[0])
    held_out = pd.DataFrame(
        panel.values[columns].to_numpy()[np.arange(len(selected)), selected], trials.index
    )
    interval = panel.estimate_intervals(held_out, panel.quantity_bounds).iloc[0]
    return {
        "cv_mean": interval["mean"],
        "cv_low": interval["low"],
        "cv_high": interval["high"],
        "cv_over": "speakers" if has_enough_speakers else "utterances",
    }


def find_numeric_key(settings: Sequence[Setting]) -> tuple[str, list[float]] | None:
    """The swept key and its value in each setting. None unless there is one key, with distinct numbers."""
    keys = {key for setting in settings for key in setting.values}
    if len(keys) != 1:
        return None
    (key,) = keys
    values = [coerce_scalars(setting.values.get(key)) for setting in settings]
    numbers = [float(value) for value in values if type(value) in (int, float)]
    return (key, numbers) if len(set(numbers)) == len(values) else None
