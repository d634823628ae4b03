"""Runs one job as a process, and holds it to its limits. What else confines it is up to the caller."""

import contextlib
import fcntl
import marshal
import os
import resource
import secrets
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import psutil

from grpo.sandbox import seccomp
from grpo.sandbox.jobs import Job, Limit, Result, SandboxError

PYTHON = os.path.realpath(sys.executable)
PACKAGES = sysconfig.get_path("purelib")
FILE_BYTES = 2**26
"""The most that a job's files may hold, together where its folder has a size of its own."""
WATCH_SECONDS = 0.05
_SPARE_BYTES = 2**22
"""Output has this much room beyond its limit, so that passing the limit shows."""

_SCRIPT = Path(__file__).with_name("confined.py").read_text(encoding="utf-8")
_VARIABLES = {
    "PATH": f"{Path(PYTHON).parent}:/usr/bin:/bin",
    "PYTHONPATH": PACKAGES,
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    # Each further thread or arena would reserve address space, which is what the limit on memory counts.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_ARENA_MAX"), "1"),
}


def execute(
    job: Job,
    folder: str,
    wrapper: Sequence[str] = (),
    *,
    user: int | None = None,
    isolated: bool = True,
    alone: bool = False,
) -> Result:
    """`folder` is the job's working folder. `alone` says that all of this process's descendants are the job's."""
    limits = {resource.RLIMIT_AS: job.memory, resource.RLIMIT_FSIZE: FILE_BYTES, resource.RLIMIT_CORE: 0}
    limits |= {resource.RLIMIT_NOFILE: 256} | ({resource.RLIMIT_NPROC: job.processes + 1} if isolated else {})
    secret = secrets.token_bytes(16)
    given = marshal.dumps(
        (job.code, job.tests, secret, user, limits, seccomp.program() if isolated else None)
    )
    with contextlib.ExitStack() as files:
        started, starting = map(files.enter_context, socket.socketpair())
        request, stdin, stdout, stderr, marks = map(
            files.enter_context,
            (
                _in_memory(given),
                _in_memory(job.stdin.encode(errors="replace")),
                *(_in_memory(room=job.output + _SPARE_BYTES) for _ in range(3)),
            ),
        )
        descriptors = (request.fileno(), starting.fileno(), marks.fileno())
        process = subprocess.Popen(
            [*wrapper, PYTHON, "-S", "-P", "-c", _SCRIPT, *map(str, descriptors)],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=descriptors,
            cwd=folder,
            env=_VARIABLES | {"HOME": folder, "TMPDIR": folder},
            start_new_session=True,
        )
        exceeded = _wait(process, job, (stdout, stderr), os.getpid() if alone else process.pid)
        printed = [os.pread(each.fileno(), min(each.tell(), job.output), 0) for each in (stdout, stderr)]
        marked = os.pread(marks.fileno(), len(secret), 0)
        starting.send(b"-")
        if started.recv(1) != b"+" and not exceeded:
            raise SandboxError(
                f"Python did not start in it: {printed[1].decode(errors='replace').strip()[-300:]}"
            )
    passed = not (process.returncode or exceeded) and (job.tests is None or marked == secret)
    out, errors = (each.decode(errors="replace") for each in printed)
    return Result(out, errors, process.returncode, exceeded, passed)


def _in_memory(content: bytes = b"", room: int = 0) -> IO[bytes]:
    """Return a file that cannot grow. Unlike a pipe, it needs no thread to fill or to drain it."""
    file = os.fdopen(os.memfd_create("sandbox", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC), "r+b", buffering=0)
    file.truncate(room)
    os.pwrite(file.fileno(), content, 0)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
    return file


def _wait(
    process: subprocess.Popen[bytes], job: Job, outputs: Sequence[IO[bytes]], root: int
) -> Limit | None:
    ended, deadline, found = threading.Event(), time.monotonic() + job.seconds, list[Limit]()

    def over_output() -> bool:
        return any(each.tell() > job.output for each in outputs)

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def watch() -> None:
        while not (found or ended.wait(WATCH_SECONDS)):
            over: dict[Limit, bool] = {"time": time.monotonic() > deadline, "output": over_output()}
            over["memory"] = _memory_below(root) > job.memory
            found.extend(limit for limit in over if over[limit])
        kill()

    (watcher := threading.Thread(target=watch)).start()
    try:
        # The process is not reaped yet, so its number cannot pass to another before the watcher has killed its group.
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    finally:
        ended.set()
        watcher.join()
        process.wait()
    return found[0] if found else "output" if over_output() else None


def _memory_below(pid: int) -> int:
    """The kernel limits each process by itself, so this adds them up."""
    total = 0
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total
