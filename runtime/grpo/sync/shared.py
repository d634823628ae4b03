"""In the `shared` mode, one process maps the other's tensors by CUDA IPC, and a sync is a copy on the GPU."""

import base64
import io
import os
from collections.abc import Mapping
from operator import methodcaller

import torch
from torch import Tensor
from torch.multiprocessing.reductions import rebuild_cuda_tensor, reduce_tensor

from grpo.clients.messages import Version
from grpo.clients.replica import ReplicaControl
from grpo.sync.link import Link, LinkOptions
from grpo.sync.transfer import Transfer, in_buckets


def export(tensors: Mapping[str, Tensor]) -> str:
    torch.save({name: reduce_tensor(each)[1] for name, each in tensors.items()}, handles := io.BytesIO())
    return base64.b64encode(handles.getvalue()).decode()


def exportable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy the tensors out of the expandable segments that the trainer uses, which CUDA IPC cannot export."""
    torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
    try:
        return {name: each.detach().clone() for name, each in tensors.items()}
    finally:
        torch._C._accelerator_setAllocatorSettings(os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""))


def mapped(handles: str) -> dict[str, Tensor]:
    """Map the tensors that another process has exported. Unlike a pickle, the handles cannot run code."""
    found = torch.load(io.BytesIO(base64.b64decode(handles)), weights_only=True)
    return {name: rebuild_cuda_tensor(*arguments) for name, arguments in found.items()}


def served_by(replica: ReplicaControl) -> dict[str, Tensor]:
    """Map the weights of a replica that is on this process's GPU."""
    return mapped(*replica.call_workers("grpo_share_weights"))


def fill(targets: Mapping[str, Tensor], sources: Mapping[str, Tensor], aliases: Mapping[str, str]) -> None:
    """Copy the sources into the targets. A tensor that only one side has is skipped, and the proof reports it."""
    # Each bucket takes one kernel. Buckets also bound the memory, since a source may be computed on look-up.
    for bucket in in_buckets(targets):
        into, origins = [], []
        for name, target in bucket.items():
            if (source := sources.get(aliases.get(name, name))) is not None:
                if target.shape != source.shape:  # vLLM pads the vocabulary with extra rows.
                    target[len(source) :].zero_()
                    target = target[: len(source)]
                into.append(target)
                origins.append(source)
        if into:
            torch._foreach_copy_(into, origins)
    torch.cuda.synchronize()


class SharedLink(Link):
    """Maps the replica's weights into the trainer once, and then writes each version straight into them."""

    def __init__(self, options: LinkOptions) -> None:
        super().__init__(options)
        self._targets: dict[ReplicaControl, dict[str, Tensor]] = {}

    def prepare(self, transfer: Transfer) -> None:
        if any(replica not in self._targets for replica in transfer.replicas):
            self._targets = transfer.each(served_by)
            for targets in self._targets.values():
                if transfer.weights.share_weights:
                    transfer.weights.share_weights(targets)
        transfer.fingerprints()  # Taking them now keeps the pause short.

    def send(self, transfer: Transfer) -> None:
        weights = transfer.weights
        for replica in transfer.replicas:
            targets = self._targets[replica]
            # A target in fp32 must get the same rounded values that the trainer computes with.
            wide = {name: each for name, each in targets.items() if each.dtype == torch.float32}
            narrow = {name: each for name, each in targets.items() if name not in wide}
            fill(narrow, weights.uncast or weights.tensors, weights.aliases)
            if wide:
                fill(wide, weights.tensors, weights.aliases)

    def forget(self, replica: ReplicaControl) -> None:
        self._targets.pop(replica, None)


class SleepingLink(Link):
    """Syncs a replica that sleeps while the trainer works, for `weightSync.sleep`.

    The memory that vLLM can put to sleep cannot be exported, so the replica maps the trainer's tensors instead.
    """

    def send(self, transfer: Transfer) -> None:
        transfer.each(lambda replica: replica.wake("weights"))
        for bucket in transfer.buckets():
            if not transfer.replicas:
                break  # The memory of an exported tensor that nobody takes is never freed.
            arguments = {"handles": export(exportable(bucket)), "aliases": transfer.weights.aliases}
            transfer.each(methodcaller("call_workers", "grpo_take_weights", **arguments))
            torch.cuda.ipc_collect()
        torch.cuda.empty_cache()  # This gives the memory of the copies back to vLLM.

    def resume(self, replica: ReplicaControl, version: Version) -> None:
        # The version is set first, because vLLM starts generating as soon as it is fully awake.
        replica.label(version)
        replica.wake("kv_cache")
        replica.resume(version)


def connect(options: LinkOptions) -> Link:
    return (SleepingLink if options.spec.weight_sync.sleep else SharedLink)(options)
