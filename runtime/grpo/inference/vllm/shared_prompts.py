"""Has vLLM's attention read a long prompt's cache once for the samples that share it, and not once for each.

A decoding step attends to the shared blocks and to each sample's own blocks apart, and merges the two results. Blocks
count as shared only if they are the same memory, so the result is that of vLLM's own attention, up to rounding.
Everything is worked out on the GPU, and so can be part of a CUDA graph.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

RUN_SAMPLES = 8
"""At most this many neighbours in the batch read their shared blocks together."""
FULL_BATCH = 48
"""A batch of fewer samples saves less than the further kernels cost."""

Arguments = dict[str, Any]


def install() -> None:
    from vllm.v1.attention.backends import flash_attn
    from vllm.v1.attention.ops.merge_attn_states import merge_attn_states

    attend = flash_attn.flash_attn_varlen_func
    flash_attn.flash_attn_varlen_func = SharedPrompts(attend, merge_attn_states, FULL_BATCH)


def split(table: Tensor, lengths: Tensor, query_starts: Tensor, block: int) -> tuple[Arguments, Arguments]:
    """Return FlashAttention's arguments for the shared blocks, and those for the samples' own blocks.

    Each row of `table` lists a sample's blocks, which hold `lengths` tokens. Neighbours with the same first blocks
    form a run. For the shared blocks, a run's last row takes all of its queries, and its other rows take none.
    """
    rows, columns = (torch.arange(size, device=table.device) for size in table.shape)
    full = (lengths - 1).clamp(min=0) // block  # The block of the newest token always stays a sample's own.
    alike = (table[1:] == table[:-1]).cumprod(1).sum(1).minimum(full[1:].minimum(full[:-1]))
    before, with_above, after = pad(alike, (2, 1)).unfold(0, 3, 1).unbind(1)
    # Two groups with only a system prompt in common stay apart, since their run would share no more than that.
    joins = 2 * with_above > before.maximum(after)
    first = rows - (rows - rows.masked_fill(joins, 0).cummax(0).values) % RUN_SAMPLES
    limits = torch.where(first == rows, full, with_above)
    blocks = limits.scatter_reduce(0, first, limits, "amin")[first]
    tokens = (blocks * block).int()
    shared = {
        "cu_seqlens_q": query_starts[pad(first, (0, 1), value=len(table))],
        "max_seqlen_q": min(RUN_SAMPLES, len(table)),
        "seqused_k": tokens,
    }
    own = {
        "block_table": table.gather(1, (blocks[:, None] + columns).clamp(max=len(columns) - 1)),
        "seqused_k": lengths - tokens,
    }
    return shared, own


def can_split(given: Arguments) -> bool:
    """Whether this is a decoding step of FlashAttention 3 in which each sample attends plainly to its whole cache."""
    return (
        given.get("fa_version") == 3
        and given.get("max_seqlen_q") == 1
        and given.get("block_table") is not None
        and given.get("window_size") == [-1, -1]
        and given.get("s_aux") is None
        and not given.get("return_softmax_lse")
        and given["k"].dtype == given["out"].dtype
    )


class SharedPrompts:
    """Takes the place of `flash_attn_varlen_func`. The first layer of a step splits the batch for all the others."""

    def __init__(self, attend: Callable[..., Any], merge: Callable[..., None], least_rows: int = 1) -> None:
        self._attend, self._merge, self._least_rows = attend, merge, least_rows
        self._table: Tensor | None = None
        self._layers: set[int] = set()

    def __call__(self, *positional: Any, **given: Any) -> Any:
        if positional or not can_split(given) or len(given["block_table"]) < self._least_rows:
            return self._attend(*positional, **given)
        table, keys, output = given["block_table"], given["k"], given["out"]
        # A layer that comes again begins another step, even with the same tensors, as when a graph is captured.
        if table is not self._table or keys.data_ptr() in self._layers:
            self._table, self._layers = table, set()
            self._shared, self._own = split(table, given["seqused_k"], given["cu_seqlens_q"], keys.shape[1])
        self._layers.add(keys.data_ptr())
        given |= {"causal": False, "return_softmax_lse": True, "scheduler_metadata": None}
        shared = self._attend(**given | self._shared)
        own = self._attend(**given | self._own | {"out": None})
        self._merge(output, *shared, *own)
        return output
