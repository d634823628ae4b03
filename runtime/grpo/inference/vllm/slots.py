"""Stops vLLM's scheduler from searching for cache space when a token fits in its request's current block.

With a small model the scheduler's Python is slower than the GPU, and that search is its largest part. A hybrid has
several kinds of cache, and vLLM searches each.
"""

from collections.abc import Callable
from typing import Any

SETTLING_TOKENS = 8
"""After a hybrid's request gets a block, vLLM is still asked about this many tokens. It frees the block of the
state before only once the tokens in flight have come back."""


def only_at_block_ends(
    allocate: Callable[..., Any], block_size: int, running: Any, no_blocks: Any, settling: int = 0
) -> Any:
    """Wrap `KVCacheManager.allocate_slots`.

    This is valid only for full attention and recurrent states with blocks of one size, without speculative tokens.
    """

    def allocate_slots(request: Any, num_new_tokens: int, *args: Any, **kwargs: Any) -> Any:
        if (
            num_new_tokens != 1
            or not request.num_computed_tokens % block_size
            or request.status is not running
        ):
            request.grpo_unsettled = settling
        elif request.grpo_unsettled:
            request.grpo_unsettled -= 1
        else:
            return no_blocks
        return allocate(request, num_new_tokens, *args, **kwargs)

    return allocate_slots
