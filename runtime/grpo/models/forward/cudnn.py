"""Calls cuDNN's causal attention on one long sequence of a pack. From Hopper on, it takes half the time of
FlashAttention 2.

cuDNN plans for a tenth of a second on each new length, so a sequence is padded to one of a few lengths. No token sees
the padding, which comes after it. So the pack's next rows can serve as the padding, and nothing need be copied. The
tensors are laid out as in `flash`.
"""

import functools

import torch
from torch import Tensor

HEAD_SIZES = (64, 128)
NO_WEIGHT = 1e9
"""With this as its logsumexp, a row of padding gives every key a weight of exactly 0, and so adds to no gradient."""


def suits(q: Tensor, k: Tensor) -> bool:
    return q.is_cuda and _suits(q.shape[1:], k.shape[1:], q.dtype, q.device)


@functools.cache
def _suits(query: torch.Size, key: torch.Size, dtype: torch.dtype, device: torch.device) -> bool:
    if query[1] not in HEAD_SIZES or torch.cuda.get_device_capability(device) < (9, 0):
        return False
    q, k = (
        torch.empty(2048, *each, dtype=dtype, device=device).transpose(0, 1)[None] for each in (query, key)
    )
    causal = torch.backends.cuda.SDPAParams(q, k, k, None, 0.0, True, True)
    return torch.backends.cuda.can_use_cudnn_attention(causal)


def padded_length(length: int) -> int:
    """There are at most 16 such lengths between two powers of two."""
    step = max(256, 2 ** (length.bit_length() - 5))
    return -(-length // step) * step


def forward(q: Tensor, k: Tensor, v: Tensor, rows: slice, scale: float) -> tuple[Tensor, Tensor]:
    attend, length = torch.ops.aten._scaled_dot_product_cudnn_attention, rows.stop - rows.start
    padded = (_padded(each, rows) for each in (q, k, v))
    output, total, *_ = attend(*padded, None, True, 0.0, True, scale=scale)
    return _cut(output, length), total.view(q.shape[1], -1)[:, :length]


def backward(tensors: list[Tensor], rows: slice, scale: float) -> list[Tensor]:
    """`tensors` are the output's gradient, then the three inputs, and then the two results."""
    length = rows.stop - rows.start
    padded, size = (_padded(each, rows) for each in tensors[:5]), padded_length(length)
    total = torch.nn.functional.pad(tensors[5][:, rows], (0, size - length), value=NO_WEIGHT)
    total = total[None, ..., None].contiguous()
    no_dropout = [torch.empty((), dtype=torch.int64, device=total.device)] * 2
    found = torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
        *padded, total, *no_dropout, None, None, None, size, size, 0.0, True, scale=scale
    )
    return [_cut(each, length) for each in found]


def _padded(pack: Tensor, rows: slice) -> Tensor:
    size = padded_length(rows.stop - rows.start)
    own = pack[rows.start : rows.start + size]
    if lacking := size - own.shape[0]:
        own = torch.nn.functional.pad(own, (0, 0, 0, 0, 0, lacking))
    return own.transpose(0, 1)[None]


def _cut(padded: Tensor, length: int) -> Tensor:
    return padded[0].transpose(0, 1)[:length]
