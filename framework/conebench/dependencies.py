"""What a plugin's module depends on: source files, which are hashed, and released libraries, by version."""

import functools
import importlib.metadata
import importlib.util
import sys
from pathlib import Path

from conebench.fingerprint import compute_digest, hash_path
from conebench.import_graph import find_module_files, hash_code, list_imports


def hash_module_source(module: str) -> str:
    """Hash the code of `module` and its transitive imports, except conebench and released libraries."""
    file_digests = [
        (name, hash_code(path.read_bytes()) if path.suffix == ".py" else hash_path(path))
        for name, path in sorted(_collect_dependencies(module)[0].items())
    ]
    return compute_digest(
        hash_code(getattr(sys.modules.get(module), "__conebench_source__", b"")), file_digests
    )


def get_library_versions(module: str) -> dict[str, str]:
    """The version of each released library that `module` imports, by distribution name."""
    return dict(sorted(map(_get_name_and_version, _collect_dependencies(module)[1])))


def _collect_dependencies(module: str) -> tuple[dict[str, Path], set[importlib.metadata.Distribution]]:
    """Return the source files that `module` depends on, and the released libraries that they import."""
    namespace = getattr(sys.modules.get(module), "__dict__", {})
    source, own_package = namespace.get("__conebench_source__"), module.partition(".")[0]
    libraries = set()

    def is_plugin_module(name: str) -> bool:
        return name.partition(".")[0] == own_package or name.startswith("conebench")

    def find_roots(top_name: str) -> list[Path]:
        if top_name == "conebench":
            return []  # CACHE_VERSION represents its code.
        if source and (sibling_roots := namespace["__conebench_sibling_roots__"](top_name)):
            return list(sibling_roots)
        roots, distributions = _find_package_roots(top_name), _find_distributions(top_name)
        if (
            is_plugin_module(top_name)
            or not distributions
            or distributions & _find_distributions(own_package)
            or any(map(_is_unreleased, distributions))
        ):
            return roots
        libraries.update(distributions)
        return []

    # A plugin package imports all its plugins to register them, but an edit to one must invalidate no other.
    modules = list_imports(source) if source else [module]
    return find_module_files(modules, find_roots, is_shallow=is_plugin_module), libraries


@functools.cache
def _find_package_roots(top_name: str) -> list[Path]:
    try:
        spec = (
            None
            if top_name in sys.stdlib_module_names or top_name == "__main__"
            else importlib.util.find_spec(top_name)
        )
    except ValueError:  # The module was created in memory.
        return []
    if spec and spec.submodule_search_locations:
        return [Path(directory) for directory in spec.submodule_search_locations]
    return [Path(spec.origin).with_name(top_name)] if spec and spec.origin and spec.has_location else []


@functools.cache
def _find_distributions(top_name: str) -> set[importlib.metadata.Distribution]:
    """The distributions that installed a top-level name. An editable install has none."""
    return {
        distribution
        for root in _find_package_roots(top_name)
        if root.parent.name in ("site-packages", "dist-packages")
        for distribution, listing in _list_distributions(root.parent)
        if f"\n{top_name}/" in listing or f"\n{top_name}." in listing or f"\n{top_name}\n" in listing
    }


@functools.cache
def _list_distributions(site: Path) -> list[tuple[importlib.metadata.Distribution, str]]:
    """Each distribution's list of contents, as text: `packages_distributions` is slow to parse them all."""
    return [
        (distribution, f"\n{distribution.read_text('top_level.txt') or distribution.read_text('RECORD')}\n")
        for distribution in importlib.metadata.distributions(path=[str(site)])
    ]


@functools.cache
def _is_unreleased(distribution: importlib.metadata.Distribution) -> bool:
    """Whether it was installed from a directory or a repository, whose code can change under one version."""
    origin = distribution.read_text("direct_url.json") or ""
    # A conda package records its build directory as its origin, although it is a release.
    is_conda_package = "conda" in (distribution.read_text("INSTALLER") or "")
    return ('"dir_info"' in origin or '"vcs_info"' in origin) and not is_conda_package


@functools.cache
def _get_name_and_version(distribution: importlib.metadata.Distribution) -> tuple[str, str]:
    metadata = distribution.metadata
    return metadata["Name"], metadata["Version"]
