"""The only path from the pipeline to `conebench.dictionaries`, the code of the two papers.

Each function imports that package only if the experiment needs it. A paired run never does.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from conebench.config.schema import Config, SystemConfig
from conebench.engine.steps import Values
from conebench.experiment.outcome import TrialOutcome
from conebench.experiment.plan import Plan
from conebench.experiment.systems import BaseSystem
from conebench.plugin import Plugin, PluginSet
from conebench.provenance import AffinityMetadata

if TYPE_CHECKING:
    import pandas as pd


def validate_config(config: Config) -> Config:
    """Validate and normalize the sections `nmf` and `ensemble`, which only a mixed test set can use."""
    if config.is_paired:
        return config
    from conebench.dictionaries import extension

    return extension.validate_config(config)


def create_system(
    name: str, system_config: SystemConfig, enhancer: Plugin, config: Config, plugins: PluginSet
) -> BaseSystem:
    """Create a system for which `requires_dictionaries` is true."""
    from conebench.dictionaries import extension

    return extension.create_system(name, system_config, enhancer, config, plugins)


def add_affinities(plan: Plan, config: Config, measures: Sequence[Plugin]) -> Plan:
    """Return `plan` with the fits that compute each held-out noise's affinity by each of the `measures`."""
    if not measures:
        return plan
    from conebench.dictionaries import extension

    return extension.add_affinities(plan, config, measures)


def describe_affinities(plan: Plan, fit_values: Values) -> tuple[dict[str, AffinityMetadata], list[str]]:
    """The affinities by measure, and a note for each one that failed."""
    if not plan.fits.get("affinities"):
        return {}, []
    from conebench.dictionaries import extension

    return extension.describe_affinities(plan, fit_values)


def build_pool_tables(
    plan: Plan, outcomes: Sequence[TrialOutcome]
) -> "tuple[pd.DataFrame, list[pd.DataFrame]]":
    """The table of pool.parquet, and the rows of each control system for scores.parquet."""
    if not any(outcome.details for outcome in outcomes):
        from conebench.experiment.tables import build_empty_pool_table

        return build_empty_pool_table(plan), []
    from conebench.dictionaries import extension

    return extension.build_pool_tables(plan, outcomes)
