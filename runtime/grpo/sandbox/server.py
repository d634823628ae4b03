"""The sandbox role on a cluster, where a restricted pod cannot run bubblewrap. The pod itself is the boundary.

The server and a job have the same user. The server is safe from the job because it is process 1, which no signal from
within the pod can end, and because it is not dumpable, which closes its memory. After each job it kills all other
processes and empties whatever can be written to.
"""

import contextlib
import ctypes
import dataclasses
import json
import os
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NoReturn

from grpo.plumbing.exits import leave
from grpo.plumbing.settings import LOOPBACK
from grpo.sandbox.execution import execute
from grpo.sandbox.jobs import MAX_INPUT_CHARACTERS, Job, Result, SandboxError
from grpo.sandbox.proof import prove
from grpo.spec.plan import Exit, Variable

FOLDER = "/dev/shm"
"""A pod without volumes can write only here, and its runtime limits the size."""
SCRATCH = (FOLDER, "/dev/mqueue", "/tmp", "/dev/termination-log")
MAX_BODY_BYTES = 16 * MAX_INPUT_CHARACTERS

_SET_DUMPABLE = 4
_busy = threading.Lock()


def _run(job: Job) -> Result:
    try:
        return execute(job, FOLDER, alone=True)
    finally:
        _kill_and_wipe()


def _kill_and_wipe() -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    for place in (Path(each) for each in SCRATCH if os.access(each, os.W_OK)):
        if place.is_file():
            os.truncate(place, 0)
        elif left := [each for each in place.iterdir() if not each.is_mount() or each.is_symlink()]:
            # Unlike `shutil.rmtree`, these go to any depth.
            for command in (["chmod", "-Rf", "u+rwX"], ["rm", "-rf"]):
                subprocess.run(["xargs", "-0", *command], input=b"\0".join(map(bytes, left)))
            if any(map(os.path.lexists, left)):
                leave(Exit.CRASHED, f"what a program left in {place} cannot be removed")


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self) -> None:
        self._answer(200 if self.path == "/health" else 404, "")

    def do_POST(self) -> None:
        try:
            if not 0 <= (size := int(self.headers["Content-Length"])) <= MAX_BODY_BYTES:
                raise ValueError(f"the body is over the limit of {MAX_BODY_BYTES:,} bytes")
            job = Job(**json.loads(self.rfile.read(size)))
        except (TypeError, ValueError) as error:
            return self._answer(400, str(error))
        if not _busy.acquire(blocking=False):
            return self._answer(503, "another job is running")
        try:
            status, text = 200, json.dumps(dataclasses.asdict(_run(job)))
        except SandboxError as error:
            status, text = 500, str(error)
        finally:
            _busy.release()
        self._answer(status, text)

    def _answer(self, status: int, text: str) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body := text.encode())))
        self.end_headers()
        self.wfile.write(body)


def _require_own_pod() -> None:
    """Anywhere else, killing and wiping would hit what is not a job's."""
    if os.getpid() != 1 or not os.getuid():
        raise SandboxError("it is not the first process of a container, or it is root")
    for line in Path("/proc/self/mounts").read_text().splitlines():
        place = Path(line.split()[1])
        if str(place) not in SCRATCH and os.access(place, os.W_OK) and not place.is_char_device():
            raise SandboxError(f"code in it can write to {place}, which is not wiped")


def main(port: int) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_SET_DUMPABLE, ctypes.c_ulong(0))
    try:
        _require_own_pod()
        prove(_run, ["/proc/1/environ", "/proc/1/mem"])
    except SandboxError as error:
        leave(
            Exit.FATAL,
            f"this pod cannot isolate code: {error}; see spec.pods.sandbox and spec.sandbox.isolation",
        )
    host = os.environ.get(Variable.HOST, LOOPBACK)
    ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer((host, port), _Handler).serve_forever()
    leave(Exit.CRASHED)
