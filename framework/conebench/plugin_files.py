"""Load a single-file plugin as a module, with private imports of the modules in its directory."""

import builtins
import functools
import hashlib
import importlib.util
import os
import sys
import types
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from conebench.fingerprint import hash_path
from conebench.import_graph import RootFinder, find_module_files, find_roots_in, list_imports

_SIBLING_PACKAGE_PREFIX = "conebench_siblings_"


def load_module_from_source(source: bytes, path: str) -> types.ModuleType:
    """Execute a single-file plugin. Workers receive its source, and so need no access to the file.

    It can import its siblings: the modules and packages in its directory. They are loaded into a package of
    its own, and not through `sys.path`, so that no library and no other plugin imports them by accident.
    """
    identifier = hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]
    name, package_name = f"conebench_file_{identifier}", f"{_SIBLING_PACKAGE_PREFIX}{identifier}"
    find_roots = functools.cache(functools.partial(_find_sibling_roots, Path(path).parent))
    sibling_digests = {
        file: hash_path(file) for file in find_module_files(list_imports(source), find_roots).values()
    }
    if getattr(sys.modules.get(name), "__conebench_sibling_digests__", None) != sibling_digests:
        package = _create_sibling_package(package_name, Path(path).parent, find_roots)
        module = sys.modules[name] = types.ModuleType(name)
        module.__dict__.update(
            __file__=path,
            __builtins__=package.__builtins__,
            __conebench_source__=source,
            __conebench_sibling_roots__=find_roots,
            __conebench_sibling_digests__=sibling_digests,
        )
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _find_sibling_roots(directory: Path, top_name: str) -> list[Path]:
    """A sibling takes precedence over a module in the working directory, but over no installed one."""
    is_standard = top_name in sys.stdlib_module_names or top_name == "__main__"
    if is_standard or not (roots := find_roots_in([directory], top_name)):
        return []
    if spec := importlib.util.find_spec(top_name):
        locations = spec.submodule_search_locations or [spec.origin or ""]
        if any(Path(location).parent.resolve() not in (directory, Path.cwd()) for location in locations):
            return []
    return roots


def _create_sibling_package(package_name: str, directory: Path, find_roots: RootFinder) -> types.ModuleType:
    """An empty package over `directory`, whose `__builtins__` redirect imports of siblings into it."""

    def import_module(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> types.ModuleType:
        top_name = name.partition(".")[0]
        if level or not find_roots(top_name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{package_name}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{package_name}.{top_name}"]

    for stale_name in [name for name in list(sys.modules) if name.startswith(package_name)]:
        del sys.modules[stale_name]
    if _SiblingLoader not in sys.meta_path:
        sys.meta_path.insert(0, _SiblingLoader)
    package = sys.modules[package_name] = types.ModuleType(package_name)
    vars(package).update(
        __path__=[str(directory)], __builtins__=vars(builtins) | {"__import__": import_module}
    )
    return package


class _SiblingLoader(SourceFileLoader):
    """Finds and runs the modules of a sibling package, with that package's `__builtins__`."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_SIBLING_PACKAGE_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module)["__builtins__"] = sys.modules[self.name.partition(".")[0]].__builtins__
        # Cached bytecode would miss an edit that keeps the file's size within the same second.
        exec(compile(self.get_data(self.path), self.path, "exec"), vars(module))
