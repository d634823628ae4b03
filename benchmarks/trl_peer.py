"""W1 on TRL's colocated trainer: `trl_peer.py MODEL DATA STEPS FOLDER`. Writes FOLDER/metrics.jsonl."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import workload
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer


def sums_of(model: torch.nn.Module) -> torch.Tensor:
    return torch.stack([each.detach().sum(dtype=torch.float64) for each in model.parameters()]).cpu()


class Meter(TrainerCallback):
    def __init__(self, file: Path) -> None:
        self._file, self._tokens, self._since = file, 0, 0.0

    def reward(self, completions: list[Any], completion_ids: list[list[int]], **_: Any) -> list[float]:
        self._tokens += sum(map(len, completion_ids))
        return workload.coin_toss(completions)

    def on_train_begin(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        self._sums, self._since = sums_of(model), time.monotonic()

    def on_step_end(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        torch.cuda.synchronize()
        row = {"completion_tokens": self._tokens, "step_seconds": time.monotonic() - self._since}
        sums = sums_of(model)  # between two steps, so in the time of neither
        row["changed_tensors"] = int((sums != self._sums).sum())
        row["skipped_updates"] = int(not sums.isfinite().all())
        with self._file.open("a") as file:
            print(json.dumps(row), file=file)
        self._tokens, self._sums, self._since = 0, sums, time.monotonic()


def main(model: str, data: str, steps: str, folder: str) -> None:
    questions = [json.loads(line)["question"] for line in Path(data).read_text().splitlines()]
    micro_batch = 16
    config = GRPOConfig(
        output_dir=folder,
        max_steps=int(steps),
        num_generations=workload.GROUP_SIZE,
        max_completion_length=workload.MAX_TOKENS,
        learning_rate=workload.LEARNING_RATE,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=workload.PROMPTS_PER_STEP * workload.GROUP_SIZE // micro_batch,
        model_init_kwargs={"dtype": torch.float32},
        bf16=True,
        gradient_checkpointing=False,
        beta=0.0,
        use_vllm=True,
        vllm_mode="colocate",
        vllm_gpu_memory_utilization=0.25,
        vllm_max_model_length=workload.MAX_MODEL_LEN,
        save_strategy="no",
        report_to="none",
    )
    meter = Meter(Path(folder) / "metrics.jsonl")
    dataset = Dataset.from_list([{"prompt": [{"role": "user", "content": each}]} for each in questions])
    GRPOTrainer(model, meter.reward, config, train_dataset=dataset, callbacks=[meter]).train()


if __name__ == "__main__":
    main(*sys.argv[1:])
