"""Implements the `nccl` mode for the transformers engine, as the same broadcast over gloo."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, wait
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.distributed import TCPStore

from grpo.clients.replica import CONTROL_SECONDS
from grpo.plumbing.errors import RunError
from grpo.plumbing.settings import listen, own_host
from grpo.plumbing.waiting import in_thread
from grpo.sync.broadcast import BroadcastLink, when_trainer_leaves
from grpo.sync.transfer import Transfer

TIMEOUT = timedelta(seconds=CONTROL_SECONDS)


def _join(store: TCPStore, rank: int, size: int) -> Any:
    gloo: Any = torch.distributed.ProcessGroupGloo
    # By default, gloo would listen on whichever address the machine's host name resolves to.
    options = gloo._Options()
    options._devices = [gloo.create_device(hostname=own_host())]
    options._timeout = TIMEOUT
    return gloo(store, rank, size, options)


def _broadcast(group: Any, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        group.broadcast(tensor, 0).wait()


class GlooReceiver:
    """Receives the broadcast in the replica. Joining again replaces the earlier group."""

    get_model: Callable[[], torch.nn.Module]

    def grpo_join(self, presence: dict[str, Any], port: int, rank: int, size: int) -> None:
        self._trainer_left = when_trainer_leaves(**presence)
        self._group = self._while_trainer_stays(
            lambda: _join(TCPStore(presence["host"], port, timeout=TIMEOUT), rank, size)
        )

    def grpo_receive(self, names: list[str]) -> None:
        targets = [self.get_model().get_parameter(name).data for name in names]
        received = [torch.empty_like(each, device="cpu") for each in targets]
        self._while_trainer_stays(functools.partial(_broadcast, self._group, received))
        for target, values in zip(targets, received, strict=True):
            target.copy_(values)

    def _while_trainer_stays(self, call: Callable[[], Any]) -> Any:
        """gloo cannot abort, so a call that is given up stays in its thread until its timeout."""
        future = in_thread(call)
        wait([future, self._trainer_left], return_when=FIRST_COMPLETED)
        if not future.done():
            raise RunError("the trainer has left the group")
        return future.result()


class GlooLink(BroadcastLink):
    def join(self, transfer: Transfer) -> None:
        listener, size = listen(own_host()), 1 + len(transfer.replicas)
        port = listener.getsockname()[1]
        store = TCPStore(
            own_host(), port, is_master=True, timeout=TIMEOUT, master_listen_fd=listener.detach()
        )
        ranks = {replica: rank for rank, replica in enumerate(transfer.replicas, 1)}
        join = {"presence": self.presence, "port": port, "size": size}
        self._group = self.together(
            transfer,
            "joining the group",
            lambda replica: replica.call_workers("grpo_join", rank=ranks[replica], **join),
            lambda: _join(store, 0, size),
        )

    def broadcast(self, transfer: Transfer) -> None:
        for bucket in transfer.buckets():
            self._send_bucket(transfer, bucket)

    def _send_bucket(self, transfer: Transfer, bucket: dict[str, Tensor]) -> None:
        self.together(
            transfer,
            "the broadcast",
            lambda replica: replica.call_workers("grpo_receive", names=list(bucket)),
            functools.partial(_broadcast, self._group, [each.cpu() for each in bucket.values()]),
            self.seconds_for(bucket),
        )
