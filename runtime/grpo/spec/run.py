"""The `GRPORun` resource."""

from pathlib import PurePosixPath
from typing import Final, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from grpo.spec.base import Section
from grpo.spec.cluster import ClusterFields
from grpo.spec.environment import Environment
from grpo.spec.vllm_flags import check_extra_args

API_VERSION: Final = "grpo.dev/v1alpha1"
KIND: Final = "GRPORun"

MAX_FILES_BYTES = 700 * 1024
"""What `files` may hold in all, so that the spec fits in a ConfigMap."""

MAX_NAME_LENGTH = 40
"""Leaves room in a 63-character DNS label for the suffix of every child object."""

EXPERIMENT_FIELDS = (
    "model",
    "environments",
    "files",
    "seed",
    "sampling",
    "algorithm",
    "checkSync",
    "training.promptsPerStep",
    "training.learningRate",
    "training.optimizer",
    "training.lora",
    "training.weightDecay",
    "training.maxGradNorm",
    "training.maxStaleness",
)
"""What defines the experiment, and so cannot change once a run has started."""


class Model(Section):
    name: str = Field(min_length=1, max_length=1024)
    """A name on the Hugging Face hub, or a folder."""
    revision: str | None = Field(None, min_length=1, max_length=256)
    """A branch, tag or commit on the hub. A run stays on the commit that it started with."""


class Sampling(Section):
    group_size: int = Field(8, ge=2, le=256)
    """Completions sampled for each prompt."""
    max_tokens: int = Field(512, ge=1, le=131072)
    """The longest completion, in tokens."""
    temperature: float = Field(1.0, ge=0.01, le=10)
    """Applied by the sampler and the trainer alike. Top-p and top-k are off: they would bias the ratio."""


class Algorithm(Section):
    loss: Literal["dapo", "grpo", "dr_grpo"] = "dapo"
    """How the clipped loss is averaged: over the batch's tokens (`dapo`), over each completion and then
    over completions (`grpo`), or over completions times `maxTokens` (`dr_grpo`)."""
    clip: float = Field(0.2, gt=0, lt=1)
    """The ratio of the trainer's probability to the sampler's is clipped to 1 plus or minus this."""
    kl_coef: float = Field(0.0, ge=0)
    """The weight of a KL term against the starting model."""


class Lora(Section):
    rank: int = Field(16, ge=1, le=512)
    """The rank of each module's update."""
    alpha: int = Field(32, ge=1)
    """The update is scaled by `alpha / rank`."""
    target_modules: list[str] | None = Field(None, min_length=1, max_length=64)
    """Linear modules by their last name, such as `q_proj`. Unset, all but the output head."""


class Training(Section):
    steps: int = Field(200, ge=1, le=10_000_000)
    """Optimizer steps in all. Raise it to train a run further."""
    prompts_per_step: int = Field(32, ge=1, le=4096)
    """Groups in a step's batch."""
    learning_rate: float = Field(1e-6, gt=0, le=1)
    """Constant over the run. With `lora` the default is ten times as large."""
    optimizer: Literal["adamw"] = "adamw"
    """Its state and the master weights are fp32."""
    lora: Lora | None = None
    """Trains an adapter, and leaves the model's own weights frozen. `{}` takes the defaults."""
    weight_decay: float = Field(0.0, ge=0)
    """AdamW's decoupled weight decay."""
    max_grad_norm: float = Field(1.0, gt=0)
    """The gradient is scaled down to this norm."""
    max_staleness: int = Field(1, ge=0, le=16)
    """How many steps old a sample's weights may be. 0 is on-policy; 1 samples while the trainer works."""
    gpus: int | None = Field(None, ge=0, le=16)
    """The trainer's GPUs; 0 trains on the CPU. Unset, 1, or 0 under `grpo run` on a machine without one."""
    micro_batch_tokens: int | None = Field(None, ge=1)
    """Tokens in one forward pass, to bound memory; a sample is never split. Unset, 8192, or 1024 on a CPU."""
    gradient_checkpointing: bool = False
    """Computes each layer again in the backward pass instead of keeping its activations."""


class Inference(Section):
    engine: Literal["auto", "vllm", "transformers"] = "auto"
    """`auto` is `vllm` on a GPU and `transformers` without one."""
    replicas: int = Field(1, ge=1, le=64)
    """Inference servers."""
    gpus: int = Field(0, ge=0, le=16)
    """A replica's tensor-parallel size. 0 shares the trainer's device."""
    data_parallel: int = Field(1, ge=1, le=16)
    """Copies of the model within a replica; it multiplies `gpus`."""
    max_model_len: int | None = Field(None, ge=2)
    """The most tokens of prompt and completion together. Unset, the longest prompt plus `maxTokens`."""
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    """vLLM's share of the GPU's memory. Unset, it follows from the batch and the layout."""
    extra_args: list[str] = Field([], max_length=128)
    """More arguments for `vllm serve`, one an item. Flags that the run sets itself are refused. The
    transformers engine ignores them."""

    _not_ours = field_validator("extra_args")(check_extra_args)


class Env(Section):
    replicas: int = Field(1, ge=1, le=64)
    """Env workers. Each serves every environment."""
    reward_timeout_seconds: float = Field(300.0, gt=0)
    """How long one reward may take over one group before the run fails."""


class WeightSync(Section):
    mode: Literal["auto", "shared", "nccl", "lora", "checkpoint"] = "auto"
    """`auto` is `shared` when inference shares the trainer's GPU, and otherwise `nccl` (gloo on CPUs).
    `lora` implies `training.lora`."""


class CheckSync(Section):
    rounds: int = Field(20, ge=1, le=1000)
    """How often a layer is changed, synced, and checked through the replicas' logprobs."""


class Checkpoint(Section):
    every_steps: int = Field(50, ge=1)
    """Steps between checkpoints. The last step and a stop by signal are saved too."""
    every_minutes: float = Field(15.0, gt=0)
    """A step that ends this long after the last checkpoint is saved too."""
    keep: int = Field(2, ge=1)
    """How many of the newest checkpoints stay on disk."""


class Evaluation(Section):
    every_steps: int = Field(50, ge=1)
    """Steps between evaluations, besides those before the first step and after the last."""


class RunSpec(ClusterFields):
    model: Model
    """The model to train."""
    environments: list[Environment] = Field(min_length=1, max_length=32)
    """The tasks. A batch takes its prompts from each in turn."""
    files: dict[str, str] = Field({}, max_length=256)
    """Small text files that travel with the run, by relative path; 700 KiB in all."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the order of the rows and every sample's random numbers."""
    sampling: Sampling = Sampling()
    """How completions are sampled."""
    algorithm: Algorithm = Algorithm()
    """The loss."""
    training: Training = Training()
    """The trainer."""
    inference: Inference = Inference()
    """The samplers."""
    env: Env = Env()
    """The workers that sample and score groups."""
    weight_sync: WeightSync = WeightSync()
    """How new weights reach the samplers."""
    checkpoint: Checkpoint = Checkpoint()
    """When the run is saved."""
    evaluation: Evaluation = Evaluation()
    """When the held-out rows are evaluated."""
    check_sync: CheckSync | None = None
    """Tests the weight sync instead of training, as `grpo check-sync` does. `{}` takes the defaults."""

    @property
    def adapters_kept(self) -> int:
        """How many versions a replica holds in `lora` mode: those that requests may name, and as many again."""
        return 2 * (self.training.max_staleness + 1)

    @model_validator(mode="after")
    def _lora_defaults(self) -> Self:
        if self.weight_sync.mode == "lora":
            self.training.lora = self.training.lora or Lora()
        if self.training.lora and "learning_rate" not in self.training.model_fields_set:
            self.training.learning_rate = 1e-5
        return self

    @field_validator("environments")
    @classmethod
    def _distinct_names(cls, environments: list[Environment]) -> list[Environment]:
        names = [environment.name for environment in environments]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"more than one environment is named {repeated[0]!r}")
        return environments

    @field_validator("files")
    @classmethod
    def _small_relative_files(cls, files: dict[str, str]) -> dict[str, str]:
        paths = [PurePosixPath(name) for name in files]
        for name, path in zip(files, paths, strict=True):
            if path.is_absolute() or ".." in path.parts or not path.name or "\0" in name:
                raise ValueError(f"{name!r} must be a relative path without '..'")
            if paths.count(path) > 1 or any(parent in paths for parent in path.parents):
                raise ValueError(f"{name!r} clashes with the path of another file")
        size = sum(len(text.encode()) for text in files.values())
        if size > MAX_FILES_BYTES:
            raise ValueError(f"{size:,} bytes is over the limit of {MAX_FILES_BYTES:,}; keep them on a disk")
        return files

    @model_validator(mode="after")
    def _room_for_a_prompt(self) -> Self:
        limit, completion = self.inference.max_model_len, self.sampling.max_tokens
        if limit is not None and limit <= completion:
            raise ValueError(
                f"spec.inference.maxModelLen: {limit} leaves no room for a prompt "
                f"beside spec.sampling.maxTokens of {completion}"
            )
        return self


class Metadata(Section):
    model_config = ConfigDict(extra="allow")  # labels, annotations, and what the API server adds

    name: str = Field(pattern=r"^[a-z]([a-z0-9-]*[a-z0-9])?$", max_length=MAX_NAME_LENGTH)
    namespace: str | None = None


class GRPORun(Section):
    api_version: Literal["grpo.dev/v1alpha1"]
    kind: Literal["GRPORun"]
    metadata: Metadata
    spec: RunSpec
