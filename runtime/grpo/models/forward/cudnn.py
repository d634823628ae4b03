"""Calls cuDNN's causal attention on one long sequence. From Hopper on, it takes half the time of FlashAttention 2.

cuDNN plans for a tenth of a second on each new length, so a sequence is padded to one of a few lengths. No token sees
the padding, which comes after it. The tensors are laid out as in `flash`.
"""

import torch
from torch import Tensor

HEAD_SIZES = (64, 128)


def suits(q: Tensor, k: Tensor, v: Tensor) -> bool:
    if not q.is_cuda or q.shape[2] not in HEAD_SIZES or torch.cuda.get_device_capability(q.device) < (9, 0):
        return False
    q, k, v = (each.transpose(0, 1)[None] for each in (q, k, v))
    causal = torch.backends.cuda.SDPAParams(q, k, v, None, 0.0, True, True)
    return torch.backends.cuda.can_use_cudnn_attention(causal)


def padded_length(length: int) -> int:
    """There are at most 16 such lengths between two powers of two."""
    step = max(256, 2 ** (length.bit_length() - 5))
    return -(-length // step) * step


def forward(q: Tensor, k: Tensor, v: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    attend = torch.ops.aten._scaled_dot_product_cudnn_attention
    output, total, *_ = attend(*map(_padded, (q, k, v)), None, True, 0.0, True, scale=scale)
    return _cut(output, len(q)), total.view(q.shape[1], -1)[:, : len(q)]


def backward(tensors: list[Tensor], scale: float) -> list[Tensor]:
    """`tensors` are the output's gradient, then the three inputs, and then the two results."""
    *rows, total = tensors
    length, size = total.shape[1], padded_length(total.shape[1])
    total = torch.nn.functional.pad(total, (0, size - length))[None, ..., None].contiguous()
    no_dropout = [torch.empty((), dtype=torch.int64, device=total.device)] * 2
    found = torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
        *map(_padded, rows), total, *no_dropout, None, None, None, size, size, 0.0, True, scale=scale
    )
    return [_cut(each, length) for each in found]


def _padded(rows: Tensor) -> Tensor:
    added = padded_length(len(rows)) - len(rows)
    return torch.nn.functional.pad(rows, (0, 0, 0, 0, 0, added)).transpose(0, 1)[None]


def _cut(padded: Tensor, length: int) -> Tensor:
    return padded[0].transpose(0, 1)[:length]
