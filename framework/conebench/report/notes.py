"""The caveats that follow from a run's metadata alone. `conebench score` needs them without pandas."""

from collections.abc import Sequence

from conebench.provenance import RunMetadata
from conebench.text import format_list

NOT_APPLICABLE = "n/a"
MAX_LISTED_NAME_COUNT = 20
"""A caveat must name each affected system or metric, so this limit only bounds extreme runs."""
MAX_SHORT_LIST_COUNT = 9
"""The number of items that a list in the middle of a sentence holds and stays readable."""


def list_metadata_caveats(metadata: RunMetadata, metrics: Sequence[str]) -> list[str]:
    return [
        *describe_inapplicable_metrics(metadata, metrics),
        *describe_levels(metadata, metrics),
        *list_plan_notes(metadata),
    ]


def list_plan_notes(metadata: RunMetadata) -> list[str]:
    """List the plan's notes, except those on unmatched files, which affect no score."""
    return [note for note in metadata.notes if note not in metadata.unmatched]


def describe_inapplicable_metrics(metadata: RunMetadata, metrics: Sequence[str]) -> list[str]:
    affected_metrics = [metric for metric in metrics if metadata.list_inapplicable_systems(metric)]
    if not affected_metrics:
        return []
    systems = metadata.list_inapplicable_systems(affected_metrics[0])
    verb = "does" if len(affected_metrics) == 1 else "do"
    return [
        f"{NOT_APPLICABLE}: {format_list(affected_metrics, MAX_SHORT_LIST_COUNT)} {verb} not apply to "
        f"{format_list(systems, MAX_LISTED_NAME_COUNT)}, whose outputs do not keep the waveform. "
        "No lead is claimed on these scores."
    ]


def describe_levels(metadata: RunMetadata, metrics: Sequence[str]) -> list[str]:
    """State which systems were rescaled, and which have a level offset that affects any of `metrics`."""
    # It imports NumPy, and every command imports this module at start-up.
    from conebench.audio.alignment import NEGLIGIBLE_LEVEL_DB

    alignments = dict(metadata.alignments)
    if metadata.noisy_alignment:
        alignments["the noisy signal"] = metadata.noisy_alignment
    rescaled_systems, offset_systems = [], []
    for name, alignment in alignments.items():
        if alignment.gain_db:
            rescaled_systems.append(f"{name} ({alignment.gain_db:+.1f} dB)")
        elif abs(alignment.level_db or 0) > NEGLIGIBLE_LEVEL_DB:
            offset_systems.append(f"{name} ({alignment.level_db:+.1f} dB)")
    sensitive_metrics = [metric for metric in metrics if metadata.metrics[metric].level_sensitive]
    sentences = []
    if rescaled_systems:
        sentences.append(
            f"One gain rescaled all outputs of {format_list(rescaled_systems, MAX_LISTED_NAME_COUNT)} to the "
            "references' level. Metrics that need no reference got the level as delivered."
        )
    if offset_systems and sensitive_metrics:
        sentences.append(
            f"The speech level of {format_list(offset_systems, MAX_LISTED_NAME_COUNT)} differs from that of "
            f"the references, which counts in {format_list(sensitive_metrics, MAX_SHORT_LIST_COUNT)}."
        )
    return sentences
