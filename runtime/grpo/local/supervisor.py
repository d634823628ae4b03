"""Runs a pod's roles as processes. They end together, since a trainer and its vLLM share memory."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from grpo.local.process import RoleProcess
from grpo.plan import GRACE_SECONDS, Exit, Role, Variable
from grpo.settings import variable
from grpo.waiting import PATIENCE_SECONDS


class PodProcesses:
    def __init__(self, processes: Iterable[RoleProcess]) -> None:
        self._processes = list(processes)

    def ended(self) -> RoleProcess | None:
        return next((process for process in self._processes if process.exit_code() is not None), None)

    def stop(self, asked: bool = False, impatient: Callable[[], bool] = lambda: False) -> None:
        """A trainer gets time to write a checkpoint. The other roles have nothing to save.

        Whoever `asked` for the stop can also cut it short, so then the trainer gets as long as it needs.
        """
        deadline = time.monotonic() + (PATIENCE_SECONDS if asked else GRACE_SECONDS)
        for process in self._processes:
            if process.role == Role.TRAINER:
                process.terminate()
                while process.exit_code() is None and time.monotonic() < deadline and not impatient():
                    time.sleep(0.05)
        for process in self._processes:
            process.kill()


def count_signals(*numbers: signal.Signals) -> list[int]:
    """A list that grows by each of these signals from now on."""
    received: list[int] = []
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup means it
            signal.signal(number, lambda number, _: received.append(number))
    return received


def supervise(roles: Iterable[Role]) -> tuple[int, str]:
    """Several roles in one container: the exit code and last words of the first to end."""
    signals = count_signals(signal.SIGTERM, signal.SIGINT)
    state = Path(variable(Variable.STATE))
    pod = PodProcesses(RoleProcess(role, os.environ, state / f"{role}.error", log=None) for role in roles)
    while not (ended := pod.ended()) and not signals:
        time.sleep(0.1)
    pod.stop(asked=bool(signals))
    if ended is None:
        return Exit.STOPPED, ""
    code = ended.exit_code() or 0
    if code == Exit.DONE and ended.role == Role.TRAINER:
        return code, ended.last_words()
    return (code if code > 0 else Exit.CRASHED), f"{ended.role}: {ended.last_words()}"
