"""These tests need vLLM and a GPU that runs its FlashAttention 3, and are skipped elsewhere."""

import random

import paged
import pytest
import torch

from grpo.inference.vllm import shared_prompts
from grpo.models.sizing.memory import BLOCK_TOKENS

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] != 9, reason="needs a Hopper GPU"
)


@pytest.mark.parametrize("rows", [shared_prompts.FULL_BATCH, 160])
@pytest.mark.parametrize(
    ("heads", "key_heads", "width", "more"),
    [
        (12, 2, 128, {"num_splits": 32}),
        (4, 4, 64, {"num_splits": 0}),
        (32, 2, 256, {"num_splits": 1, "softcap": 2.0}),
    ],
)
def test_a_cuda_graph_attends_rightly_to_each_later_batch(monkeypatch, rows, heads, key_heads, width, more):
    from vllm.v1.attention.backends import flash_attn

    monkeypatch.setattr(flash_attn, "flash_attn_varlen_func", flash_attn.flash_attn_varlen_func)
    shared_prompts.install()
    batch = {name: each.cuda() for name, each in paged.batch(random.Random(0), rows, BLOCK_TOKENS).items()}
    shape = (rows, BLOCK_TOKENS, heads, key_heads, width)
    layers = [paged.layer(*shape, device="cuda", dtype=torch.bfloat16) | batch | more for _ in range(2)]
    assert all(map(shared_prompts.can_split, layers))

    def step():
        for layer in layers:
            flash_attn.flash_attn_varlen_func(**layer)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for seed in range(1, 5):
        for name, each in paged.batch(random.Random(seed), rows, BLOCK_TOKENS).items():
            batch[name].copy_(each)
        graph.replay()
        for layer in layers:
            expected = paged.expected(layer).float()
            errors = (layer["out"][: len(expected)] - expected).norm(dim=-1) / expected.norm(dim=-1)
            assert errors.max() < 0.02
