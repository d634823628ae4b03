"""Runs an engine's server as a child process of the inference role, and lets it ask for a restart."""

import contextlib
import subprocess
from collections.abc import Callable
from pathlib import Path

from grpo.outputs.files import write_atomically
from grpo.plumbing.child_server import ChildServer
from grpo.plumbing.settings import variable
from grpo.spec.plan import Variable


def restart_file() -> Path:
    return Path(variable(Variable.STATE)) / "restart"


def ask_for_restart(version: str) -> None:
    """Ask the parent process for a restart with `version`. This is called in the server's process."""
    write_atomically(restart_file(), version)


class Server(ChildServer):
    def wait_for_restart(self, check: Callable[[], None]) -> str | None:
        """Wait for the server to ask for a restart, and return the version. Return None if it ends instead."""
        while not restart_file().exists():
            check()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.wait(0.1)
                return None
        return restart_file().read_text().strip()
