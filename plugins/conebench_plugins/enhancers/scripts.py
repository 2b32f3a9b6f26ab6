"""The Python files that a command line would run, found without running it."""

import functools
import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse

from conebench.import_graph import find_module_files, find_roots_in, list_imports


def find_python_files(argv: Sequence[str]) -> list[Path]:
    """Each script, the module of `-m MODULE`, and what they import, except installed libraries.

    `argv[0]` is the program's path. The interpreter may come later, as in `sh -c 'python enhance.py'`.
    """
    argv = [part for arg in argv for part in ([arg] if os.path.exists(arg) else arg.split())]
    shebang = _read_shebang(argv[0])
    interpreters = [arg for arg in (*argv, *shebang) if re.fullmatch(r"python[\d.]*", os.path.basename(arg))]
    python = next(filter(None, map(shutil.which, interpreters)), sys.executable)
    sites = sorted(Path(python).parent.parent.glob("lib/python*/site-packages"))
    python_paths = [arg.removeprefix("PYTHONPATH=") for arg in argv if arg.startswith("PYTHONPATH=")]
    search_paths = os.pathsep.join(python_paths or [os.environ.get("PYTHONPATH", "")]).split(os.pathsep)
    local_directories = [Path(directory).absolute() for directory in search_paths if directory]
    local_directories += [directory for site in sites for directory in _find_editable_directories(site)]

    files: list[Path] = []
    for arg in argv:
        if os.path.isfile(arg) and (arg.endswith(".py") or _read_shebang(arg)):
            script = Path(arg).resolve()
            roots = functools.partial(find_roots_in, [script.parent, *local_directories, Path.cwd()])
            files += [script, *find_module_files(list_imports(script.read_bytes()), roots).values()]
    if interpreters and (match := re.search(r" -[BEIOPSbqsu]*m ?((\w+)[\w.]*)", " ".join(argv))):
        module, package = match.groups()
        files += find_module_files(
            [f"{module}.__main__"],
            lambda top_level_name: find_roots_in(
                [Path.cwd(), *local_directories, *(sites if top_level_name == package else ())],
                top_level_name,
            ),
        ).values()
    return sorted(set(files))


def _read_shebang(path: str) -> list[str]:
    """The words after `#!`, if the file is a Python script."""
    with open(path, "rb") as file:
        line = os.fsdecode(file.readline(1000))
    return line[2:].split() if line.startswith("#!") and "python" in line else []


def _find_editable_directories(site: Path) -> list[Path]:
    """The source directories of the editable installs in the site-packages directory `site`."""
    directories = [
        site / line.strip()
        for file in sorted(site.glob("*.pth"))
        for line in os.fsdecode(file.read_bytes()).splitlines()
        if line.strip()
    ]
    for file in sorted(site.glob("*.dist-info/direct_url.json")):
        origin = json.loads(file.read_bytes())
        if origin.get("dir_info", {}).get("editable"):
            directories.append(Path(unquote(urlparse(origin["url"]).path)))
    return list(filter(os.path.isdir, directories))
