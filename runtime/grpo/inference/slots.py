"""Spares vLLM's scheduler from looking for cache space for a token that fits the block that it has.

With a small model the scheduler's Python is slower than the GPU, and that search is its largest part.
"""

from collections.abc import Callable
from typing import Any


def only_at_block_ends(allocate: Callable[..., Any], block_size: int, running: Any, no_blocks: Any) -> Any:
    """Wraps `KVCacheManager.allocate_slots`, for plain attention without speculative tokens."""

    def allocate_slots(request: Any, num_new_tokens: int, *args: Any, **kwargs: Any) -> Any:
        if num_new_tokens == 1 and request.num_computed_tokens % block_size and request.status is running:
            return no_blocks
        return allocate(request, num_new_tokens, *args, **kwargs)

    return allocate_slots
