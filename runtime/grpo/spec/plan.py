"""Turns a spec into the pods that run it, and defines how a launcher and the roles that it starts communicate.

A pod runs `grpo role NAME...` with its roles. It learns everything else from the variables in `Variable`,
and tells how it ended by `Exit` and by one line in its error file.
"""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Literal

from grpo.spec import RunSpec, SpecError
from grpo.spec.sync_modes import RESTART_NEEDS, SLEEP_NEEDS, SYNC_MODES, SyncMode, resolve

Engine = Literal["vllm", "transformers"]


class Role(StrEnum):
    ROLLOUT = "rollout"
    ENV = "env"
    INFERENCE = "inference"
    TRAINER = "trainer"
    SCORER = "scorer"
    EVALUATOR = "evaluator"
    SANDBOX = "sandbox"

    @property
    def section(self) -> str:
        """The section of `spec.pods` that applies to the role. The evaluator takes the trainer's place."""
        return Role.TRAINER if self is Role.EVALUATOR else self


LEADING_ROLES = (Role.TRAINER, Role.EVALUATOR)
"""A run has one of these. It writes the outputs, and the run is complete when it ends."""

PORTS = {
    Role.ROLLOUT: 8000,
    Role.INFERENCE: 8001,
    Role.ENV: 8002,
    Role.TRAINER: 8003,
    Role.SCORER: 8004,
    Role.EVALUATOR: 8005,
    Role.SANDBOX: 8006,
}
"""Each role serves on this port on a cluster. Only `/health` and `/metrics` there need no token, but for the
sandbox, which has none."""

UNISOLATED = "none"

GRACE_SECONDS = 120
"""A trainer has this long to write a checkpoint after SIGTERM."""


class Variable(StrEnum):
    SPEC = "GRPO_SPEC"
    """The file that holds the `GRPORun`. A role reads it once, when it starts."""
    BASE = "GRPO_BASE"
    """The folder that the spec's relative paths start from. If unset, it is the one that holds `SPEC`."""
    REVISIONS = "GRPO_REVISIONS"
    """The hub commits that the run started with, as JSON by field, if the launcher knows them."""
    RANK = "GRPO_RANK"
    """A trainer's rank, or for a whole pod the rank of its first trainer. If unset, it is 0."""
    CORES = "GRPO_CORES"
    """The number of cores that the pod may use. It is set only if that is fewer than the pod sees."""
    CROWDED = "GRPO_CROWDED"
    """This is set if other pods use the same GPU as this one."""
    ROLLOUT_URL = "GRPO_ROLLOUT_URL"
    """The rollout API's address. It is the only one that a role is given, since the others announce theirs there."""
    TOKEN = "GRPO_TOKEN"
    """The run's bearer token."""
    HOST = "GRPO_HOST"
    """The pod's IP address. If it is unset, roles listen on free loopback ports instead of `PORTS`."""
    STATE = "GRPO_STATE"
    """A writable folder of the pod's own. The rollout API keeps its ledger there."""
    OUTPUT = "GRPO_OUTPUT"
    """The trainer's folder for the run's outputs."""
    ERROR_FILE = "GRPO_ERROR_FILE"
    """The file to which a failing role writes the reason."""
    PULSE = "GRPO_PULSE"
    """A file that the role touches every second, for a supervisor to see that it is not frozen."""
    SANDBOX = "GRPO_SANDBOX"
    """The addresses of the sandbox pods, or `UNISOLATED`. If it is unset, code runs under bubblewrap."""
    SOCKET = "GRPO_SOCKET"
    """A listening socket for the rollout API to serve on, as an inherited file descriptor."""


class Exit(IntEnum):
    DONE = 0
    """Only a leading role ends by itself, and then the run is complete."""
    CRASHED = 1
    """The role crashed, and a restart may help. Any code that is not listed here means the same."""
    FATAL = 3
    """A restart cannot help, for example because the input is bad or a reward fails."""
    REGROUP = 4
    """This rank exits because another rank of the trainer has ended, and that rank's exit code is the one that
    counts."""
    STOPPED = 143
    """The role was ended by SIGTERM. A trainer has written a checkpoint first."""


@dataclass(frozen=True)
class Pod:
    name: str
    """The name is unique within the run, such as `rollout`, `env-0`, `inference-0`, `scorer` or `trainer-1`."""
    roles: tuple[Role, ...]
    """Each entry is one process, so `trainer` is listed once for each of its ranks."""
    gpus: int = 0
    storage: Literal["ledger", "outputs"] | None = None
    """The volume that must outlive the pod."""
    first_rank: int = 0

    @property
    def ports(self) -> dict[Role, int]:
        return {role: PORTS[role] for role in self.roles}


@dataclass(frozen=True)
class Plan:
    pods: tuple[Pod, ...]
    sandboxes: tuple[Pod, ...]
    """These pods exist only on a cluster."""
    engine: Engine
    sync_mode: str
    """The name of the sync mode, for messages and labels. Its properties are in `sync`."""
    dtype: Literal["bfloat16", "float32"]
    trainer_gpus: int
    """The number of the trainer's GPUs on each node."""
    trainer_ranks: int
    shard_ranks: int
    """The number of ranks that one copy of the model is sharded over: all, or one node's with hybrid sharding."""
    shares_gpu: bool
    """Whether inference runs on the trainer's GPU, in the trainer's pod."""
    reference: Literal["scorer", "trainer"] | None
    """The role that computes the KL term's reference logprobs. With LoRA the trainer switches its adapter off, and
    otherwise it holds a frozen copy in `dtype`, which is sharded like the model."""
    shares_weights: bool
    """Whether the trainer computes with the same tensors that the replica serves, instead of its own copy."""

    @property
    def shares_frozen_weights(self) -> bool:
        """Whether the trainer's adapter sits on the replica's copy of the model, which no sync changes."""
        return self.shares_gpu and self.sync.sends_adapter

    @property
    def sync(self) -> SyncMode:
        return SYNC_MODES[self.sync_mode]

    @property
    def dtype_bytes(self) -> int:
        """The size in bytes of one number in `dtype`."""
        return 2 if self.dtype == "bfloat16" else 4


def plan(spec: RunSpec) -> Plan:
    """Work out the run's pods and settings, or raise `SpecError` for a layout that cannot work."""
    inference = spec.inference
    trainer_gpus = 1 if spec.training.gpus is None else spec.training.gpus
    shares_gpu = inference.gpus == 0 and trainer_gpus > 0
    on_gpu = shares_gpu or inference.gpus > 0
    engine = inference.engine if inference.engine != "auto" else "vllm" if on_gpu else "transformers"
    mode = resolve(spec.weight_sync.mode, shares_gpu)

    faults = {
        "spec.inference.gpus: must be at least 1 beside a trainer on several GPUs": (
            shares_gpu and trainer_gpus * spec.training.nodes > 1
        ),
        "spec.inference.gpus: must be 0 beside a trainer on the CPU": inference.gpus > 0
        and trainer_gpus == 0,
        "spec.scorer.gpus: must be 0 beside a trainer on the CPU": spec.scorer.gpus > 0 and trainer_gpus == 0,
        "spec.inference.replicas: only one replica can share the trainer's GPU; set inference.gpus": (
            shares_gpu and inference.replicas > 1
        ),
        "spec.inference.dataParallel: needs inference.gpus of at least 1": (
            inference.gpus == 0 and inference.data_parallel > 1
        ),
        "spec.inference.engine: vllm needs a GPU, and this run has none": engine == "vllm" and not on_gpu,
        "spec.inference.engine: a transformers replica uses one GPU at most": (
            engine == "transformers" and inference.gpus * inference.data_parallel > 1
        ),
    }
    if needed := mode.placement:
        faults[f"spec.weightSync.mode: {needed.message}"] = needed.shares_gpu != shares_gpu
    can_sleep = engine == "vllm" and mode.allows_sleep
    faults[f"spec.weightSync.sleep: {SLEEP_NEEDS}"] = spec.weight_sync.sleep and not can_sleep
    faults[f"spec.weightSync.restart: {RESTART_NEEDS}"] = spec.weight_sync.restart and not mode.allows_restart
    if any(faults.values()):
        raise SpecError("\n".join(message for message, found in faults.items() if found))

    pods = [Pod("rollout", (Role.ROLLOUT,), storage="ledger")]
    pods += [Pod(f"env-{index}", (Role.ENV,)) for index in range(spec.env.replicas)]
    if not shares_gpu:
        gpus = inference.gpus * inference.data_parallel
        pods += [Pod(f"inference-{index}", (Role.INFERENCE,), gpus) for index in range(inference.replicas)]
    colocated = [Role.INFERENCE] if shares_gpu else []
    ranks = (Role.TRAINER,) * max(trainer_gpus, 1)
    world = len(ranks) * spec.training.nodes
    reference = _reference(spec, world)
    if reference == "scorer" or spec.reward_models or (spec.teachers and spec.trains):
        if trainer_gpus and not spec.scorer.gpus:
            colocated.insert(0, Role.SCORER)
        else:
            pods.append(Pod("scorer", (Role.SCORER,), spec.scorer.gpus))
    if spec.evaluate_only:
        pods.append(Pod("evaluator", (Role.EVALUATOR, *colocated), 1 if colocated else 0, "outputs"))
    else:
        pods.append(Pod("trainer", (*ranks, *colocated), trainer_gpus, "outputs"))
        pods += [
            Pod(f"trainer-{node}", ranks, trainer_gpus, "outputs", node * len(ranks))
            for node in range(1, spec.training.nodes)
        ]
    dtype = spec.model.dtype if spec.model.dtype != "auto" else "bfloat16" if trainer_gpus else "float32"
    shares_weights = mode.maps_gpu_memory and dtype == "bfloat16" and _computes_with_served_weights(spec)
    sandbox = spec.sandbox_in_use
    sandboxes = sandbox.replicas if sandbox and sandbox.isolation == "required" else 0
    return Plan(
        pods=tuple(pods),
        sandboxes=tuple(Pod(f"sandbox-{index}", (Role.SANDBOX,)) for index in range(sandboxes)),
        engine=engine,
        sync_mode=mode.name,
        dtype=dtype,
        trainer_gpus=trainer_gpus,
        trainer_ranks=world,
        shard_ranks=len(ranks) if spec.training.sharding == "hybrid" else world,
        shares_gpu=shares_gpu,
        reference=reference,
        shares_weights=shares_weights,
    )


def _computes_with_served_weights(spec: RunSpec) -> bool:
    """Tell whether the trainer needs no weights other than those that the replica serves.

    A second update in a step needs weights that no replica has, an adapter needs the unmerged weights, and a
    sleeping replica gives its weights up.
    """
    updates = spec.algorithm.epochs * spec.algorithm.mini_batches
    return updates == 1 and not spec.training.lora and not spec.weight_sync.sleep


def _reference(spec: RunSpec, trainer_ranks: int) -> Literal["scorer", "trainer"] | None:
    if not spec.algorithm.kl_coef or spec.evaluate_only:
        return None
    return "trainer" if (spec.training.lora or trainer_ranks > 1) and not spec.scorer.gpus else "scorer"
