"""This benchmark times vLLM alone, with our flags and with each variant's further ones.

It samples a batch of W1, and then one group to the same limit, which is what the tail of a batch is like. All the
servers start at once, and are then timed in turn.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import print_result, vllm_serve
from grpo.clients.messages import Completion
from grpo.clients.replica import LABEL, Generation, generate
from grpo.inference.vllm.arguments import SPEED_FLAGS, UNSPLIT_FLAG, graph_flags
from grpo.plumbing.child_server import ChildServer, comes_up
from grpo.plumbing.http.connection import Connection
from grpo.plumbing.settings import LOOPBACK, free_port

PROMPTS, GROUP_SIZE, MAX_TOKENS, ROUNDS = 32, 8, 512, 3

FLAGS = [
    *(f"{name}={value}" for name, value in (SPEED_FLAGS | graph_flags(PROMPTS * GROUP_SIZE)).items()),
    *f"{UNSPLIT_FLAG}=1 --max-model-len=1024 --max-num-seqs={PROMPTS * GROUP_SIZE} --enable-scale-out".split(),
    "--kv-cache-memory-bytes=4G",
    "--gpu-memory-utilization=0.05",
    "--async-scheduling",
    "--worker-extension-cls=grpo.inference.extension.WorkerExtension",
    "--scheduler-cls=grpo.inference.vllm.scheduler.BundlingScheduler",
    "--logprobs-mode=processed_logprobs",
]
NGRAM = {"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_min": 2, "prompt_lookup_max": 4}
VARIANTS = {
    "plain": [],
    "fp8": ["--quantization=fp8_per_tensor"],
    "speculation": [f"--speculative-config={json.dumps(NGRAM)}"],
}


def start(model: str, flags: list[str]) -> tuple[ChildServer, Connection]:
    port = free_port(LOOPBACK)
    server = ChildServer(*vllm_serve(model, port, [*FLAGS, *flags]))
    return server, Connection("vLLM", f"http://{LOOPBACK}:{port}", "none")


def sample(server: Connection, prompts: list[list[int]], seed: int) -> tuple[list[list[Completion]], float]:
    """Return the groups, and the tokens sampled in a second."""
    requests = [Generation(each, GROUP_SIZE, MAX_TOKENS, 1, seed + 100 * n) for n, each in enumerate(prompts)]
    started = time.monotonic()
    with ThreadPoolExecutor(len(prompts)) as threads:
        groups = list(threads.map(lambda request: generate(server, request), requests))
    seconds = time.monotonic() - started
    return groups, sum(len(each.token_ids) for group in groups for each in group) / seconds


@torch.no_grad()
def logprob_gap(model: torch.nn.Module, prompts: list[list[int]], groups: list[list[Completion]]) -> float:
    gaps = []
    for prompt, (first, *_) in zip(prompts[:8], groups, strict=False):
        ids = torch.tensor(prompt + first.token_ids, device=model.device)
        logprobs = model(ids[None, :-1]).logits[0].float().log_softmax(1).gather(1, ids[1:, None])
        gaps.append(logprobs[len(prompt) - 1 :, 0].cpu() - torch.tensor(first.logprobs))
    return torch.cat(gaps).abs().mean().item()


def timed(server: Connection, model: torch.nn.Module, prompts: list[list[int]]) -> dict[str, object]:
    server.call("POST", LABEL, {"new_version": "1.0"})
    groups, _ = sample(server, prompts, 0)
    batch, tail = (
        sorted(round(sample(server, own, 10_000 * seed)[1]) for seed in range(1, 1 + ROUNDS))
        for own in (prompts, prompts[:1])
    )
    return {"batch": batch, "one_group": tail, "logprob_diff": logprob_gap(model, prompts, groups)}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a hub name, or a folder's full path")
    parser.add_argument("--data", required=True, type=Path, help="GSM8K's train.jsonl")
    parser.add_argument(
        "--only", nargs="+", choices=VARIANTS, default=list(VARIANTS), help="the variants to run"
    )


def run(args: argparse.Namespace) -> None:
    servers = {name: start(args.model, VARIANTS[name]) for name in args.only}
    try:
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        rows = map(json.loads, args.data.read_text().splitlines()[:PROMPTS])
        chats = [[{"role": "user", "content": row["question"]}] for row in rows]
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype="bfloat16", device_map="auto")
        torch.backends.cuda.enable_cudnn_sdp(False)
        up = {name: comes_up(*each) for name, each in servers.items()}
        for name, (_, server) in servers.items():
            print_result({name: timed(server, model, prompts) if up[name] else "vLLM did not start"})
    finally:
        for process, _ in servers.values():
            if process.poll() is None:
                process.end(seconds=0)
