"""Building the typed metadata of a run, which is saved as provenance.json."""

from dataclasses import replace

from conebench.api import papers
from conebench.api.run_directory import RunDirectory, compute_generations_digest
from conebench.api.trials import TrialResults
from conebench.data.config import SYNTHETIC_ROOT
from conebench.experiment.plan import Plan
from conebench.provenance import PluginMetadata, RunMetadata


def build_metadata(plan: Plan, results: TrialResults, directory: RunDirectory | None) -> RunMetadata:
    """Without a `directory`, the fields that come from the config keep their defaults."""
    test_set, first_trial = plan.test_set, plan.trials[0]
    affinities, affinity_notes = papers.describe_affinities(plan, results.fit_values)
    metadata = RunMetadata(
        test_set=test_set.kind,
        labels=tuple(first_trial.labels),
        noisy=first_trial.noisy is not None,
        factors={
            label: test_set.groups.get(label, {}) for label in test_set.factors if label in first_trial.labels
        },
        undamaged=test_set.noise_only_level,
        rate=plan.rates[0] if len(plan.rates) == 1 else None,
        notes=(*plan.notes, *affinity_notes, *plan.unmatched),
        unmatched=plan.unmatched,
        metrics=plan.metric_metadata,
        systems=plan.system_metadata,
        data=plan.data_sources,
        alignments=results.corrections.system_alignments,
        noisy_alignment=results.corrections.noisy_alignment,
    )
    if directory is None:
        return metadata
    config = directory.options.config
    return replace(
        metadata,
        plugins=list_plugin_metadata(plan),
        experiment=config.experiment,
        baseline=config.baseline,
        synthetic=not config.is_paired and SYNTHETIC_ROOT in (config.speech.root, config.noise.root),
        gaps=config.gaps,
        affinities=affinities if config.gaps else None,
        command=tuple(directory.options.command),
        sweep=directory.options.sweep,
        identity=directory.identity,
        generations=compute_generations_digest(plan),
    )


def list_plugin_metadata(plan: Plan) -> tuple[PluginMetadata, ...]:
    """A trainable enhancer is listed once, without the copy of its plugin that runs its fits."""
    return tuple(plugin.metadata for plugin in plan.plugins if not plugin.requires_new_process)
