"""The arguments that the commands `run` and `mix` share."""

import argparse
import re
from pathlib import Path
from typing import NamedTuple

from conebench.errors import ConebenchError

DEFAULT_CONFIG_NAME = "config"


class ConfigArguments(NamedTuple):
    overrides: list[str]
    file: str | None
    directories: list[str]


def create_config_parser(command: str, description: str, example: str) -> argparse.ArgumentParser:
    epilog = f"example: conebench {command} {example}"
    parser = argparse.ArgumentParser(prog=f"conebench {command}", description=description, epilog=epilog)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--config", metavar="FILE", help="start from this file, such as a run's config.yaml")
    parser.add_argument(
        "--config-name", "-cn", metavar="NAME", help="the same, by name in a config directory"
    )
    parser.add_argument(
        "--config-dir",
        "-cd",
        "--config-path",
        "-cp",
        metavar="DIR",
        action="append",
        default=[],
        help="a directory of configs",
    )
    return parser


def resolve_config_arguments(args: argparse.Namespace) -> ConfigArguments:
    """Resolve `--config-name` to a config file or, if it names an experiment, to an override."""
    if not args.config_name:
        return ConfigArguments(args.overrides, args.config or None, args.config_dir)
    from conebench.config.compose import get_builtin_config_directory

    if args.config:
        raise ConebenchError("Give --config or --config-name, not both.")
    name = re.sub(r"\.ya?ml$", "", args.config_name)
    directories = [Path(directory).expanduser() for directory in args.config_dir]
    # Without --config-dir, the default name means the built-in config, whatever the working directory holds.
    default_directories = [] if name == DEFAULT_CONFIG_NAME else [Path(), Path("conf")]
    for directory in directories or default_directories:
        for path in (directory / f"{name}.yaml", directory / f"{name}.yml"):
            if path.is_file():
                return ConfigArguments(args.overrides, str(path), args.config_dir or [str(directory)])
    experiment = Path(name).name
    for directory in [*directories, get_builtin_config_directory()]:
        if any(directory.glob(f"experiment/{experiment}.y*ml")):
            return ConfigArguments([f"experiment={experiment}", *args.overrides], None, args.config_dir)
    if name != DEFAULT_CONFIG_NAME:
        raise ConebenchError(f"There is no config {name}.yaml. Give its directory with --config-dir DIR.")
    return ConfigArguments(args.overrides, None, args.config_dir)
