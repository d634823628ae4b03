"""This benchmark times the trainer's update alone, on made-up groups like those of W3, and profiles its kernels.

It does so as a run would, without cuDNN's attention, and with packs of twice the size.
"""

import argparse
import collections
import functools
import random
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch

from benchmarks.catalog import WORKLOADS
from benchmarks.common import print_result
from grpo.algorithms.episodes import shares_of
from grpo.clients.messages import Group, Sample, Version
from grpo.models.forward import cudnn
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.spec import RunSpec, load_run
from grpo.spec.plan import plan
from grpo.trainer.learning.learner import Learner

MEAN_ANSWER, ROUNDS, KERNELS_SHOWN = 300, 3, 12


def made_up_group(spec: RunSpec, prompt_tokens: int, generator: random.Random) -> Group:
    def tokens(count: int) -> list[int]:
        return generator.choices(range(40), k=count)

    def sample(reward: int) -> Sample:
        length = min(1 + int(generator.expovariate(1 / MEAN_ANSWER)), spec.sampling.max_tokens)
        return Sample(
            token_ids=tokens(length),
            logprobs=[-4.0] * length,
            finish_reason="stop",
            oldest=Version(1, 0),
            newest=Version(1, 0),
            text="",
            reward=reward,
        )

    samples = [sample(index % 2) for index in range(spec.sampling.group_size)]
    return Group(environment="w3", row=0, prompt="", prompt_ids=tokens(prompt_tokens), samples=samples)


def kernel_seconds(update: Callable[[], object]) -> collections.Counter[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        update()
    seconds: collections.Counter[str] = collections.Counter()
    for event in profiler.profiler.kineto_results.events():
        if event.device_type() == torch.profiler.DeviceType.CUDA:
            seconds[event.name()[:80]] += event.duration_ns() / 1e9
    return seconds


def timed(update: Callable[[], object]) -> dict[str, object]:
    rounds = []
    for _ in range(1 + ROUNDS):  # The first one warms up.
        started = time.monotonic()
        update()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        rounds.append(round(time.monotonic() - started, 3))
    kernels = kernel_seconds(update) if torch.cuda.is_available() else collections.Counter()
    longest = {name: round(seconds, 3) for name, seconds in kernels.most_common(KERNELS_SHOWN)}
    return {"seconds": sorted(rounds[1:]), "kernel_seconds": kernels.total(), "kernels": longest}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, type=Path, help="a model's folder")
    parser.add_argument("--groups", type=int, default=8, help="the groups in the update")
    parser.add_argument("--prompt-tokens", type=int, default=6030, help="the length of each group's prompt")


def run(args: argparse.Namespace) -> None:
    on_gpu, generator = torch.cuda.is_available(), random.Random(0)
    spec = load_run(WORKLOADS["w3"], [f"training.gpus={int(on_gpu)}"]).spec
    ranks = Ranks(torch.device("cuda:0" if on_gpu else "cpu"))
    learner = Learner(spec, plan(spec), Pretrained(str(args.model), None), ranks)
    groups = [made_up_group(spec, args.prompt_tokens, generator) for _ in range(args.groups)]
    tokens = spec.training.tokens_at_once(on_gpu)
    usual, large = (
        functools.partial(learner.learn_share, shares_of(groups, spec, each, ranks=1)[0], step=1)
        for each in (tokens, 2 * tokens)
    )
    results = {"as_in_a_run": timed(usual), "large_packs": timed(large)}
    with mock.patch.object(cudnn, "suits", lambda *_: False):
        results["without_cudnn"] = timed(usual)
    print_result(results)
