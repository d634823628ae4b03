"""Every wait has a deadline and a name, and ends early when the process is asked to stop."""

import threading
import time
from collections.abc import Callable
from typing import NoReturn

from grpo.errors import RunError

PATIENCE_SECONDS = 1800
"""How long one role waits for another, which may have to be scheduled and load a large model."""

BEAT_SECONDS = 2.0

stop_requested = threading.Event()


class Stopped(BaseException):
    """Raised at the next safe point after `stop_requested` is set."""


def check_stop() -> None:
    if stop_requested.is_set():
        raise Stopped


class Deadline:
    def __init__(self, what: str, seconds: float = PATIENCE_SECONDS) -> None:
        self._what, self._seconds = what, seconds
        self.reset()

    def reset(self) -> None:
        self._end = time.monotonic() + self._seconds

    def check(self, pause: float = 0) -> None:
        """Call between tries."""
        if time.monotonic() > self._end:
            raise RunError(f"waited {self._seconds:g} s for {self._what}")
        stop_requested.wait(pause)
        check_stop()


def beat_forever(beat: Callable[[], None]) -> NoReturn:
    while True:
        beat()
        time.sleep(BEAT_SECONDS)
