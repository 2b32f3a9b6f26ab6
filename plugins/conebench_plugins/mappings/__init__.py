"""The built-in mappings."""

from collections.abc import Callable

from conebench.hooks import hookimpl
from conebench.interfaces import Mapping
from conebench_plugins.mappings.best_first import BestFirst
from conebench_plugins.mappings.cluster_mean import ClusterMean
from conebench_plugins.mappings.lc import Lc
from conebench_plugins.mappings.lcb import Lcb


@hookimpl
def conebench_mappings() -> dict[str, Callable[..., Mapping]]:
    return {"best_first": BestFirst, "cluster_mean": ClusterMean, "lc": Lc, "lcb": Lcb}
