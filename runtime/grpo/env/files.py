"""Finds the files that a spec names: among its own `files` first, then on disk."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from grpo.spec import SpecError


class Files:
    def __init__(self, inline: Mapping[str, str], base: Path, scratch: Path) -> None:
        """Unpacks `inline` into `scratch`, so that a reward can import or open its neighbours."""
        self._inline = {Path(name): scratch / name for name in inline}
        self._base = base
        self.folders = [scratch, base]
        self.hashes: dict[str, str] = {}
        """Of every file found so far, by the field that names it."""
        for name, text in inline.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(text.encode())

    def place_of(self, name: str) -> Path:
        return self._inline.get(Path(name)) or self._base / Path(name).expanduser()

    def find(self, name: str, field: str) -> Path:
        path = self.place_of(name)
        try:
            with path.open("rb") as file:
                self.hashes[field] = hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            raise SpecError(
                f"{field}: {name} is not a key of spec.files, and there is no file {path}"
            ) from None
        except OSError as error:
            raise SpecError(f"{field}: cannot read {path}: {error.strerror}") from None
        return path
