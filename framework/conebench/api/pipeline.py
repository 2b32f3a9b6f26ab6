"""The pipeline. `run`, `sweep`, `evaluate` and `score` each create an `Experiment` and pass it here."""

from typing import TYPE_CHECKING

from conebench.api.experiment import Experiment
from conebench.api.fits import compute_fits
from conebench.api.metadata import build_metadata
from conebench.api.plan import plan_experiment
from conebench.api.record import build_tables, compute_examples, write_record
from conebench.api.run_directory import open_run_directory
from conebench.api.session import Session
from conebench.api.trials import score_trials, validate_cached_trials
from conebench.api.views import publish_views, reuse_previous_run, start_tracker
from conebench.report.scores import InMemoryRun

if TYPE_CHECKING:
    from conebench.report.run import Run


def run_pipeline(experiment: Experiment, session: Session) -> "Run | InMemoryRun":
    """Plan, fit, score the trials, write the record, and publish its views.

    If `experiment.record` is None, there is no run directory, and the result is an `InMemoryRun`.
    """
    plan = plan_experiment(experiment, session)
    scheduler = session.create_trial_scheduler(experiment.execution, plan)

    with open_run_directory(experiment.record, plan, session) as directory:
        if directory and directory.is_up_to_date(plan, scheduler):
            return reuse_previous_run(directory, session)

        fit_values = compute_fits(plan, scheduler, session)
        validate_cached_trials(plan, fit_values, scheduler, session)
        # A run with third-party plugins is known to be up to date only after that validation.
        if directory and directory.is_up_to_date(plan, scheduler):
            return reuse_previous_run(directory, session)

        audio_directory = directory.audio_staging_directory if directory else None
        results = score_trials(plan, fit_values, scheduler, session, audio_directory)
        metadata = build_metadata(plan, results, directory)
        if directory is None:
            return InMemoryRun.from_outcomes(plan, results.outcomes, metadata)

        start_tracker(directory, session)
        tables = build_tables(plan, results)
        if directory.has_same_scores(tables.scores):
            return reuse_previous_run(directory, session)
        examples = compute_examples(plan, results.fit_values, tables, metadata, scheduler)
        del results  # In a large run, the outcomes would raise the peak memory of the steps below.
        run = write_record(directory, tables, metadata, examples, session)

        publish_views(run, directory, session)
        return run
