"""Finds the import errors of a Python agent that show without executing its module."""

import ast
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from ..events.failures import summarise


def _find_top_level_spec(name: str, directory: Path) -> ModuleSpec | None:
    PathFinder.invalidate_caches()
    return PathFinder.find_spec(name, [str(directory)]) or find_spec(name)


def _list_leading_imports(module: ast.Module) -> Iterator[str]:
    """Stop at the first other statement, since it may change `sys.path`."""
    for statement in module.body[ast.get_docstring(module) is not None :]:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            yield statement.module
        else:
            return


def _check_module(module_name: str, directory: Path) -> None:
    top_name, *submodule_names = module_name.split(".")
    spec = _find_top_level_spec(top_name, directory)
    for name in submodule_names:
        if spec:
            locations = spec.submodule_search_locations or []
            spec = PathFinder.find_spec(name, list(locations))
    if spec is None:
        raise ModuleNotFoundError(f"No module named '{module_name}'")
    if not (spec.origin or "").endswith(".py"):
        return
    path = Path(str(spec.origin))
    for imported in _list_leading_imports(ast.parse(path.read_bytes(), path)):
        if (name := imported.partition(".")[0]) in sys.modules:
            continue
        if PathFinder.find_spec(name, [str(directory)]):
            return  # the project's own module may change `sys.path` too
        if not find_spec(name):
            raise ModuleNotFoundError(f"No module named '{name}'")


def find_import_error(entry: str, directory: Path) -> str | None:
    """Return why `entry`, as `module:function`, cannot be imported from `directory`, if known."""
    module_name = entry.partition(":")[0]
    if module_name.partition(".")[0] in sys.modules:
        return None
    try:
        _check_module(module_name, directory)
    except (ImportError, SyntaxError, OSError, ValueError) as error:
        return f"Cannot load {entry} from {directory}: {summarise(error)}"
    return None
