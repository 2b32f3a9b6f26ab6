"""The view of a run that `score` returns and prints: each pair's scores, and each metric's mean.

This module does not import pandas, which takes longer to load than one pair takes to score.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from conebench.columns import SCORE_COLUMNS, ScoreRow
from conebench.data.channels import format_trial_name
from conebench.experiment.outcome import TrialOutcome
from conebench.experiment.plan import Plan
from conebench.experiment.rows import iterate_score_rows
from conebench.provenance import (
    AlignmentMetadata,
    FailureCode,
    FailureReason,
    FaultSource,
    RunMetadata,
    decode_notes,
    format_outputs_key,
)
from conebench.report.notes import list_metadata_caveats
from conebench.results.failures import fill_missing_weights, get_failure_score, is_ranked
from conebench.text import format_count

if TYPE_CHECKING:
    import pandas as pd

    from conebench.results.run import Record

TrialRows = dict[tuple[str, str], ScoreRow]
"""One trial's rows, by system and metric."""


@dataclass(frozen=True)
class InMemoryRun:
    """The pipeline's result if it writes no run directory."""

    metadata: RunMetadata
    rows: list[tuple[str, ScoreRow]]
    """The rows of scores.parquet, each with its trial's name."""

    @classmethod
    def from_outcomes(cls, plan: Plan, outcomes: Sequence[TrialOutcome], metadata: RunMetadata) -> Self:
        rows = [
            (plan.trials[index].name, row)
            for index, outcome in enumerate(outcomes)
            for row in iterate_score_rows(plan, index, outcome)
        ]
        return cls(metadata, rows)


@dataclass(frozen=True)
class PairScores:
    """The scores of one estimate against its reference. The dictionaries are by metric."""

    name: str
    values: dict[str, float | None]
    errors: dict[str, str]
    """Why each value that is None is missing."""
    notes: tuple[str, ...]
    """The corrections that were applied before scoring."""
    texts: dict[str, str] = field(default_factory=dict)
    """The text that a metric returned with its score, such as a recogniser's transcript."""


@dataclass(frozen=True)
class MetricSummary:
    """One metric over all pairs."""

    mean: float | None
    """A failed pair counts as the metric's failure score. None if most pairs failed."""
    scored: int
    missing: int
    """The number of references with no score, including those with no estimate."""
    unit: str
    higher_is_better: bool
    applicable: bool = True
    """False if the metric is phase-sensitive, and the estimates do not preserve the waveform."""


@dataclass(frozen=True)
class Scores:
    """One system's results. `docs/metrics.md` documents the fields."""

    summary: dict[str, MetricSummary]
    rows: list[PairScores]
    only_clean: list[str]
    only_estimate: list[str]
    notes: list[str]

    @property
    def means(self) -> dict[str, float | None]:
        """Each metric's mean, which for one pair is its score."""
        return {metric: summary.mean for metric, summary in self.summary.items()}

    @property
    def complete(self) -> bool:
        """Whether every name was matched and no score is missing."""
        return not self.only_estimate and not any(summary.missing for summary in self.summary.values())

    def frame(self) -> "pd.DataFrame":
        """A row for each pair and a column for each metric, with NaN where a score is missing."""
        import pandas as pd

        names = pd.Index([row.name for row in self.rows], name="name")
        return pd.DataFrame([row.values for row in self.rows], index=names, dtype=float)


def summarize_scores(run: "Record | InMemoryRun") -> dict[str, Scores]:
    """Return the `Scores` of each system of `run`, by name."""
    trials: dict[str, TrialRows] = defaultdict(dict)
    for trial_name, row in run.rows if isinstance(run, InMemoryRun) else _iterate_record_rows(run):
        trials[trial_name][row.system, row.metric] = row
    sorted_trials = {name: trials[name] for name in sorted(trials)}
    return {system: _summarize_system(system, sorted_trials, run.metadata) for system in run.metadata.systems}


def _iterate_record_rows(record: "Record") -> Iterator[tuple[str, ScoreRow]]:
    table = record.scores
    trial_names = list(table["utterance"])
    if "channel" in table and table["channel"].dtype.kind == "i":  # A user's label of that name is text.
        channel_counts = table.groupby("utterance")["channel"].transform("max")
        trial_names = list(map(format_trial_name, trial_names, table["channel"], channel_counts))
    columns = []
    for name, column_type in SCORE_COLUMNS.items():
        column = table.reindex(columns=[name])[name]
        missing_value = math.nan if column_type is float else None
        columns.append(column.astype(object).where(column.notna(), missing_value))
    return zip(trial_names, map(ScoreRow, *columns), strict=True)


def _summarize_system(system: str, trials: dict[str, TrialRows], metadata: RunMetadata) -> Scores:
    metrics = list(metadata.metrics)
    gain_db = metadata.alignments.get(system, AlignmentMetadata()).gain_db
    pairs, only_clean = [], []
    for trial_name, trial_rows in trials.items():
        rows = [trial_rows[system, metric] for metric in metrics]
        if FailureReason.decode(rows[0].error) == FailureReason(FailureCode.NO_OUTPUT_FILE):
            only_clean.append(trial_name)
        else:
            pairs.append(_build_pair_scores(trial_name, rows, gain_db))

    # The notes on the input come first, then those on the outputs.
    notes = sorted(list_metadata_caveats(metadata, metrics), key=lambda note: note not in metadata.notes)
    summaries = {}
    for metric in metrics:
        table = [[trial_rows[name, metric] for name in metadata.systems] for trial_rows in trials.values()]
        summaries[metric], failure_note = _summarize_metric(system, metric, table, metadata)
        if (clean_score := _average_clean_scores([rows[0] for rows in table])) is not None:
            notes.append(f"{metric}: the clean speech itself scores {clean_score:.3f}.")
        if failure_note:
            notes.append(failure_note)
    only_estimate = list(metadata.data[format_outputs_key(system)].strays or ())
    return Scores(summaries, pairs, only_clean, only_estimate, notes)


def _build_pair_scores(name: str, rows: list[ScoreRow], gain_db: float) -> PairScores:
    """`rows` holds one output's row for each metric. They share their delay and notes."""
    values = {row.metric: row.enhanced if math.isfinite(row.enhanced) else None for row in rows}
    errors = {
        row.metric: (row.error or "").removeprefix(f"metric {row.metric}: ")
        for row in rows
        if values[row.metric] is None
    }
    notes = []
    if delay := rows[0].delay:
        notes.append(f"shifted, since it {'lags' if delay > 0 else 'leads'} by {abs(int(delay))} samples")
    if gain_db:
        notes.append(f"rescaled by {gain_db:+.1f} dB")
    notes += [note.encode() for note in decode_notes(rows[0].notes)]
    texts = {row.metric: row.text for row in rows if row.text is not None}
    return PairScores(name, values, errors, tuple(notes), texts)


def _average_clean_scores(rows: list[ScoreRow]) -> float | None:
    """The mean score of the references themselves. None if the metric does not score them."""
    if not (scored_rows := [row for row in rows if math.isfinite(row.clean)]):
        return None
    weights = fill_missing_weights(np.array([[row.weight] for row in scored_rows]))[:, 0]
    return float(np.average([row.clean for row in scored_rows], weights=weights))


def _summarize_metric(
    system: str, metric: str, table: list[list[ScoreRow]], metadata: RunMetadata
) -> tuple[MetricSummary, str | None]:
    """The summary, and a note on the effect of failures. `table` holds the metric's rows, trials x systems.

    The other systems' rows matter, because they can determine the failure score and a missing weight.
    """
    metric_metadata, system_index = metadata.metrics[metric], list(metadata.systems).index(system)
    is_included = np.array([rows[0].fault != FaultSource.TRIAL for rows in table])
    all_scores = np.array([[row.enhanced for row in rows] for rows in table])[is_included]
    noisy_scores = np.array([rows[0].noisy for rows in table])[is_included]
    all_weights = np.array([[*(row.weight for row in rows), rows[0].noisy_weight] for rows in table])
    failure_score = get_failure_score(metric_metadata, all_scores, noisy_scores)
    scores = all_scores[:, system_index]
    weights = fill_missing_weights(all_weights[is_included])[:, system_index]

    mean = None
    if is_ranked(all_scores)[system_index]:
        mean = float(np.average(np.nan_to_num(scores, nan=failure_score), weights=weights))
    is_scored = np.isfinite(scores)
    scored_count = int(is_scored.sum())
    note = None
    if 0 < scored_count < len(scores):
        effect = "too many for a mean" if mean is None else f"counted as {failure_score:.3g}"
        note = (
            f"{metric}: {format_count(len(scores) - scored_count, 'failure')}, {effect}. "
            f"The other pairs average {np.average(scores[is_scored], weights=weights[is_scored]):.3f}."
        )
    summary = MetricSummary(
        mean=mean,
        scored=scored_count,
        missing=len(table) - scored_count,
        unit=metric_metadata.unit,
        higher_is_better=metric_metadata.higher_is_better,
        applicable=system not in metadata.list_inapplicable_systems(metric),
    )
    return summary, note
