"""This benchmark times the attention of one decoding step, with vLLM's kernel alone and with shared prompts.

The model has Qwen2.5-1.5B's shape, and each group has 8 samples that have written 128 tokens. It needs vLLM and a GPU
that runs FlashAttention 3.
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.common import print_result
from grpo.inference.vllm.shared_prompts import SharedPrompts
from grpo.models.sizing.memory import BLOCK_TOKENS

LAYERS, HEADS, KEY_HEADS, WIDTH, GROUP_SIZE, OWN_BLOCKS, SPLITS = 28, 12, 2, 128, 8, 2, 32


def layers_of(groups: int, prompt_tokens: int) -> list[dict[str, Any]]:
    """Return what vLLM passes to FlashAttention in each layer."""
    from vllm.vllm_flash_attn import get_scheduler_metadata

    rows, blocks = groups * GROUP_SIZE, prompt_tokens // BLOCK_TOKENS
    prompts = torch.arange(groups * blocks).view(groups, -1).repeat_interleave(GROUP_SIZE, 0)
    own = groups * blocks + torch.arange(rows * OWN_BLOCKS).view(rows, -1)
    length = (blocks + OWN_BLOCKS) * BLOCK_TOKENS
    lengths, starts = torch.full([rows], length).int(), torch.arange(rows + 1).int()
    usual = {"cu_seqlens_q": starts, "causal": True, "num_splits": SPLITS}
    sizes = (rows, 1, length, HEADS, KEY_HEADS, WIDTH, lengths)
    queries = torch.randn(rows, HEADS, WIDTH, dtype=torch.bfloat16)
    step = usual | {
        "q": queries,
        "out": torch.empty_like(queries),
        "block_table": torch.cat([prompts, own], 1).int(),
        "seqused_k": lengths,
        "max_seqlen_q": 1,
        "max_seqlen_k": length,
        "window_size": [-1, -1],
        "fa_version": 3,
        "scheduler_metadata": get_scheduler_metadata(*sizes, page_size=BLOCK_TOKENS, **usual),
    }
    caches = torch.randn(LAYERS, int(own.max()) + 1, BLOCK_TOKENS, KEY_HEADS, 2 * WIDTH, dtype=torch.bfloat16)
    return [step | {"k": each[..., :WIDTH], "v": each[..., WIDTH:]} for each in caches]


def milliseconds(attend: Callable[..., Any], layers: list[dict[str, Any]]) -> float:
    from triton.testing import do_bench_cudagraph

    return round(do_bench_cudagraph(lambda: [attend(**each) for each in layers], return_mode="median"), 2)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--groups", type=int, nargs="+", default=[1, 16], help="the groups in a batch")
    parser.add_argument(
        "--tokens", type=int, nargs="+", default=[128, 1024, 2048, 6016], help="the lengths of a prompt"
    )


def run(args: argparse.Namespace) -> None:
    from vllm.v1.attention.ops.merge_attn_states import merge_attn_states
    from vllm.vllm_flash_attn import flash_attn_varlen_func

    torch.set_default_device("cuda")
    ways = {
        "vllm": flash_attn_varlen_func,
        "shared": SharedPrompts(flash_attn_varlen_func, merge_attn_states),
    }
    for groups in args.groups:
        for tokens in args.tokens:
            layers = layers_of(groups, tokens)
            times = {f"{name}_ms": milliseconds(attend, layers) for name, attend in ways.items()}
            print_result({"groups": groups, "prompt_tokens": tokens, **times})
