"""Runs a server, such as vLLM, as a child process of a role."""

import contextlib
import re
import subprocess
import sys
import threading

import psutil

from grpo.plumbing.http.connection import Connection, Unreachable
from grpo.plumbing.progress import own_progress
from grpo.plumbing.waiting import Deadline

END_SECONDS = 30

_ERROR = re.compile(r"\b(\w+Error|error): .+|(?<=Value error, ).+?(?= \[type=|$)")
"""The second form is pydantic's, which gives its reason on a line of its own."""
_CONSEQUENCE = re.compile(r"See (root cause|stack trace)")
"""vLLM prints such an error for each request in flight."""


class ChildServer(subprocess.Popen[str]):
    """A server process whose output is relayed and searched for errors, since vLLM's last line names no cause."""

    def __init__(self, command: list[str], variables: dict[str, str], stdin: int | None = None) -> None:
        super().__init__(
            command,
            env=variables,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self._error: str | None = None
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()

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
        return self._error or "it gave no reason"

    def forget_error(self) -> None:
        self._error = None

    def _relay_output(self) -> None:
        for line in self.stdout or ():
            sys.stderr.write(line)
            if (found := _ERROR.search(line)) and not _CONSEQUENCE.search(line):
                self._error = found[0]


def comes_up(server: ChildServer, connection: Connection) -> bool:
    deadline = Deadline(f"{connection.name} to start", progress=own_progress)
    while server.poll() is None:
        with contextlib.suppress(Unreachable):
            connection.call("GET", "/health", timeout=2)
            server.forget_error()  # It has survived those of its start, such as a missing optional package.
            return True
        deadline.check(pause=0.5)
    return False
