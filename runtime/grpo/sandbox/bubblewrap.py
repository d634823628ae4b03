"""The sandbox on one machine: bubblewrap gives each job namespaces of its own, and a view of only the system."""

import functools
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

from grpo.sandbox.execution import FILE_BYTES, PACKAGES, PYTHON, execute
from grpo.sandbox.jobs import Job, Result, SandboxError
from grpo.sandbox.proof import prove

SYSTEM = (
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/bin",
    "/lib",
    "/lib64",
    "/etc/ld.so.cache",
    "/etc/alternatives",
)
"""The rest of `/usr` is left out, since images often keep a project there."""
FOLDER = "/tmp/grpo-job"
"""A job does not work in `/tmp` itself, which is not empty if Python is installed under it."""


class Bubblewrap:
    slots = 1
    """A worker has a process for each core already."""

    def __init__(self) -> None:
        if not (program := shutil.which("bwrap")):
            raise SandboxError("bubblewrap is not installed")
        self._command = [program, "--die-with-parent", "--cap-drop", "ALL", *_view()]
        self._command += [f"--unshare-{each}" for each in ("pid", "net", "ipc", "uts", "cgroup-try")]
        # The kernel exempts root from the limit on processes, so each of root's jobs becomes a user of its own.
        as_root = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        self._command += as_root if _is_real_root() else ["--unshare-user"]
        with tempfile.NamedTemporaryFile() as own:
            Path(own.name).chmod(0o644)
            prove(self.run, [own.name, "/etc/passwd"])

    def run(self, job: Job) -> Result:
        user = 2**30 + secrets.randbelow(2**30) if _is_real_root() else None
        return execute(job, "/tmp", self._command, user=user)


def _view() -> list[str]:
    """Each job sees the system and Python read-only, and has empty scratch folders in memory."""
    view = ["--proc", "/proc", "--dev", "/dev"]
    for scratch in ("/tmp", "/dev/shm"):
        view += ["--perms", "1777", "--size", str(FILE_BYTES), "--tmpfs", scratch]
    for path in dict.fromkeys(
        (*SYSTEM, f"{Path(sys.base_prefix).resolve()}/{sys.platlibdir}", PYTHON, PACKAGES)
    ):
        # Without this, only the owner could pass through the folders that lead to it.
        view += [word for each in reversed(Path(path).parents[:-1]) for word in ("--dir", str(each))]
        view += ["--ro-bind-try", path, path]
    view += ["--perms", "1777", "--dir", FOLDER]
    return [*view, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", FOLDER]


@functools.cache
def _is_real_root() -> bool:
    return not os.getuid() and Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
