"""Defines the `GRPORun` resource."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Final, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from grpo.spec.algorithm import Algorithm, Critic, Teacher
from grpo.spec.base import Section
from grpo.spec.cluster import ClusterFields
from grpo.spec.contradictions import contradictions
from grpo.spec.environment import Environment, FilePath, Requirement
from grpo.spec.mix import Mix
from grpo.spec.sync_modes import AUTO, SYNC_MODES
from grpo.spec.tracking import Tracking
from grpo.spec.training import Evaluation, Images, Lora, Training
from grpo.spec.vllm_flags import check_extra_args

API_VERSION: Final = "grpo.dev/v1alpha1"
KIND: Final = "GRPORun"

POLICY = "spec.model.name"
"""The field that names the model to train. Its commit is stored under this key."""

MAX_FILES, MAX_FILES_BYTES = 256, 700 * 1024
"""`files` may hold this many files and bytes in all, so that the spec fits in a ConfigMap."""

MAX_NAME_LENGTH = 40
"""This length leaves room in a 63-character DNS label for the suffix of every child object."""

EXPERIMENT_FIELDS = (
    "model",
    "environments",
    "files",
    "include",
    "seed",
    "sampling",
    "images",
    "algorithm",
    "checkSync",
    "evaluateOnly",
    "training.promptsPerStep",
    "training.skipSolvedAfter",
    "training.stragglers",
    "training.learningRate",
    "training.warmupSteps",
    "training.schedule",
    "training.optimizer",
    "training.lora",
    "training.startFrom",
    "training.weightDecay",
    "training.maxGradNorm",
    "evaluation.samples",
    "evaluation.temperature",
    "evaluation.maxTokens",
)
"""These fields define the experiment. Once a run has started, a change to one must be accepted."""

PERMANENT_FIELDS = (
    "model.name",
    "model.revision",
    "checkSync",
    "evaluateOnly",
    "training.lora",
    "training.startFrom",
)
"""A checkpoint has no meaning under other values of these, so no change to them can be accepted."""

if TYPE_CHECKING:  # A type checker cannot read a Literal that is computed.
    SyncModeName = str
else:
    SyncModeName = Literal[(AUTO, *SYNC_MODES)]


class Model(Section):
    name: str = Field(min_length=1, max_length=1024)
    """A name on the Hugging Face hub, or a folder."""
    revision: str | None = Field(None, min_length=1, max_length=256)
    """A branch, tag or commit on the hub. A run stays on the commit that it started with."""
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    """The dtype that the trainer and the samplers compute in. `auto` is `bfloat16` on a GPU and `float32` without
    one."""


class Sampling(Section):
    group_size: int = Field(8, ge=1, le=256)
    """The number of completions that are sampled for each prompt. It can be 1 only if no advantage compares them."""
    max_tokens: int = Field(512, ge=1, le=131072)
    """The longest completion, in tokens. With several turns, the limit covers all of them and the replies between."""
    temperature: float = Field(1.0, ge=0.01, le=10)
    """The sampler and the trainer both apply this temperature. Top-p and top-k are off, because they would bias the
    probability ratio."""


class Inference(Section):
    engine: Literal["auto", "vllm", "transformers"] = "auto"
    """`auto` is `vllm` on a GPU and `transformers` without one."""
    replicas: int = Field(1, ge=1, le=64)
    """The number of inference servers."""
    gpus: int = Field(0, ge=0, le=16)
    """A replica's tensor-parallel size. With 0, the replica shares the trainer's device."""
    data_parallel: int = Field(1, ge=1, le=16)
    """The number of copies of the model within a replica. Each copy takes `gpus` GPUs."""
    max_model_len: int | None = Field(None, ge=2)
    """The most tokens of prompt and completion together. If unset, it is the longest prompt plus `maxTokens`."""
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    """vLLM's share of the GPU's memory. If unset, it follows from the batch and the layout."""
    scheduler: Literal["bundling", "stock"] = "bundling"
    """`bundling` extends vLLM's scheduler to do less work for each token, and falls back to vLLM's own with a warning
    if it does not fit the installed vLLM. `stock` always takes vLLM's own."""
    extra_args: list[str] = Field([], max_length=128)
    """More arguments for `vllm serve`, one in each item. Flags that the run sets itself are refused. The
    transformers engine ignores these arguments."""

    _not_ours = field_validator("extra_args")(check_extra_args)


class Env(Section):
    replicas: int = Field(1, ge=1, le=64)
    """The number of env workers. Each serves every environment."""
    reward_timeout_seconds: float = Field(300.0, gt=0)
    """The seconds that a reward may take for one group, or that a tool or an agent may take for one call. A program
    may take this long between the model's answer and its next call, or its end."""
    reward_retries: int = Field(2, ge=0, le=10)
    """The number of times that a reward is tried again after it raised, hung, crashed or returned an invalid value."""
    on_fault: Literal["fail", "drop"] = "fail"
    """After the last retry, `fail` ends the run, and `drop` replaces the group with one from another row."""
    processes: int | None = Field(None, ge=1, le=1024)
    """The most processes in which a worker runs rewards and tools. If unset, there is one for each of its cores."""
    packages: list[Requirement] = Field([], max_length=64)
    """The packages that your code needs beyond the image, as pip requirements. They are installed once, and kept."""


class Sandbox(Section):
    replicas: int = Field(2, ge=1, le=256)
    """The number of sandbox pods on a cluster. Each runs one program at a time."""
    isolation: Literal["required", "none"] = "required"
    """With `none`, code that the model wrote runs in the env worker, with its files and its network."""


class Scorer(Section):
    gpus: int = Field(0, ge=0, le=16)
    """With 1, the frozen models get a GPU of their own. With more, vLLM spreads each teacher over them. With 0, they
    share the trainer's device, and a trainer of several ranks shards the KL term's reference over them."""


class WeightSync(Section):
    mode: SyncModeName = AUTO
    """`auto` is `shared` when inference shares the trainer's GPU, and otherwise `nccl` (gloo on CPUs).
    `lora` implies `training.lora`."""
    sleep: bool = False
    """In `shared` mode, this makes vLLM free its memory while the trainer works. It implies `maxStaleness: 0`."""
    pause: bool = False
    """If true, sampling waits while the trainer works. On a GPU that they share, the batches that `maxStaleness`
    allows are then sampled together, which takes fewer decoding steps."""
    restart: bool = False
    """In `checkpoint` mode, this restarts the server from each version's files, instead of reloading them."""
    keep_caches: bool = False
    """If true, unfinished samples go on with the caches that older weights computed, instead of computing them again
    after each sync. A new request never uses those. It affects only vLLM."""


class CheckSync(Section):
    rounds: int = Field(20, ge=1, le=1000)
    """The number of times that a layer is changed, synced, and checked through the replicas' logprobs."""


class EvaluateOnly(Section):
    rows: Literal["evalDataset", "dataset"] = "evalDataset"
    """The rows to evaluate: the held-out ones, or the ones that the run would train on."""


class Checkpoint(Section):
    every_steps: int = Field(50, ge=1)
    """The number of steps between checkpoints. A run is also saved at its last step and when a signal stops it."""
    every_minutes: float = Field(15.0, gt=0)
    """A step that ends this long after the last checkpoint is saved too."""
    keep: int = Field(2, ge=1)
    """This many of the newest checkpoints stay on disk."""


class Watchdog(Section):
    silence_seconds: float = Field(20.0, ge=1)
    """A role that is not heard from for this long loses its leases, its traffic and its place in a sync."""
    frozen_seconds: int = Field(300, ge=10, le=86400)
    """A role that shows no sign of life for this long is killed and restarted."""
    stall_seconds: float = Field(1800.0, ge=1)
    """When nothing has progressed for this long, the role that the others wait for is restarted."""
    logprob_gap: float = Field(0.1, gt=0)
    """`SamplerDrift` is raised if, on equal weights, the mean logprob gap between a sampler and the trainer exceeds
    this."""


class RunSpec(ClusterFields):
    model: Model
    """The model to train."""
    environments: list[Environment] = Field(min_length=1, max_length=32)
    """The tasks to train on. A batch takes prompts from each in proportion to its weight."""
    files: dict[str, str] = Field({}, max_length=MAX_FILES)
    """Small text files that travel with the run, by relative path. They may hold 700 KiB in all. Each wins over a file
    of the same path on disk."""
    include: list[FilePath] = Field([], max_length=256)
    """Other files, folders and globs that your code reads, of any kind. They are pinned like the code, and
    `grpo submit` takes them along."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed decides the order of the rows and every sample's random numbers."""
    sampling: Sampling = Sampling()
    """These settings control how completions are sampled."""
    images: Images | None = None
    """These settings control how the model sees images. Images in a dataset imply the defaults. Set it, if only to
    `{}`, where only tools, agents or programs bring images."""
    algorithm: Algorithm = Algorithm()
    """These settings define the loss and the advantages."""
    training: Training = Training()
    """These settings control the trainer and its optimizer."""
    inference: Inference = Inference()
    """These settings control the inference servers that sample completions."""
    env: Env = Env()
    """These settings control the workers that sample and score groups."""
    sandbox: Sandbox | None = None
    """The sandbox for code that the model wrote. The `code` reward implies it. Set it, if only to `{}`, where your
    own code uses `grpo.sandbox`."""
    scorer: Scorer = Scorer()
    """The scorer serves reward models, teachers and the KL term's reference. It starts only if the run has any."""
    weight_sync: WeightSync = WeightSync()
    """These settings control how new weights reach the samplers."""
    checkpoint: Checkpoint = Checkpoint()
    """These settings control when the run is saved."""
    evaluation: Evaluation = Evaluation()
    """These settings control when and how the held-out rows are evaluated."""
    watchdog: Watchdog = Watchdog()
    """These settings control when a role counts as gone, stuck or wrong."""
    tracking: Tracking = Tracking()
    """These settings choose the experiment trackers and the format of the logs."""
    check_sync: CheckSync | None = None
    """If this is set, the run tests the weight sync instead of training, as `grpo check-sync` does. `{}` takes the
    defaults."""
    evaluate_only: EvaluateOnly | None = None
    """If this is set, the run evaluates the weights that it would start from, as `grpo eval` does, and has no
    trainer. `{}` takes the defaults."""

    @property
    def adapters_kept(self) -> int:
        """The number of adapters that a replica holds in `lora` mode, which is twice as many as requests may name."""
        return 2 * (self.training.max_staleness + 1)

    @property
    def mix(self) -> Mix:
        weights = [(each.name, each.weight) for each in self.environments]
        return Mix(prompts_per_step=self.training.prompts_per_step, weights=weights)

    @property
    def dataset_sources(self) -> dict[str, str]:
        """Each dataset's path and revision, by the key under which its commit and its hash are stored."""
        return {
            f"spec.environments[{index}].{name}.path": f"{dataset.path}@{dataset.revision}"
            for index, each in enumerate(self.environments)
            for name, dataset in (("dataset", each.dataset), ("evalDataset", each.eval_dataset))
            if dataset
        }

    @property
    def longest_completion(self) -> int:
        return max(self.sampling.max_tokens, self.evaluation.max_tokens or 0)

    @property
    def single_turns(self) -> bool:
        """Whether every sample is one answer to a dataset's prompt, which its whole group shares."""
        return not any(each.tools or each.makes_prompts for each in self.environments)

    @property
    def sandbox_in_use(self) -> Sandbox | None:
        runs_code = any(
            reward.builtin == "code" for each in self.environments for reward in each.rewards or ()
        )
        return self.sandbox or (Sandbox() if runs_code else None)

    @property
    def reward_models(self) -> list[str]:
        rewards = (reward for environment in self.environments for reward in environment.rewards or ())
        return list(dict.fromkeys(reward.model for reward in rewards if reward.model))

    @property
    def trains(self) -> bool:
        return not (self.evaluate_only or self.check_sync)

    @property
    def teachers(self) -> dict[str, Teacher]:
        """The teachers that some environment learns from, by the path of the field that names each."""
        return {
            f"spec.environments[{index}].teacher" if each.teacher else "spec.algorithm.teacher": own
            for index, each in enumerate(self.environments)
            if (own := each.teacher or self.algorithm.teacher)
        }

    def teacher_of(self, environment: str) -> Teacher | None:
        own = (each.teacher for each in self.environments if each.name == environment)
        return next(own, None) or self.algorithm.teacher

    @property
    def critic(self) -> Critic | None:
        """The critic's settings, if the run trains one."""
        return (
            self.algorithm.critic or Critic()
            if self.algorithm.advantage == "critic" and self.trains
            else None
        )

    @model_validator(mode="after")
    def _algorithm_fits(self) -> Self:
        sampling = self.sampling
        others = (sampling.group_size, sampling.temperature, self.scorer.gpus, self.evaluation.keep_best)
        if fault := next(contradictions(self.algorithm, self.environments, *others), None):
            raise ValueError(fault)
        return self

    @model_validator(mode="after")
    def _a_group_for_each_update(self) -> Self:
        if self.algorithm.mini_batches > self.training.prompts_per_step:
            raise ValueError("spec.algorithm.miniBatches: must be at most spec.training.promptsPerStep")
        return self

    @model_validator(mode="after")
    def _lora_defaults(self) -> Self:
        if (mode := SYNC_MODES.get(self.weight_sync.mode)) and mode.sends_adapter:
            self.training.lora = self.training.lora or Lora()
        if self.training.lora and "learning_rate" not in self.training.model_fields_set:
            self.training.learning_rate = 1e-5
        return self

    @model_validator(mode="after")
    def _no_adapter_on_the_tower(self) -> Self:
        if self.images and self.images.train_tower and self.training.lora:
            raise ValueError("spec.images.trainTower: must be false with spec.training.lora")
        return self

    @model_validator(mode="after")
    def _caches_can_be_kept(self) -> Self:
        # vLLM also caches what the tower made of an image, and gives that to any request.
        if self.weight_sync.keep_caches and self.images and self.images.train_tower:
            raise ValueError("spec.weightSync.keepCaches: must be false with spec.images.trainTower")
        return self

    @model_validator(mode="after")
    def _no_sampling_while_asleep(self) -> Self:
        if self.weight_sync.sleep:
            if self.training.max_staleness and "max_staleness" in self.training.model_fields_set:
                raise ValueError("spec.training.maxStaleness: must be 0 with spec.weightSync.sleep")
            self.training.max_staleness = 0
        return self

    @model_validator(mode="after")
    def _stragglers_can_run_on(self) -> Self:
        replaces = self.training.stragglers == "replace"
        if self.training.spare_prompts is not None and not replaces:
            raise ValueError("spec.training.sparePrompts: needs spec.training.stragglers: replace")
        if replaces and self.weight_sync.sleep:
            raise ValueError("spec.training.stragglers: must be wait with spec.weightSync.sleep")
        return self

    @model_validator(mode="after")
    def _something_to_save(self) -> Self:
        if not (self.output.merged_model or self.training.lora):
            raise ValueError("spec.output.mergedModel: can be false only with spec.training.lora")
        return self

    @model_validator(mode="after")
    def _evaluation_defaults(self) -> Self:
        if not self.evaluate_only:
            return self
        if self.check_sync:
            raise ValueError("spec.evaluateOnly: cannot be set together with spec.checkSync")
        # Weights are sent once at most, and this mode needs no GPU at the sending end.
        self.weight_sync, own = WeightSync(mode="checkpoint"), self.evaluation
        if self.evaluate_only.rows == "dataset" and "samples" not in own.model_fields_set:
            own.samples = 1 if own.temperature == 0 else self.sampling.group_size
        own.pass_at = own.pass_at or sorted({min(2**n, own.samples) for n in range(9)})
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
    # Extra fields are allowed for labels, annotations, and whatever the API server adds.
    model_config = ConfigDict(extra="allow")

    name: str = Field(pattern=r"^[a-z]([a-z0-9-]*[a-z0-9])?$", max_length=MAX_NAME_LENGTH)
    namespace: str | None = None


class GRPORun(Section):
    api_version: Literal["grpo.dev/v1alpha1"]
    kind: Literal["GRPORun"]
    metadata: Metadata
    spec: RunSpec
