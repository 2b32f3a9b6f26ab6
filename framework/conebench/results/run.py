"""A run's record, loaded from its directory, with its statistics."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import yaml

from conebench.errors import ConebenchError, format_suggestion
from conebench.numerics.arrays import Array
from conebench.provenance import FaultSource, RunMetadata
from conebench.results import gaps, ranks, robustness, selectors
from conebench.results.files import read_file
from conebench.results.gaps import Gaps
from conebench.results.migration import (
    REQUIRED_SCORE_COLUMNS,
    migrate_scores,
    parse_metadata,
    read_provenance,
)
from conebench.results.panel import Panel

_NUMERIC_COLUMNS = ("enhanced", "noisy", "weight", "noisy_weight", "clean")


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """The files of a run. `provenance` and `systems` are dictionaries for users; code reads `metadata`."""

    folder: Path
    scores: pd.DataFrame
    pool: pd.DataFrame
    config: dict[str, Any]
    provenance: dict[str, Any]

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        directory = Path(folder).expanduser()
        _check_finished(directory)
        provenance = read_provenance(directory / "provenance.json")
        scores = read_file(directory / "scores.parquet", _parse_parquet, *REQUIRED_SCORE_COLUMNS)
        config = read_file(directory / "config.yaml", yaml.safe_load) or {}
        pool = read_file(directory / "pool.parquet", _parse_parquet)
        return cls(directory, migrate_scores(scores, provenance["format"]), pool, config, provenance)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {len(self.metadata.systems)} systems, {len(self.scores)} scores)"

    @cached_property
    def metadata(self) -> RunMetadata:
        """The typed form of `provenance`."""
        return parse_metadata(self.provenance)

    @property
    def systems(self) -> dict[str, dict[str, Any]]:
        return self.provenance["systems"]

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics. The first is the headline metric."""
        return list(self.metadata.metrics)

    @cached_property
    def competing_systems(self) -> list[str]:
        """The systems that are neither controls nor ceilings."""
        systems = self.metadata.systems
        has_adaptation = any(system.speech == "adapted" for system in systems.values())
        candidates = []
        for name, system in systems.items():
            # The speaker's own dictionary is the ceiling of an adapted one.
            is_adaptation_ceiling = has_adaptation and system.speech == "own" and not system.is_trainable
            if not (system.is_control or is_adaptation_ceiling or "clean" in system.knows):
                candidates.append(name)
        # If every candidate knows the noise, none has an advantage.
        return [name for name in candidates if "noise" not in systems[name].knows] or candidates

    @cached_property
    def trial_indices(self) -> Array:
        """For each row of `scores`, the index of its trial. In a run with gaps, each fold has its own."""
        return self.scores.groupby(list(self.metadata.labels), dropna=False, sort=False).ngroup().to_numpy()

    @cached_property
    def all_trials(self) -> pd.DataFrame:
        """Each trial's labels, `digest` and `reference`, by trial index."""
        first_rows = np.unique(self.trial_indices, return_index=True)[1]
        columns = [*self.metadata.labels, "digest", "reference"]
        return self.scores.iloc[first_rows][columns].reset_index(drop=True)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The trials that rankings use. In a run with gaps, those whose speaker and noise are both unseen."""
        trials = self.all_trials
        return trials[~(trials.speaker_seen | trials.noise_seen)] if self.metadata.gaps else trials

    @cached_property
    def conditions(self) -> list[str]:
        """The labels that have several levels, and on average two trials for each. Fewest levels first."""
        excluded_labels = ["utterance", *gaps.FOLD_LABELS] if self.metadata.gaps else ["utterance"]
        labels = self.trials[list(self.metadata.labels)].drop(columns=excluded_labels)
        level_counts = labels.nunique(dropna=False)
        is_condition = (level_counts > 1) & (2 * level_counts <= len(self.trials))
        return list(level_counts[is_condition].sort_values(kind="stable").index)

    def get_panel(self, metric: str | None = None) -> Panel:
        """One metric's scores as trials x systems. The default is the headline metric."""
        metric = self.metrics[0] if metric is None else metric
        if metric not in self.metrics:
            suggestion = format_suggestion(metric, self.metrics)
            raise ConebenchError(f"{self.folder} has no metric {metric}. {suggestion}")
        return self._panels[metric]

    def count_missing_scores(self, metric: str) -> pd.Series:
        """The number of missing scores of each system, over all folds."""
        panel = self.gaps_by_metric[metric].panel if self.gaps_by_metric else self.get_panel(metric)
        return panel.failed + panel.excluded_trial_count

    # Each of the following public methods is named after the CSV file that holds its table.

    def summary(self) -> pd.DataFrame:
        """Each system's mean gain and score in each metric, with their 95% intervals."""
        tables = [
            panel.summary.assign(missing=self.count_missing_scores(metric).to_numpy())
            for metric, panel in self._panels.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def differences(self) -> pd.DataFrame:
        """Every pair of systems, paired by trial, with Holm's correction."""
        return pd.concat([panel.differences for panel in self._panels.values()], ignore_index=True)

    def selectors(self, metric: str | None = None) -> pd.DataFrame:
        """How often each selector picked the best member, its regret, and the share of the gap closed."""
        panels = self._panels.values() if metric is None else [self.get_panel(metric)]
        return selectors.compute_selector_statistics(self.scores, self.pool, panels)

    def ranks(self) -> pd.DataFrame:
        """The competing systems' rank across all metrics, and its stability."""
        return self._ranks.copy()

    def robustness(self) -> pd.DataFrame:
        """Each system's gain under each degradation, and its loss relative to undegraded trials."""
        return self._robustness.copy()

    def texts(self) -> pd.DataFrame:
        """The texts that metrics such as `wer` returned with their scores."""
        scores = self.scores
        has_text = scores.filter(["text", "noisy_text", "clean_text"]).notna().any(axis=1)
        if not has_text.any():
            return pd.DataFrame()
        columns = [*self.metadata.labels, "system", "metric", "enhanced", "transcript", "text"]
        columns += ["noisy_text", "clean_text", "error"]
        return scores[scores.metric.isin(scores.metric[has_text])].filter(columns)

    def gaps(self) -> pd.DataFrame:
        """Each system's generalisation gaps for the speaker, the noise and both."""
        tables = [metric_gaps.table for metric_gaps in self.gaps_by_metric.values()]
        return _concatenate_tables(tables, gaps.COLUMNS)

    def gaps_by_noise(self) -> pd.DataFrame:
        """Each trainable system's gap for each held-out noise."""
        tables = [metric_gaps.by_noise for metric_gaps in self.gaps_by_metric.values()]
        return _concatenate_tables(tables, gaps.NOISE_COLUMNS)

    def gap_affinities(self) -> pd.DataFrame:
        """Each held-out noise's gap, and its affinity to the nearest training noise."""
        tables = [metric_gaps.affinities for metric_gaps in self.gaps_by_metric.values()]
        return _concatenate_tables(tables, gaps.AFFINITY_COLUMNS)

    def gap_correlations(self) -> pd.DataFrame:
        """The rank correlations of gap and affinity."""
        tables = [metric_gaps.correlations for metric_gaps in self.gaps_by_metric.values()]
        return _concatenate_tables(tables, gaps.CORRELATION_COLUMNS)

    @cached_property
    def gaps_by_metric(self) -> dict[str, Gaps]:
        """Each metric's scores in all folds, with their gaps. Empty unless the run has gaps."""
        panels = self._build_panels(self.all_trials) if self.metadata.gaps else {}
        return {metric: Gaps(panel) for metric, panel in panels.items()}

    @cached_property
    def _ranks(self) -> pd.DataFrame:
        return ranks.rank_across_metrics(list(self._panels.values()), self.competing_systems)

    @cached_property
    def _robustness(self) -> pd.DataFrame:
        return robustness.compute_robustness(self._panels.values())

    @cached_property
    def _panels(self) -> dict[str, Panel]:
        return self._build_panels(self.trials)

    def _build_panels(self, trials: pd.DataFrame) -> dict[str, Panel]:
        """Pivot `scores` for all metrics at once, via an array of metrics x trials x systems x columns."""
        systems, metrics = pd.Index(list(self.metadata.systems)), pd.Index(self.metrics)
        cells = self.scores[[name for name in _NUMERIC_COLUMNS if name in self.scores]]
        cells = cells.assign(is_trial_fault=self.scores.fault.isin([FaultSource.TRIAL.value]))
        # An extra metric and system receive the rows whose name is not in `metadata`, and so has index -1.
        array = np.full((len(metrics) + 1, len(self.all_trials), len(systems) + 1, cells.shape[1]), np.nan)
        metric_indices = metrics.get_indexer(self.scores.metric)
        system_indices = systems.get_indexer(self.scores.system)
        array[metric_indices, self.trial_indices, system_indices] = cells.to_numpy(float, na_value=np.nan)
        array[~np.isfinite(array)] = np.nan
        panels = {}
        for metric, metric_array in zip(metrics, array[:-1, trials.index, :-1], strict=True):
            tables = {
                name: pd.DataFrame(metric_array[..., index], trials.index, systems)
                for index, name in enumerate(cells)
            }
            panels[metric] = self._build_panel(metric, trials, tables)
        return panels

    def _build_panel(self, metric: str, trials: pd.DataFrame, tables: dict[str, pd.DataFrame]) -> Panel:
        """`tables` holds each numeric column of `scores` as trials x systems."""
        is_excluded = (tables["is_trial_fault"] == 1).any(axis=1)
        if self.metadata.noisy:  # A trial without a noisy score has no gain, whatever its `fault` is.
            is_excluded |= tables["noisy"].isna().all(axis=1)
        tables = {name: table[~is_excluded] for name, table in tables.items()}
        # `max` selects the value that a trial's systems share, and skips NaN.
        by_trial = {name: table.max(axis=1) for name, table in tables.items()}
        filled_columns = {name for name, series in by_trial.items() if series.notna().any()}
        weights = None
        if "weight" in filled_columns:
            weights = pd.concat([tables["weight"], by_trial.get("noisy_weight", by_trial["weight"])], axis=1)
        return Panel(
            metric=metric,
            metadata=self.metadata,
            trials=trials[~is_excluded],
            raw_scores=tables["enhanced"],
            raw_noisy_scores=by_trial["noisy"],
            competing_systems=self.competing_systems,
            excluded_trial_count=int(is_excluded.sum()),
            weights=weights,
            raw_clean_scores=by_trial["clean"] if "clean" in filled_columns else None,
            inapplicable_systems=tuple(self.metadata.list_inapplicable_systems(metric)),
        )


def _check_finished(directory: Path) -> None:
    if (directory / "provenance.json").is_file():
        return
    nested_runs = sorted(directory.glob("*/provenance.json"))
    reason = "provenance.json is missing" if directory.is_dir() else "the directory does not exist"
    hint = f" The directory contains runs, such as {nested_runs[0].parent}." if nested_runs else ""
    raise ConebenchError(f"{directory} is not a finished run: {reason}.{hint}")


def _parse_parquet(content: bytes) -> pd.DataFrame:
    # Not pandas.read_parquet: Arrow's background threads can hold its Python file as the interpreter
    # exits, which aborts the process.
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), pre_buffer=False)
    return file.read(use_threads=False).to_pandas(use_threads=False)


def _concatenate_tables(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    tables = [table for table in tables if len(table)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def flatten_config(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of a nested `config` by dotted key, as in overrides."""
    flat_config = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            flat_config.update(flatten_config(value, f"{prefix}{key}."))
        else:
            flat_config[f"{prefix}{key}"] = value
    return flat_config


def get_sweep_point(run: Record) -> dict[str, Any]:
    """The config values that a sweep assigned to `run`. Empty if it is not part of a sweep."""
    return run.metadata.sweep.point if run.metadata.sweep else {}


def format_point_name(run: Record) -> str:
    """The sweep point as `key=value` pairs, or else the name of the run's directory."""
    pairs = [f"{key}={value}" for key, value in get_sweep_point(run).items()]
    return " ".join(pairs) or run.folder.resolve().name
