"""Computes attention over a pack, and registers that as an attention implementation of transformers."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from grpo.models.forward.flash import flash
from grpo.models.forward.packing import Segments

IMPLEMENTATION = "grpo_packed"
FLASH_HEAD_SIZE = 256
"""PyTorch's FlashAttention takes no wider heads, and cannot cap the scores."""


def packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    segments: Segments,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """The inputs have the shape [1, heads, tokens, size], and the output has [1, tokens, heads, size]."""
    if attention_mask is not None or others.get("s_aux") is not None:
        raise ValueError("its attention has a mask or sinks of its own")
    query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
    fast = _has_kernel(query) and not softcap
    keys = segments.near if fast else segments.all
    if sliding_window:  # It ends at another key for each query, so it needs a segment's keys in a row.
        keys = segments.windowed if segments.windowed and sliding_window == segments.window else segments.all
    # They are gathered in fp32, so that the gradients from a prefix's many uses are summed in fp32.
    gathered = [each.float()[keys.index].to(query.dtype) for each in (key, value)]
    if fast:
        tensors = (
            each.contiguous() for each in (query, *gathered, key.to(query.dtype), value.to(query.dtype))
        )
        left = sliding_window - 1 if sliding_window else -1
        output, _ = flash(
            *tensors, segments.query_starts, keys.starts, keys.blocks, segments.longest, left, scaling
        )
    else:
        output = _segment_by_segment(
            query,
            gathered[0],
            gathered[1],
            segments.query_starts,
            keys.starts,
            scaling,
            sliding_window,
            softcap,
        )
    return output[None], None


AttentionInterface.register(IMPLEMENTATION, packed_attention)


def _has_kernel(query: Tensor) -> bool:
    return query.is_cuda and query.dtype == torch.bfloat16 and query.shape[-1] <= FLASH_HEAD_SIZE


@torch.compiler.disable
def _segment_by_segment(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor,
    key_starts: Tensor,
    scale: float,
    window: int | None,
    cap: float | None,
) -> Tensor:
    queries, keys = query_starts.diff().tolist(), key_starts.diff().tolist()
    outputs = []
    for parts in zip(query.split(queries), key.split(keys), value.split(keys), strict=True):
        q, k, v = (part.transpose(0, 1)[None] for part in parts)
        prefix = k.shape[2] - q.shape[2]
        mask = (
            torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
            .tril(prefix)
            .triu(prefix + 1 - (window or k.shape[2]))
        )
        if cap:
            k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
            scores = torch.tanh((q @ k.mT).float() * scale / cap) * cap
            output = scores.masked_fill(~mask, -torch.inf).softmax(-1).to(v.dtype) @ v
        else:
            output = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, mask, scale=scale, enable_gqa=True
            )
        outputs.append(output[0].transpose(0, 1))
    return torch.cat(outputs)
