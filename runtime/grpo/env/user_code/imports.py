"""Finds the local modules that a user's code imports, by reading it. So it also sees an import within a function."""

import ast
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

_DYNAMIC = ("import_module", "__import__", "spec_from_file_location")


@dataclass
class Imports:
    files: list[Path] = field(default_factory=list)
    """The code's own file, and then the modules that it imports, directly or through others."""
    dynamic: list[Path] = field(default_factory=list)
    """Those of them that change `sys.path` or compute a module's name, and so may import more."""


def local_imports(start: Sequence[Path], folders: Sequence[Path]) -> Imports:
    """Follows the imports of the files in `start`. Modules are looked for in `folders`."""
    found = Imports(list(start))
    for file in found.files:  # The list grows on the way.
        try:
            tree = ast.parse(file.read_bytes()) if file.suffix == ".py" else ast.Module([], [])
        except (OSError, SyntaxError, ValueError):  # Loading the code reports this, with its line.
            continue
        for node in ast.walk(tree):
            found.files += [
                each for each in dict.fromkeys(_imported(node, file, folders)) if each not in found.files
            ]
        if any(map(_is_dynamic, ast.walk(tree))):
            found.dynamic.append(file)
    return found


def module_files(name: str, folders: Sequence[Path]) -> list[Path]:
    """Returns the local files that Python runs to import a dotted name: its packages', and then its own."""
    files = []
    for part in name.split("."):
        endings = (f"{part}/__init__.py", *(part + suffix for suffix in (*EXTENSION_SUFFIXES, ".py")))
        file = next(
            (folder / each for folder in folders for each in endings if (folder / each).is_file()), None
        )
        if file is None:  # It may be a package without an `__init__.py`.
            folders = [folder / part for folder in folders if (folder / part).is_dir()]
        else:
            files.append(file)
            folders = [file.parent] if file.name == "__init__.py" else []
    return files


def _imported(node: ast.AST, file: Path, folders: Sequence[Path]) -> Iterator[Path]:
    names, relative = [], isinstance(node, ast.ImportFrom) and node.level
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        names = [".".join(filter(None, (node.module, alias.name))) for alias in node.names]
    elif isinstance(node, ast.Call) and (name := _literal_import(node)):
        names = [name]
    if relative:
        folders = file.parents[relative - 1 : relative]
    for name in names:
        # The folders come last on Python's path, so a file called `math.py` is never what `import math` gets.
        if relative or name.partition(".")[0] not in sys.stdlib_module_names:
            yield from module_files(name, folders)


def _called(node: ast.Call) -> str:
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


def _literal_import(node: ast.Call) -> str | None:
    name = getattr(node.args[0], "value", None) if node.args and _called(node) in _DYNAMIC[:2] else None
    return name if isinstance(name, str) and all(map(str.isidentifier, name.split("."))) else None


def _is_dynamic(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _called(node) in _DYNAMIC and not _literal_import(node)
    return isinstance(node, ast.Attribute) and node.attr == "path" and getattr(node.value, "id", "") == "sys"
