"""Computes attention over a pack, and registers that as an attention implementation of transformers."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from grpo.models.packing import Segments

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
    query = query[0].transpose(0, 1)
    # Keys and values are gathered in fp32, so that the gradients from a prefix's many uses are summed in fp32.
    key, value = (
        each[0].transpose(0, 1).float()[segments.key_index].to(query.dtype) for each in (key, value)
    )
    if query.is_cuda and query.dtype == torch.bfloat16 and not softcap and query.shape[-1] <= FLASH_HEAD_SIZE:
        starts = (segments.query_starts, segments.key_starts)
        left = sliding_window - 1 if sliding_window else -1
        output = _flash(
            query.contiguous(), key.contiguous(), value.contiguous(), *starts, segments.longest, scaling, left
        )[0]
    else:
        output = _segment_by_segment(query, key, value, segments, scaling, sliding_window, softcap)
    return output[None], None


AttentionInterface.register(IMPLEMENTATION, packed_attention)


@torch.compiler.disable
def _segment_by_segment(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    segments: Segments,
    scale: float,
    window: int | None,
    cap: float | None,
) -> Tensor:
    queries, keys = segments.query_starts.diff().tolist(), segments.key_starts.diff().tolist()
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


# The operators below call PyTorch's own FlashAttention kernel, whose causal mask ends at the last key, as a segment
# needs. The public `varlen_attn` may choose another kernel, and does not promise such a mask when there are more
# keys than queries.


@torch.library.custom_op("grpo::flash", mutates_args=())
def _flash(
    q: Tensor, k: Tensor, v: Tensor, q_starts: Tensor, k_starts: Tensor, longest: int, scale: float, left: int
) -> tuple[Tensor, Tensor]:
    output, logsumexp, *_ = torch.ops.aten._flash_attention_forward(
        q, k, v, q_starts, k_starts, longest, longest, 0.0, True, False, **_options(scale, left)
    )
    return output, logsumexp


@torch.library.custom_op("grpo::flash_backward", mutates_args=())
def _flash_backward(
    gradient: Tensor, saved: list[Tensor], longest: int, scale: float, left: int
) -> tuple[Tensor, Tensor, Tensor]:
    no_dropout = torch.empty(2, dtype=torch.uint64, device=gradient.device)
    q, k, v = torch.ops.aten._flash_attention_backward(
        gradient, *saved, longest, longest, 0.0, True, no_dropout, no_dropout, **_options(scale, left)
    )
    return q, k, v


def _options(scale: float, left: int) -> dict[str, float]:
    return {"scale": scale, "window_size_left": left, "window_size_right": 0}


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.settings = inputs[5:]


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_flash_backward(gradient.contiguous(), list(ctx.saved_tensors), *ctx.settings), *[None] * 5


_flash.register_autograd(_differentiate, setup_context=_save)
_flash.register_fake(
    lambda q, *_: (torch.empty_like(q), q.new_empty(q.shape[1], q.shape[0], dtype=torch.float))
)
_flash_backward.register_fake(lambda _, saved, *__: tuple(torch.empty_like(each) for each in saved[:3]))
