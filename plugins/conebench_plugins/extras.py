"""Optional dependencies. A plugin that lacks one is still listed, and its constructor raises."""

import importlib.util
from types import ModuleType

from conebench.errors import ConebenchError


def require_extra(extra: str, *modules: str) -> None:
    """Raise with the command that installs `extra`, unless all `modules` are installed. Imports nothing."""
    if missing_modules := [name for name in modules if not importlib.util.find_spec(name)]:
        raise ConebenchError(
            f"this plugin needs {' and '.join(missing_modules)}. "
            f"In conebench's source directory, run: pip install '.[{extra}]'"
        )


def import_auxiliary_module(name: str) -> ModuleType:
    """Import a library that affects no result, such as a download client.

    An `import` statement would put the library's version in the plugin's cache key.
    """
    return importlib.import_module(name)
