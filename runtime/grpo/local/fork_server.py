"""Imports PyTorch and transformers once, while the data is checked, and forks the roles that need them.

It is for runs on a CPU, since CUDA does not survive a fork. multiprocessing has a fork server too, but that one
cannot be ended while it imports, and the processes that it starts are not the launcher's children.
"""

import contextlib
import ctypes
import importlib
import json
import os
import runpy
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import IO, NoReturn

from grpo.plumbing.imports import uncollected
from grpo.spec.plan import Role

ROLES = (Role.ENV, Role.TRAINER, Role.INFERENCE, Role.SCORER, Role.EVALUATOR)
PRELOADED = (
    "grpo.cli.main",
    "grpo.roles",
    "grpo.models.text_model",
    "transformers.modeling_layers",
    "uvicorn.protocols.http.auto",
)
"""No module of a single role belongs here, since its Prometheus metrics would then show in the others."""

_SET_CHILD_SUBREAPER = 36


class ForkedProcess:
    """The part of `subprocess.Popen` that a launcher uses, for a child that this process has adopted."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def _reap(self, options: int) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, options))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode


class ForkServer:
    def __init__(self, process_group: int) -> None:
        """The server joins `process_group`, whose leader must end it."""
        ours, theirs = socket.socketpair()
        # These are read during the imports, before a role's own variables are known.
        early = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONUNBUFFERED": "1"}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env=os.environ | early,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=process_group,
            )
        self._connection = Connection(ours.detach())

    def start(
        self, role: Role, variables: Mapping[str, str], log: IO[bytes], group: int
    ) -> ForkedProcess | None:
        """Returns None if the server has ended, as it does when an import fails. The role then starts by itself."""
        with contextlib.suppress(EOFError, OSError), _adopting_orphans():
            self._connection.send_bytes(json.dumps([role, dict(variables), group]).encode())
            send_handle(self._connection, log.fileno(), self._process.pid)
            return ForkedProcess(int(self._connection.recv_bytes()))
        return None


@contextlib.contextmanager
def _adopting_orphans() -> Iterator[None]:
    """Meanwhile, a descendant whose parent ends becomes a child of this process, which can then wait for it."""
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
        raise OSError(ctypes.get_errno(), "prctl")
    try:
        yield
    finally:
        prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))


def _serve(connection: Connection) -> NoReturn:
    with uncollected():
        for name in PRELOADED:
            importlib.import_module(name)
    while True:
        role, variables, group = json.loads(connection.recv_bytes())
        log, (receiving, sending) = recv_handle(connection), os.pipe()
        # A go-between forks the role and ends at once, so that the launcher adopts the role.
        if not (go_between := os.fork()):
            os.setpgid(0, group)
            if pid := os.fork():
                os.write(sending, str(pid).encode())
                os._exit(0)
            os.dup2(log, 1)
            os.dup2(log, 2)
            connection.close()
            _become(Role(role), variables)  # The command ends the process.
        os.waitpid(go_between, 0)
        connection.send_bytes(os.read(receiving, 32))
        for descriptor in (log, receiving, sending):
            os.close(descriptor)


def _become(role: Role, variables: dict[str, str]) -> None:
    _show_command([sys.executable, "-P", "-m", "grpo", "role", role])
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[1:] = ["role", role]
    runpy.run_module("grpo", run_name="__main__")


def _show_command(command: list[str]) -> None:
    """Overwrites the arguments that `ps` shows, so that a forked role looks like any other."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
    if len(text := os.fsencode("\0".join([*command, ""]))) <= end - start:
        ctypes.memmove(start, text.rjust(end - start, b"/"), end - start)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
