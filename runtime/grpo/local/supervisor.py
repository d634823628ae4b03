"""Runs a pod's roles as processes. They end together, since they share memory or a model's shards."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from grpo.local.process import RoleProcess
from grpo.plumbing.errors import RunError
from grpo.plumbing.progress import Traffic
from grpo.plumbing.settings import read_settings
from grpo.plumbing.waiting import PATIENCE_SECONDS, Deadline
from grpo.spec.plan import GRACE_SECONDS, LEADING_ROLES, Exit, Role, Variable

Start = Callable[[Role, Mapping[str, str], Path], RoleProcess]


def process_variables(roles: Sequence[Role], pod: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Each rank sees one of the pod's GPUs, and the other roles that of the first."""
    ranks = roles.count(Role.TRAINER)
    gpus = pod.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(ranks)))).split(",")
    for index, role in enumerate(roles):
        own = dict(pod)
        if ranks > 1:
            local = index if role == Role.TRAINER else 0
            own |= {
                Variable.RANK: str(int(pod.get(Variable.RANK, 0)) + local),
                "CUDA_VISIBLE_DEVICES": gpus[local],
            }
            if len(set(gpus)) < len(gpus):
                own["NCCL_HOSTID"] = f"rank-{own[Variable.RANK]}"
        yield own


class PodProcesses:
    def __init__(self, roles: Sequence[Role], variables: Mapping[str, str], start: Start) -> None:
        state = Path(variables[Variable.STATE])
        self._processes = [
            start(role, own, state / f"{role}-{index}")
            for index, (role, own) in enumerate(zip(roles, process_variables(roles, variables), strict=True))
        ]

    def ended(self, frozen_seconds: float) -> RoleProcess | None:
        """Returns a process that has ended, and prefers one that did not just end because another rank had."""
        for process in self._processes:
            process.kill_if_frozen(frozen_seconds)
        ended = [process for process in self._processes if process.exit_code() is not None]
        return min(ended, key=lambda process: process.exit_code() == Exit.REGROUP, default=None)

    def stop(self, asked: bool = False, impatient: Callable[[], bool] = lambda: False) -> None:
        """A trainer gets time to write a checkpoint. The other roles have nothing to save.

        If the user `asked` for the stop, the trainer gets as long as it needs, since the user can also cut it short.
        """
        trainers = [process for process in self._processes if process.role == Role.TRAINER]
        for process in trainers:
            process.terminate()
        traffic = [Traffic(each.pid) for each in trainers if asked]
        deadline = Deadline(
            "the trainer to stop",
            PATIENCE_SECONDS if asked else GRACE_SECONDS,
            heeds_stop=False,
            progress=lambda: [each.progress() for each in traffic],
        )
        with contextlib.suppress(RunError):
            while any(each.exit_code() is None for each in trainers) and not impatient():
                deadline.check(pause=0.05)
        for process in self._processes:
            process.kill()


@contextlib.contextmanager
def counting_signals(*numbers: signal.Signals) -> Iterator[list[int]]:
    """Yields a list to which each of these signals is appended when it arrives. Only the main thread gets signals."""
    received: list[int] = []
    before = {}
    for number in numbers if threading.current_thread() is threading.main_thread() else ():
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup ignores it.
            before[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def supervise(roles: Sequence[Role]) -> tuple[int, str]:
    """Runs several roles in one container, and returns the exit code and the error of the first to end."""
    with counting_signals(signal.SIGTERM, signal.SIGINT) as signals:
        frozen_seconds = read_settings().spec.watchdog.frozen_seconds
        pod = PodProcesses(roles, os.environ, lambda role, own, files: RoleProcess(role, own, files, None))
        while not (ended := pod.ended(frozen_seconds)) and not signals:
            time.sleep(0.1)
        pod.stop(asked=bool(signals))
    if ended is None:
        return Exit.STOPPED, ""
    code = ended.exit_code() or 0
    if code == Exit.DONE and ended.role in LEADING_ROLES:
        return code, ended.error_message()
    return (code if code > 0 else Exit.CRASHED), f"{ended.role}: {ended.error_message()}"
