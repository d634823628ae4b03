"""Sends each bucket once, to a group that holds the workers of all replicas. NCCL and gloo share this.

When one member dies, a broadcast blocks all the others for good, so each of them must abort it. A blocked worker
takes no calls. It therefore keeps a connection to the trainer, which carries nothing, and aborts when that closes.
"""

import contextlib
import socket
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any

from torch import Tensor

from grpo.clients.replica import CONTROL_SECONDS, ReplicaControl
from grpo.plumbing.errors import RunError
from grpo.plumbing.http.connection import Unreachable
from grpo.plumbing.settings import break_if_silent, listen, own_host
from grpo.plumbing.waiting import in_thread
from grpo.sync.link import Link, LinkOptions
from grpo.sync.transfer import Transfer

SLOWEST_BYTES_A_SECOND = 5e7
"""A bucket's deadline is `watchdog.silenceSeconds` plus the time that it takes at this speed."""


class Interrupted(Exception):
    """A replica failed and took the group with it. The others need a new transfer."""


def when_trainer_leaves(host: str, port: int, silence_seconds: float) -> Future[None]:
    """Return a future that is done once the trainer has left the group, died or vanished. This runs in a worker."""
    connection = socket.create_connection((host, port), timeout=silence_seconds)
    connection.settimeout(None)
    break_if_silent(connection, silence_seconds)

    def watch() -> None:
        with connection, contextlib.suppress(OSError):
            connection.recv(1)

    return in_thread(watch)


class BroadcastLink(Link):
    def __init__(self, options: LinkOptions) -> None:
        super().__init__(options)
        self._members: list[ReplicaControl] = []
        self._presence: socket.socket | None = None

    def send(self, transfer: Transfer) -> None:
        try:
            if transfer.replicas != self._members:
                self.leave()
                self._presence = listen(own_host())
                self.join(transfer)
                self._members = [*transfer.replicas]
            self.broadcast(transfer)
        except BaseException:
            self.leave()
            raise

    @abstractmethod
    def join(self, transfer: Transfer) -> None:
        """Form a new group of the transfer's replicas, in their order."""

    @abstractmethod
    def broadcast(self, transfer: Transfer) -> None:
        """Send the weights to the group."""

    def leave(self) -> None:
        """Give up the group, which makes every worker abort what it is receiving."""
        self._members = []
        if self._presence:
            self._presence.close()

    @property
    def presence(self) -> dict[str, Any]:
        """The arguments of a worker's `when_trainer_leaves`."""
        assert self._presence
        host, port = self._presence.getsockname()[:2]
        return {"host": host, "port": port, "silence_seconds": self.options.spec.watchdog.silence_seconds}

    def seconds_for(self, bucket: Mapping[str, Tensor]) -> float:
        size = sum(each.nbytes for each in bucket.values())
        return self.options.spec.watchdog.silence_seconds + size / SLOWEST_BYTES_A_SECOND

    def together(
        self,
        transfer: Transfer,
        what: str,
        at_replica: Callable[[ReplicaControl], object],
        at_trainer: Callable[[], Any] = lambda: None,
        seconds: float = CONTROL_SECONDS,
    ) -> Any:
        """Run a stage that needs every member, and return the result of the trainer's part."""
        calls, own = transfer.start_each(at_replica), in_thread(at_trainer)
        done, pending = wait([own, *calls.values()], seconds, FIRST_EXCEPTION)
        if not pending and not any(each.exception() for each in done):
            return own.result()

        # Once the group is given up, a healthy replica answers, though perhaps with an error that another has caused.
        self.leave()
        wait(calls.values(), self.options.spec.watchdog.silence_seconds / 2)
        errors = {
            replica: call.exception() if call.done() else Unreachable(f"{replica.name} is stuck in {what}")
            for replica, call in calls.items()
        }
        gone = {replica: error for replica, error in errors.items() if isinstance(error, Unreachable)}
        first = {replica: error for replica, error in errors.items() if error and calls[replica] in done}
        for replica, error in (gone or first).items():
            transfer.blame(replica, error)
        if gone or first:
            raise Interrupted
        raise (own in done and own.exception()) or RunError(f"waited {seconds:.3g} s for {what}")
