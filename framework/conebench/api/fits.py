"""The fitting step: training networks and learning dictionaries, before any trial."""

from typing import Any

from conebench.api.session import Session
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Values
from conebench.experiment.plan import Plan


def compute_fits(plan: Plan, scheduler: Scheduler, session: Session) -> Values:
    """Return the value of each fit, by cache group. A stage may read the values of the earlier stages."""
    fit_values: dict[str, Any] = {}
    for stage, fits in plan.fits.items():
        scheduler.validate_cache(plan.build_fit_jobs(stage, fit_values), session.report_warning)
        groups = list(fits)
        for index, job_values in scheduler.run(stage, plan.build_fit_jobs(stage, fit_values), len(groups)):
            step = fits[groups[index]].build_step(fit_values)
            fit_values[groups[index]] = scheduler.share_value(job_values[step.key])
    return fit_values
