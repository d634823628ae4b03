"""vLLM's own scheduler with less work for each token; vLLM loads it through `--scheduler-cls`."""

from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.request import RequestStatus

from grpo.inference.bundling import Bundler
from grpo.inference.slots import only_at_block_ends, only_when_a_block_fills


class BundlingScheduler(AsyncScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._bundler = Bundler()
        cache = self.kv_cache_manager
        kinds = {(type(each), each.block_size) for each in cache.coordinator.single_type_managers}
        if kinds == {(FullAttentionManager, self.hash_block_size)} and not self.num_lookahead_tokens:
            cache.allocate_slots = only_at_block_ends(
                cache.allocate_slots, self.hash_block_size, RequestStatus.RUNNING, cache.empty_kv_cache_blocks
            )
            cache.cache_blocks = only_when_a_block_fills(cache.cache_blocks, self.hash_block_size)

    def update_from_output(self, *args: Any, **kwargs: Any) -> Any:
        by_front_end = super().update_from_output(*args, **kwargs)
        for message in by_front_end.values():
            message.outputs = self._bundler.pass_on(message.outputs, self.requests)
        self._bundler.forget_ended(self.requests)
        return by_front_end
