"""The `checkpoint` mode sends the weights as safetensors files, which the replica then loads."""

from collections.abc import Iterator
from operator import methodcaller

from safetensors.torch import load_file, save
from torch import Tensor

from grpo.clients.weight_files import folder_of
from grpo.sync.link import Link, LinkOptions
from grpo.sync.transfer import Transfer


def read(version: str) -> Iterator[tuple[str, Tensor]]:
    """Read a version's tensors from the files that were stored. This runs in the replica."""
    for file in sorted(folder_of(version).glob("*.safetensors")):
        yield from load_file(file).items()


class CheckpointLink(Link):
    def prepare(self, transfer: Transfer) -> None:
        for index, bucket in enumerate(transfer.buckets()):
            # safetensors refuses tensors that share memory, as the parts of one tensor do.
            parts = transfer.weights.for_loader(bucket).items()
            content = save({name: each if name in bucket else each.clone() for name, each in parts})
            transfer.each(methodcaller("store", transfer.version, f"shard_{index}.safetensors", content, 1))

    def send(self, transfer: Transfer) -> None:
        transfer.each(lambda replica: replica.reload(transfer.version))


class RestartLink(CheckpointLink):
    """Restarts the engine from the files, for `weightSync.restart`.

    Requests in flight fail, and their tasks are leased again.
    """

    def send(self, transfer: Transfer) -> None:
        transfer.each(lambda replica: replica.restart(transfer.version))


def connect(options: LinkOptions) -> Link:
    return (RestartLink if options.spec.weight_sync.restart else CheckpointLink)(options)
