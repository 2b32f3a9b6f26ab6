"""The names, phrases and sentences that several views share."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from conebench.provenance import SystemMetadata
from conebench.report.notes import MAX_LISTED_NAME_COUNT, MAX_SHORT_LIST_COUNT, describe_inapplicable_metrics
from conebench.report.rounding import get_unit
from conebench.report.table_model import MISSING_TEXT
from conebench.results.panel import Claim, Panel
from conebench.results.run import Record
from conebench.text import format_count, format_list

SYNTHETIC_DATA_WARNING = "The data is synthetic, and says nothing of real speech. For your own:"
REAL_DATA_COMMAND = "conebench run experiment=unseen_noise speech.root=DIR noise.root=DIR"
CONTROL_NOTE = "* A control or a ceiling."


def list_systems_by_rank(run: Record) -> list[str]:
    """List the systems in the order of the headline metric, followed by the unranked ones."""
    return list(dict.fromkeys([*run.get_panel().ranking.index, *run.metadata.systems]))


def format_metric_name(panel: Panel) -> str:
    return f"{panel.metric} ({get_unit(panel)})" if get_unit(panel) else panel.metric


def describe_quantity(panel: Panel, *, absolute: bool = False) -> str:
    """Name the numbers of a table or an axis: gains, or scores if `absolute` or there is no noisy signal."""
    if panel.quantity == "gain" and not absolute:
        return f"gain in {format_metric_name(panel)}"
    direction = ", lower is better" if panel.sign < 0 else ""
    return f"score in {format_metric_name(panel)}{direction}"


def capitalize_first(text: str) -> str:
    """Unlike `str.capitalize`, leave the other characters unchanged."""
    return text[:1].upper() + text[1:]


def format_label_name(label: str) -> str:
    return "input SNR" if label == "snr_db" else label


def format_level(label: str, level: object, *, with_unit: bool = True) -> str:
    if pd.isna(level):
        return "no label"
    if label == "snr_db" and level == math.inf:
        return "clean"
    text = f"{level:.12g}" if isinstance(level, float) else str(level)
    return f"{text} dB" if label == "snr_db" and with_unit else text


def format_baseline_name(run: Record, baseline: str) -> str:
    return baseline if baseline in run.metadata.systems else "the noisy signal"


def get_split_name(run: Record, label: str) -> str:
    """Return the name of the files and the MLflow metrics that are split by `label`."""
    return "by_snr" if label == "snr_db" and "snr" not in run.conditions else f"by_{label}"


def format_knowledge(system: SystemMetadata) -> str:
    return ", ".join(system.knows) or "nothing"


def format_run_title(run: Record) -> str:
    name = run.metadata.experiment
    return "Systems on a paired test set" if name == "paired" else f"Experiment: {name}"


def describe_run_size(run: Record) -> str:
    """State the number of trials, the number of levels of each factor, and the SNRs."""
    details = [format_count(run.trials[factor].nunique(), factor) for factor in run.metadata.factors]
    snrs = [f"{snr:g}" for snr in sorted(run.scores.snr_db.dropna().unique()) if math.isfinite(snr)]
    if len(snrs) > MAX_SHORT_LIST_COUNT:
        details.append(f"at {snrs[0]} to {snrs[-1]} dB SNR")
    elif snrs:
        details.append(f"at {format_list(snrs, MAX_SHORT_LIST_COUNT)} dB SNR")
    # Each trial has exactly one fold that holds out its noise, and a repeating noise has no other.
    trial_count = int((~run.all_trials.noise_seen).sum()) if run.metadata.gaps else len(run.all_trials)
    text = format_count(trial_count, "trial")
    if details:
        text += f": {', '.join(details)}"
    if run.metadata.gaps:
        text += f", each in {run.all_trials.fold.nunique()} folds"
    return text


def describe_claim(claim: Claim) -> str:
    return claim.name if claim.random_factors else f"{claim.name} from this test set's conditions"


def describe_interval_scope(panel: Panel) -> str:
    """State what the panel's intervals cover, and which factors have too few levels to be covered."""
    claim = panel.claims[0]
    if not claim.random_factors and panel.trials.reference.nunique() == 1:
        return "With one utterance, there are no intervals and no tests."
    text = f"Intervals cover {describe_claim(claim)}"
    if samples := [f"{count:,} independent {factor}s" for factor, count in claim.random_factors.items()]:
        text += f", judging by {format_list(samples)}"
    random_factors = {factor for claim in panel.claims for factor in claim.random_factors}
    if fixed_factors := [f"{factor}s" for factor in panel.metadata.factors if factor not in random_factors]:
        text += f". The {format_list(fixed_factors)} are too few for a claim about others"
    return f"{text}."


def describe_score_handling(panel: Panel) -> list[str]:
    """State how missing scores entered the means, and to which systems the metric does not apply."""
    return describe_failures([panel]) + describe_inapplicable_metrics(panel.metadata, [panel.metric])


def describe_failures(panels: Sequence[Panel]) -> list[str]:
    """Metrics with the same failures, or with the same number of excluded trials, share a sentence."""
    scores_by_systems, metrics_by_excluded_count = defaultdict(list), defaultdict(list)
    for panel in panels:
        failure_counts = panel.failed[panel.ranked_systems]
        if failures := [f"{name} ({count:,})" for name, count in failure_counts.items() if count]:
            systems = format_list(failures, MAX_LISTED_NAME_COUNT)
            scores_by_systems[systems].append(f"{panel.failure_score:.3g} in {panel.metric}")
        if panel.excluded_trial_count:
            metrics_by_excluded_count[panel.excluded_trial_count].append(panel.metric)
    sentences = [
        f"A failed trial counts as {format_list(scores, MAX_LISTED_NAME_COUNT)}: {systems}."
        for systems, scores in scores_by_systems.items()
    ]
    return sentences + [
        f"Left out for all, as unfit for {format_list(metrics, MAX_LISTED_NAME_COUNT)}: "
        f"{format_count(count, 'trial')}."
        for count, metrics in metrics_by_excluded_count.items()
    ]


def classify_difference(difference: Any, claim_prefix: str = "") -> str:
    """Classify a row of `Panel.differences` as "ahead", "behind", "tie" (unreliable) or "-" (untested)."""
    if not math.isfinite(difference[f"{claim_prefix}p"]):
        return MISSING_TEXT
    if not difference[f"{claim_prefix}different"]:
        return "tie"
    return "ahead" if difference["mean"] > 0 else "behind"
