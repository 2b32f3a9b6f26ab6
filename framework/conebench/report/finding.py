"""The finding: the conclusions that a run's statistics support, as sentences without their full stops."""

import math

from conebench.report import gaps, papers, robustness
from conebench.report.notes import MAX_SHORT_LIST_COUNT
from conebench.report.rounding import format_interval, format_with_unit
from conebench.report.wording import (
    capitalize_first,
    classify_difference,
    describe_claim,
    format_baseline_name,
    format_label_name,
    format_level,
)
from conebench.results.panel import CLAIM_PREFIXES, Panel
from conebench.results.run import Record
from conebench.text import format_count, format_list

MAX_COMPARED_LEVEL_COUNT = 20
"""Among more levels of a label than this, the leader is likely to lose some by chance."""
_LEADER_PHRASES = {"behind": "reliably ahead of", "ahead": "reliably behind", "tie": "tied with"}
"""The leader's relation to another system, by the class of that system's difference from the leader."""


def format_finding(run: Record, panel: Panel) -> str:
    return ". ".join(list_findings(run, panel)) + "."


def list_findings(run: Record, panel: Panel) -> list[str]:
    if not panel.ranked_systems:
        return [f"No system has enough {panel.metric} scores, so there is nothing to rank"]
    inapplicable_systems = [
        system for system in panel.inapplicable_systems if system in run.competing_systems
    ]
    if panel.standings:
        sentences = [_describe_leader(run, panel), *_describe_comparisons(run, panel)]
        if inapplicable_systems:
            sentences.append(
                f"{panel.metric} does not apply to {format_list(inapplicable_systems)} (not compared)"
            )
    elif inapplicable_systems:
        sentences = [
            f"{panel.metric} applies to none of the competing systems that have scores, so there is no winner"
        ]
    else:
        sentences = [f"Only controls have enough {panel.metric} scores to be ranked, so there is no winner"]
    return [
        *sentences,
        *_describe_failed_trials(run, panel),
        *gaps.list_findings(run, panel),
        *robustness.list_findings(run, panel),
    ]


def list_weaknesses(run: Record) -> list[str]:
    """State where the headline metric's leader does worst, and how it ranks in the other metrics."""
    panel = run.get_panel()
    if not panel.standings:
        return []
    leader, sentences = panel.standings[0], []
    weakest_levels = [
        text
        for label in run.conditions
        if label != "degradation" and (text := _describe_weakest_level(panel, leader, label))
    ]
    if weakest_levels:
        verb = "gains least" if panel.quantity == "gain" else "scores worst"
        sentences.append(f"Taking each label alone, {leader} {verb} {'; '.join(weakest_levels)}")
    other_panels = [
        other for other in map(run.get_panel, run.metrics[1:]) if leader not in other.inapplicable_systems
    ]
    if len(panel.standings) > 1:
        if losing_levels := [
            text for label in run.conditions for text in _list_losing_levels(panel, leader, label)
        ]:
            sentences.append(
                f"Another system's mean is better with {format_list(losing_levels, max_count=6)}; "
                "these differences are not tested"
            )
        sentences += _describe_other_metrics(other_panels, leader)
    harmed_metrics = [
        other.metric
        for other in other_panels
        if leader in other.ranked_systems and other.quantity == "gain" and other.ranking.high[leader] < 0
    ]
    if harmed_metrics:
        sentences.append(
            f"It is worse than the noisy signal in {format_list(harmed_metrics, MAX_SHORT_LIST_COUNT)}"
        )
    return sentences


def _describe_failed_trials(run: Record, panel: Panel) -> list[str]:
    clauses = []
    for system, count in panel.failed[panel.failed > 0].items():
        if system in run.competing_systems or system == run.metadata.baseline:
            clause = f"{system} failed {count:,} of {format_count(len(panel.trials), 'trial')}"
            clauses.append(clause if system in panel.ranked_systems else f"{clause} and is not ranked")
    return ["; ".join(clauses)] if clauses else []


def _describe_other_metrics(panels: list[Panel], leader: str) -> list[str]:
    leading, tied, trailing = [], [], []
    for panel in panels:
        if leader not in panel.ranked_systems:
            trailing.append(f"{panel.metric} (too many failures)")
            continue
        differences = panel.get_differences_against(leader)
        results = {
            system: classify_difference(differences.loc[system])
            for system in panel.standings
            if system != leader
        }
        if better_systems := [system for system, result in results.items() if result == "ahead"]:
            trailing.append(f"{panel.metric} (behind {format_list(better_systems, max_count=3)})")
        elif len(panel.standings) < 2:
            continue
        elif all(result == "behind" for result in results.values()):
            leading.append(panel.metric)
        else:
            tied.append(panel.metric)
    outcomes = {"reliably leads in": leading, "ties for the lead in": tied, "reliably trails in": trailing}
    clauses = [
        f"{verb} {format_list(metrics, MAX_SHORT_LIST_COUNT)}"
        for verb, metrics in outcomes.items()
        if metrics
    ]
    return [f"In the other metrics, {leader} {', and '.join(clauses)}"] if clauses else []


def _list_losing_levels(panel: Panel, leader: str, label: str) -> list[str]:
    """List the levels of `label` at which another system has a better mean than `leader`."""
    means = panel.sign * panel.average_by(label, absolute=True)[panel.standings]
    if len(means) > MAX_COMPARED_LEVEL_COUNT:
        return []
    best_systems = means.idxmax(axis=1)[means.max(axis=1) > means[leader]]
    return [
        f"{format_label_name(label)} {format_level(label, level)} ({system})"
        for level, system in best_systems.items()
    ]


def _describe_weakest_level(panel: Panel, system: str, label: str) -> str:
    """Return "" if `label` has fewer than two levels with a mean."""
    means = panel.average_by(label)[system].dropna()
    if len(means) < 2:
        return ""
    is_gain = panel.quantity == "gain"
    level = (means if is_gain else panel.sign * means).idxmin()
    mean = format_with_unit(panel, means[level], signed=is_gain)
    return f"with {format_label_name(label)} {format_level(label, level)} ({mean})"


def _describe_leader(run: Record, panel: Panel) -> str:
    leader, *others = panel.standings
    row, is_gain = panel.ranking.loc[leader], panel.quantity == "gain"
    conditions = []
    if "noise" in run.metadata.systems[leader].knows:
        conditions.append("with the true noise given to every system")
    if run.metadata.gaps:
        conditions.append(f"on the {len(panel.trials):,} trials with both speaker and noise held out")
    if not set(panel.ranked_systems) <= set(run.competing_systems):
        conditions.append("controls and ceilings aside")
    text = f"{capitalize_first(', and '.join(conditions))}, " if conditions else ""
    superlative = "the highest" if is_gain or panel.sign > 0 else "the lowest"
    quantity = f"mean {panel.quantity} in {panel.metric}"
    text += f"{leader} has {superlative} {quantity}: " if others else f"{leader} has a {quantity} of "
    text += format_with_unit(panel, row["mean"], signed=is_gain)
    if not math.isfinite(row.low):
        return f"{text}. The trials are too few to tell whether any difference is real"
    text += f" (95% interval {format_interval(panel, row.low, row.high)} for {panel.claims[0].name})"
    if is_gain and row.low <= 0:
        text += f", which {'is worse' if row.high < 0 else 'may be no better'} than the noisy signal"
    return text


def _describe_comparisons(run: Record, panel: Panel) -> list[str]:
    """For each claim, state which systems the leader is ahead of, behind, and tied with."""
    leader, *others = panel.standings
    baseline = run.metadata.baseline
    if not baseline and run.metadata.has_paper_systems:
        baseline = papers.find_ablation_baseline(run, panel, leader)
    differences = panel.get_differences_against(leader).dropna(subset="p")
    leads = -differences["mean"]
    texts = {
        system: f"{format_baseline_name(run, system)} ({format_with_unit(panel, leads[system])})"
        for system in ([baseline, *others] if baseline else others)
        if system in differences.index
    }
    if not texts:
        return []
    sentences, previous_outcome = [], None
    for prefix, claim in zip(CLAIM_PREFIXES, panel.claims, strict=False):
        results = {system: classify_difference(differences.loc[system], prefix) for system in texts}
        clauses = [
            f"{phrase} {format_list(matches)}"
            for result, phrase in _LEADER_PHRASES.items()
            if (matches := [text for system, text in texts.items() if results[system] == result])
        ]
        outcome = ", and ".join(clauses)
        if outcome == previous_outcome:
            sentences.append(f"The same holds for {describe_claim(claim)}")
        else:
            sentences.append(f"For {describe_claim(claim)}, it is {outcome}")
        previous_outcome = outcome
    return sentences
