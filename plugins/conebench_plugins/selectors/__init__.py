"""The built-in selectors."""

from collections.abc import Callable

from conebench.hooks import hookimpl
from conebench.interfaces import Selector
from conebench_plugins.selectors.combined import Combined
from conebench_plugins.selectors.schulze import Schulze
from conebench_plugins.selectors.top import Top


@hookimpl
def conebench_selectors() -> dict[str, Callable[..., Selector]]:
    return {"combined": Combined, "schulze": Schulze, "top": Top}
