"""Extends vLLM's scheduler to do less work for each token. vLLM loads it through `--scheduler-cls`."""

import logging
import sys
from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from grpo.inference.vllm.bundling import Bundler
from grpo.inference.vllm.scheduler_check import first_missing
from grpo.inference.vllm.slots import SETTLING_TOKENS, only_at_block_ends

log = logging.getLogger(__name__)


class BundlingScheduler(AsyncScheduler):
    """If vLLM lacks anything that the additions rely on, this behaves as the stock scheduler that it extends."""

    _bundler: Bundler | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if missing := first_missing(self):
            log.warning("using vLLM's stock scheduler, since the bundling one needs %s", missing)
            return
        from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, MambaManager
        from vllm.v1.request import RequestStatus

        # Threads switch more often, because a sync's calls pass through other threads that wait for this one.
        sys.setswitchinterval(0.001)
        self._bundler = Bundler(
            self.requests, self.max_model_len, RequestStatus.RUNNING, self.aux_output_connector
        )
        cache = self.kv_cache_manager
        kinds = {(type(each), each.block_size) for each in cache.coordinator.single_type_managers}
        attention, states = ((each, self.hash_block_size) for each in (FullAttentionManager, MambaManager))
        if kinds <= {attention, states} and not self.num_lookahead_tokens:
            cache.allocate_slots = only_at_block_ends(
                cache.allocate_slots,
                self.hash_block_size,
                RequestStatus.RUNNING,
                cache.empty_kv_cache_blocks,
                SETTLING_TOKENS if states in kinds else 0,
            )

    def update_from_output(self, step: Any, sampled: Any) -> Any:
        if self._bundler is None:
            return super().update_from_output(step, sampled)
        step.num_scheduled_tokens = self._bundler.hold_ordinary(step.num_scheduled_tokens, sampled)
        by_front_end = super().update_from_output(step, sampled)
        for message in by_front_end.values():
            self._bundler.add_held(message)
        self._bundler.forget_ended()
        return by_front_end
