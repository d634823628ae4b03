"""Tells whether a long task, such as loading, saving or verifying, still moves forward. Deadlines follow this.

Heartbeats carry each role's count to the rollout API, and bring back the sum over the run.
"""

import contextlib
import os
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
        self._seen: dict[int, tuple[int, int]] = {}
        self._count = self._scanned = 0

    def progress(self) -> int:
        """Counts the calls by which the process had moved `LEAST_BYTES` since the call before."""
        moved = 0
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(self._pid)
            children = self._children(parent) if self._with_children else []
            for process in (parent, *children):
                # A mapped file is read without any call that the counters see, but it changes the memory in use.
                own = self._scanned if process.pid == os.getpid() else 0
                now = _file_bytes(process) - own, process.memory_info().rss
                moved += sum(abs(a - b) for a, b in zip(now, self._seen.get(process.pid, now), strict=True))
                self._seen[process.pid] = now
        self._count += moved >= LEAST_BYTES
        return self._count

    def _children(self, parent: psutil.Process) -> list[psutil.Process]:
        """Finding them reads a file for each of the machine's processes, which must not count as progress."""
        before = _file_bytes(psutil.Process())
        children = parent.children(recursive=True)
        self._scanned += _file_bytes(psutil.Process()) - before
        return children


def _file_bytes(process: psutil.Process) -> int:
    if not hasattr(process, "io_counters"):  # Not every kernel keeps them.
        return 0
    counters = process.io_counters()
    return counters.read_chars + counters.write_chars + counters.read_bytes


def follow_traffic(with_children: bool) -> None:
    """Counts this process's traffic as its progress, from now on."""
    traffic = Traffic(os.getpid(), with_children)

    def watch() -> None:
        seen = traffic.progress()
        while True:
            time.sleep(PERIOD_SECONDS)
            if (now := traffic.progress()) != seen:
                note_progress()
            seen = now

    threading.Thread(target=watch, daemon=True).start()
