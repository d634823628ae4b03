"""Finds the files that a spec names: among its own `files` first, then on disk."""

import glob
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from grpo.spec import SpecError


def is_glob(path: str) -> bool:
    return bool(re.search(r"[*?[]", path)) and not path.startswith(("http://", "https://"))


def matches(name: str, pattern: str) -> bool:
    """Whether `name` matches a glob, in which `*` stays within a folder and `**` crosses any number of folders."""
    from fsspec.utils import glob_translate

    return bool(re.match(glob_translate(str(PurePosixPath(pattern))), name))


def files_under(name: str, root: Path) -> list[str]:
    """Returns the files that a file's name, a folder's or a glob stands for, by their paths from `root`.

    Within a folder, it skips what is hidden, Python's caches, and the output folders of runs.
    """
    name = str(Path(name).expanduser())
    is_pattern = is_glob(name) and not (root / name).exists()
    found = glob.glob(name, root_dir=root, recursive=True) if is_pattern else [name]  # noqa: PTH207

    def walk(path: Path) -> Iterator[str]:
        if (root / path).is_file():
            yield path.as_posix()
        elif (
            (root / path).is_dir() and path.name != "__pycache__" and not (root / path / ".run.lock").exists()
        ):
            for each in (root / path).iterdir():
                if not each.name.startswith("."):
                    yield from walk(path / each.name)

    return sorted({file for each in found if "__pycache__" not in each for file in walk(Path(each))})


class Files:
    def __init__(
        self,
        inline: Mapping[str, str],
        base: Path,
        scratch: Path,
        include: Sequence[str] = (),
        together: bool = False,
    ) -> None:
        """Unpacks `inline` into `scratch`, so that a reward can import or open its neighbours.

        With `together`, the last of `folders` has every file, as a command that runs there needs.
        """
        self._inline = {Path(name): scratch / name for name in inline}
        self._base, self._scratch = base, scratch
        self.copies = scratch.with_name(f"{scratch.name}-pinned")
        """The folder with a copy of each local module as it was when it was hashed."""
        self.hashes: dict[str, str] = {}
        """The SHA-256 of every file found so far, by the field that names it or else by its own name."""
        for name, text in inline.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(text.encode())
        self._merged: Path | None = None
        # Code that lies on disk would otherwise import or open its neighbour there, and not the one that wins.
        if inline and (include or together or any(map(self._differs, inline))):
            self._merged = scratch.with_name(f"{scratch.name}-merged")
            shutil.rmtree(self._merged, ignore_errors=True)
            shutil.copytree(scratch, self._merged)
            _link_others(base, self._merged)
        self.folders = [self._merged] if self._merged else [scratch, base]
        """Where code is imported from. The last one has all the files that `include` names."""
        for index, name in enumerate(include):
            self._hash_included(name, f"spec.include[{index}]")

    def place_of(self, name: str) -> Path:
        return self._inline.get(Path(name)) or self._base / Path(name).expanduser()

    def root_of(self, pattern: str) -> Path:
        """Returns the root of a folder name or a glob: the spec's own files if any matches, or else the base."""
        own = any(matches(name.as_posix(), pattern) or Path(pattern) in name.parents for name in self._inline)
        return self._scratch if own else self._base

    def read_text(self, name: str, field: str) -> str:
        try:
            return self.find(name, field).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise SpecError(f"{field}: {name} is not UTF-8 text; save it as UTF-8") from None

    def find(self, name: str, field: str) -> Path:
        if not (path := self.place_of(name)).exists():
            raise SpecError(f"{field}: {name} is not a key of spec.files, and there is no file {path}")
        self.hashes[field] = _digest(path, field)
        return path

    def find_code(self, name: str, field: str) -> Path:
        """Like `find`, but the file's neighbours are the ones that the run uses."""
        path = self.find(name, field)
        return self._root_for(name) / name if self._root_for(name) == self._merged else path

    def settle(self, file: Path) -> None:
        """Replaces a link to a module by a copy, since code often resolves its own path to find its neighbours."""
        if (
            self._merged
            and file.is_symlink()
            and file.parent.resolve().is_relative_to(self._merged.resolve())
        ):
            content = file.read_bytes()
            file.unlink()
            file.write_bytes(content)

    def name_of(self, file: Path) -> str:
        """Returns a module's path from the spec's folder, or its full path if it lies in no folder near that."""
        file = Path(os.path.normpath(file))
        for folder in (*self.folders, self._base):
            if file.is_relative_to(folder := Path(os.path.normpath(folder))):
                return file.relative_to(folder).as_posix()
        return os.path.relpath(file, self._base) if file.parts[:2] == self._base.parts[:2] else str(file)

    def _root_for(self, name: str) -> Path:
        outside = Path(name).expanduser().is_absolute() or ".." in Path(name).parts
        return self._base if outside else self.folders[-1]

    def _differs(self, name: str) -> bool:
        try:
            return (self._base / name).read_bytes() != (self._scratch / name).read_bytes()
        except OSError:
            return False

    def _hash_included(self, name: str, field: str) -> None:
        if not (names := files_under(name, root := self._root_for(name))):
            raise SpecError(f"{field}: there is no file at {self._base / name}")
        digests = "".join(f"{each}\0{_digest(root / each, field)}" for each in names)
        self.hashes[f"{name:.280} (spec.include)"] = hashlib.sha256(os.fsencode(digests)).hexdigest()


def _digest(path: Path, field: str) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SpecError(f"{field}: cannot read {path}: {error.strerror}") from None


def _link_others(source: Path, target: Path) -> None:
    """Links to each of the entries of `source` that `target` lacks, at any depth."""
    for each in source.iterdir():
        if not (own := target / each.name).exists():
            own.symlink_to(each.absolute())
        elif own.is_dir() and each.is_dir():
            _link_others(each, own)
