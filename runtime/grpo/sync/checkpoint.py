"""`checkpoint`: the weights go to the replica as safetensors files, which it then loads."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor

from grpo.plan import Variable
from grpo.rollout.messages import Version
from grpo.settings import variable
from grpo.sync.link import Link

SHARD_BYTES = 2**28
"""A file is made in memory and sent before the next, so this bounds what a sync needs."""


def folder_of(version: str) -> Path:
    return Path(variable(Variable.STATE)) / "weights" / version


def read(version: str) -> Iterator[tuple[str, Tensor]]:
    """The replica's end."""
    for file in sorted(folder_of(version).glob("*.safetensors")):
        yield from load_file(file).items()


class CheckpointLink(Link):
    def prepare(self, version: Version) -> None:
        for index, shard in enumerate(_shards(self.weights.tensors)):
            self.replica.store(version, f"shard_{index}.safetensors", save(shard), keep=1)

    def send(self, version: Version) -> None:
        self.replica.call_workers("grpo_reload", version=str(version))


def _shards(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        shard[name] = tensor.cpu()
        if sum(each.nbytes for each in shard.values()) >= SHARD_BYTES:
            yield shard
            shard = {}
    if shard:
        yield shard
