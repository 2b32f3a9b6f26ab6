"""A configured plugin as picklable data, with the fingerprint that identifies it in cache keys."""

import contextlib
import copy
import importlib
import inspect
import json
import operator
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from conebench import contract
from conebench.dependencies import get_library_versions, hash_module_source
from conebench.engine.cache import Cache
from conebench.errors import ConebenchError, format_error
from conebench.fingerprint import (
    CACHE_VERSION,
    compute_digest,
    find_option_paths,
    hash_file_stats,
    hash_path,
)
from conebench.interfaces import Kind
from conebench.plugin_files import load_module_from_source
from conebench.plugin_options import create_plugin_instance
from conebench.provenance import PluginMetadata
from conebench.registry import Registry, RegistryEntry

_REQUIRED_ATTRIBUTES: dict[Kind, tuple[str, ...]] = {
    "measure": ("higher_is_alike",),
    "metric": ("unit", "bounds", "higher_is_better"),
}
_PROCESS_CACHE: dict[str, tuple[bytes, dict[str, Any]]] = {}
"""For each plugin, the ID of the run that last used it here, and its values from `get_or_create`."""

T = TypeVar("T")


class Plugin:
    """A registry entry with its options. A worker that receives it creates its own instance."""

    def __init__(self, entry: RegistryEntry, options: dict[str, Any], *, is_local: bool = False) -> None:
        """`is_local` marks a user's Python object, which runs in this process and is not cached."""
        self.name, self.options, self.is_local = entry.name, options, is_local
        self.label = f"{entry.kind} {entry.name}"
        self._entry_metadata = PluginMetadata(
            kind=entry.kind,
            name=entry.name,
            package=entry.package,
            version=entry.version,
            summary=entry.summary,
            options=options,
            code="",
            fingerprint=None,
            models={},
        )
        self._module_name = getattr(entry.factory, "__module__", __name__)
        self._factory_name = getattr(entry.factory, "__qualname__", "<unnamed>")
        if "<" in self._factory_name and not is_local:
            raise ConebenchError(
                f"The {self.label} of {entry.package} must be a class at the top level of a module."
            )
        with np.errstate(**np.geterr()):
            self.driver_instance = entry.create(**options)
            """The instance whose declarations the driver reads. It is None in a worker."""
        _check_interface(self.driver_instance, entry)
        namespace = vars(sys.modules[self._module_name])
        self._source_file = (
            (namespace["__conebench_source__"], namespace["__file__"])
            if "__conebench_source__" in namespace
            else None
        )
        self._run_id, self._working_directory = os.urandom(8), os.getcwd()
        self.is_cacheable, self._pickled_instance = not is_local, b""
        self.resources = {} if is_local else self._get_resources("resources")
        self._is_built_in, self._instance_key = entry.is_built_in, f"{self.label} {self}"
        self._path_options = [] if is_local else _list_path_options(entry.factory)
        self.is_external = bool(getattr(self.driver_instance, "external", False))
        self.is_trusted = entry.is_built_in and not self.is_external
        """Whether the fingerprint is known to cover everything that affects the results."""
        self.checks_repeatability = not self.is_trusted and getattr(
            self.driver_instance, "deterministic", True
        )
        """Whether an enhancer's first call in each process is repeated. Built-in ones are tested for that."""
        self.imports_torch = False
        self.requires_new_process = False
        """True if this represents an enhancer's training instead of its calls."""
        self.batch_size = contract.get_batch_size(self.driver_instance, self.label)
        self.timeout: float | None = None
        """In seconds. It overrides the run's timeout."""
        self.code_digest = ""
        self.fingerprint = compute_digest(self._run_id)
        """Unique to this run, until `compute_fingerprint` derives it from the content."""
        self.key = self.fingerprint
        """The fingerprint combined with the current cache generation. The engine sets it."""
        self.models: dict[str, Path] = {}
        self._paths: list[Path] = []
        self._file_digests: dict[Path, str] = {}
        self._ignored_paths: list[Path] = []
        self._stat_digest = hash_file_stats([])

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self.options.items())
        return f"{self.name}({options})" if options else self.name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"driver_instance": None}

    def fetch_models(self) -> None:
        """Read the `models` declaration. That may start a download, so call this after all validation."""
        try:
            models = {} if self.is_local else getattr(self.driver_instance, "models", {})
        except Exception as error:
            raise ConebenchError(f"The {self.label} cannot get its model: {format_error(error)}") from error
        # A plugin may use this common name for something else, such as its networks.
        if isinstance(models, Mapping) and all(
            isinstance(path, str | os.PathLike) for path in models.values()
        ):
            self.models = {str(name): Path(path).expanduser().absolute() for name, path in models.items()}

    @property
    def metadata(self) -> PluginMetadata:
        """The plugin's entry in the run's record."""
        return replace(
            self._entry_metadata,
            code=self.code_digest,
            fingerprint=self.fingerprint,
            models={name: self._file_digests.get(path) for name, path in self.models.items()},
        )

    def compute_fingerprint(self, cache: Cache, ignored: Iterable[Path]) -> None:
        """Hash the code, the libraries, and the files that the plugin declares or that its options name."""
        self._ignored_paths = [*ignored, *_get_declared_paths(self.driver_instance, "scratch")]
        files = _get_declared_paths(self.driver_instance, "files")
        files += self.models.values()
        files += find_option_paths(self.options, self._ignored_paths, self._path_options)
        self._paths = list(dict.fromkeys(files))
        self._stat_digest = hash_file_stats(self._paths, self._ignored_paths)
        self.code_digest = _get_loaded_code_digest(self._module_name)
        self.imports_torch = not self.is_trusted and "torch" in get_library_versions(self._module_name)
        group = f"file digests {self._stat_digest}"
        if not (file_digests := cache.read([group])[group].get("digests")):
            file_digests = self._hash_files()
            if file_digests and not self.has_changed_files():
                cache.write(group, {"digests": file_digests})
        self._file_digests = dict(zip(self._paths, file_digests, strict=True))
        self.key = self.fingerprint = self._hash_content(file_digests)

    def has_changed_files(self) -> bool:
        return bool(self._paths) and hash_file_stats(self._paths, self._ignored_paths) != self._stat_digest

    def get_instance(self) -> Any:
        """Return this process's instance, which is created on first use."""
        if self.driver_instance is not None:
            return self.driver_instance
        return self.get_or_create("instance", self._initialize_instance)

    def _initialize_instance(self) -> Any:
        with contextlib.suppress(OSError):  # Resolve relative paths as the driver does, if possible.
            os.chdir(self._working_directory)
        if self.imports_torch:  # Imported within the first call, it would miss the seed and evaluation mode.
            importlib.import_module("torch")
        return self.create_instance()

    def create_instance(self) -> Any:
        if self._pickled_instance:
            return pickle.loads(self._pickled_instance)
        if self.is_local:
            return copy.deepcopy(self.driver_instance)
        with np.errstate(**np.geterr()):  # Undo any `np.seterr` at import.
            module = (
                load_module_from_source(*self._source_file)
                if self._source_file
                else importlib.import_module(self._module_name)
            )
            if self.code_digest and _get_loaded_code_digest(self._module_name) != self.code_digest:
                raise ConebenchError(
                    f"the source of {self._module_name} differs from the driver's at the start of the run"
                )
            return create_plugin_instance(
                operator.attrgetter(self._factory_name)(module), self.options, self.label
            )

    def get_or_create(self, name: str, create_value: Callable[[], T]) -> T:
        """Memoize `create_value()` in this process, for this run only, so that no model is stale."""
        run_id, values = _PROCESS_CACHE.get(self._instance_key, (None, {}))
        if run_id != self._run_id:
            values = {}
            _PROCESS_CACHE[self._instance_key] = self._run_id, values
        if name not in values:
            values[name] = create_value()
        value: T = values[name]
        return value

    def create_fit_plugin(self, timeout: float) -> "Plugin":
        """Return a copy that represents this enhancer's training, with its own key, resources and timeout."""
        fit_plugin = copy.copy(self)
        fit_plugin.driver_instance = self.driver_instance  # `__getstate__` omits it from the copy.
        fit_plugin.label = f"fit of the {self.label}"
        fit_plugin.requires_new_process, fit_plugin.timeout, fit_plugin.batch_size = True, timeout, 1
        fit_plugin._instance_key = f"fit {self._instance_key}"
        fit_plugin.key = fit_plugin.fingerprint = compute_digest(self.fingerprint)
        fit_plugin.resources = self._get_resources("fit_resources") or self._get_resources("resources")
        if self.is_local:  # A copy of the object trains in a worker, with copies of the globals that it uses.
            import cloudpickle

            fit_plugin.is_local = False
            try:
                fit_plugin._pickled_instance = cloudpickle.dumps(self.driver_instance)
            except Exception as error:
                raise ConebenchError(
                    f"The {self.label} cannot be sent to a worker to train: {error}"
                ) from error
        fit_plugin.is_trusted = True  # A fit is never repeated to check it.
        return fit_plugin

    def verify_fingerprint(self) -> None:
        """Raise if the fingerprint on this machine differs from the driver's."""
        self.get_instance()
        if self._hash_content(self._hash_files()) != self.fingerprint:
            raise ConebenchError("the plugin's files or library versions differ from the driver's")

    def _get_resources(self, name: str) -> dict[str, float]:
        resources = getattr(self.driver_instance, name, {})
        if not isinstance(resources, Mapping) or not all(
            isinstance(amount, int | float) for amount in resources.values()
        ):
            raise ConebenchError(f'The {self.label} must declare {name} as a dict, such as {{"GPU": 1}}.')
        return dict(resources)

    def _hash_files(self) -> list[str]:
        try:
            return [hash_path(path, self._ignored_paths) for path in self._paths]
        except OSError as error:
            raise ConebenchError(
                f"The {self.label} cannot read {error.filename}: {error.strerror}."
            ) from error

    def _hash_content(self, file_digests: list[str]) -> str:
        settings = json.dumps(self.options, sort_keys=True)
        source = (
            self.label if self._is_built_in else (hash_module_source(self._module_name), self._factory_name)
        )
        code = CACHE_VERSION, source, get_library_versions(self._module_name)
        return compute_digest(code, self.requires_new_process, settings, file_digests)


class PluginSet:
    """The plugins of one experiment. Systems that give a plugin the same options share it."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._plugins: dict[str, Plugin] = {}

    def get(self, kind: Kind, name: str, options: Mapping[str, Any] | None = None) -> Plugin:
        if (key := f"{kind} {name} {options or {}}") not in self._plugins:
            self._plugins[key] = Plugin(self.registry.find(kind, name), dict(options or {}))
        return self._plugins[key]

    def get_fit_plugin(self, enhancer: Plugin, timeout: float) -> Plugin:
        return self._plugins.setdefault(f"fit {enhancer}", enhancer.create_fit_plugin(timeout))

    def compute_fingerprints(self, cache: Cache, *output_directories: Path | str) -> None:
        """The directories that the run itself writes to are ignored, as the working directory is."""
        ignored = [Path.cwd(), Path(tempfile.gettempdir()), cache.directory, *map(Path, output_directories)]
        for plugin in self._plugins.values():
            if plugin.is_cacheable:
                plugin.compute_fingerprint(cache, ignored)


def _check_interface(instance: object, entry: RegistryEntry) -> None:
    subject = f"The {entry.kind} {entry.name} of {entry.package}"
    if not (contract.is_trainable(instance) or callable(instance) or hasattr(instance, "process_batch")):
        raise ConebenchError(f"{subject} has no __call__ method.")
    for name in _REQUIRED_ATTRIBUTES.get(entry.kind, ()):
        if not hasattr(instance, name):
            raise ConebenchError(f"{subject} must declare {name}.")


def _list_path_options(factory: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(factory).parameters.values()
    return [
        parameter.name
        for parameter in parameters
        if "Path" in str(parameter.annotation) or isinstance(parameter.default, Path)
    ]


def _get_declared_paths(instance: object, attribute: str) -> list[Path]:
    """`attribute` may be one path or several."""
    declared = getattr(instance, attribute, ())
    paths = [declared] if isinstance(declared, str | os.PathLike) else declared
    return [Path(path).expanduser().absolute() for path in paths]


def _get_loaded_code_digest(module: str) -> str:
    """Hash the source of `module`. Raise if it has changed since this process first hashed it."""
    code_digest = hash_module_source(module)
    # A reload gives the module a new spec, and so resets the stored digest.
    attributes = vars(sys.modules[module].__spec__ or sys.modules[module])
    if attributes.setdefault("__conebench_code__", code_digest) != code_digest:
        raise ConebenchError(
            f"{module} has been edited since it was imported. Restart Python, and your own Ray if any."
        )
    return code_digest
