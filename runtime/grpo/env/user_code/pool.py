"""Runs users' code in processes of their own, so that it can use several cores, and be killed if it hangs.

`ProcessPoolExecutor` does not fit: it cannot kill one hung call, or keep an agent's calls in one process, and one
crash breaks its whole pool.
"""

import asyncio
import contextlib
import functools
import inspect
import itertools
import math
import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from grpo.plumbing.processes import guarded_group, kill_descendants

LOAD_SECONDS = 600
"""How long a process may take to start and import a function. This does not count against a call's timeout."""

_ENDED = "lost its process, which crashed or ran out of memory"


class Fault(Exception):
    """A user's code misbehaved. The message is worded to follow that code's name, as in "took over 5 s"."""


class TimedOut(Fault):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"took over {seconds:g} s (spec.env.rewardTimeoutSeconds)")


class ProcessLost(Fault):
    """The process ended during the call. If the process was shared, another call may have caused that."""


class Process:
    """A process for users' code. It has a process group of its own, so that what the code starts ends with it."""

    def __init__(
        self, variables: Mapping[str, str], folder: Path | None = None, python: str = sys.executable
    ) -> None:
        self._guard = guarded_group("KILL")
        ours, theirs = socket.socketpair()
        with theirs:
            command = [python, "-Pu", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
            # The code's output goes unbuffered to stderr, so that it never mixes with a command's own output.
            self._process = subprocess.Popen(
                command,
                env=variables,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                process_group=self._guard.pid,
            )
        self._connection = Connection(ours.detach())
        self._answers: dict[int, Future[Any]] = {}
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._numbers = itertools.count()
        self._prepared: set[object] = set()
        self.alive = True
        self.retired = False
        """A retired process gets no new work, and is killed once its calls have ended."""
        for work in (self._send, self._relay, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def prepare(self, load: Callable[[], object]) -> None:
        if load not in self._prepared:
            self.call(LOAD_SECONDS, load)
            self._prepared.add(load)

    def call(
        self,
        seconds: float,
        function: Callable[..., Any],
        *arguments: Any,
        idle: Callable[[], float] | None = None,
    ) -> Any:
        """With `idle`, the call times out when that is over `seconds`, and the calls beside it may still finish."""
        answer: Future[Any] = Future()
        request = pickle.dumps((number := next(self._numbers), function, arguments))
        self._answers[number] = answer
        try:
            self._requests.put(request)
            if not self.alive:
                raise ProcessLost(_ENDED)
            while idle and (left := seconds - idle()) > 0 and not wait([answer], left).done:
                pass
            return answer.result(0 if idle else seconds)
        except TimeoutError:
            self.retired = True
            if not idle:
                self.kill()
            raise TimedOut(seconds) from None
        finally:
            del self._answers[number]
            if self.retired and not self._answers:
                self.kill()

    def kill(self) -> None:
        self.alive = False
        if self._process.returncode is None:
            kill_descendants(self._process.pid)
        self._process.kill()

    def _send(self) -> None:
        """Sends the queued requests. It has its own thread, since a write blocks if a hung process stops reading."""
        with contextlib.suppress(OSError):
            for request in iter(self._requests.get, None):
                self._connection.send_bytes(request)

    def _watch(self) -> None:
        """Fails pending calls when the process ends. The connection is no guide, since children may hold it open."""
        self._process.wait()
        self.alive = False
        self._requests.put(None)
        for answer in list(self._answers.values()):
            _settle(answer, ProcessLost(_ENDED))
        self._guard.communicate()

    def _relay(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, result = self._connection.recv()
                if answer := self._answers.get(number):
                    _settle(answer, result)
        self.kill()


def _settle(answer: Future[Any], result: Any) -> None:
    with contextlib.suppress(InvalidStateError):
        answer.set_exception(result) if isinstance(result, Fault) else answer.set_result(result)


class ProcessPool:
    """A pool of processes. A blocking call gets one to itself, and async calls share a second set of the same size."""

    def __init__(
        self, size: int | None = None, packages: Path | None = None, folder: Path | None = None
    ) -> None:
        """`folder` is the processes' working directory, if it is not to be this one's."""
        from grpo.spec.plan import (
            Variable,  # Each process imports this module, and starts faster without the spec.
        )

        self._size = (
            size or math.ceil(float(os.environ.get(Variable.CORES, 0))) or len(os.sched_getaffinity(0))
        )
        self.variables = {name: value for name, value in os.environ.items() if name not in list(Variable)}
        self.variables |= {name: os.environ[name] for name in [Variable.SANDBOX.value] if name in os.environ}
        # A program calls the model on the loopback address, which must not go through a proxy.
        direct = ",".join(filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), "127.0.0.1"]))
        self.variables |= {"no_proxy": direct, "NO_PROXY": direct} if not direct.startswith("*") else {}
        self._use_python(Path(sys.executable))
        if packages:
            paths = [str(packages), os.environ.get("PYTHONPATH")]
            self.variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        self._folder = folder
        self._free = threading.Semaphore(self._size)
        self._idle: list[Process] = []
        self._others: list[ProcessPool] = []
        self._shared: dict[int, Process] = {}
        self._turns, self._lock = itertools.count(), threading.Lock()

    def with_python(self, python: Path, imports: Path) -> "ProcessPool":
        """Returns a pool like this one that runs another Python, with only `imports` added to its own packages."""
        other = ProcessPool(self._size, folder=self._folder)
        other.variables = self.variables | {"PYTHONPATH": str(imports.absolute())}
        other._use_python(python)
        self._others.append(other)
        return other

    def start_process(self, **variables: str) -> Process:
        return Process(self.variables | variables, self._folder, self._python)

    def _use_python(self, python: Path) -> None:
        self._python = str(python)
        self.variables["PATH"] = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"

    @contextlib.contextmanager
    def process(self, shared: bool = False) -> Iterator[Process]:
        if shared:
            with self._lock:
                index = next(self._turns) % self._size
                if not (process := self._shared.get(index)) or not process.alive or process.retired:
                    process = self._shared[index] = self.start_process()
            yield process
            return
        with self._free:
            with self._lock:
                self._idle = [each for each in self._idle if each.alive]
                process = self._idle.pop() if self._idle else self.start_process()
            try:
                yield process
            finally:
                with self._lock:
                    self._idle.append(process)

    def run(self, work: Callable[[Process], Any], shared: bool) -> Any:
        """Runs `work` in a process. If a shared one dies, `work` is repeated alone, to find the call at fault."""
        if shared:
            with contextlib.suppress(ProcessLost), self.process(shared=True) as process:
                return work(process)
        with self.process() as process:
            return work(process)

    def close(self) -> None:
        for process in (*self._idle, *self._shared.values()):
            process.kill()
        for other in self._others:
            other.close()


def serve(descriptor: int) -> NoReturn:
    """Answers calls inside a pool process. Plain functions run on the main thread, as math-verify's alarms need."""
    os.set_inheritable(descriptor, False)
    connection, sending = Connection(descriptor), threading.Lock()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(1024))

    def answer(number: int, compute: Callable[[], Any]) -> None:
        try:
            if inspect.iscoroutine(result := compute()):
                running = asyncio.run_coroutine_threadsafe(result, loop)
                return running.add_done_callback(lambda done: answer(number, done.result))
            reply = pickle.dumps((number, result))
        except BaseException as error:
            reply = pickle.dumps((number, _as_fault(error)))
        with sending:
            connection.send_bytes(reply)

    def receive() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                requests.put(connection.recv_bytes())
        os._exit(0)

    for work in (receive, loop.run_forever):
        threading.Thread(target=work, daemon=True).start()
    while True:
        number, function, arguments = pickle.loads(requests.get())
        answer(number, functools.partial(function, *arguments))


def _as_fault(error: BaseException) -> Fault:
    if isinstance(error, Fault):
        return Fault(str(error))
    traceback.print_exception(error)
    return Fault(f"raised {type(error).__name__}: {error}")
