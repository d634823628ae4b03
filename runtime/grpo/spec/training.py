"""Defines the sections of the spec for the trainer and the evaluation."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from grpo.spec.base import Section


class Lora(Section):
    rank: int = Field(16, ge=1, le=512)
    """The rank of each module's update."""
    alpha: int = Field(32, ge=1)
    """The update is scaled by `alpha / rank`."""
    target_modules: list[str] | None = Field(None, min_length=1, max_length=64)
    """The linear modules to adapt, by their last name, such as `q_proj`. If unset, all but the output head are
    adapted."""
    experts: bool = False
    """If true, each expert of a mixture of experts is adapted too, with an update of that rank."""


class Images(Section):
    max_pixels: int | None = Field(None, ge=4096, le=2**26)
    """A larger image is scaled down to this many pixels. If unset, only the model's own processor bounds it."""
    train_tower: bool = False
    """If true, the vision tower and its projection are trained too. It cannot be combined with `training.lora`."""


class Training(Section):
    steps: int = Field(200, ge=1, le=10_000_000)
    """The total number of batches to train on. Raise it to train a run further."""
    prompts_per_step: int = Field(32, ge=1, le=4096)
    """The number of prompts, and so of groups, in a step's batch."""
    learning_rate: float = Field(1e-6, gt=0, le=1)
    """The peak learning rate. With `lora`, the default is ten times as large."""
    warmup_steps: int = Field(0, ge=0)
    """The learning rate rises from 0 over this many steps."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """The learning rate follows this schedule after the warm-up. `linear` and `cosine` reach 0 after `steps`, and
    stretch if that is raised."""
    optimizer: Literal["adamw", "adamw_8bit"] = "adamw"
    """`adamw_8bit` keeps Adam's moments in 2 bytes a parameter instead of 8. Master weights are always fp32."""
    lora: Lora | None = None
    """If this is set, an adapter is trained and the model's own weights stay frozen. `{}` takes the defaults."""
    start_from: str | None = Field(None, min_length=1, max_length=1024)
    """The run starts from these weights: a `checkpoints/step_N` folder of another run, a PEFT adapter, or a model's
    folder. They must be for `model`. With `lora`, they must be an adapter of the same settings."""
    skip_solved_after: int | None = Field(None, ge=1, le=1000)
    """A row is no longer drawn once every completion has passed in this many of its groups in a row. Passing means
    reaching `evaluation.passReward`."""
    weight_decay: float = Field(0.0, ge=0)
    """AdamW's decoupled weight decay."""
    max_grad_norm: float = Field(1.0, gt=0)
    """A gradient with a larger norm is scaled down to this one."""
    max_staleness: int = Field(1, ge=0, le=16)
    """A sample's weights may be this many steps old. 0 is on-policy, and 1 samples while the trainer works."""
    stragglers: Literal["wait", "replace"] = "wait"
    """With `wait`, a step waits for the slowest of its own groups. With `replace`, it takes the first groups that
    finish. A late group joins a later step if `maxStaleness` allows, and otherwise its row is drawn again."""
    spare_prompts: int | None = Field(None, ge=0, le=4096)
    """With `stragglers: replace`, at least this many more prompts are in flight than the next step needs. If unset,
    it is a quarter of `promptsPerStep`."""
    gpus: int | None = Field(None, ge=0, le=16)
    """The number of the trainer's GPUs on each node. With 0, it trains on the CPU. If unset, it is 1, or 0 under
    `grpo run` on a machine without a GPU."""
    nodes: int = Field(1, ge=1, le=64)
    """The number of trainer pods. They share the outputs' volume."""
    sharding: Literal["full", "hybrid"] = "full"
    """`full` shards the model over the GPUs of all nodes. `hybrid` shards a copy of it within each node, which takes
    more memory, but only gradients pass between the nodes."""
    micro_batch_tokens: int | None = Field(None, ge=1)
    """The most tokens in one forward pass, which bounds the memory. A sample is never split. If unset, it is 8192,
    or 1024 on a CPU."""
    gradient_checkpointing: bool = False
    """If true, each layer is computed again in the backward pass instead of keeping its activations."""

    @property
    def spares(self) -> int | None:
        """The number of spare prompts, or None if a step waits for its own groups."""
        if self.stragglers == "wait":
            return None
        return math.ceil(self.prompts_per_step / 4) if self.spare_prompts is None else self.spare_prompts

    def tokens_at_once(self, on_gpu: bool) -> int:
        return self.micro_batch_tokens or (8192 if on_gpu else 1024)


class Evaluation(Section):
    every_steps: int = Field(50, ge=1)
    """The number of steps between evaluations. A run is also evaluated before its first step and after its last."""
    samples: int = Field(1, ge=1, le=256)
    """The number of completions that are sampled for each held-out row. When `grpo eval` takes the training rows,
    the default is `sampling.groupSize`."""
    temperature: float | None = Field(None, ge=0, le=10)
    """The temperature for evaluation, where 0 takes the likeliest token. If unset, it is `sampling.temperature`."""
    max_tokens: int | None = Field(None, ge=1, le=131072)
    """The longest completion in an evaluation. If unset, it is `sampling.maxTokens`."""
    pass_at: list[int] = Field([], max_length=16)
    """For each k here, the evaluation reports the chance that at least one of k completions passes. For
    `grpo eval`, the default is 1, 2, 4 and so on, up to `samples`."""
    pass_reward: float = 1.0
    """A completion passes with at least this reward."""
    keep_best: bool = False
    """If true, the checkpoint with the best evaluation is kept, and written to `best_model/` at the end."""

    @model_validator(mode="after")
    def _enough_samples(self) -> Self:
        if wrong := [k for k in self.pass_at if not 1 <= k <= self.samples]:
            raise ValueError(
                f"spec.evaluation.passAt: {wrong[0]} must be from 1 to spec.evaluation.samples, {self.samples}"
            )
        if self.temperature == 0 and self.samples > 1:
            raise ValueError("spec.evaluation.samples: at a temperature of 0 they would all be the same")
        return self
