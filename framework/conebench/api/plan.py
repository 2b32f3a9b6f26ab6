"""The planning step: every check that precedes the work, and the list of fits and trials."""

from dataclasses import replace

from conebench.api import papers
from conebench.api.experiment import Experiment
from conebench.api.repeat import describe_input_changes
from conebench.api.session import Session
from conebench.data.utterances import group_references
from conebench.engine.scheduler import Scheduler
from conebench.experiment.plan import Plan, build_plan
from conebench.text import format_count


def plan_experiment(experiment: Experiment, session: Session) -> Plan:
    """Return the plan and print its notes. Raise `ConebenchError` if the input is invalid."""
    scheduler = session.create_data_scheduler(experiment.execution)
    plugins, record = experiment.plugins, experiment.record
    plan = build_plan(
        experiment.test_set,
        experiment.systems,
        experiment.metrics,
        plugins.registry,
        scheduler,
        align=experiment.align,
    )
    if record is None:
        if scheduler.cache:
            plugins.compute_fingerprints(scheduler.cache)
        return plan

    plan = papers.add_affinities(plan, record.config, experiment.affinity_measures)
    assert scheduler.cache is not None
    plugins.compute_fingerprints(scheduler.cache, record.config.output or "runs")
    plan.test_set.check_copies(scheduler)
    if record.config.is_paired:
        plan = _group_utterances(plan, scheduler)
    if record.config_file:
        plan = _add_notes(plan, *describe_input_changes(record.config_file, plan))
    for note in [*plan.unmatched, *plan.notes]:
        session.print_message(note, "yellow")
    return _add_notes(plan, *record.notes)


def _group_utterances(plan: Plan, scheduler: Scheduler) -> Plan:
    """Give the copies of one utterance the same id, so that confidence intervals count them once."""
    if not (utterance_ids := group_references(scheduler, plan.trials)):
        return plan
    test_set = replace(plan.test_set, utterance_ids=utterance_ids)
    utterance_count = len(set(map(test_set.get_utterance_id, plan.trials)))
    return _add_notes(
        replace(plan, test_set=test_set),
        "Some references are one utterance at another level, length or rate, or in another room, so the "
        f"intervals count {format_count(utterance_count, 'utterance')}.",
    )


def _add_notes(plan: Plan, *notes: str) -> Plan:
    return replace(plan, notes=(*plan.notes, *notes))
