"""Every wait has a deadline and a name, and ends early when the process is asked to stop."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from grpo.plumbing.errors import RunError
from grpo.plumbing.progress import note_progress as note_progress
from grpo.plumbing.progress import run_progress
from grpo.spec import RunSpec

PATIENCE_SECONDS = 1800
"""How long one role waits for another, which may have to be scheduled, while nothing in the run makes progress."""

T = TypeVar("T")

stop_requested = threading.Event()


class Stopped(BaseException):
    """Raised at the next safe point after `stop_requested` is set."""


def check_stop() -> None:
    if stop_requested.is_set():
        raise Stopped


def patience(spec: RunSpec) -> float:
    """Returns the timeout for work in progress. It outlasts the watchdog's, since that finds the role at fault."""
    return max(PATIENCE_SECONDS, 3 * spec.watchdog.stall_seconds)


class Deadline:
    def __init__(
        self,
        what: str,
        seconds: float = PATIENCE_SECONDS,
        heeds_stop: bool = True,
        progress: Callable[[], object] = run_progress,
    ) -> None:
        """The time starts again whenever `progress` returns another value than before."""
        self._what, self._seconds, self._heeds_stop = what, seconds, heeds_stop
        self._progress, self._seen = progress, progress()
        self.reset()

    def reset(self) -> None:
        self._end = time.monotonic() + self._seconds

    def check(self, pause: float = 0) -> None:
        """Pauses between two tries. Raises if the deadline has passed or, with `heeds_stop`, a stop was requested."""
        if (seen := self._progress()) != self._seen:
            self._seen = seen
            self.reset()
        if time.monotonic() > self._end:
            raise RunError(f"waited {self._seconds:g} s for {self._what}")
        if not self._heeds_stop:
            return time.sleep(pause)
        stop_requested.wait(pause)
        check_stop()


def in_thread(call: Callable[[], T]) -> Future[T]:
    """Runs `call` in a daemon thread. Unlike an executor's thread, it does not keep the process from exiting."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
