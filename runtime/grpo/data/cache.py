"""Keeps what is slow to make, so that the next command or a restarted worker finds it ready."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

FORMAT = 1
"""Part of every cache key. Increase it when the same inputs would give a different entry."""


def root() -> Path:
    from huggingface_hub.constants import HF_HOME

    return Path(HF_HOME) / "grpo"


def digest_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps([FORMAT, *facts], default=str).encode()).hexdigest()


def entry(parent: Path, key: str, make: Callable[[Path], None]) -> Path:
    """Returns the folder for `key`, which `make` fills if it is missing.

    The folder appears whole or not at all, and only one process makes it while the others wait.
    """
    folder, partial = parent / key, parent / f"{key}.partial"
    if folder.exists():
        return folder
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / f"{key}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                make(partial)
                for path in filter(Path.is_file, partial.rglob("*")):
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
