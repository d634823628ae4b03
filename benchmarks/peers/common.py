"""The peers that build on TRL's GRPOTrainer share this module, which reads a simple GRPORun and writes metrics.jsonl.

The `versus-trl` and `learning` benchmarks start a peer in place of `grpo run`, with the same file, `--output` and
`--set`.
"""

import argparse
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
from transformers import TrainerCallback

from grpo.env.rewards import builtin
from grpo.plumbing.settings import LOOPBACK, free_port
from grpo.spec import RunSpec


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
        self._file, self._score, self.row, self._since = file, score, {}, 0.0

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
        self.row = {"reward": statistics.fmean(rewards), "completion_tokens": tokens}
        # This time covers TRL's weight sync, its sampling, and any forward pass for the sampler's correction.
        self.row["seconds_before_update"] = time.monotonic() - self._since
        return rewards

    def on_train_begin(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        self._file.write_text("")
        self._sums, self._since = parameter_sums(model), time.monotonic()

    def on_step_end(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        torch.cuda.synchronize()
        row = self.row | {"step_seconds": time.monotonic() - self._since}
        # The clock is stopped here, so checking the weights does not count toward any step's time.
        sums = parameter_sums(model)
        row["changed_tensors"] = int((sums != self._sums).sum())
        row["skipped_updates"] = int(not sums.isfinite().all())
        with self._file.open("a") as file:
            print(json.dumps(row), file=file)
        self._sums, self._since = sums, time.monotonic()


def agent_of(spec: RunSpec, base: Path) -> type | None:
    if not (agent := spec.environments[0].agent):
        return None
    file, name = agent.split(":")
    return runpy.run_path(str(base / file))[name]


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


def option_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("file", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument(
        "--correction",
        default="sequence_mask",
        help="TRL's vllm_importance_sampling_mode, or `none` to turn the correction off",
    )
    parser.add_argument("--micro-batch", type=int, default=16, help="the samples in one forward pass")
    return parser


def take_a_free_port() -> None:
    """TRL picks port 29500 long before vLLM listens on it, so runs that start together would all pick that port."""
    os.environ["MASTER_PORT"] = str(free_port(LOOPBACK))


def settings_of(spec: RunSpec, args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments of `GRPOConfig` that all peers have in common."""
    training, sampling = spec.training, spec.sampling
    correction = (
        {"vllm_importance_sampling_correction": False}
        if args.correction == "none"
        else {"vllm_importance_sampling_mode": args.correction}
    )
    return {
        "output_dir": str(args.output),
        "seed": spec.seed,
        "max_steps": training.steps,
        "num_generations": sampling.group_size,
        "max_completion_length": sampling.max_tokens,
        "learning_rate": training.learning_rate,
        "lr_scheduler_type": training.schedule,
        "per_device_train_batch_size": args.micro_batch,
        "gradient_accumulation_steps": training.prompts_per_step * sampling.group_size // args.micro_batch,
        "bf16": True,
        "gradient_checkpointing": False,
        "beta": 0.0,
        "use_vllm": True,
        "vllm_mode": "colocate",
        "save_strategy": "no",
        "report_to": "none",
        **correction,
    }
