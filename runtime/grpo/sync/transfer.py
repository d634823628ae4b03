"""Holds one sync together: it reads each of the trainer's tensors once, and calls all replicas at the same time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from grpo.clients.messages import Version
from grpo.clients.replica import ReplicaControl
from grpo.plumbing.errors import FatalError, RunError
from grpo.plumbing.http.connection import Refused
from grpo.plumbing.progress import note_progress
from grpo.plumbing.waiting import in_thread
from grpo.sync import proof

BUCKET_BYTES = 2**28
"""A bucket is sent before the next is made, so this bounds the memory that a sync needs."""

T = TypeVar("T")


@dataclass(frozen=True)
class Weights:
    """The tensors that a sync sends, in the samplers' dtype. Looking one up gives its current value."""

    tensors: Mapping[str, Tensor]
    aliases: dict[str, str]
    """Maps each additional name of a tied tensor to its name in `tensors`."""
    share_weights: Callable[[Mapping[str, Tensor]], None] | None = None
    """Makes the trainer compute with the given tensors instead of its own copy. It is None if the trainer cannot."""
    uncast: Mapping[str, Tensor] | None = None
    """The master weights that `tensors` are cast from, so that a transfer can cast while it copies."""
    for_loader: Callable[[Mapping[str, Tensor]], dict[str, Tensor]] = dict
    """Gives tensors the names and the layout in which the engine's own loader takes them."""


def in_buckets(tensors: Mapping[str, Tensor], limit: int | None = None) -> Iterator[dict[str, Tensor]]:
    """Yield the tensors in buckets. Each is emptied before the next is filled, so that only one takes memory."""
    bucket: dict[str, Tensor] = {}
    size = 0
    for name in tensors:
        bucket[name] = tensors[name]
        size += bucket[name].nbytes
        if size >= (limit or BUCKET_BYTES):
            yield bucket
            bucket.clear()
            size = 0
    if bucket:
        yield bucket


def _raise(_: ReplicaControl, error: BaseException) -> NoReturn:
    raise error


class Transfer:
    """A replica is blamed only for a call to it. Any other error, such as a failed gather, is the trainer's own."""

    def __init__(
        self,
        version: Version,
        weights: Weights,
        replicas: Sequence[ReplicaControl],
        call_while_alive: Callable[[str, Callable[[], Any]], Any] = lambda _, call: call(),
        on_failure: Callable[[ReplicaControl, BaseException], None] = _raise,
    ) -> None:
        self.version, self.weights = version, weights
        self.replicas = list(replicas)
        """The replicas that have not failed so far."""
        self._call_while_alive, self._on_failure = call_while_alive, on_failure
        self._fingerprints: proof.Fingerprints = {}

    def buckets(self, limit: int | None = None) -> Iterator[dict[str, Tensor]]:
        """Yield the weights, and take their checksums in the same pass."""
        for bucket in in_buckets(self.weights.tensors, limit):
            self._fingerprints |= proof.fingerprints(bucket)
            yield bucket
            note_progress()

    def fingerprints(self) -> proof.Fingerprints:
        """Return the checksums of all weights. They take a pass of their own only if `buckets` has not made one."""
        if len(self._fingerprints) < len(self.weights.tensors):
            self._fingerprints = proof.fingerprints(self.weights.tensors)
        return self._fingerprints

    def each(self, call: Callable[[ReplicaControl], T]) -> dict[ReplicaControl, T]:
        """Make a call for every replica, and go on without those for which it fails."""
        calls = self.start_each(call)
        for replica, future in calls.items():
            if error := future.exception():
                self.blame(replica, error)
        return {replica: calls[replica].result() for replica in self.replicas}

    def start_each(self, call: Callable[[ReplicaControl], T]) -> dict[ReplicaControl, Future[T]]:
        def start(replica: ReplicaControl) -> Future[T]:
            return in_thread(lambda: self._call_while_alive(replica.url, lambda: call(replica)))

        return {replica: start(replica) for replica in self.replicas}

    def blame(self, replica: ReplicaControl, error: BaseException) -> None:
        """Go on without a replica, unless the error shows that the fault is the trainer's."""
        superseded = isinstance(error, Refused) and error.status == 409
        own = superseded or isinstance(error, FatalError | torch.OutOfMemoryError)
        if own or not isinstance(error, RunError | RuntimeError):
            raise error
        self.replicas.remove(replica)
        self._on_failure(replica, error)
