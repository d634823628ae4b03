"""This benchmark compares the estimate of a trainer rank's memory with what the rank takes in a step.

The real learner runs as the first rank of PyTorch's fake process group, which exchanges nothing, so one GPU stands for
many. It loads its shard of a model of zeros, makes room for a checkpoint's copy, and trains on two full micro-batches.
NCCL's buffers, a sync and an export do not occur, so their parts of the estimate are left out. It prints a line for
each case, in GiB, and fails if an estimate for a GPU or its host is off by more than 15%.
"""

import argparse
import collections
import multiprocessing
import os
import random
import tempfile
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import yaml

from benchmarks.common import BENCHMARKS_FOLDER, add_set_option, print_result, run_document
from grpo.clients.messages import Group, Sample, Version
from grpo.models.pretrained import Pretrained
from grpo.models.sizing.footprint import Footprint
from grpo.models.sizing.memory import CONTEXT_BYTES, GIB, trainer_parts
from grpo.models.sizing.shape import Shape
from grpo.plumbing.waiting import in_thread
from grpo.spec import RunSpec, parse_run
from grpo.spec.load import apply_override
from grpo.spec.plan import plan

CASES = yaml.safe_load((BENCHMARKS_FOLDER / "rank_shapes.yaml").read_text())
TOLERANCE = 0.15
GROUP_SIZE, MICRO_BATCHES = 8, 2
"""The second micro-batch is the one that meets the gradients of the first."""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["32b", "70b"], help="what to measure")
    add_set_option(parser)


def run(args: argparse.Namespace) -> None:
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")  # The trainer sets this too.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    missed = []
    for name in args.cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = process.submit(measure, name, args.set).result()
        print_result(result)
        if result["gpu"]:
            missed += [
                f"{name}'s {each}" for each in ("gpu", "host") if abs(result[each]["error"]) > TOLERANCE
            ]
    if missed:
        raise SystemExit(f"the estimate is off by more than {TOLERANCE:.0%} for {' and '.join(missed)}")


def measure(name: str, overrides: list[str]) -> dict[str, Any]:
    """Run one case. It needs a process of its own, whose peaks are then the case's."""
    started, host = time.monotonic(), HostMeter()
    import torch
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    from benchmarks import empty_model
    from grpo.models.forward import checks
    from grpo.models.ranks import Ranks
    from grpo.trainer.learning import shards
    from grpo.trainer.learning.learner import Learner

    spec = spec_of(CASES[name]["training"], overrides)
    layout, gpu, seconds = plan(spec), {}, {}
    ranks = Ranks.of(layout, 0)
    on_gpu = ranks.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit(f"{name} needs a GPU; `--cases tiny` needs none")

    def note(stage: str) -> None:
        gpu[stage] = gpu_figures(torch) if on_gpu else None
        host.note(stage)
        seconds[stage] = round(time.monotonic() - started)

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks.count)
    with tempfile.TemporaryDirectory() as folder:
        shape = Shape.of(empty_model.write(Path(folder), CASES[name]["config"]))
        note("imports")
        # The weights are no real ones, so the start-up check runs but its verdict means nothing.
        leaks = checks.leaks
        with mock.patch.object(checks, "leaks", lambda *arguments: leaks(*arguments) and False):
            learner = Learner(spec, layout, Pretrained(folder, None), ranks)
    note("start")
    copy = in_thread(lambda: shards.pinned_buffers(learner.optimizer) if on_gpu else None)
    groups = batch(spec, shape.vocabulary)
    metrics = learner.learn(groups, step=1)
    copy.result()
    note("step")

    host_parts = Footprint(shape, spec).rank(0)
    del host_parts["export"]
    gpu_parts = {"context": CONTEXT_BYTES} | trainer_parts(shape, spec, spec.inference.max_model_len)
    return {
        "case": name,
        "parameters": shape.parameters,
        "ranks": ranks.count,
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "torch": torch.__version__,
        "gpu": compared(gpu_parts, max(each["peak"] for each in gpu.values()), gpu) if on_gpu else None,
        "host": compared(host_parts, host.peak, host.stages),
        "trained_tokens": metrics["flops"] // (6 * shape.parameters),
        "seconds": seconds,
    }


def spec_of(layout: dict[str, int], overrides: list[str]) -> RunSpec:
    """Make a run in which each group fills one micro-batch, and its prompt is a quarter as long as a completion."""
    tokens = 8192 if layout["gpus"] else 512
    prompt = tokens // (4 * GROUP_SIZE + 1)
    ranks = max(layout["gpus"], 1) * layout["nodes"]
    spec = {
        "model": {"name": "empty"},
        "environments": [
            {"name": "none", "dataset": {"path": "none.jsonl"}, "rewards": [{"builtin": "math"}]}
        ],
        "sampling": {"groupSize": GROUP_SIZE, "maxTokens": 4 * prompt},
        "inference": {"gpus": layout["gpus"], "maxModelLen": 5 * prompt},
        "training": layout
        | {
            "promptsPerStep": MICRO_BATCHES * ranks,
            "microBatchTokens": tokens,
            "gradientCheckpointing": True,
        },
    }
    document = run_document("rank-memory", spec)
    for override in overrides:
        apply_override(document, override)
    return parse_run(document).spec


def batch(spec: RunSpec, vocabulary: int) -> list[Group]:
    draw, length, version = random.Random(0), spec.sampling.max_tokens, Version(1, 0)

    def sample(index: int) -> Sample:
        return Sample(
            token_ids=draw.choices(range(vocabulary), k=length),
            logprobs=[-draw.uniform(5, 15) for _ in range(length)],
            finish_reason="stop",
            oldest=version,
            newest=version,
            text="",
            reward=index % 2,
        )

    return [
        Group(
            environment="none",
            row=row,
            prompt="",
            prompt_ids=draw.choices(range(vocabulary), k=spec.inference.max_model_len - length),
            samples=[sample(index) for index in range(spec.sampling.group_size)],
        )
        for row in range(spec.training.prompts_per_step)
    ]


def gpu_figures(torch: Any) -> dict[str, Any]:
    """Return the GPU's bytes since the last call. `peak` is what `nvidia-smi` would have shown at most."""
    cuda = torch.cuda
    cuda.synchronize()
    free, total = cuda.mem_get_info()
    context = total - free - cuda.memory_reserved()
    # PyTorch keeps a pool for each stream, and FSDP gathers and reduces on streams of its own.
    pools: collections.Counter[str] = collections.Counter()
    for segment in cuda.memory_snapshot():
        pools[f"stream {segment['stream']}"] += segment["total_size"]
    figures = {
        "peak": context + cuda.max_memory_reserved(),
        "context": context,
        "tensors_at_peak": cuda.max_memory_allocated(),
        "tensors_at_end": cuda.memory_allocated(),
        "pools": pools,
    }
    cuda.reset_peak_memory_stats()
    return figures


class HostMeter:
    """Samples this process's memory. Mapped files are counted apart, since the kernel can drop them at any time."""

    def __init__(self) -> None:
        self.peak, self.stages = 0, {}
        threading.Thread(target=self._watch, daemon=True).start()

    def note(self, stage: str) -> None:
        own = self._sample()
        self.stages[stage] = {
            "peak": self.peak,
            "at_end": own,
            "mapped": psutil.Process().memory_info().shared,
        }

    def _sample(self) -> int:
        memory = psutil.Process().memory_info()
        self.peak = max(self.peak, memory.rss - memory.shared)
        return memory.rss - memory.shared

    def _watch(self) -> None:
        while True:
            self._sample()
            time.sleep(0.05)


def compared(estimated: Mapping[str, float], peak: int, stages: Mapping[str, Any]) -> dict[str, Any]:
    estimate = sum(estimated.values())
    sizes = {"estimate": estimate, "peak": peak, "estimated_parts": estimated, "measured_stages": stages}
    return {"error": round(estimate / peak - 1, 3)} | in_gib(sizes)


def in_gib(sizes: Any) -> Any:
    if isinstance(sizes, Mapping):
        return {name: in_gib(each) for name, each in sizes.items()}
    return round(sizes / GIB, 2)
