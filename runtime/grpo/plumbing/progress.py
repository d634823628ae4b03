"""Tells whether a long task, such as loading, saving or verifying, still moves forward. Deadlines follow this.

Heartbeats carry each role's count to the rollout API, and bring back the sum over the run.
"""

import contextlib
import threading
import time

import psutil

PERIOD_SECONDS = 1
LEAST_BYTES = 2**18
"""A process has made progress if it moved this many bytes in a period. Logging and metrics stay far below it."""

_own = _of_run = 0


def note_progress() -> None:
    global _own
    _own += 1


def hear_progress(of_run: int) -> None:
    global _of_run
    _of_run = of_run


def own_progress() -> int:
    """Returns a number that changes whenever this process makes progress."""
    return _own


def run_progress() -> int:
    """Returns a number that changes whenever any of the run's roles makes progress."""
    return _own + _of_run


class Traffic:
    """Watches a process's files and memory, since libraries download, load and save without reporting progress."""

    def __init__(self, pid: int, with_children: bool = False) -> None:
        self._pid, self._with_children = pid, with_children
        self._files: dict[int, int] = {}
        self._memory: dict[int, int] = {}
        self._periods = 0

    def progress(self) -> int:
        """Counts the calls by which the process had moved `LEAST_BYTES` since the call before."""
        before = self._total()
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(self._pid)
            for process in (parent, *(parent.children(recursive=True) if self._with_children else ())):
                pid = process.pid
                if hasattr(process, "io_counters"):  # Not every kernel keeps them.
                    io = process.io_counters()
                    self._files[pid] = io.read_chars + io.write_chars + io.read_bytes
                # A mapped file is read without any call that the counters see, but it adds to the memory in use.
                self._memory[pid] = max(self._memory.get(pid, 0), process.memory_info().rss)
        self._periods += self._total() - before >= LEAST_BYTES
        return self._periods

    def _total(self) -> int:
        return sum(self._files.values()) + sum(self._memory.values())


def follow(pid: int, with_children: bool = False) -> None:
    """Counts a process's traffic as this one's progress, for as long as it runs."""
    traffic = Traffic(pid, with_children)

    def watch() -> None:
        seen = traffic.progress()
        while psutil.pid_exists(pid):
            time.sleep(PERIOD_SECONDS)
            if (now := traffic.progress()) != seen:
                note_progress()
            seen = now

    threading.Thread(target=watch, daemon=True).start()
