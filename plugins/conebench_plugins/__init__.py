"""The built-in plugins. They load through the same entry point as any other package's."""

from conebench_plugins.corpora import conebench_corpora
from conebench_plugins.degradations import conebench_degradations
from conebench_plugins.enhancers import conebench_enhancers
from conebench_plugins.mappings import conebench_mappings
from conebench_plugins.measures import conebench_measures
from conebench_plugins.metrics import conebench_metrics
from conebench_plugins.selectors import conebench_selectors

__all__ = [
    "conebench_corpora",
    "conebench_degradations",
    "conebench_enhancers",
    "conebench_mappings",
    "conebench_measures",
    "conebench_metrics",
    "conebench_selectors",
]
