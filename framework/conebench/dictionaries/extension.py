"""The interface through which the pipeline uses this package."""

from conebench import contract
from conebench.config.schema import Config, SystemConfig
from conebench.dictionaries.affinities import add_affinities, describe_affinities
from conebench.dictionaries.config import validate_config
from conebench.dictionaries.pool import build_pool_tables
from conebench.dictionaries.specialists import SpecialistSystem
from conebench.dictionaries.system import DictionarySystem
from conebench.experiment.systems import BaseSystem
from conebench.experiment.training import FitPlanner
from conebench.plugin import Plugin, PluginSet

__all__ = ["add_affinities", "build_pool_tables", "create_system", "describe_affinities", "validate_config"]


def create_system(
    name: str, system_config: SystemConfig, enhancer: Plugin, config: Config, plugins: PluginSet
) -> BaseSystem:
    """Create a system for which `conebench.experiment.systems.requires_dictionaries` is true."""
    if contract.is_trainable(enhancer.driver_instance):
        fit_planner = FitPlanner(name, system_config, enhancer, config, plugins)
        return SpecialistSystem(name, system_config, fit_planner, config, plugins)
    return DictionarySystem(name, system_config, enhancer, config, plugins)
