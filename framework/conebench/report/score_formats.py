"""Printing `Scores` for `conebench score`: as JSON, CSV or tables on stdout, with the notes on stderr.

With several systems, each format adds the system's name. With one, it is omitted.
"""

import csv
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from rich.console import Console

from conebench.provenance import FailureCode, FailureReason
from conebench.report.console import print_table
from conebench.report.notes import NOT_APPLICABLE
from conebench.report.scores import PairScores, Scores
from conebench.report.table_model import Cell, Table
from conebench.text import escape_control_characters, escape_csv_formula

NO_REFERENCE_REASON = "no clean file has this name"


def print_json(scores_by_system: Mapping[str, Scores], *, is_directory: bool) -> None:
    documents = {
        system: _convert_to_json(scores) if is_directory else scores.means
        for system, scores in scores_by_system.items()
    }
    print(json.dumps(documents if len(documents) > 1 else next(iter(documents.values())), indent=2))


def print_csv(scores_by_system: Mapping[str, Scores]) -> None:
    metrics = list(next(iter(scores_by_system.values())).summary)
    pairs = [pair for scores in scores_by_system.values() for pair in scores.rows]
    text_metrics = [metric for metric in metrics if any(metric in pair.texts for pair in pairs)]
    rows: list[list[object]] = [
        ["system", "name", *metrics, "error", "notes", *(f"{metric}_text" for metric in text_metrics)]
    ]
    for system, scores in scores_by_system.items():
        inapplicable_notes = [
            f"{metric} does not apply, since the waveform is not kept"
            for metric, summary in scores.summary.items()
            if not summary.applicable
        ]
        for pair in scores.rows:
            errors, notes = "; ".join(_describe_errors(pair)), "; ".join([*pair.notes, *inapplicable_notes])
            texts = map(pair.texts.get, text_metrics)
            rows.append([system, pair.name, *pair.values.values(), errors, notes, *texts])
        for name, reason in _list_unmatched_names(scores):
            rows.append([system, name, *("" for _ in metrics), reason, "", *("" for _ in text_metrics)])
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for row in rows:
        writer.writerow(map(_escape_cell, row if len(scores_by_system) > 1 else row[1:]))


def print_score_tables(scores: Scores, *, is_directory: bool) -> None:
    console = Console(highlight=False)
    header = ["metric", "score", "unit", "better"]
    if is_directory:
        pair_rows: list[list[Cell]] = [
            [pair.name, *map(_format_score, pair.values.values())] for pair in scores.rows
        ]
        print_table(Table("pairs", "", ["name", *scores.summary], pair_rows), console)
        console.print()
        header = ["metric", "mean", "unit", "better", "scored", "missing"]
    metric_rows = []
    for metric, summary in scores.summary.items():
        mean = _format_score(summary.mean)
        if not summary.applicable:
            mean += f" ({NOT_APPLICABLE})"
        row: list[Cell] = [metric, mean, summary.unit, "higher" if summary.higher_is_better else "lower"]
        if is_directory:
            row += [str(summary.scored), str(summary.missing)]
        metric_rows.append(row)
    print_table(Table("means", "", header, metric_rows), console)


def print_notes(scores_by_system: Mapping[str, Scores]) -> None:
    for system, scores in scores_by_system.items():
        prefix = f"{system}: " if len(scores_by_system) > 1 else ""
        for note in _iterate_notes(scores):
            print(escape_control_characters(prefix + note), file=sys.stderr)


def _convert_to_json(scores: Scores) -> dict[str, Any]:
    document = asdict(scores)
    for row in document["rows"]:
        if not row["texts"]:
            del row["texts"]
    return document


def _escape_cell(cell: object) -> object:
    return escape_csv_formula(escape_control_characters(cell)) if isinstance(cell, str) else cell


def _format_score(value: float | None) -> str:
    return "missing" if value is None else f"{value:.3f}"


def _describe_errors(pair: PairScores) -> list[str]:
    """Each distinct error once, with the metrics that it affects."""
    metrics_by_error = defaultdict(list)
    for metric, error in pair.errors.items():
        metrics_by_error[error].append(metric)
    descriptions = []
    for error, metrics in metrics_by_error.items():
        affects_all = len(metrics) == len(pair.values) > 1
        descriptions.append(f"no {'score' if affects_all else ', '.join(metrics)}: {error}")
    return descriptions


def _list_unmatched_names(scores: Scores) -> list[tuple[str, str]]:
    """Each name, with the reason why it has no score."""
    no_estimate_reason = FailureReason(FailureCode.NO_OUTPUT_FILE).encode()
    return [
        *((name, no_estimate_reason) for name in scores.only_clean),
        *((name, NO_REFERENCE_REASON) for name in scores.only_estimate),
    ]


def _iterate_notes(scores: Scores) -> Iterator[str]:
    yield from scores.notes
    pair_count = len(scores.rows)
    for note, count in Counter(note for pair in scores.rows for note in pair.notes).items():
        yield f"{count} of {pair_count} pairs: {note}" if pair_count > 1 else f"Note: {note}"
    for pair in scores.rows:
        if pair_count == 1:
            yield from (f"{metric}: {text}" for metric, text in pair.texts.items())
        yield from (f"{pair.name}: {error}" for error in _describe_errors(pair))
    yield from (f"{name}: {reason}" for name, reason in _list_unmatched_names(scores))
