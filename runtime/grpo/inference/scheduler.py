"""vLLM's own scheduler with bundled outputs; vLLM loads it through `--scheduler-cls`."""

from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from grpo.inference.bundling import Bundler


class BundlingScheduler(AsyncScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._bundler = Bundler()

    def update_from_output(self, *args: Any, **kwargs: Any) -> Any:
        by_front_end = super().update_from_output(*args, **kwargs)
        for message in by_front_end.values():
            message.outputs = self._bundler.pass_on(message.outputs, self.requests)
        self._bundler.forget_ended(self.requests)
        return by_front_end
