"""Calls PyTorch's FlashAttention kernel on a pack, as an operator that the compiler and autograd can use.

The kernel's causal mask ends at the last key, as a segment needs. The public `varlen_attn` may choose another kernel,
and does not promise such a mask when there are more keys than queries.

A segment's keys are gathered for it, except those of a long prefix. Its queries attend to these where they lie, in a
block without a mask, and the results are merged by their logsumexps. A long prompt attends to itself in a block of
its own too, for which cuDNN has a faster kernel.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from grpo.models.forward import cudnn


class Mask(NamedTuple):
    """Causal attention within each segment, to at most `left` keys before a query's own, or to all if it is -1."""

    query_starts: Tensor
    key_starts: Tensor
    longest: int
    left: int


def _kernel(q: Tensor, k: Tensor, v: Tensor, scale: float, mask: Mask | None) -> tuple[Tensor, Tensor]:
    """The inputs and the output are [tokens, heads, size], and the logsumexp is [heads, tokens]."""
    forward = torch.ops.aten._flash_attention_forward
    if mask:
        found = forward(q, k, v, *mask[:3], mask.longest, 0.0, True, False, scale=scale, **_window(mask))
        return found[0], found[1]
    found = forward(q[None], k[None], v[None], None, None, len(q), len(k), 0.0, False, False, scale=scale)
    return found[0][0], found[1][0]


def _backward_kernel(tensors: list[Tensor], scale: float, mask: Mask | None) -> list[Tensor]:
    """`tensors` are the output's gradient, then the kernel's three inputs, and then its two results."""
    backward = torch.ops.aten._flash_attention_backward
    no_dropout = [torch.empty(2, dtype=torch.uint64, device=tensors[0].device)] * 2
    if mask:
        return [
            *backward(*tensors, *mask[:3], mask.longest, 0.0, True, *no_dropout, scale=scale, **_window(mask))
        ]
    row, sizes = (each.contiguous()[None] for each in tensors), map(len, tensors[1:3])
    return [each[0] for each in backward(*row, None, None, *sizes, 0.0, False, *no_dropout, scale=scale)]


def _window(mask: Mask) -> dict[str, int]:
    return {"window_size_left": mask.left, "window_size_right": 0}


def _causal_kernel(q: Tensor, k: Tensor, v: Tensor, rows: slice, scale: float) -> tuple[Tensor, Tensor]:
    if cudnn.suits(q, k):
        return cudnn.forward(q, k, v, rows, scale)
    return _kernel(q[rows], k[rows], v[rows], scale, _one_segment(q[rows]))


def _causal_backward_kernel(tensors: list[Tensor], rows: slice, scale: float) -> list[Tensor]:
    if cudnn.suits(*tensors[1:3]):
        return cudnn.backward(tensors, rows, scale)
    block = [each.contiguous() for each in _block_of(tensors, rows, rows)]
    return _backward_kernel(block, scale, _one_segment(block[0]))


def _block_of(tensors: list[Tensor], queries: slice, keys: slice) -> list[Tensor]:
    gradient, q, k, v, output, total = tensors
    return [gradient[queries], q[queries], k[keys], v[keys], output[queries], total[:, queries]]


def _one_segment(q: Tensor) -> Mask:
    starts = torch.arange(2, dtype=torch.int32, device=q.device) * len(q)
    return Mask(starts, starts, len(q), -1)


def _blocks(blocks: Tensor) -> Iterator[tuple[slice, slice]]:
    for first, end, first_key, keys_end in blocks.view(-1, 4).tolist():
        if first < end:
            yield slice(first, end), slice(first_key, keys_end)


@torch.library.custom_op("grpo::flash", mutates_args=())
def flash(
    q: Tensor,
    gathered_k: Tensor,
    gathered_v: Tensor,
    k: Tensor,
    v: Tensor,
    query_starts: Tensor,
    key_starts: Tensor,
    blocks: Tensor,
    longest: int,
    left: int,
    scale: float,
) -> tuple[Tensor, Tensor]:
    output, total = _kernel(q, gathered_k, gathered_v, scale, Mask(query_starts, key_starts, longest, left))
    for queries, keys in _blocks(blocks):
        if queries == keys:
            output[queries], total[:, queries] = _causal_kernel(q, k, v, queries, scale)
            continue
        part, own = _kernel(q[queries], k[keys], v[keys], scale, None)
        share = (own - total[:, queries]).sigmoid().T[..., None]
        output[queries] = torch.lerp(output[queries].float(), part.float(), share)
        total[:, queries] = torch.logaddexp(total[:, queries], own)
    return output, total


@torch.library.custom_op("grpo::flash_backward", mutates_args=())
def _flash_backward(
    gradient: Tensor, saved: list[Tensor], longest: int, left: int, scale: float
) -> list[Tensor]:
    """Given the merged output and logsumexp, the kernel gives each part its exact share of the gradient."""
    q, gathered_k, gathered_v, k, v, query_starts, key_starts, blocks, output, total = saved
    mask = Mask(query_starts, key_starts, longest, left)
    found = _backward_kernel([gradient, q, gathered_k, gathered_v, output, total], scale, mask)
    found += [torch.zeros_like(k), torch.zeros_like(v)]
    tensors = [gradient, q, k, v, output, total]
    for queries, keys in _blocks(blocks):
        sums = (found[0][queries], found[3][keys], found[4][keys])
        parts = (
            _causal_backward_kernel(tensors, queries, scale)
            if queries == keys
            else _backward_kernel(_block_of(tensors, queries, keys), scale, None)
        )
        for into, part in zip(sums, parts, strict=True):
            into += part
    return found


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:8], *output)
    ctx.settings = inputs[8:]


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_flash_backward(gradient.contiguous(), list(ctx.saved_tensors), *ctx.settings), *[None] * 6


flash.register_autograd(_differentiate, setup_context=_save)
flash.register_fake(
    lambda q, *_: (torch.empty_like(q), q.new_empty(q.shape[1], q.shape[0], dtype=torch.float))
)
_flash_backward.register_fake(lambda _, saved, *__: [torch.empty_like(each) for each in saved[:5]])
