"""Read config files for Hydra.

Hydra's own file source reads only `.yaml` files in UTF-8, and YAML would turn the names `1.10` and `no` into
1.1 and false. This source also reads `.yml` and UTF-16, and keeps names as typed (docs/configuration.md).
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.version import VersionBase
from omegaconf import OmegaConf

from conebench.config.hydra_settings import isolate_hydra_section
from conebench.errors import ConebenchError
from conebench.scalars import parse_key, parse_scalar

_CONFIG_SUFFIXES = (".yaml", ".yml")


def read_config_file(path: Path) -> tuple[dict[str, Any], str | None]:
    """Return the file's values, and the package in its `# @package` header, if any."""
    try:
        with path.open("rb") as file:
            loader = _ConfigYamlLoader(file)
            values = loader.get_single_data() or {}
    except yaml.reader.ReaderError as error:
        raise ConebenchError(f"{path} is not text in UTF-8 ({error.reason}). Save it as UTF-8.") from None
    if not isinstance(values, dict):
        raise ConebenchError(f"{path} is not a config. Its lines must be of the form `key: value`.")
    header = re.match(r"\ufeff?(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)", path.read_text(loader.encoding))
    return isolate_hydra_section(values), header[1] if header else None


def build_search_path(directories: Sequence[Path]) -> list[str]:
    return [f"{_DirectoryConfigSource.scheme()}://{directory.absolute()}" for directory in directories]


@contextmanager
def initialize_hydra() -> Iterator[None]:
    """Initialise Hydra, and restore its global state afterwards, since the caller may be a Hydra application.

    `hydra.initialize` refuses to run inside an application, and restores neither the job nor the version.
    """
    Plugins.instance().register(_DirectoryConfigSource)
    global_hydra, version = GlobalHydra.instance(), VersionBase.instance()
    saved_state = global_hydra.hydra, JobRuntime().conf.copy(), version.version_base
    global_hydra.clear()
    try:
        hydra.initialize(config_path=None, job_name="conebench", version_base="1.3")
        yield
    finally:
        global_hydra.hydra, JobRuntime().conf, version.version_base = saved_state


class _ConfigYamlLoader(yaml.SafeLoader):
    """Reads an unquoted word with `parse_scalar`, and rejects duplicate keys."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        is_plain = kind is yaml.ScalarNode and implicit[0] and value not in ("", "~", "null", "<<")
        return "!plain" if is_plain else tag

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key for key, _ in node.value]
        for index, key in enumerate(keys):
            if key.value in [earlier.value for earlier in keys[:index]]:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value} is given twice", problem_mark=key.start_mark
                )
        self.flatten_mapping(node)
        return {parse_key(key.value): self.construct_object(value, deep=True) for key, value in node.value}

    def construct_plain(self, node: yaml.ScalarNode) -> Any:
        # YAML writes the number 1e-05 as 1.0e-05, and a saved config must read back the same.
        value = parse_scalar(re.sub(r"\.0(?=e[-+]\d\d+$)", "", node.value))
        return node.value if isinstance(value, str) else value


_ConfigYamlLoader.add_constructor("!plain", _ConfigYamlLoader.construct_plain)


class _DirectoryConfigSource(ConfigSource):
    """A directory of config files, which Hydra reads through `read_config_file`."""

    @staticmethod
    def scheme() -> str:
        return "conebench"

    def load_config(self, config_path: str) -> ConfigResult:
        values, package = read_config_file(self._find_files(config_path)[0])
        if not package and config_path.startswith("experiment/"):
            package = "_global_"
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(values), {"package": package})

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return bool(self._find_files(config_path))

    def _find_files(self, name: str) -> list[Path]:
        paths = (Path(self.path, name + suffix) for suffix in (*_CONFIG_SUFFIXES, ""))
        return [path for path in paths if path.suffix in _CONFIG_SUFFIXES and path.is_file()]

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names = set()
        for path in Path(self.path, config_path).iterdir():
            if path.is_dir() and results_filter != ObjectType.CONFIG:
                names.add(path.name)
            if path.suffix in _CONFIG_SUFFIXES and results_filter != ObjectType.GROUP:
                names.add(path.stem)
        return sorted(names)
