"""A role's process, which cannot outlive its launcher."""

import contextlib
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from grpo.local import fork_server
from grpo.plumbing.processes import guarded_group
from grpo.spec.plan import Role, Variable


@contextlib.contextmanager
def forking() -> Iterator[fork_server.ForkServer]:
    """Starts a fork server, which ends with the block or with this process."""
    with guarded_group("KILL") as guard:
        yield fork_server.ForkServer(guard.pid)


class RoleProcess:
    """The role and all its children share a process group with a guard, a shell that waits on a pipe.

    When the launcher closes the pipe, or dies in whatever way, the guard kills the group. The group also
    keeps the terminal's Ctrl-C from the role, so that the launcher can stop the roles in order.
    """

    def __init__(
        self,
        role: Role,
        variables: Mapping[str, str],
        files: Path,
        log: IO[bytes] | None,
        inherit: Sequence[int] = (),
        forks: fork_server.ForkServer | None = None,
    ) -> None:
        """`files` is the path, without a suffix, of the role's heartbeat file and of the file for its error."""
        self.role = role
        self._error_file, self._pulse = files.with_suffix(".error"), files.with_suffix(".pulse")
        self._error_file.write_text(" ")  # This sets room aside for the error, in case the disk fills up.
        self._pulse.touch()
        self._pulse_time, self._missed_seconds, self._checked_at = 0, 0.0, time.monotonic()
        self._frozen = False
        own = {
            **variables,
            Variable.ERROR_FILE: str(self._error_file),
            Variable.PULSE: str(self._pulse),
            "PYTHONUNBUFFERED": "1",
        }
        self._guard = guarded_group("KILL")
        forked = (
            forks.start(role, own, log, self._guard.pid)
            if forks and log and role in fork_server.ROLES
            else None
        )
        self._process: fork_server.ForkedProcess | subprocess.Popen[bytes] = forked or subprocess.Popen(
            [sys.executable, "-P", "-m", "grpo", "role", role],
            env=own,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=inherit,
            process_group=self._guard.pid,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def exit_code(self) -> int | None:
        return self._process.poll()

    def error_message(self) -> str:
        if self._frozen:
            return f"was frozen for {self._missed_seconds:.0f} s (spec.watchdog.frozenSeconds)"
        if words := self._error_file.read_text(encoding="utf-8").strip():
            return words
        code = self._process.returncode or 0
        return f"ended by a signal ({signal.strsignal(-code)})" if code < 0 else f"ended with code {code}"

    def kill_if_frozen(self, seconds: float) -> None:
        """The time between two calls counts as a second at most, so a machine that slept shows no role as frozen."""
        pulse_time, now = self._pulse.stat().st_mtime_ns, time.monotonic()
        missed = self._missed_seconds + min(now - self._checked_at, 1)
        self._missed_seconds = missed if pulse_time == self._pulse_time else 0
        self._pulse_time, self._checked_at = pulse_time, now
        if self._missed_seconds > seconds and self.exit_code() is None:
            self._frozen = True
            self._process.send_signal(signal.SIGKILL)

    def terminate(self) -> None:
        self._process.send_signal(signal.SIGCONT)
        self._process.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        assert self._guard.stdin
        self._guard.stdin.close()
        self._process.send_signal(signal.SIGKILL)
        self._process.wait()
        self._guard.wait()
