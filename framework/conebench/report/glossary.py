"""The report's glossary: a description of each system, metric and term of a run."""

from conebench.provenance import SystemMetadata
from conebench.report import papers
from conebench.report.notes import NOT_APPLICABLE
from conebench.report.wording import capitalize_first, list_systems_by_rank
from conebench.results.run import Record
from conebench.text import format_count, format_list

_KNOWLEDGE_DESCRIPTIONS = {
    "speaker": "other speech of the test speaker",
    "noise": "another stretch of the test noise",
    "clean": "the clean signal, which no real system has",
    "test stretch": "the tested audio of a noise that repeats itself",
    "perhaps speaker": "perhaps the test speaker under another name",
    "perhaps noise": "perhaps the test noise under another name",
    "perhaps room": "perhaps the test room under another name",
}


def describe_test_data(run: Record) -> str:
    sources = run.metadata.data

    def format_root(source_name: str) -> str:
        root = str(sources[source_name].root)
        # A generated corpus has a placeholder in angle brackets as its root.
        return "generated audio" if root.startswith("<") else _format_short_path(root)

    if run.metadata.test_set == "mixed":
        rooms = ""
        if "rooms" in sources:
            rooms = (
                f" in rooms from {format_root('rooms')}" if sources["rooms"].root else " in simulated rooms"
            )
        return f"mixtures of speech from {format_root('speech')}{rooms} and noise from {format_root('noise')}"
    inputs = f"the recordings in {format_root('noisy')}" if "noisy" in sources else "their output files"
    if "clean" in sources:
        return f"{inputs}, against the references in {format_root('clean')}"
    return f"{inputs}, with no reference"


def describe_systems(run: Record) -> dict[str, str]:
    descriptions = {}
    for name in list_systems_by_rank(run):
        system = run.metadata.systems[name]
        paper_description = papers.describe_system(system) if system.base is not None else None
        sentences = [paper_description or _describe_enhancer(run, system)]
        if system.fits is not None:
            sentences.append(f"Trained in this run, {format_count(system.fits, 'time')}.")
        if system.trained_on:
            sentences.append(f"Pretrained on {system.trained_on}.")
        if system.knows:
            sentences.append(
                f"It has had {format_list([_KNOWLEDGE_DESCRIPTIONS[item] for item in system.knows])}."
            )
        if name not in run.competing_systems:
            sentences.append("A control or a ceiling, so it cannot lead.")
        descriptions[name] = " ".join(sentences)
    return descriptions


def describe_metrics(run: Record) -> dict[str, str]:
    descriptions = {}
    for name, metric in run.metadata.metrics.items():
        low, high = metric.bounds
        bounds = f", from {low:g} to {high:g}" if low is not None and high is not None else ""
        direction = "Higher" if metric.higher_is_better else "Lower"
        text = f"{_get_plugin_summary(run, 'metric', name)} {direction} is better{bounds}."
        if name == run.metrics[0] and len(run.metrics) > 1:
            text += " The ranking goes by this one."
        descriptions[name] = text.strip()
    return descriptions


def describe_terms(run: Record) -> dict[str, str]:
    panel, metadata = run.get_panel(), run.metadata
    terms = {"trial": "One signal to enhance. Every system gets the same trials."}
    if panel.quantity == "gain":
        terms["noisy"] = "The signal as it is, with no enhancement."
        terms["gain"] = "How much better a system scores than the noisy signal. Positive is always better."
    if "snr_db" in metadata.labels:
        terms["input SNR"] = "How much louder the speech is than the noise, in decibels. Lower is harder."
    terms["95% interval, ±"] = "The range in which the true mean plausibly lies."
    for claim in panel.claims:
        scope = (
            "that are like this run's"
            if claim.random_factors
            else "of the same speakers, in the same conditions"
        )
        terms[claim.name] = f"What a claim covers: it should hold for {claim.name} {scope}."
    terms["reliable, tie"] = (
        "Two systems are compared trial by trial. A lead is reliable if chance is unlikely to explain it, "
        "given the number of comparisons (p < 0.05 by Holm's method). Otherwise they tie."
    )
    if any(run.get_panel(metric).failed.any() for metric in run.metrics):
        terms["failed"] = (
            "The system gave no output that could be scored. That counts as the metric's failure score."
        )
    if any(run.get_panel(metric).inapplicable_systems for metric in run.metrics):
        terms[NOT_APPLICABLE] = (
            "The metric compares waveforms, and the system generates a waveform of its own."
        )
    if metadata.gaps:
        terms["fold, fit"] = "A model is fitted once without each fold of the speakers and noises."
        terms["seen, unseen, gap"] = (
            "The gain if it has trained on the trial's speaker or noise, if not, and their difference."
        )
    if "degradation" in metadata.labels:
        terms["degradation"] = "Damage to the noisy signal, on top of the noise. " + _describe_degradations(
            run
        )
    # A run with gaps uses the papers' measures even if it has none of their systems.
    if metadata.has_paper_systems or any(plugin.kind == "measure" for plugin in metadata.plugins):
        terms |= papers.describe_terms(run)
    return terms


def _describe_degradations(run: Record) -> str:
    source = run.metadata.data.get("degradations")
    summaries = dict(source.summaries) if source and source.summaries else {}
    if "room" in run.metadata.labels:
        summaries["reverb"] = "The speech is in a reverberant room."
    return " ".join(
        f"{label}: {summaries[label]}" for label in run.trials.degradation.unique() if label in summaries
    )


def _describe_enhancer(run: Record, system: SystemMetadata) -> str:
    if system.outputs:
        return f"Outputs made elsewhere, read from {_format_short_path(system.outputs)}."
    return _get_plugin_summary(run, "enhancer", system.enhancer) or f"The enhancer {system.enhancer}."


def _get_plugin_summary(run: Record, kind: str, name: str | None) -> str:
    for plugin in run.metadata.plugins:
        if (plugin.kind, plugin.name) == (kind, name):
            return capitalize_first(plugin.summary)
    return ""


def _format_short_path(path: str) -> str:
    """Keep the last two components of `path`."""
    return "/".join(path.split("/")[-2:])
