"""The trials step: loading, enhancing, aligning and scoring every trial on the workers."""

import random
import shutil
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from conebench.api.fits import compute_fits
from conebench.api.session import Session
from conebench.audio.files import write_wav
from conebench.data.mixtures import DECODE_CACHE_SIZE
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Job, Values, needs_gpu_actor
from conebench.errors import ConebenchError
from conebench.experiment.corrections import CorrectionPlan, build_correction_plan
from conebench.experiment.outcome import TrialOutcome
from conebench.experiment.plan import Plan
from conebench.experiment.trial_job import Corrections, TrialJob, TrialOptions

UNSCORED_TRIAL_LIMIT = 10
"""A run with enhancers stops if none of this many first trials has a score, since the rest would fail too."""
LENGTH_SORT_WINDOW = 512
"""With batched plugins, each window of this many trials is sorted by length, to reduce padding."""


@dataclass(frozen=True)
class TrialResults:
    outcomes: list[TrialOutcome]
    """In the order of `Plan.trials`, without audio samples."""
    corrections: CorrectionPlan
    fit_values: Values
    """The fits that produced the `outcomes`. They are recomputed if a plugin changes during the trials."""


def validate_cached_trials(plan: Plan, fit_values: Values, scheduler: Scheduler, session: Session) -> None:
    """Recompute a few cached results of each untrusted plugin, and discard its cache if they differ."""
    options = TrialOptions(plan.systems, plan.metric_infos, fit_values)
    jobs = build_trial_jobs(plan, options, _iterate_shuffled_indices(len(plan.trials)))
    scheduler.validate_cache(jobs, session.report_warning)


def score_trials(
    plan: Plan,
    fit_values: Values,
    scheduler: Scheduler,
    session: Session,
    audio_directory: Path | None = None,
) -> TrialResults:
    """Score every trial. With an `audio_directory`, each output is written there as its trial finishes."""
    while True:
        initial_keys = {plugin: plugin.key for plugin in plan.plugins}
        results = _score_in_two_passes(plan, fit_values, scheduler, session, audio_directory)
        scheduler.check_plugin_files()
        changed_plugins = [plugin for plugin, key in initial_keys.items() if plugin.key != key]
        if not changed_plugins:
            return results
        # Some outcomes may predate the change, so all are discarded. Unaffected results come from the cache.
        for plugin in changed_plugins:
            if scheduler.generations and plugin in scheduler.generations.overwritten:
                session.report_warning(f"The files of the {plugin.label} changed, so its scores are invalid.")
        fit_values = compute_fits(plan, scheduler, session)
        validate_cached_trials(plan, fit_values, scheduler, session)


def build_trial_jobs(plan: Plan, options: TrialOptions, indices: Iterable[int]) -> Iterator[Job]:
    return (TrialJob(plan, plan.trials[index], options).build_job() for index in indices)


def run_trial_jobs(
    plan: Plan,
    scheduler: Scheduler,
    title: str,
    options: TrialOptions,
    corrections: Mapping[int, Corrections | None],
) -> Generator[tuple[int, TrialOutcome], None, None]:
    """Yield the index and outcome of each trial whose index is a key of `corrections`, as it finishes."""
    trial_indices = list(corrections)
    running_jobs: dict[int, TrialJob] = {}

    def iterate_jobs() -> Iterator[Job]:
        for job_index, index in enumerate(trial_indices):
            running_jobs[job_index] = TrialJob(plan, plan.trials[index], options, corrections[index])
            yield running_jobs[job_index].build_job()

    with closing(scheduler.run(title, iterate_jobs(), len(trial_indices))) as finished_jobs:
        for job_index, values in finished_jobs:
            yield trial_indices[job_index], running_jobs.pop(job_index).build_outcome(values)


def _score_in_two_passes(
    plan: Plan, fit_values: Values, scheduler: Scheduler, session: Session, audio_directory: Path | None
) -> TrialResults:
    """Score each output with its own alignment, then rescore those whose system needs another correction.

    GPU metrics run only in the second pass, so that each is loaded once, after the enhancers.
    """
    cpu_metrics = [metric for metric in plan.metric_infos if not needs_gpu_actor(metric.plugin)]
    has_gpu_metrics = len(cpu_metrics) < len(plan.metric_infos)
    if scheduler.cache:  # GPU plugins run one after another, so outputs must not be evicted in between.
        scheduler.cache.pins_blobs = has_gpu_metrics or sum(map(needs_gpu_actor, plan.plugins)) > 1
    if audio_directory:
        shutil.rmtree(audio_directory, ignore_errors=True)
    saves_audio = audio_directory is not None
    order, outcomes = _sort_trial_indices(plan), {}

    options = TrialOptions(plan.systems, cpu_metrics, fit_values, saves_audio and not has_gpu_metrics)
    with closing(run_trial_jobs(plan, scheduler, "trials", options, dict.fromkeys(order))) as finished_trials:
        for index, outcome in finished_trials:
            outcomes[index] = _save_and_drop_audio(plan, index, outcome, audio_directory)
            if len(outcomes) == min(UNSCORED_TRIAL_LIMIT, len(plan.trials)):
                _check_any_trial_is_scored(plan, list(outcomes.values()))

    alignments = {index: outcome.alignments for index, outcome in outcomes.items()}
    corrections = build_correction_plan(plan.trials, alignments, align=plan.align)
    revisions = {
        index: corrections.revisions.get(index)
        for index in order
        if has_gpu_metrics or index in corrections.revisions
    }
    if revisions:
        options = TrialOptions(plan.systems, plan.metric_infos, fit_values, saves_audio)
        jobs = (
            TrialJob(plan, plan.trials[index], options, revision).build_job()
            for index, revision in revisions.items()
        )
        scheduler.validate_cache(jobs, session.report_warning)
        title = "metrics on GPUs" if has_gpu_metrics else "corrected trials"
        with closing(run_trial_jobs(plan, scheduler, title, options, revisions)) as finished_trials:
            for index, outcome in finished_trials:
                outcomes[index] = _save_and_drop_audio(plan, index, outcome, audio_directory)
    return TrialResults([outcomes[index] for index in range(len(plan.trials))], corrections, fit_values)


def _save_and_drop_audio(
    plan: Plan, index: int, outcome: TrialOutcome, audio_directory: Path | None
) -> TrialOutcome:
    """Write the outputs to `audio_directory`, and return `outcome` without their samples."""
    if audio_directory is None:
        return outcome
    from conebench.results.files import UnwritableDirectoryError, make_slug

    trial = plan.trials[index]
    file_name = f"{trial.name}.wav"
    if plan.test_set.kind == "mixed" and "fold" in trial.labels:
        file_name = f"fold_{trial.labels['fold']}/{file_name}"
    try:
        for system_name, output in outcome.systems.items():
            if output.samples is not None:
                write_wav(audio_directory / make_slug(system_name) / file_name, output.samples, trial.rate)
    except OSError as error:
        raise UnwritableDirectoryError(audio_directory.parent, error) from error
    return replace(
        outcome, systems={name: replace(output, samples=None) for name, output in outcome.systems.items()}
    )


def _check_any_trial_is_scored(plan: Plan, first_outcomes: list[TrialOutcome]) -> None:
    if not any(system.plugins for system in plan.systems):
        return
    ratings = [
        trial_failure or score
        for outcome in first_outcomes
        for scores in outcome.list_output_scores()
        for score, trial_failure in zip(scores, outcome.faults, strict=True)
    ]
    if ratings and all(isinstance(rating, Failure) for rating in ratings):
        heading = f"Stopped: nothing was scored in the first {len(first_outcomes)} trials."
        raise ConebenchError("\n  ".join([heading, *dict.fromkeys(map(str, ratings))]))


def _iterate_shuffled_indices(count: int) -> Iterator[int]:
    """A generator, so that nothing is shuffled if the indices are never read."""
    yield from random.Random(0).sample(range(count), count)


def _sort_trial_indices(plan: Plan) -> list[int]:
    """Shuffle the trials, so that the first ones predict the remaining time and reveal a broken plugin.

    The order finishes one block of utterances before the next, so that workers keep them decoded.
    """
    trials, order = plan.trials, list(_iterate_shuffled_indices(len(plan.trials)))
    utterances = dict.fromkeys(trials[index].speech for index in order)
    utterance_ranks = {utterance: rank for rank, utterance in enumerate(utterances)}
    order.sort(key=lambda index: utterance_ranks[trials[index].speech] // DECODE_CACHE_SIZE)
    if all(plugin.batch_size == 1 for plugin in plan.plugins):
        return order
    # The longest trials go first, so that a batch that exceeds the memory fails early.
    sorted_order = []
    for start in range(0, len(order), LENGTH_SORT_WINDOW):
        window = order[start : start + LENGTH_SORT_WINDOW]
        sorted_order += sorted(window, key=lambda index: -trials[index].length)
    return sorted_order
