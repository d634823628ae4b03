import os
from types import SimpleNamespace

from grpo.inference.vllm_engine import Server, cache_bytes

QWEN_1_5B = SimpleNamespace(
    num_attention_heads=12, num_key_value_heads=2, hidden_size=1536, num_hidden_layers=28
)
TOKEN_BYTES = 28_672


def test_the_cache_fits_the_batch_but_leaves_the_trainer_room():
    assert cache_bytes(QWEN_1_5B, 256, 992, 80e9) == 256 * 1024 * TOKEN_BYTES
    assert cache_bytes(QWEN_1_5B, 256, 32_768, 80e9) == 16e9
    assert cache_bytes(QWEN_1_5B, 256, 32_736, 1e9) == 32_768 * TOKEN_BYTES


def test_the_cause_of_a_failure_is_not_vllms_last_line():
    lines = [
        "(EngineCore) ERROR ValueError: No available memory",
        "RuntimeError: Failed. See root cause above.",
    ]
    server = Server(["printf", "%s\n", *lines], dict(os.environ))
    server.wait()
    assert server.cause() == "ValueError: No available memory"
