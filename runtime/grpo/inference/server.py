"""Runs an engine's server as a child process of the inference role, and lets it ask for a restart."""

import contextlib
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

import psutil

from grpo.outputs.files import write_atomically
from grpo.plumbing.settings import variable
from grpo.spec.plan import Variable

END_SECONDS = 30


def restart_file() -> Path:
    return Path(variable(Variable.STATE)) / "restart"


def ask_for_restart(version: str) -> None:
    """Ask the parent process for a restart with `version`. This is called in the server's process."""
    write_atomically(restart_file(), version)


class Server(subprocess.Popen[str]):
    """A server process whose output is relayed and searched for errors, since vLLM's last line names no cause."""

    def __init__(self, command: list[str], variables: dict[str, str]) -> None:
        super().__init__(
            command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
        self._errors: deque[str] = deque(maxlen=20)
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()

    def wait_for_restart(self, check: Callable[[], None]) -> str | None:
        """Wait for the server to ask for a restart, and return the version. Return None if it ends instead."""
        while not restart_file().exists():
            check()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.wait(0.1)
                return None
        return restart_file().read_text().strip()

    def end(self, seconds: float = END_SECONDS) -> None:
        """End the server and all its workers, so that the GPU's memory is free. After `seconds` they are killed."""
        processes = [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]
        self.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(seconds)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()
        psutil.wait_procs(processes, timeout=END_SECONDS)

    def cause(self) -> str:
        self._relay.join(timeout=5)
        causes = [each for each in self._errors if not re.search(r"See (root cause|stack trace)", each)]
        return causes[-1] if causes else "it gave no reason"

    def _relay_output(self) -> None:
        for line in self.stdout or ():
            sys.stderr.write(line)
            if found := re.search(r"\b(\w+Error|error): .+", line):
                self._errors.append(found[0])
