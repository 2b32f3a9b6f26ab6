"""Discover plugins through entry points and files, and look them up by kind and name."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pluggy

from conebench import hooks
from conebench.errors import ConebenchError, format_error, format_suggestion
from conebench.interfaces import Kind
from conebench.plugin_files import load_module_from_source
from conebench.plugin_options import create_plugin_instance

_MAX_SUMMARY_LENGTH = 300
"""In characters. The report's glossary shows the summary."""


@dataclass(frozen=True)
class RegistryEntry:
    """A registered plugin."""

    kind: Kind
    name: str
    factory: Callable[..., Any]
    package: str
    version: str

    @property
    def is_built_in(self) -> bool:
        return self.package == "conebench"

    @property
    def options(self) -> dict[str, Any]:
        """Each option's default, or `inspect.Parameter.empty` if it has none."""
        return {name: option.default for name, option in inspect.signature(self.factory).parameters.items()}

    @property
    def summary(self) -> str:
        """The first paragraph of the factory's docstring."""
        docstring = getattr(self.factory, "__dict__", {}).get("__doc__") or ""
        paragraph = " ".join(docstring.strip().split("\n\n")[0].split())
        # A dataclass without a docstring gets its signature as one.
        is_signature = paragraph.startswith(f"{getattr(self.factory, '__name__', '')}(")
        return "" if is_signature else paragraph[:_MAX_SUMMARY_LENGTH]

    def create(self, **options: Any) -> Any:
        return create_plugin_instance(self.factory, options, f"{self.kind} {self.name}")


class Registry:
    """The plugins of every installed package, and of the given `.py` files.

    A package that fails to load, or a name that two packages register, is an error only in `find`.
    """

    def __init__(self, files: Iterable[str | Path] = ()) -> None:
        self.entries: list[RegistryEntry] = []
        self.failures: list[str] = []
        """An error message for each package that failed to load."""
        self.config_directories: list[Path] = []
        """The `conf` directory of each plugin package that has one."""
        for entry_point in entry_points(group="conebench"):
            assert entry_point.dist is not None
            metadata = entry_point.dist.metadata
            try:
                self._register_package(entry_point.load, metadata["Name"], metadata["Version"])
            except ConebenchError as error:
                self.failures.append(str(error))
        for path in dict.fromkeys(Path(file).expanduser().resolve() for file in files):
            self._register_package(
                lambda path=path: load_module_from_source(path.read_bytes(), str(path)), path.name, "file"
            )

    def find(self, kind: Kind, name: str) -> RegistryEntry:
        matches = [entry for entry in self.entries if (entry.kind, entry.name) == (kind, name)]
        if not matches:
            message = f"There is no {kind} named {name}. {format_suggestion(name, self.get_entries(kind))}"
            raise ConebenchError("\n".join([message, *self.failures]))
        if conflicting := next((entry for entry in matches if entry.factory is not matches[0].factory), None):
            raise ConebenchError(
                f"Both {matches[0].package} and {conflicting.package} claim the {kind} name {name}."
            )
        return matches[0]

    def get_entries(self, kind: Kind) -> dict[str, RegistryEntry]:
        """The entries by name, for listing. On a name conflict the built-in one wins, where `find` raises."""
        entries = sorted(self.entries, key=lambda entry: entry.is_built_in)
        return {entry.name: entry for entry in entries if entry.kind == kind}

    def _register_package(self, load: Callable[..., Any], package: str, version: str) -> None:
        import numpy as np

        manager = pluggy.PluginManager("conebench")
        manager.add_hookspecs(hooks)
        try:
            # Undo any `np.seterr` at import, and keep what the plugin prints out of the `--json` output.
            with np.errstate(**np.geterr()), contextlib.redirect_stdout(sys.stderr):
                module = load()
                manager.register(module, name=package)
                manager.check_pending()
                entries = [
                    RegistryEntry(kind, name, factory, package, version)
                    for kind, hook in hooks.HOOKS.items()
                    for factories in getattr(manager.hook, hook)()
                    for name, factory in factories.items()
                ]
            for entry in entries:
                if not (isinstance(entry.name, str) and callable(entry.factory)):
                    raise TypeError(
                        f"a hook must map names to classes, not {entry.name!r} to {entry.factory!r}"
                    )
        except (Exception, SystemExit) as error:
            raise ConebenchError(
                f"The plugin package {package} failed to load: {format_error(error)}"
            ) from error
        if not entries:
            raise ConebenchError(f"{package} registers no plugin. Mark its hooks with @hookimpl.")
        self.entries += entries
        directories = (Path(directory, "conf") for directory in getattr(module, "__path__", ()))
        self.config_directories += [directory for directory in directories if directory.is_dir()]
