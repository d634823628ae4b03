"""Installs `spec.env.packages` into a folder, leaving the Python that runs us as it is."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from grpo.clients.archives import Archives
from grpo.data import cache
from grpo.data.files import files_under
from grpo.outputs.checkpoint import checksum
from grpo.plumbing.waiting import PATIENCE_SECONDS
from grpo.spec import SpecError

_SOURCES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")


def installed(requirements: list[str], archives: Archives | None = None) -> Path | None:
    """Returns the packages' folder in the cache. With `archives`, the first pod installs them for all the others."""
    if not requirements:
        return None
    present = sorted({(each.name, each.version) for each in importlib.metadata.distributions()})
    sources = [os.environ.get(name) for name in _SOURCES]
    key = cache.digest_of(
        "packages", requirements, local_checksums(requirements), sources, sys.version, present
    )

    def make(folder: Path) -> None:
        if not (archives and archives.fetch(f"packages-{key}", folder / "site")):
            _install(requirements, folder / "site")
            if archives:
                archives.share(f"packages-{key}", folder / "site")

    return cache.entry(cache.root(), key, make) / "site"


def local_checksums(requirements: list[str]) -> list[tuple[str, int]]:
    """A requirement may be a path, whose files can change under the same name. A build leaves files of its own."""
    paths = (each.partition("[")[0] for each in requirements if each.startswith("/"))
    names = (name for path in paths for name in files_under(path, Path("/")))
    return [(name, checksum(Path(name))) for name in names if not re.search(r"/build/|\.egg-info/", name)]


def _install(requirements: list[str], folder: Path) -> None:
    """Installs only the missing packages, since `--target` alone would fetch every dependency, even PyTorch."""
    report = json.loads(_pip("--dry-run", "--report=-", "--", *requirements))
    if missing := [_pinned(each) for each in report["install"]]:
        _pip("--no-deps", "--no-compile", f"--target={folder}", "--", *missing)


def _pinned(item: dict[str, Any]) -> str:
    name, source = item["metadata"]["name"], item["download_info"]
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    if version_control := source.get("vcs_info"):
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f"{name} @ {version_control['vcs']}+{source['url']}@{version_control['commit_id']}{inside}"
    return f"{name} @ {source['url']}"


def _pip(*arguments: str) -> str:
    command = [
        sys.executable,
        "-P",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        *arguments,
    ]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise SpecError(f"spec.env.packages: pip took over {PATIENCE_SECONDS} s") from None
    if result.returncode:
        lines = result.stderr.strip().splitlines()
        reason = [line for line in lines if line.lower().startswith("error")] or lines
        raise SpecError(f"spec.env.packages: {' '.join(reason[-1:]):.400}")
    return result.stdout
