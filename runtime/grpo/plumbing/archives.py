"""Packs files into a tar stream, and unpacks one."""

import os
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from grpo.plumbing.errors import RunError
from grpo.plumbing.progress import note_progress


def pack(files: Mapping[str, IO[bytes] | Path], stream: IO[bytes]) -> None:
    """The same names and contents give the same bytes, since no time or owner is stored."""
    with tarfile.open(fileobj=stream, mode="w|", bufsize=2**20) as archive:
        for name, source in sorted(files.items()):
            with source.open("rb") if isinstance(source, Path) else source as file:
                member, facts = tarfile.TarInfo(name), os.fstat(file.fileno())
                member.size, member.mode = facts.st_size, 0o755 if facts.st_mode & 0o100 else 0o644
                archive.addfile(member, file)


def unpack(stream: IO[bytes], folder: Path) -> None:
    """Extracts only plain files below `folder`, since the archive may come from a pod that runs other people's code."""
    with tarfile.open(fileobj=stream, mode="r|", bufsize=2**20) as archive:
        for member in archive:
            target = (folder / member.name).resolve()
            source = archive.extractfile(member) if member.isfile() else None
            if source is None or not target.is_relative_to(folder.resolve()):
                raise RunError(f"refusing {member.name!r}, which is not a plain file within the archive")
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(source, file, 2**20)
            if member.mode & 0o100:
                target.chmod(0o755)
            note_progress()
