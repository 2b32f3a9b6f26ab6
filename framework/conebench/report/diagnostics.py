"""Summaries of a run's removed delays, corrections and missing scores, and their tables."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import pandas as pd

from conebench.provenance import CorrectionNote, decode_notes
from conebench.report.notes import MAX_LISTED_NAME_COUNT
from conebench.report.table_model import Cell, NumericCell, Table, build_count_cell, round_number
from conebench.results.run import Record
from conebench.text import format_count, format_list

MAX_REASON_LENGTH = 300
"""A plugin's error message can be pages long. scores.parquet has all of it."""


@dataclass(frozen=True)
class DelaySummary:
    system: str
    trial_count: int
    min_samples: int
    max_samples: int


@dataclass(frozen=True)
class CorrectionSummary:
    system: str
    text: str
    trial_count: int


@dataclass(frozen=True)
class MissingScoreSummary:
    reason: str
    systems: list[str]
    metrics: list[str]
    score_count: int


def summarize_delays(run: Record) -> list[DelaySummary]:
    outputs = _select_outputs(run, run.scores.delay.fillna(0) != 0, "delay")
    return [
        DelaySummary(str(system), len(delays), int(delays.min()), int(delays.max()))
        for system, delays in outputs.groupby("system", sort=False).delay
    ]


def summarize_corrections(run: Record) -> list[CorrectionSummary]:
    """Group each system's notes that differ only in their numbers, and show the most frequent of a group."""
    outputs = _select_outputs(run, run.scores.notes.notna(), "notes")
    notes_by_cell = {cell: decode_notes(cell) for cell in outputs.notes.unique()}
    note_counts: dict[tuple[str, object], Counter[CorrectionNote]] = defaultdict(Counter)
    trials: dict[tuple[str, object], set[int]] = defaultdict(set)
    for system, cell, trial in outputs.itertuples(index=False):
        for note in notes_by_cell[cell]:
            key: tuple[str, object] = system, note.group_key
            note_counts[key][note] += 1
            trials[key].add(trial)
    summaries = []
    for key, counts in note_counts.items():
        max_count = max(counts.values())
        text = min(note.encode() for note, count in counts.items() if count == max_count)
        if len(counts) > 1:
            text += " (or the like)"
        summaries.append(CorrectionSummary(key[0], text, len(trials[key])))
    system_order = list(run.metadata.systems)
    return sorted(summaries, key=lambda summary: system_order.index(summary.system))


def summarize_missing_scores(run: Record, max_count: int) -> list[MissingScoreSummary]:
    """Summarize the `max_count` most frequent reasons for a missing score."""
    missing = _select_missing_scores(run)
    summaries = []
    for reason, count in missing.error.value_counts().head(max_count).items():
        rows = missing[missing.error == reason]
        text = reason if len(reason) <= MAX_REASON_LENGTH else reason[:MAX_REASON_LENGTH] + "..."
        summaries.append(
            MissingScoreSummary(text, list(rows.system.unique()), list(rows.metric.unique()), count)
        )
    return summaries


def describe_missing_scores(run: Record, max_count: int) -> list[str]:
    return [
        f"Missing ({summary.score_count:,}) for "
        f"{_format_subset(summary.systems, len(run.metadata.systems))}: {summary.reason}"
        for summary in summarize_missing_scores(run, max_count)
    ]


def describe_delays(run: Record) -> list[str]:
    delays = [
        f"{delay.system} ({_build_range_cell(delay.min_samples, delay.max_samples, 0)} samples, "
        f"in {_build_trial_count_cell(run, delay.trial_count)} trials)"
        for delay in summarize_delays(run)
    ]
    if not delays:
        return []
    return [f"A delay was removed from {format_list(delays, MAX_LISTED_NAME_COUNT)} before scoring."]


def describe_corrections(run: Record) -> list[str]:
    """Write one sentence for each correction, with the systems that it was applied to."""
    systems_by_text: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for summary in summarize_corrections(run):
        systems_by_text[summary.text][summary.trial_count].append(summary.system)
    sentences = []
    for text, systems_by_count in systems_by_text.items():
        groups = []
        for trial_count, systems in systems_by_count.items():
            is_every_system = len(systems) == len(run.metadata.systems) > 1
            names = "every system" if is_every_system else format_list(systems, MAX_LISTED_NAME_COUNT)
            groups.append(f"{names}, in {_build_trial_count_cell(run, trial_count)} trials")
        sentences.append(f"For {', and for '.join(groups)}: {text}.")
    return sentences


def build_delays_table(run: Record) -> Table:
    rate = run.metadata.rate
    cells: list[list[Cell]] = [
        [
            delay.system,
            _build_trial_count_cell(run, delay.trial_count),
            _build_range_cell(delay.min_samples, delay.max_samples, 0),
            _build_range_cell(1000 * delay.min_samples / rate, 1000 * delay.max_samples / rate, 2)
            if rate
            else NumericCell(),
        ]
        for delay in summarize_delays(run)
    ]
    notes = ("A negative delay means that the output came early.",)
    return Table(
        "delays", "Delays removed before scoring", ["system", "trials", "samples", "ms"], cells, notes
    )


def build_corrections_table(run: Record) -> Table:
    cells: list[list[Cell]] = [
        [summary.system, summary.text, _build_trial_count_cell(run, summary.trial_count)]
        for summary in summarize_corrections(run)
    ]
    return Table(
        "corrections", "Notes on the outputs", ["system", "note", "trials"], cells, text_columns=(0, 1)
    )


def build_missing_table(run: Record, max_count: int) -> Table:
    cells: list[list[Cell]] = [
        [
            summary.reason,
            _format_subset(summary.systems, len(run.metadata.systems)),
            _format_subset(summary.metrics, len(run.metrics)),
            build_count_cell(summary.score_count),
        ]
        for summary in summarize_missing_scores(run, max_count)
    ]
    missing = _select_missing_scores(run)
    omitted_count = missing.error.nunique() - len(cells)
    notes = (f"{format_count(omitted_count, 'more reason')} in scores.parquet.",) if omitted_count else ()
    title = f"{len(missing):,} of {len(run.scores):,} scores are missing"
    header = ["reason", "systems", "metrics", "scores"]
    return Table("missing", title, header, cells, notes, text_columns=(0, 1, 2))


def _select_outputs(run: Record, mask: pd.Series, column: str) -> pd.DataFrame:
    """Select system, `column` and trial index where `mask` holds, once for each output."""
    return run.scores[["system", column]].assign(trial=run.trial_indices)[mask].drop_duplicates()


def _select_missing_scores(run: Record) -> pd.DataFrame:
    is_finite = run.scores["gain" if run.metadata.noisy else "enhanced"].abs().lt(math.inf)
    rows = run.scores.loc[~is_finite, ["system", "metric", "error"]]
    return rows.assign(error=rows.error.where(rows.error.notna(), "no reason was recorded"))


def _format_subset(names: list[str], total_count: int) -> str:
    return "all" if len(names) == total_count > 1 else format_list(names)


def _build_trial_count_cell(run: Record, trial_count: int) -> NumericCell:
    return build_count_cell(trial_count, total=len(run.all_trials))


def _build_range_cell(low: float, high: float, decimal_count: int) -> NumericCell:
    if low == high:
        return NumericCell(round_number(low, decimal_count), format_spec=",f")
    return NumericCell(
        low=round_number(low, decimal_count), high=round_number(high, decimal_count), format_spec=",f"
    )
