"""Writes a shard of a checkpoint, which has one rank's rows of the optimizer's state, from a copy on the host.

Each part of the state is in `PART.SHARD.safetensors`, and goes on in `PART.SHARD.N.safetensors` if it is large. A
moment that is quantized is stored as it is, with its scales and levels.

`torch.distributed.checkpoint` is not used. It keeps no checksums, it cannot cut quantized moments anew for another
number of ranks, and its metadata is a pickle, through which a checkpoint from elsewhere could run code.
"""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from grpo.outputs.checkpoint import PARTS, checksum, manifest
from grpo.outputs.files import flush, write_atomically
from grpo.plumbing.errors import FatalError
from grpo.trainer.learning.optimizer import Optimizer

Copy = dict[str, dict[str, Tensor]]
"""For each part of the state, this has its tensors under the names that they have in a checkpoint."""

ALIGNMENT = 64
FILE_BYTES = 2**31
"""A file takes no further tensor once it has this size, so that a long write shows its progress."""


def host_buffers(optimizer: Optimizer) -> tuple[Tensor, Copy]:
    """Allocate one block of memory, and return it with a view of it for each of the state's tensors."""
    live = _live(optimizer)
    sizes = [each.nbytes + -each.nbytes % ALIGNMENT for part in live.values() for each in part.values()]
    block = torch.zeros(sum(sizes), dtype=torch.uint8)
    pieces = iter(block.split(sizes))
    return block, {
        part: {
            key: next(pieces)[: each.nbytes].view(each.dtype).view(each.shape)
            for key, each in tensors.items()
        }
        for part, tensors in live.items()
    }


def pinned_buffers(optimizer: Optimizer) -> Copy:
    """Allocate pinned host memory, which a GPU copies to at full speed.

    PyTorch's own pinned allocator is not used, because it rounds each size up to a power of two.
    """
    block, views = host_buffers(optimizer)
    torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(block.data_ptr(), block.nbytes, 0))
    return views


def copier(optimizer: Optimizer, pinned: Future[Copy] | None) -> Callable[[], Copy]:
    """Return a function that copies the optimizer's state to the host, for another thread to call.

    On a GPU the copy has a stream of its own, so it runs alongside the next step.
    """
    live = _live(optimizer)

    def copy_to(buffers: Copy) -> Copy:
        for part, tensors in buffers.items():
            for key, tensor in tensors.items():
                tensor.copy_(live[part][key], non_blocking=True)
        return buffers

    if pinned is None:
        return lambda: copy_to(host_buffers(optimizer)[1])
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())

    def copy_alongside() -> Copy:
        with torch.cuda.stream(stream):
            copy = copy_to(pinned.result())
        stream.synchronize()
        return dict(copy)

    return copy_alongside


def _live(optimizer: Optimizer) -> Copy:
    return {
        part: {key: each for name in optimizer.masters for key, each in optimizer.stored(part, name).items()}
        for part in PARTS
    }


def write(copy: Copy, folder: Path, shard: int) -> None:
    """Write one shard's files, removing each part from `copy` once it is written."""
    checksums = {}
    try:
        for part in PARTS:
            for number, tensors in enumerate(_in_files(copy.pop(part))):
                file = folder / f"{part}.{shard}{f'.{number}' if number else ''}.safetensors"
                save_file(tensors, file)
                flush(file)
                checksums[file.name] = checksum(file)
        write_atomically(manifest(folder, shard), json.dumps(checksums))
    except (OSError, SafetensorError) as error:
        raise FatalError(
            f"cannot write a checkpoint to {folder.parent}; earlier ones are kept: {error}"
        ) from None


def _in_files(tensors: dict[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    file: dict[str, Tensor] = {}
    size = 0
    for key, tensor in tensors.items():
        if size >= FILE_BYTES:
            yield file
            file, size = {}, 0
        file[key], size = tensor, size + tensor.nbytes
    yield file
