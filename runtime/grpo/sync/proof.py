"""Shows that a replica holds the trainer's weights, by a checksum of every tensor's bits.

The checksum is the sum of a tensor's 32-bit words, modulo 2**32. It adds up over tensor-parallel shards
and ignores the zeros that vLLM pads a vocabulary with. It is meant to catch a stale, missing or damaged
tensor; it cannot see elements that have changed places within one.
"""

from collections.abc import Mapping, Sequence

import torch

Fingerprints = dict[str, list[int]]
"""For each tensor, its checksum and its number of elements."""


def fingerprints(tensors: Mapping[str, torch.Tensor]) -> Fingerprints:
    sums, sizes = [], []
    for tensor in tensors.values():
        words = tensor.reshape(-1)
        if words.nbytes % 4:
            words = torch.nn.functional.pad(words, (0, 1))
        sums.append(words.view(torch.int32).sum(dtype=torch.int32))
        sizes.append(tensor.numel())
    return {
        name: [total, size]
        for name, total, size in zip(tensors, torch.stack(sums).tolist(), sizes, strict=True)
    }


def first_mismatch(
    expected: Fingerprints, aliases: Mapping[str, str], workers: Sequence[Fingerprints]
) -> str | None:
    """What differs between the trainer's tensors and those of a replica's workers, if anything does."""
    for name in {**expected, **workers[0]}:
        if name not in workers[0]:
            return f"it has no tensor {name}"
        if aliases.get(name, name) not in expected:
            return f"its tensor {name} is unknown to the trainer"
        checksum, size = expected[aliases.get(name, name)]
        copies = sum(worker[name][1] for worker in workers) // size  # shards make one; replicated, several
        if not copies or (sum(worker[name][0] for worker in workers) - copies * checksum) % 2**32:
            return f"its tensor {name} differs from the trainer's"
    return None
