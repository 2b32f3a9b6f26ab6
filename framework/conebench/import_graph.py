"""Follow Python's imports from file to file, without executing them."""

import ast
import functools
import hashlib
import importlib.machinery
import importlib.util
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

RootFinder = Callable[[str], list[Path]]
"""Maps a top-level name to its paths, without a suffix. It returns none for a name that is not followed."""


def find_module_files(
    modules: Iterable[str], find_roots: RootFinder, is_shallow: Callable[[str], bool] = lambda _: False
) -> dict[str, Path]:
    """Return the file of each of `modules`, and of their transitive imports.

    Importing `a.b` also runs the package `a`. If `is_shallow("a")`, the imports of `a` are not followed.
    """
    find_roots = functools.cache(find_roots)
    files: dict[str, Path] = {}
    pending, seen = list(modules), set()
    while pending:
        module = pending.pop()
        if module in seen:
            continue
        seen.add(module)
        parent = module.rpartition(".")[0]
        if path := _find_module_file(module, find_roots):
            files[module] = path
            if path.suffix == ".py":
                pending += list_imports(path.read_bytes(), module if path.stem == "__init__" else parent)
        if path and is_shallow(parent):
            while parent:
                if parent_file := _find_module_file(parent, find_roots):
                    files[parent] = parent_file
                parent = parent.rpartition(".")[0]
        elif parent:
            pending.append(parent)  # Without a file, the last name is something that `parent` defines.
    return files


def list_imports(source: bytes, package: str = "") -> list[str]:
    """The absolute name of everything that `source` imports, including inside functions."""
    names = _parse_source(source)[1]
    depth = len(package.split(".")) if package else 0
    return [
        importlib.util.resolve_name(name, package)
        for name in names
        if len(name) - len(name.lstrip(".")) <= depth
    ]


def hash_code(source: bytes) -> str:
    """Hash `source`, ignoring its comments, docstrings and formatting."""
    return _parse_source(source)[0]


def find_roots_in(directories: Iterable[Path], top_name: str) -> list[Path]:
    """Where Python would find `top_name`, if `directories` were `sys.path`."""
    roots = [directory / top_name for directory in directories]
    for root in roots:
        if _find_file_for_stem(root):
            return [root]
    return [root for root in roots if root.is_dir()]  # The portions of a namespace package.


def _find_module_file(module: str, find_roots: RootFinder) -> Path | None:
    top_name, *submodules = module.split(".")
    return next(
        filter(None, (_find_file_for_stem(root.joinpath(*submodules)) for root in find_roots(top_name))), None
    )


def _find_file_for_stem(stem: Path) -> Path | None:
    suffixes = ("/__init__.py", *importlib.machinery.all_suffixes())
    return next((path for suffix in suffixes if (path := Path(f"{stem}{suffix}")).is_file()), None)


@functools.cache
def _parse_source(source: bytes) -> tuple[str, list[str]]:
    """The digest of the code, and the names that it imports."""
    names: list[str] = []
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        for node in ast.walk(tree):
            names += _iterate_imported_names(node)
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [statement for statement in body if not _is_docstring(statement)]
        source = ast.dump(tree).encode()
    except (SyntaxError, ValueError, RecursionError):  # It may be for another Python, or never be imported.
        pass
    return hashlib.sha256(source).hexdigest(), names


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _iterate_imported_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            base = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (base + alias.name for alias in node.names)
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
            [ast.Constant(str(name)), *_],
        ) if name.replace(".", "").isidentifier():
            yield name
