"""The scheduler's check at its start, against a stand-in for vLLM. `tests/gpu` runs it against the real one."""

import importlib
import sys
from collections import defaultdict
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import pytest

from grpo.inference.vllm.scheduler_check import OF_CLASSES


class AsyncScheduler:
    def __init__(self, without):
        state = {"requests": {}, "max_model_len": 9, "hash_block_size": 64, "num_lookahead_tokens": 0}
        vars(self).update(state, kv_cache_manager=MagicMock(), aux_output_connector=None)
        vars(self).pop(without, None)

    def update_from_output(self, step, sampled):
        return {}


@pytest.mark.parametrize(
    "without", [None, "hash_block_size", "num_in_flight_tokens", "new_logprobs", "Request"]
)
def test_whatever_vllm_lacks_is_named_and_the_stock_scheduler_takes_over(monkeypatch, caplog, without):
    modules = defaultdict(dict, {"vllm.v1.core.sched.async_scheduler": {"AsyncScheduler": AsyncScheduler}})
    for owner, names in OF_CLASSES.items():
        module, kind = owner.split(":")
        attributes = {*names.split(), "new_logprobs"} - {without}
        modules[module] |= {} if kind == without else {kind: type(kind, (), dict.fromkeys(attributes))}
    for name, contents in modules.items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(contents)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    scheduler = importlib.import_module("grpo.inference.vllm.scheduler").BundlingScheduler(without)

    assert (scheduler._bundler is None) == bool(without) == ("using vLLM's stock scheduler" in caplog.text)
    assert (without or "") in caplog.text
    step = SimpleNamespace(num_scheduled_tokens={"a": 1})
    assert scheduler.update_from_output(step, SimpleNamespace(logprobs=None)) == {}
