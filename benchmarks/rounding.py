"""This benchmark measures how far bf16 rounding alone moves a model's logprobs from their fp32 values.

A run on a GPU cannot be expected to have a lower `logprob_diff` than this. It needs the `trainer` extra and no GPU.
"""

import argparse
import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import print_result
from grpo.clients.replica import Generation
from grpo.inference.sampler import sample
from grpo.models.forward.packing import Episode, pack
from grpo.models.policy import Policy
from grpo.models.ranks import Ranks


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a hub name or a folder")
    parser.add_argument("--data", required=True, type=Path, help="a GSM8K JSONL file; 16 questions are used")


@torch.no_grad()
def run(args: argparse.Namespace) -> None:
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    questions = [json.loads(line)["question"] for line in args.data.read_text().splitlines()[:16]]
    chats = [[{"role": "user", "content": question}] for question in questions]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    requests = [Generation(prompt, 1, 64, 1.0, seed) for seed, prompt in enumerate(prompts)]
    groups = sample(
        AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32),
        requests,
        {tokenizer.eos_token_id},
    )
    episodes = [Episode(draw.request.prompt_ids, draw.token_ids, draw.logprobs, 0, 0) for [draw] in groups]
    batch = pack(episodes, torch.device("cpu"))
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
    rounded = Policy(model, Ranks(torch.device("cpu")), torch.bfloat16).logprobs(batch)
    difference = (rounded - batch.sampler_logprobs).abs().mean().item()
    print_result({"logprob_diff": round(difference, 4), "tokens": len(rounded)})
