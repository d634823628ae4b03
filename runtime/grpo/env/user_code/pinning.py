"""Makes a pool process import local modules as they were when they were hashed, whatever is edited later."""

import functools
import hashlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

_FIRST_PATH = set(sys.path)


def copy_of(file: Path, copies: Path) -> Path:
    return copies / hashlib.sha256(bytes(file.resolve())).hexdigest()


class PinnedLoader(SourceFileLoader):
    """Reads the module's copy. The module keeps its own path, so it still finds the files beside it."""

    def __init__(self, name: str, file: Path, copies: Path | None) -> None:
        super().__init__(name, str(file))
        self._source = copy if copies and (copy := copy_of(file, copies)).exists() else file

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source.read_bytes(), self.path, "exec", dont_inherit=True)


class _Finder:
    def __init__(self, copies: Path) -> None:
        self._copies = copies

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        file = Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None
        if spec and file and copy_of(file, self._copies).exists():
            spec.loader = PinnedLoader(name, file, self._copies)
        return spec


@functools.cache
def use_copies(copies: Path) -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(copies))


def loaded_local_files() -> list[Path]:
    """Returns the files of the modules that came from a folder which was added to the path since the process began."""
    added = [Path(each).absolute() for each in sys.path if each not in _FIRST_PATH]
    added = [each for each in added if not {"site-packages", "dist-packages"} & set(each.parts)]
    files = []
    for name, module in list(sys.modules.items()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            stem = name.replace(".", "/")
            places = (folder / each for folder in added for each in (f"{stem}.py", f"{stem}/__init__.py"))
            if Path(file).absolute() in places:
                files.append(Path(file).absolute())
    return files
