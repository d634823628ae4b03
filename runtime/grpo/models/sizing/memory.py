"""Estimates the GPU memory that a run needs, and finds settings with which it fits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from grpo.models.sizing.companions import NONE, Companions
from grpo.models.sizing.shape import Shape
from grpo.spec import RunSpec, SpecError
from grpo.spec.plan import Plan, Role, plan
from grpo.spec.training import Training

GIB = 2**30

MAX_SEQUENCES = 1024
SHARED_CACHE_FRACTION = 0.2
"""The largest share of a GPU's memory that the key-value cache may take beside a trainer."""
BLOCK_TOKENS = 64
"""The cache comes in blocks of this size, and vLLM keeps one of them empty."""

CONTEXT_BYTES = GIB
VLLM_BYTES = 3 * GIB
"""The memory that vLLM needs for its activations and CUDA graphs."""
TRANSFER_BYTES = 5 * GIB
"""vLLM leaves this much of a GPU of its own free, for the buffers of a sync and its proof."""
SENDING_BYTES = GIB
"""The first rank packs tensors into buffers of this size to send them, beside the tensor that it has gathered."""
NCCL_BYTES = GIB
"""The buffers through which a rank exchanges shards with the others."""
LOGITS_BYTES, CPU_LOGITS_BYTES = 2 * GIB, GIB // 2
SCORING_BYTES = 6 * GIB
"""A teacher's vLLM leaves this much of each GPU free, for the logits of the samples that it scores."""
SLACK = 1.1
"""PyTorch holds this many times the activations' size, since micro-batches differ in shape."""


def sequences_in_flight(spec: RunSpec) -> int:
    return _sequences(spec, batches=1 + spec.training.max_staleness)


def _sequences(spec: RunSpec, batches: float) -> int:
    samples = int(spec.training.prompts_per_step * spec.sampling.group_size * batches)
    return max(min(samples, MAX_SEQUENCES), spec.sampling.group_size, spec.evaluation.samples, 64)


def cache_bytes(
    shape: Shape, spec: RunSpec, max_model_len: int, gpu_bytes: float, longest_prompt: int = 0
) -> int:
    """Return the size of the key-value cache on a GPU that vLLM shares.

    It holds all samples in flight if that takes little memory, and always at least one sequence of full length.
    """
    dtype_bytes = plan(spec).dtype_bytes
    per_token, page = shape.cache_bytes_per_token(dtype_bytes), page_bytes(shape, dtype_bytes)
    tokens: float = max_model_len
    if spec.single_turns:
        prompt = max(max_model_len - spec.longest_completion, 0)
        tokens += min(longest_prompt or prompt, prompt) / spec.sampling.group_size - prompt
    # Older batches count as half, since they are partly done. If the cache runs out, vLLM makes some samples wait.
    sequences = _sequences(spec, batches=1 + spec.training.max_staleness / 2)
    wanted = sequences * ((tokens + BLOCK_TOKENS) * per_token + shape.layers * page)
    # One sequence may hold two states at once, and vLLM starts a hybrid only with a block for each sequence in flight.
    one = (max_model_len + 2 * BLOCK_TOKENS) * per_token + 3 * shape.layers * page
    blocks = (sequences_in_flight(spec) + 1) * shape.layers_with_keys * page
    return int(max(one, blocks, min(wanted, SHARED_CACHE_FRACTION * gpu_bytes)))


def page_bytes(shape: Shape, dtype_bytes: int) -> int:
    """Return what a sequence of a hybrid takes in each layer, whatever its length. For any other model it is 0.

    vLLM pads a layer's state to whole blocks of keys and values, and makes the attention layers' blocks as large.
    """
    block = BLOCK_TOKENS * 2 * dtype_bytes * shape.keys
    return -(-shape.recurrent_bytes // block) * block


def state_bytes(shape: Shape, training: Training) -> int:
    """Return the size of the fp32 master weights and Adam's two moments, which is also that of a checkpoint."""
    return _trained(shape, training) * (4 + (2 if training.optimizer == "adamw_8bit" else 8))


def _trained(shape: Shape, training: Training) -> int:
    lora = training.lora
    return shape.adapter_parameters(lora.rank, lora.experts) if lora else shape.parameters - shape.frozen


def trainer_parts(
    shape: Shape, spec: RunSpec, max_model_len: int, companions: Companions = NONE
) -> dict[str, float]:
    """Return the bytes that a rank's tensors take on its device at the peak of a step, by what they are for."""
    layout = plan(spec)
    parts = _model_parts(shape, spec.training, layout, max_model_len)
    for critic in companions.trained(shape, spec)[1:]:
        alone = replace(layout, reference=None, shares_weights=False, shares_gpu=False)
        # The two models take turns, so what either needs only during a pass is counted once.
        for name, size in _model_parts(critic, spec.training, alone, max_model_len).items():
            parts[name] = max(parts[name], size) if name in _DURING_A_PASS else parts.get(name, 0) + size
    return parts


_DURING_A_PASS = ("activations", "gathered weights", "whole gradients")


def _model_parts(shape: Shape, training: Training, layout: Plan, max_model_len: int) -> dict[str, float]:
    shards, dtype_bytes, on_gpu = layout.shard_ranks, layout.dtype_bytes, layout.trainer_gpus > 0
    trained, tokens = _trained(shape, training), max(training.tokens_at_once(on_gpu), max_model_len)
    kept = tokens * shape.activations_per_token(training.gradient_checkpointing) * dtype_bytes
    parts = {
        "state": state_bytes(shape, training) / shards,
        "gradients": 4 * trained / shards,
        "activations": SLACK * (kept + (LOGITS_BYTES if on_gpu else CPU_LOGITS_BYTES)),
    }
    if training.optimizer == "adamw_8bit" and not training.lora:
        # While a checkpoint is read, the moments of one tensor at a time may pass through fp32.
        parts["state"] += 4 * shape.largest_tensor / shards
    if (training.lora or layout.reference == "trainer") and not layout.shares_frozen_weights:
        parts["frozen weights"] = shape.parameters * dtype_bytes / shards
    if shape.frozen and not training.lora:
        parts["vision tower"] = shape.frozen * (dtype_bytes + (4 / shards if shards > 1 else 0))
    if layout.trainer_ranks > 1:
        return parts | _unsharded(shape, layout, bool(training.lora), parts["activations"])
    if not layout.shares_weights and layout.dtype != "float32":
        parts["cast weights"] = trained * dtype_bytes
    return parts


def _unsharded(shape: Shape, layout: Plan, lora: bool, activations: float) -> dict[str, float]:
    """Return the bytes of the whole tensors that FSDP makes, which more ranks do not shrink."""
    dtype_bytes, layer, embeddings = layout.dtype_bytes, shape.layer_parameters, shape.embeddings
    # The embeddings and a layer are whole at a time. They arrive in a buffer, and are then copied out of it.
    whole = (embeddings + layer) * dtype_bytes
    if lora:
        return {"gathered weights": 2 * whole}
    # The head's gradient waits through the backward pass, while each layer's is reduced from a copy in fp32.
    during = (shape.vocabulary * shape.hidden + layer) * dtype_bytes + 4 * layer
    # The embeddings' gradients are reduced last, in the room that the activations and the weights have left.
    last = (dtype_bytes + 4) * embeddings - whole - activations
    buffers = 2 if layout.reference == "trainer" else 1
    return {"gathered weights": (buffers + 1) * whole, "whole gradients": max(during, last)}


@dataclass(frozen=True)
class Estimator:
    shape: Shape
    max_model_len: int
    gpu_bytes: float
    companions: Companions = NONE
    longest_prompt: int = 0

    def by_pod(self, spec: RunSpec) -> dict[str, dict[Role, float]]:
        """Return the bytes that each role takes on one of its pod's GPUs, at the moment when their sum is largest."""
        layout = plan(spec)
        parts = trainer_parts(self.shape, spec, self.max_model_len, self.companions)
        working = parts.pop("gradients") + parts.pop("activations")
        held = sum(parts.values()) + (NCCL_BYTES if layout.trainer_ranks > 1 else 0)
        needs = {
            Role.TRAINER: held + working,
            Role.INFERENCE: self._inference(spec, layout),
            Role.SCORER: self._scorer(spec, layout.dtype_bytes),
        }
        if spec.weight_sync.sleep:
            sampling = needs | {Role.TRAINER: held}
            needs = max(sampling, needs | {Role.INFERENCE: VLLM_BYTES}, key=lambda each: sum(each.values()))
        pods = {
            pod.name: {role: CONTEXT_BYTES + needs[role] for role in pod.roles if role in needs}
            for pod in layout.pods
            if pod.gpus
        }
        if layout.trainer_gpus and layout.sync.vllm_transfer_backend:
            pods["trainer"][Role.TRAINER] += SENDING_BYTES + self.shape.largest_tensor * layout.dtype_bytes
        return pods

    def fits(self, spec: RunSpec) -> bool:
        return all(sum(roles.values()) <= self.gpu_bytes for roles in self.by_pod(spec).values())

    def remedies(self, spec: RunSpec) -> list[dict[str, Any]]:
        """Find up to three sets of changes that make the run fit: on the same GPUs, with LoRA, and on more GPUs."""
        savings: dict[str, Any] = {"training.gradientCheckpointing": True, "training.microBatchTokens": 2048}
        candidates: list[dict[str, Any]] = [
            savings | {"training.optimizer": "adamw_8bit"},
            savings
            | {"training.optimizer": "adamw_8bit", "weightSync.sleep": True, "training.maxStaleness": 0},
            {"training.lora": {}, "weightSync.mode": "lora"} | savings,
        ]
        found = [
            next(filter(None, (self._fewest_changes(spec, candidate) for candidate in options)), None)
            for options in (candidates[:2], candidates[2:], _on_more_gpus(savings, spec.training.nodes))
        ]
        return [each for index, each in enumerate(found) if each and each not in found[:index]]

    def _fewest_changes(self, spec: RunSpec, changes: dict[str, Any]) -> dict[str, Any] | None:
        def suffices(some: dict[str, Any]) -> bool:
            document = spec.model_dump()
            for path, value in some.items():
                section, name = path.split(".")
                document[section][name] = value
            try:
                return self.fits(RunSpec.model_validate(document))
            except (SpecError, ValueError):
                return False

        if not suffices(changes):
            return None
        for path in reversed(changes):
            if suffices(fewer := {other: value for other, value in changes.items() if other != path}):
                changes = fewer
        return changes

    def _inference(self, spec: RunSpec, layout: Plan) -> float:
        """Return the bytes that vLLM needs. On a GPU of its own it takes all there is, so this is its minimum."""
        inference = spec.inference
        room = 0 if inference.gpus or inference.gpu_memory_utilization else self.gpu_bytes
        cache = cache_bytes(self.shape, spec, self.max_model_len, room, self.longest_prompt)
        least = (self.shape.parameters * layout.dtype_bytes + cache) / max(inference.gpus, 1) + VLLM_BYTES
        free = TRANSFER_BYTES if layout.engine == "vllm" and layout.sync.vllm_transfer_backend else 0
        return free + max(least, (inference.gpu_memory_utilization or 0) * self.gpu_bytes - CONTEXT_BYTES)

    def _scorer(self, spec: RunSpec, dtype_bytes: int) -> float:
        reference = self.shape.parameters if plan(spec).reference == "scorer" else 0
        own = (reference + self.companions.reward_parameters) * dtype_bytes + 2 * LOGITS_BYTES
        if (gpus := spec.scorer.gpus) < 2:
            return own + self.companions.teacher_parameters * dtype_bytes
        # The teachers get equal shares, so the largest decides.
        sizes = [
            each.parameters * dtype_bytes + each.cache_bytes_per_token(dtype_bytes) * self.max_model_len
            for each in self.companions.teachers
        ]
        return own + len(sizes) * (max(sizes, default=0) / gpus + CONTEXT_BYTES + VLLM_BYTES + SCORING_BYTES)


def _on_more_gpus(savings: dict[str, Any], nodes_now: int) -> Iterator[dict[str, Any]]:
    """Yield layouts from the smallest up. The `checkpoint` mode comes last, since it is slow but needs no buffers."""
    plain = {"weightSync.sleep": False, "weightSync.restart": False, "training.sharding": "full"}
    trainers = [(gpus, nodes_now) for gpus in (1, 2, 4, 8)]
    trainers += [(8, nodes) for nodes in (2, 4, 8, 16, 32, 64) if nodes > nodes_now]
    layouts = [(gpus, nodes, inference) for gpus, nodes in trainers for inference in (1, 2, 4, 8)]
    for mode in ("auto", "checkpoint"):
        for gpus, nodes, inference in sorted(layouts, key=lambda each: each[0] * each[1] + each[2]):
            layout = {"training.gpus": gpus, "training.nodes": nodes, "inference.gpus": inference}
            yield layout | {"weightSync.mode": mode} | plain | savings
