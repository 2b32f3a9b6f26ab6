"""The record step: building a run's tables and examples, and writing them to its directory.

The imports of `results` and `report` are local, because they load pandas, which `score` must not need.
"""

import shutil
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from conebench.api import papers
from conebench.api.run_directory import AUDIO_DIRECTORY_NAME, RunDirectory
from conebench.api.session import Session
from conebench.api.trials import TrialResults, run_trial_jobs
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Values
from conebench.experiment.plan import Plan
from conebench.experiment.trial_job import TrialOptions
from conebench.provenance import ExampleMetadata, RunMetadata

if TYPE_CHECKING:
    import pandas as pd

    from conebench.report.run import Run
    from conebench.results.writer import ExampleAudio


@dataclass(frozen=True)
class RecordTables:
    """The contents of scores.parquet and pool.parquet."""

    scores: "pd.DataFrame"
    pool: "pd.DataFrame"


def build_tables(plan: Plan, results: TrialResults) -> RecordTables:
    from conebench.experiment.tables import build_scores_dataframe

    pool, control_rows = papers.build_pool_tables(plan, results.outcomes)
    return RecordTables(build_scores_dataframe(plan, results.outcomes, control_rows), pool)


def compute_examples(
    plan: Plan, fit_values: Values, tables: RecordTables, metadata: RunMetadata, scheduler: Scheduler
) -> "list[ExampleAudio]":
    """Select the trials that the report plays, and load or recompute their audio."""
    from conebench.report.examples import select_examples
    from conebench.results.writer import ExampleAudio

    selected = select_examples(tables.scores, metadata)
    indices = [_find_trial_index(plan, example) for example in selected]
    systems = [system for system in plan.systems if not system.is_derived]
    options = TrialOptions(systems, [], fit_values, with_outputs=True, with_signals=True)
    outcomes = dict(run_trial_jobs(plan, scheduler, "examples", options, dict.fromkeys(indices)))
    examples = []
    for example, index in zip(selected, indices, strict=True):
        outcome = outcomes[index]
        outputs = {
            name: output.samples for name, output in outcome.systems.items() if output.samples is not None
        }
        if example.system in outputs:
            signals = outcome.signals | {"enhanced": outputs.pop(example.system)}
            examples.append(ExampleAudio(example, signals, plan.trials[index].rate, outputs))
    return examples


def write_record(
    directory: RunDirectory,
    tables: RecordTables,
    metadata: RunMetadata,
    examples: "list[ExampleAudio]",
    session: Session,
) -> "Run":
    """Write the record and load it back, so that the views see exactly what a later reader will."""
    from conebench.report.run import load_run
    from conebench.results.writer import write_run

    backup_directory = write_run(
        directory.path,
        scores=tables.scores,
        pool=tables.pool,
        config=directory.options.config.to_yaml(),
        metadata=replace(metadata, seconds=round(time.monotonic() - directory.options.start_time, 3)),
        examples=examples,
    )
    if backup_directory:
        session.print_message(
            f"{directory.path} held a run with other scores, which is kept as {backup_directory}"
        )
    if (staging_directory := directory.audio_staging_directory) and staging_directory.is_dir():
        shutil.rmtree(directory.path / AUDIO_DIRECTORY_NAME, ignore_errors=True)
        staging_directory.rename(directory.path / AUDIO_DIRECTORY_NAME)
    return load_run(directory.path)


def _find_trial_index(plan: Plan, example: ExampleMetadata) -> int:
    return next(
        index for index, trial in enumerate(plan.trials) if trial.labels.items() >= example.trial.items()
    )
