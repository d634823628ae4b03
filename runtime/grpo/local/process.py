"""A role's process, which cannot outlive its launcher."""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from grpo.plan import Role, Variable


class RoleProcess:
    """The role and all its children share a process group with a guard, a shell that waits on a pipe.

    When the launcher closes the pipe, or dies in whatever way, the guard kills the group. The group also
    keeps the terminal's Ctrl-C from the role, so that the launcher can stop the roles in order.
    """

    def __init__(
        self,
        role: Role,
        variables: Mapping[str, str],
        error_file: Path,
        log: IO[bytes] | None,
        inherit: Sequence[int] = (),
    ) -> None:
        self.role = role
        self._error_file = error_file
        error_file.unlink(missing_ok=True)
        self._guard = subprocess.Popen(
            ["sh", "-c", "trap '' HUP INT TERM; read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "grpo", "role", role],
            env={**variables, Variable.ERROR_FILE: str(error_file), "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=inherit,
            process_group=self._guard.pid,
        )

    def exit_code(self) -> int | None:
        return self._process.poll()

    def last_words(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return self._error_file.read_text(encoding="utf-8")
        code = self._process.returncode
        return f"ended by a signal ({signal.strsignal(-code)})" if code < 0 else f"ended with code {code}"

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        assert self._guard.stdin
        self._guard.stdin.close()
        self._process.kill()
        self._process.wait()
        self._guard.wait()
