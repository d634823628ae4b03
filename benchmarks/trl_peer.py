"""This module trains a simple GRPORun with TRL's GRPOTrainer and a vLLM in the same process.

The `versus-trl` and `learning` benchmarks start it in place of `grpo run`. It takes the same file, `--output` and
`--set`, and it also writes metrics.jsonl.
"""

import argparse
import functools
import json
import os
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, Image
from transformers import AutoConfig, TrainerCallback
from transformers.integrations import moe
from trl import GRPOConfig, GRPOTrainer
from trl.generation import vllm_generation

from benchmarks import trl_turns
from grpo.env.rewards import builtin
from grpo.models.sizing.memory import page_bytes
from grpo.models.sizing.shape import Shape
from grpo.models.vision.tower import tower_parameters
from grpo.plumbing.settings import LOOPBACK, free_port
from grpo.spec import RunSpec, load_run

TUNED = {"generation_kwargs": {"detokenize": False}, "pad_to_multiple_of": 8}


def parameter_sums(model: torch.nn.Module) -> torch.Tensor:
    """Sum each parameter, which is a cheap way to tell whether a step changed it."""
    return torch.stack([each.detach().sum(dtype=torch.float64) for each in model.parameters()]).cpu()


def reward_of(spec: RunSpec, base: Path, folder: Path) -> Callable[[str, str], float]:
    """Return a function that gives one completion the weighted sum of the run's rewards.

    It supports built-in rewards without arguments, and functions that read only the text and the solution.
    """
    for name, text in spec.files.items():
        (folder / name).write_text(text)
    parts = []
    for each in spec.environments[0].rewards:
        if each.builtin:
            parts.append((each.weight, getattr(builtin, each.builtin)()))
        else:
            file, name = each.function.split(":")
            parts.append(
                (each.weight, runpy.run_path(str((folder if file in spec.files else base) / file))[name])
            )
    return lambda text, solution: sum(
        weight * (function([text], solution=[solution])[0] or 0) for weight, function in parts
    )


class MetricsWriter(TrainerCallback):
    """This callback scores the completions, times each step, and writes the step's line of metrics.jsonl."""

    def __init__(self, file: Path, score: Callable[[str, str], float]) -> None:
        self._file, self._score, self._row, self._since = file, score, {}, 0.0

    def reward(
        self,
        completions: list[Any],
        completion_ids: list[Any],
        solution: list[str],
        written: list[int] | None = None,
        **_: Any,
    ) -> list[float]:
        rewards = list(map(self._score, (each[0]["content"] for each in completions), solution))
        tokens = sum(
            written or map(len, completion_ids)
        )  # As in our own figure, a tool's replies do not count.
        self._row = {"reward": statistics.fmean(rewards), "completion_tokens": tokens}
        # This time covers TRL's weight sync, its sampling, and any forward pass for the sampler's correction.
        self._row["seconds_before_update"] = time.monotonic() - self._since
        return rewards

    def on_train_begin(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        self._file.write_text("")
        self._sums, self._since = parameter_sums(model), time.monotonic()

    def on_step_end(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        torch.cuda.synchronize()
        row = self._row | {"step_seconds": time.monotonic() - self._since}
        # The clock is stopped here, so checking the weights does not count toward any step's time.
        sums = parameter_sums(model)
        row["changed_tensors"] = int((sums != self._sums).sum())
        row["skipped_updates"] = int(not sums.isfinite().all())
        with self._file.open("a") as file:
            print(json.dumps(row), file=file)
        self._sums, self._since = sums, time.monotonic()


def dataset_of(spec: RunSpec, base: Path) -> Dataset:
    [environment] = spec.environments
    system = [{"role": "system", "content": environment.system_prompt}] if environment.system_prompt else []
    rows = map(json.loads, (base / environment.dataset.path).read_text().splitlines())
    prompt_field = environment.dataset.prompt_field
    answer_field = environment.dataset.answer_field or "answer"
    dataset = Dataset.from_list(
        [
            {
                "prompt": [*system, {"role": "user", "content": row[prompt_field]}],
                "solution": row.get(answer_field),
                **({"image": row["image"]} if "image" in row else {}),
            }
            for row in rows
        ]
    )
    return dataset.cast_column("image", Image()) if "image" in dataset.features else dataset


def rollout_of(spec: RunSpec, base: Path) -> Callable[..., dict[str, Any]] | None:
    [environment] = spec.environments
    if not environment.agent:
        return None
    file, name = environment.agent.split(":")
    agent = runpy.run_path(str(base / file))[name]

    def rollout(prompts: list[Any], trainer: GRPOTrainer) -> dict[str, Any]:
        generate = functools.partial(trainer.vllm_generation.generate, images=None, num_generations=1)
        limits = environment.max_turns, spec.sampling.max_tokens
        return trl_turns.play(prompts, generate, trainer.processing_class, agent, *limits)

    return rollout


def set_vllm_cache_size(sequences: int, context: int, model: str) -> None:
    """Give vLLM a key-value cache for exactly this many sequences of full length.

    TRL can only give vLLM a fraction of the GPU. That wastes memory which the trainer needs, and vLLM measures
    it wrongly when other processes use the same GPU.
    """
    shape = Shape.of(AutoConfig.from_pretrained(model).get_text_config())
    dtype_bytes = torch.bfloat16.itemsize
    size = sequences * (
        context * shape.cache_bytes_per_token(dtype_bytes) + shape.layers * page_bytes(shape, dtype_bytes)
    )
    vllm_generation.LLM = functools.partial(vllm_generation.LLM, kv_cache_memory_bytes=size)


def run_experts_in_bf16() -> None:
    """Autocast does not cover grouped products, so experts with fp32 weights would run in a slow loop in fp32."""
    product = moe._grouped_mm
    moe._grouped_mm = lambda rows, weight, offs: product(rows, weight.bfloat16(), offs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument(
        "--correction",
        default="sequence_mask",
        help="TRL's vllm_importance_sampling_mode, or `none` to turn the correction off",
    )
    parser.add_argument("--micro-batch", type=int, default=16, help="the samples in one forward pass")
    parser.add_argument(
        "--cache-fraction", type=float, default=1, help="the part of a batch that fits in vLLM's cache"
    )
    parser.add_argument("--tuned", action="store_true", help="compile the layers, and have vLLM make no text")
    parser.add_argument(
        "--liger", action="store_true", help="use Liger's kernels, which never hold all logits"
    )
    args = parser.parse_args()
    spec, base = load_run(args.file, args.set).spec, args.file.parent
    training, sampling = spec.training, spec.sampling
    samples, context = training.prompts_per_step * sampling.group_size, spec.inference.max_model_len or 1024
    set_vllm_cache_size(int(samples * args.cache_fraction), context, spec.model.name)
    # TRL picks port 29500 long before vLLM listens on it, so runs that start together would all pick that port.
    os.environ["MASTER_PORT"] = str(free_port(LOOPBACK))
    correction = (
        {"vllm_importance_sampling_correction": False}
        if args.correction == "none"
        else {"vllm_importance_sampling_mode": args.correction}
    )
    config = GRPOConfig(
        output_dir=str(args.output),
        seed=spec.seed,
        max_steps=training.steps,
        num_generations=sampling.group_size,
        max_completion_length=sampling.max_tokens,
        learning_rate=training.learning_rate,
        lr_scheduler_type=training.schedule,
        per_device_train_batch_size=args.micro_batch,
        gradient_accumulation_steps=samples // args.micro_batch,
        model_init_kwargs={"dtype": torch.float32},
        bf16=True,
        gradient_checkpointing=False,
        use_liger_kernel=args.liger,
        beta=0.0,
        router_aux_loss_coef=0.0,
        use_vllm=True,
        vllm_mode="colocate",
        # Because the cache has a fixed size, this only says how much of the GPU must be free at the start.
        vllm_gpu_memory_utilization=0.05,
        vllm_max_model_length=context,
        save_strategy="no",
        report_to="none",
        **correction,
        **(TUNED if args.tuned else {}),
    )
    writer = MetricsWriter(args.output / "metrics.jsonl", reward_of(spec, base, args.output))
    trainer = GRPOTrainer(
        spec.model.name,
        writer.reward,
        config,
        train_dataset=dataset_of(spec, base),
        callbacks=[writer],
        rollout_func=rollout_of(spec, base),
    )
    for each in tower_parameters(trainer.model) if "image" in trainer.train_dataset.features else ():
        each.requires_grad_(False)  # Our runs freeze the vision tower by default.
    if args.tuned:
        # cuDNN's attention is slow here because it builds a new plan for each new shape of input.
        torch.backends.cuda.enable_cudnn_sdp(False)
        run_experts_in_bf16()
        for layer in trainer.model.get_decoder().layers:
            # Without fullgraph, a layer that fails to compile would silently run uncompiled, and slowly.
            # The kernels of linear attention are kept out of the graph by their makers.
            layer.compile(dynamic=True, fullgraph=not hasattr(layer, "linear_attn"))
    trainer.train()


if __name__ == "__main__":
    main()
