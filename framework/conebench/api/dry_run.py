"""Counting a plan's jobs and cached results, for `conebench run --dry-run`."""

from typing import Any, NamedTuple

from conebench.api.trials import build_trial_jobs
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Values
from conebench.experiment.plan import Plan
from conebench.experiment.trial_job import TrialOptions

UNCACHED_FIT = Failure("the fit is not cached")
"""Replaces the value of a fit that would have to be computed. Every step that depends on it fails with it."""


class JobCount(NamedTuple):
    total: int
    cached: int
    """The number of jobs whose steps are all cached."""


def count_cached_jobs(plan: Plan, scheduler: Scheduler) -> dict[str, JobCount]:
    """The counts of each stage of fits, and of the trials. Nothing is computed."""
    counts = {}
    fit_values: dict[str, Any] = {}
    for stage, fits in plan.fits.items():
        job_values = scheduler.read_if_cached(plan.build_fit_jobs(stage, fit_values))
        for (group, fit), values in zip(fits.items(), job_values, strict=True):
            fit_values[group] = values[fit.build_step(fit_values).key] if values else UNCACHED_FIT
        if fits:
            counts[stage] = JobCount(len(fits), sum(fit_values[group] is not UNCACHED_FIT for group in fits))
    options = TrialOptions(plan.systems, plan.metric_infos, fit_values)
    jobs = build_trial_jobs(plan, options, range(len(plan.trials)))
    counts["trials"] = JobCount(len(plan.trials), sum(map(_is_cached, scheduler.read_if_cached(jobs))))
    return counts


def _is_cached(values: Values | None) -> bool:
    return values is not None and not any(
        isinstance(value, Failure) and value.reason == UNCACHED_FIT.reason for value in values.values()
    )
