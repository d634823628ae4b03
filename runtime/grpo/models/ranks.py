"""Holds what a rank does differently when PyTorch's FSDP2 shards the model over several ranks.

Every tensor is split along its first dimension, over `shard_ranks` consecutive ranks. If there are more ranks than
that, each further run of them holds another copy. With a single rank, nothing is split or exchanged.
"""

import functools
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from grpo.spec.plan import Plan


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    copies: int = 1
    """The number of copies of the model that the ranks hold together. Only hybrid sharding has more than one."""

    @classmethod
    def of(cls, layout: Plan, rank: int) -> Self:
        device = torch.device("cuda" if layout.trainer_gpus else "cpu")
        return cls(device, rank, layout.trainer_ranks, layout.trainer_ranks // layout.shard_ranks)

    @property
    def sharded(self) -> bool:
        return self.count > 1

    @property
    def shard_ranks(self) -> int:
        """The number of ranks that one copy of the model is sharded over."""
        return self.count // self.copies

    @property
    def shard_index(self) -> int:
        """The shard that this rank holds. Ranks with the same index hold the same values."""
        return self.rank % self.shard_ranks

    @property
    def in_first_copy(self) -> bool:
        return self.rank < self.shard_ranks

    def shard(self, module: torch.nn.Module, dtype: torch.dtype) -> None:
        """Shard `module`. Its fp32 shards remain the master weights, and are gathered in `dtype` for computing."""
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        fully_shard(module, mesh=self._mesh, mp_policy=precision)

    def own_rows(self, rows: int) -> tuple[int, int]:
        """Return where this rank's shard starts and ends in a tensor that has `rows` rows."""
        size = -(-rows // self.shard_ranks)
        return min(self.shard_index * size, rows), min((self.shard_index + 1) * size, rows)

    def local(self, tensor: Any) -> Tensor:
        shard: Tensor = tensor.detach().to_local() if self.sharded else tensor.detach()
        return shard

    def whole(self, tensor: Any, dtype: torch.dtype) -> Tensor:
        if not self.sharded:
            return self.local(tensor).to(dtype)
        # A gather must not overlap a transfer to a replica: two NCCL groups at once can deadlock.
        self._synchronize()
        gathered: Tensor = tensor.detach().to(dtype).full_tensor()
        self._synchronize()
        return gathered.contiguous()

    def total(self, values: Tensor) -> Tensor:
        if self.sharded:
            dist.all_reduce(values)
        return values

    def total_of_shards(self, values: Tensor) -> Tensor:
        """Add up `values` over the shards of one copy. Every copy must have the same ones."""
        if self.sharded:
            dist.all_reduce(values, group=self._mesh.get_group("shard"))
        return values

    def first(self, message: str | None) -> str | None:
        """Return the message of the lowest rank that has one."""
        messages = [message] * self.count
        if self.sharded:
            dist.all_gather_object(messages, message)
        return next(filter(None, messages), None)

    def any(self, condition: bool) -> bool:
        """Tell whether `condition` holds on any rank. This runs on the CPUs, so that no rank waits for a GPU."""
        return bool(self.total(torch.tensor(int(condition))))

    def wait_for_all(self) -> None:
        """Wait on the CPUs after slow work, since the groups of a hybrid mesh have a timeout of only minutes."""
        self.any(False)

    @functools.cached_property
    def _mesh(self) -> Any:
        """It is made only once, because a mesh of two dimensions starts process groups of its own."""
        from torch.distributed.device_mesh import init_device_mesh

        sizes = ({"copy": self.copies} if self.copies > 1 else {}) | {"shard": self.shard_ranks}
        return init_device_mesh(self.device.type, tuple(sizes.values()), mesh_dim_names=tuple(sizes))

    def _synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
