"""Makes a virtual environment with uv, for users' code whose packages conflict with ours."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from grpo.data import cache
from grpo.env.user_code.packages import local_checksums
from grpo.plumbing.waiting import PATIENCE_SECONDS
from grpo.spec import SpecError
from grpo.spec.environment import VirtualEnv

_FROM_PIP = {
    "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
    "UV_INDEX": "PIP_EXTRA_INDEX_URL",
    "UV_FIND_LINKS": "PIP_FIND_LINKS",
}
"""uv does not read pip's variables, which are the ones that `spec.env.packages` goes by."""


def python_of(settings: VirtualEnv, needed: list[str], field: str) -> Path:
    """Returns the environment's Python. `needed` are packages that the run itself uses in there."""
    if settings.python:
        if not shutil.which(settings.python):
            raise SpecError(f"{field}.python: there is no program {settings.python}")
        return Path(settings.python)
    packages = [*(settings.packages or ()), *needed]
    variables = {name: os.environ[own] for name, own in _FROM_PIP.items() if os.environ.get(own)} | dict(
        os.environ
    )
    sources = [variables.get(name) for name in _FROM_PIP]
    key = cache.digest_of("venv", packages, local_checksums(packages), sources, sys.version, sys.base_prefix)

    def make(folder: Path) -> None:
        _uv(field, variables, "venv", "--relocatable", f"--python={sys.executable}", str(folder / "venv"))
        _uv(
            field,
            variables,
            "pip",
            "install",
            f"--python={folder / 'venv'}",
            "--",
            *packages,
        )

    return cache.entry(cache.root(), key, make) / "venv/bin/python"


def only_grpo(folder: Path) -> Path:
    """Returns a folder from which another Python can import this package, and none of those beside it.

    What runs in a pool process therefore imports nothing but the standard library.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (link := folder / "grpo").unlink(missing_ok=True)
    link.symlink_to(Path(__file__).parents[2])
    return folder


def _uv(field: str, variables: dict[str, str], *arguments: str) -> None:
    from uv import find_uv_bin

    command = [find_uv_bin(), "--quiet", "--no-config", "--system-certs", *arguments]
    try:
        result = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SpecError(f"{field}.packages: uv took over {PATIENCE_SECONDS} s") from None
    if result.returncode:
        raise SpecError(f"{field}.packages: {' '.join(result.stderr.split()):.600}")
