"""Shows that a replica holds the trainer's weights, by checksums of every tensor's bits.

A tensor has one checksum for each dimension. For a matrix, the first adds up each row's 32-bit words, multiplies each
sum by a hash of the row's position, and adds up the products modulo 2**32. The second does the same for the columns.
They therefore change when a value is stale or damaged, and also when rows, columns or shards have changed places.

Positions are counted in the whole tensor, so the checksums of tensor-parallel shards add up to the whole's. The zeros
that vLLM pads a vocabulary with add nothing.

vLLM keeps a few small tensors in fp32 whatever the model's dtype is. Such a tensor has the checksums of the same values
in bf16, if bf16 can hold them.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from grpo.models.tensors.vllm_names import Blocks

Shape = Sequence[int]
Runs = tuple[tuple[int, int], ...]
"""Where a shard lies along one dimension of the whole tensor, as the start and the length of each stretch."""
Fingerprints = dict[str, tuple[Shape, Sequence[int]]]
"""Maps each tensor's name to its shape and its checksums."""

SMALL_BYTES = 2**20
"""Tensors up to this size are summed together with others of their shape, because launching kernels for each would
take longer than the sums."""
WORD_COLUMNS = 32
"""A matrix is read as 32-bit words if its width is a multiple of this, since no shard of it then splits a word."""
WIDENED_ELEMENTS = 2**22
"""No larger tensor is kept in fp32 by a model in bf16."""

_LOW_HALF_FACTOR = 0x2545F491
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


class _Layout(NamedTuple):
    """Tensors with the same layout are weighted together."""

    shape: Shape
    runs: tuple[Runs, ...]
    dtype: torch.dtype
    small: bool


def fingerprints(
    tensors: Mapping[str, Tensor],
    wholes: Mapping[str, Shape] | None = None,
    rank: int = 0,
    ranks: int = 1,
    blocks: Mapping[str, Blocks] | None = None,
) -> Fingerprints:
    """Take the checksums. A tensor-parallel worker also gives the `wholes`' shapes, and its place among the workers."""
    shapes: dict[str, Shape] = {}
    alike: dict[_Layout, dict[str, list[Tensor]]] = defaultdict(dict)
    for name, tensor in tensors.items():
        shape = shapes[name] = tuple(tensor.shape) or (1,)
        whole = (wholes or {}).get(name, shape)
        words = _words(tensor if tensor.dim() else tensor[None], whole)
        runs: list[Runs] = [((0, size),) for size in words.shape]
        if ranks > 1:
            places = [rank * _pieces(*sizes, ranks) // ranks for sizes in zip(whole, shape, strict=True)]
            runs = [((place * size, size),) for place, size in zip(places, words.shape, strict=True)]
            dimension, sizes = (blocks or {}).get(name, (0, []))
            if sizes and whole[dimension] != shape[dimension]:
                before = itertools.accumulate(sizes, initial=0)
                runs[dimension] = tuple(
                    (ranks * n + rank * size, size) for n, size in zip(before, sizes, strict=False)
                )
        small = words.nbytes <= SMALL_BYTES
        alike[_Layout(words.shape, tuple(runs), words.dtype, small)][name] = (
            [words] if small else _sums(words, 0)
        )

    checksums = []
    for layout, members in alike.items():
        stacked = [torch.stack(each) for each in zip(*members.values(), strict=True)]
        sums = _sums(stacked[0], 1) if layout.small else stacked
        weighted = [
            (each * _position_hashes(own, each.device)).sum(1, dtype=torch.int32)
            for each, own in zip(sums, layout.runs, strict=True)
        ]
        checksums.append(torch.stack(weighted, 1).flatten())
    values = iter(torch.cat(checksums).tolist() if checksums else ())
    found = {name: [next(values) for _ in shapes[name]] for members in alike.values() for name in members}
    return {name: (shape, found[name]) for name, shape in shapes.items()}


def _words(tensor: Tensor, whole: Shape) -> Tensor:
    if tensor.dtype == torch.float32 and math.prod(whole) <= WIDENED_ELEMENTS:
        low, high = tensor.contiguous().view(torch.int16).unflatten(-1, (-1, 2)).unbind(-1)
        return _words(high, whole).int() + _LOW_HALF_FACTOR * _words(low, whole).int()
    as_words = tensor.dim() > 1 and whole[-1] % WORD_COLUMNS == 0
    return tensor.contiguous().view(torch.int32 if as_words else _INTEGERS[tensor.itemsize])


def _sums(words: Tensor, first: int) -> list[Tensor]:
    """For each dimension from `first` on, sum over the others of them."""
    dimensions = range(first, words.dim())
    if len(dimensions) == 1:
        return [words.int()]
    return [
        words.sum([each for each in dimensions if each != kept], dtype=torch.int32) for kept in dimensions
    ]


@functools.cache
def _position_hashes(runs: Runs, device: torch.device) -> Tensor:
    """The hashes are odd, so that multiplying by one loses no bit."""
    hashes = torch.cat([torch.arange(start + 1, start + count + 1) for start, count in runs])
    for factor in (0x2C1B3C6D, 0x297A2D39, 0x7FEB352D):
        hashes = hashes * factor % 2**32
        hashes ^= hashes >> 15
    return (hashes | 1).int().to(device)


def _pieces(whole: int, shard: int, ranks: int) -> int:
    """Count the different shards along one dimension. If there are fewer than ranks, neighbours hold the same one."""
    if shard >= whole:
        return 1
    pieces, rest = divmod(whole, shard)
    return ranks if rest or ranks % pieces else pieces


def first_mismatch(
    expected: Fingerprints,
    aliases: Mapping[str, str],
    workers: Sequence[Fingerprints],
    data_parallel: int = 1,
) -> str | None:
    """Describe the first difference between the trainer's tensors and a replica's, or return None if they agree."""
    size, rest = divmod(len(workers), data_parallel)
    if rest or not size:
        return f"{len(workers)} worker(s) answered for its {data_parallel} data-parallel copies"
    for index in range(data_parallel):
        if found := _in_one_copy(expected, aliases, workers[index * size : (index + 1) * size]):
            return f"{found}, in data-parallel copy {index}" if data_parallel > 1 else found
    return None


def _in_one_copy(
    expected: Fingerprints, aliases: Mapping[str, str], workers: Sequence[Fingerprints]
) -> str | None:
    for name in {**expected, **workers[0]}:
        if any(name not in worker for worker in workers):
            return f"it has no tensor {name}"
        if aliases.get(name, name) not in expected:
            return f"its tensor {name} is unknown to the trainer"
        if not _adds_up(expected[aliases.get(name, name)], [worker[name] for worker in workers]):
            return f"its tensor {name} differs from the trainer's"
    return None


def _adds_up(whole: tuple[Shape, Sequence[int]], shards: list[tuple[Shape, Sequence[int]]]) -> bool:
    (shape, checksums), (shard_shape, _) = whole, shards[0]
    if len(shard_shape) != len(shape):
        return False
    pieces = math.prod(_pieces(*sizes, len(shards)) for sizes in zip(shape, shard_shape, strict=True))
    # Where several workers hold the same piece, each of them must complete the tensor.
    holders = max(len(shards) // pieces, 1)
    return not any(
        (sum(own[dimension] for _, own in shards[holder::holders]) - checksum) % 2**32
        for holder in range(holders)
        for dimension, checksum in enumerate(checksums)
    )
