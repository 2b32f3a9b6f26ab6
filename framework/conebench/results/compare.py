"""Comparing later runs with a first run, paired on the trials that they share."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from conebench.errors import ConebenchError, format_suggestion
from conebench.results.panel import Panel, correct_contrasts, join_panels
from conebench.results.run import Record
from conebench.results.writer import SCORE_TOLERANCE


def compare(runs: Sequence[Record], metric: str | None = None) -> pd.DataFrame:
    """The lead of each later run's `system` over the first run's `other`, with Holm's correction.

    `other` is the system of the same name or, if the first run has none, that run's leader.
    """
    metric = select_shared_metric(runs, metric)
    (_, first_run), *later_runs = assign_run_names(runs).items()
    first_panel, tables = first_run.get_panel(metric), []
    for run_name, run in later_runs:
        pairs = [
            (system, other)
            for system in run.metadata.systems
            for other in ([system] if system in first_run.metadata.systems else first_panel.standings[:1])
        ]
        panel = join_shared_trials(first_panel, run.get_panel(metric))
        table = panel.compute_contrasts([(f"1/{system}", f"0/{other}") for system, other in pairs])
        table["system"], table["other"] = [system for system, _ in pairs], [other for _, other in pairs]
        table["test"] = [f"{test} {run_name}" if isinstance(test, str) else None for test in table.test]
        table["family"] = [
            "systems"
            if system in run.competing_systems and other in first_run.competing_systems
            else "controls"
            for system, other in pairs
        ]
        tables.append(table.assign(run=run_name))
    table = pd.concat(tables, ignore_index=True)
    return table[["run"]].join(correct_contrasts(table))


def join_shared_trials(first: Panel, later: Panel) -> Panel:
    """The systems of both panels, named `0/NAME` and `1/NAME`, on the trials that both have."""
    return join_panels([first, later], _match_trials(first, later))


def can_pair_by_digest(*panels: Panel) -> bool:
    """Whether trials can be paired by their audio. Otherwise they are paired by labels and noisy score."""
    return all(panel.has_digests for panel in panels)


def _match_trials(first: Panel, later: Panel) -> tuple[pd.Index, pd.Index]:
    """The indices of the shared trials in each panel."""
    labels = [label for label in first.metadata.labels if label in later.metadata.labels]
    tables = first.trials[labels], later.trials[labels]
    keys = [pd.Series(map(repr, table.to_numpy(object).tolist()), table.index, object) for table in tables]
    if use_digests := can_pair_by_digest(first, later):
        # Labels are needed only where several trials of one run have the same audio.
        digests = [panel.trials.digest.astype(object) for panel in (first, later)]
        duplicates = pd.concat([column[column.duplicated()] for column in digests])
        keys = [
            column + label_keys.where(column.isin(duplicates), "")
            for column, label_keys in zip(digests, keys, strict=True)
        ]
    unique_keys = [column.drop_duplicates(keep=False) for column in keys]
    first_by_key, later_by_key = (pd.Series(column.index, column) for column in unique_keys)
    shared_keys = first_by_key.index.intersection(later_by_key.index)
    first_rows, later_rows = pd.Index(first_by_key[shared_keys]), pd.Index(later_by_key[shared_keys])
    if use_digests:
        return first_rows, later_rows
    differences = (
        first.raw_noisy_scores[first_rows].to_numpy() - later.raw_noisy_scores[later_rows].to_numpy()
    )
    is_equal = np.abs(differences) <= SCORE_TOLERANCE
    return first_rows[is_equal], later_rows[is_equal]


def select_shared_metric(runs: Sequence[Record], metric: str | None) -> str:
    """Check that all `runs` have `metric`. The default is the first metric that all of them have."""
    if len(runs) < 2:
        raise ConebenchError(f"A comparison needs at least two runs, but got {len(runs)}.")
    shared_metrics = [name for name in runs[0].metrics if all(name in run.metrics for run in runs)]
    if not shared_metrics:
        details = "; ".join(f"{run.folder} has {', '.join(run.metrics)}" for run in runs)
        raise ConebenchError(f"The runs share no metric: {details}.")
    if metric is not None and metric not in shared_metrics:
        suggestion = format_suggestion(metric, shared_metrics)
        raise ConebenchError(f"Not every run has the metric {metric}. {suggestion}")
    return metric or shared_metrics[0]


def assign_run_names(runs: Sequence[Record]) -> dict[str, Record]:
    """The `runs` by their paths relative to their common parent directory."""
    directories = [run.folder.resolve() for run in runs]
    if len(set(directories)) < len(directories):
        raise ConebenchError(f"The run {max(directories, key=directories.count)} is given twice.")
    root = Path(os.path.commonpath([directory.parent for directory in directories]))
    return {str(directory.relative_to(root)): run for directory, run in zip(directories, runs, strict=True)}
