"""Reads the roles' logs in an output folder."""

import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from grpo.outputs.folder import Outputs
from grpo.spec import SpecError
from grpo.spec.plan import LEADING_ROLES


def lines_of(outputs: Outputs, role: str | None, tail: int | None, follow: bool) -> Iterator[str]:
    """Yields each log in turn, with the trainer's last. Each line starts with the name of its log."""
    read: dict[Path, int] = {}
    while True:
        goes_on = follow and outputs.is_in_use()
        files = outputs.logs.glob(f"{role or ''}*.log")
        for file in sorted(files, key=lambda file: (file.stem in LEADING_ROLES, file.stem)):
            lines = _new_lines(file, read, whole_only=goes_on)
            for line in lines if tail is None or file in read else deque(lines, maxlen=tail):
                yield f"[{file.stem}] {line}"
        if not goes_on:
            break
        time.sleep(0.2)
    if not read:
        raise SpecError(f"{outputs.folder}: has no log{f' of the role {role}' if role else ''}")


def _new_lines(file: Path, read: dict[Path, int], whole_only: bool) -> Iterator[str]:
    with file.open("rb") as stream:
        stream.seek(read.setdefault(file, 0))
        for line in stream:
            if whole_only and not line.endswith(b"\n"):
                return
            read[file] += len(line)
            yield line.decode(errors="replace").rstrip("\r\n")
