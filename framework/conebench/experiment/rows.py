"""Converts the outcome of a trial to rows of the scores table: one for each system and metric."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from conebench.columns import ScoreRow
from conebench.data.clips import Clip
from conebench.data.trial import Trial
from conebench.engine.steps import Failure
from conebench.experiment.outcome import ScoredOutput, ScoreResult, TrialOutcome
from conebench.experiment.plan import Plan
from conebench.interfaces import Score
from conebench.provenance import (
    CorrectionCode,
    CorrectionNote,
    FailureCode,
    FailureReason,
    FaultSource,
    encode_notes,
)

NOTES_CACHE_SIZE = 1024
"""A run has few distinct combinations of notes, and encoding one costs more than the rest of its row."""
_DELAY_REMOVED = CorrectionNote(CorrectionCode.DELAY_REMOVED)


def iterate_score_rows(plan: Plan, index: int, outcome: TrialOutcome) -> Iterator[ScoreRow]:
    """The rows of the trial `plan.trials[index]`. Derived systems have none."""
    trial = plan.trials[index]
    clean_notes = (
        trial.clean.notes if plan.test_set.kind == "paired" and isinstance(trial.clean, Clip) else ()
    )
    noisy_notes = _list_noisy_notes(trial, outcome.noisy)
    transcript = plan.transcripts.get(trial.name)
    for system in plan.systems:
        if system.is_derived:
            continue
        output, clip = outcome.systems[system.name], system.get_clip(trial)
        notes = _encode_notes(clean_notes, noisy_notes, clip.notes if clip else (), output.notes)
        choice = outcome.details[system.name].choice if system.name in outcome.details else None
        for metric_index, metric in enumerate(plan.metrics):
            score = output.scores[metric_index]
            noisy_score = outcome.noisy.scores[metric_index] if outcome.noisy else math.nan
            clean_score = outcome.clean_scores.get(metric_index, math.nan)
            noisy, enhanced, error, fault = get_score_cells(outcome, metric_index, score)
            yield ScoreRow(
                system=system.name,
                metric=metric.name,
                noisy=noisy,
                enhanced=enhanced,
                error=error,
                fault=fault,
                delay=output.delay,
                choice=choice,
                notes=notes,
                weight=_get_weight(score),
                text=_get_text(score),
                noisy_weight=_get_weight(noisy_score),
                noisy_text=_get_text(noisy_score),
                clean=to_float(clean_score),
                clean_text=_get_text(clean_score),
                transcript=transcript,
            )


def get_score_cells(
    outcome: TrialOutcome, metric_index: int, score: ScoreResult
) -> tuple[float, float, str | None, str | None]:
    """The cells `noisy`, `enhanced`, `error` and `fault` of an output's `score`."""
    noisy = to_float(outcome.noisy.scores[metric_index]) if outcome.noisy else math.nan
    trial_failure = outcome.faults[metric_index]
    if isinstance(score, Failure):
        fault = FaultSource.TRIAL if trial_failure else FaultSource.SYSTEM
        return noisy, math.nan, str(score), fault.value
    if trial_failure:
        error = FailureReason(FailureCode.NOISY_SIGNAL_FAILED, str(trial_failure)).encode()
        return noisy, float(score), error, FaultSource.TRIAL.value
    return noisy, float(score), None, None


def to_float(score: ScoreResult) -> float:
    return math.nan if isinstance(score, Failure) else float(score)


def _get_weight(score: ScoreResult) -> float:
    return score.weight if isinstance(score, Score) else math.nan


def _get_text(score: ScoreResult) -> str | None:
    return score.text if isinstance(score, Score) else None


def _list_noisy_notes(trial: Trial, noisy: ScoredOutput | None) -> tuple[CorrectionNote, ...]:
    if noisy is None:
        return ()
    notes = (trial.noisy.notes if isinstance(trial.noisy, Clip) else ()) + noisy.notes
    return (*notes, _DELAY_REMOVED) if noisy.delay else notes


@functools.lru_cache(NOTES_CACHE_SIZE)
def _encode_notes(
    clean_notes: tuple[CorrectionNote, ...],
    noisy_notes: tuple[CorrectionNote, ...],
    clip_notes: tuple[CorrectionNote, ...],
    output_notes: tuple[CorrectionNote, ...],
) -> str | None:
    """The `notes` cell. A note that the noisy signal shares with the reference appears only once."""
    marked_notes = [replace(note, in_noisy_signal=True) for note in noisy_notes if note not in clean_notes]
    return encode_notes([*clean_notes, *marked_notes, *clip_notes, *output_notes])
