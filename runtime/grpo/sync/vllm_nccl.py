"""Implements the `nccl` mode for vLLM. The replica's end is vLLM's own weight transfer."""

import base64
import contextlib
import functools
from typing import Any

import torch
from torch import Tensor
from vllm.distributed.device_communicators.pynccl_wrapper import NCCLLibrary
from vllm.distributed.weight_transfer.nccl_common import uid_init_process_group
from vllm.distributed.weight_transfer.packed_tensor import dtype_name, packed_nccl_broadcast_producer

from grpo.clients.replica import ReplicaControl
from grpo.plumbing.waiting import in_thread
from grpo.sync.broadcast import BroadcastLink, when_trainer_leaves
from grpo.sync.transfer import Transfer

BUCKET_BYTES, CHUNK_BYTES = 2**30, 2**28
"""Each bucket takes one call to the replicas. Within it, one chunk is sent while the next is packed."""


def abort(communicator: Any) -> None:
    """End a communicator's kernels, from any thread. vLLM's `destroy` would let another thread use it meanwhile."""
    if not communicator.disabled:
        communicator.disabled = True
        with torch.cuda.device(communicator.device):
            communicator.nccl.ncclCommAbort(communicator.comm)


def follow_trainer(worker: Any, presence: dict[str, Any]) -> None:
    """Make a worker that has just joined a group abort it when the trainer leaves."""
    # An update that an earlier group left open would make vLLM refuse the next. Finishing ends it even if it fails.
    with contextlib.suppress(Exception):
        worker.finish_weight_update()
    communicator = worker.weight_transfer_engine.model_update_group
    when_trainer_leaves(**presence).add_done_callback(lambda _: abort(communicator))


class NcclLink(BroadcastLink):
    _communicator: Any = None

    def join(self, transfer: Transfer) -> None:
        # The members find each other by NCCL's own id. Unlike vLLM's TCP store, that also works on IPv6.
        unique_id, workers = bytes(NCCLLibrary().ncclGetUniqueId()), self.options.workers
        size = 1 + workers * len(transfer.replicas)
        offsets = {replica: 1 + workers * index for index, replica in enumerate(transfer.replicas)}
        info = {
            "nccl_unique_id_b64": base64.b64encode(unique_id).decode(),
            "world_size": size,
            "packed": True,
            "packed_buffer_size_bytes": CHUNK_BYTES,
        }
        self._communicator = self.together(
            transfer,
            "joining the group",
            lambda replica: replica.init_weight_transfer_engine(info | {"rank_offset": offsets[replica]}),
            functools.partial(uid_init_process_group, unique_id, 0, size, torch.cuda.current_device()),
        )
        presence = self.presence
        self.together(transfer, "joining the group", lambda replica: replica.follow_trainer(presence))

    def broadcast(self, transfer: Transfer) -> None:
        self.together(transfer, "starting the update", ReplicaControl.start_weight_update)
        for bucket in transfer.buckets(BUCKET_BYTES):
            self._send_bucket(transfer, transfer.weights.for_loader(bucket))
        self.together(transfer, "finishing the update", ReplicaControl.finish_weight_update)

    def leave(self) -> None:
        super().leave()
        communicator, self._communicator = self._communicator, None
        if communicator:
            # An abort may wait for a peer that is gone, so it has a thread and a deadline.
            with contextlib.suppress(TimeoutError):
                in_thread(lambda: abort(communicator)).result(self.options.spec.watchdog.silence_seconds / 4)

    def _send_bucket(self, transfer: Transfer, bucket: dict[str, Tensor]) -> None:
        communicator, items = self._communicator, list(bucket.items())
        info = {
            "names": list(bucket),
            "dtype_names": [dtype_name(each.dtype) for each in bucket.values()],
            "shapes": [list(each.shape) for each in bucket.values()],
        }
        self.together(
            transfer,
            "the broadcast",
            lambda replica: replica.update_weights(info),
            lambda: packed_nccl_broadcast_producer(iter(items), communicator, 0, _tensor, CHUNK_BYTES),
            self.seconds_for(bucket),
        )


def _tensor(item: tuple[str, Tensor]) -> Tensor:
    return item[1]
