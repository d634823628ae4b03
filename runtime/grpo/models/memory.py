"""Estimates the GPU memory that a run needs, and finds settings with which it fits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from grpo.models.size import Shape
from grpo.spec import RunSpec, SpecError
from grpo.spec.plan import Plan, Role, plan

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
LOGITS_BYTES = 2 * GIB
SLACK = 1.1
"""PyTorch holds this many times the activations' size, since micro-batches differ in shape."""


def sequences_in_flight(spec: RunSpec) -> int:
    return _sequences(spec, batches=1 + spec.training.max_staleness)


def _sequences(spec: RunSpec, batches: float) -> int:
    samples = int(spec.training.prompts_per_step * spec.sampling.group_size * batches)
    return max(min(samples, MAX_SEQUENCES), spec.sampling.group_size, spec.evaluation.samples, 64)


def cache_bytes(shape: Shape, spec: RunSpec, max_model_len: int, gpu_bytes: float) -> int:
    """Return the size of the key-value cache on a GPU that vLLM shares.

    It holds all samples in flight if that takes little memory, and always at least one sequence of full length.
    """
    per_token, longest = shape.cache_bytes_per_token(plan(spec).dtype_bytes), max_model_len + BLOCK_TOKENS
    several_turns = any(each.agent or each.tools or each.atropos for each in spec.environments)
    shared_prompt = 0 if several_turns else max(max_model_len - spec.longest_completion, 0)
    # Older batches count as half, since they are partly done. If the cache runs out, vLLM makes some samples wait.
    sequences = _sequences(spec, batches=1 + spec.training.max_staleness / 2)
    tokens = sequences * (longest - shared_prompt + shared_prompt / spec.sampling.group_size)
    return int(
        max((longest + BLOCK_TOKENS) * per_token, min(tokens * per_token, SHARED_CACHE_FRACTION * gpu_bytes))
    )


@dataclass(frozen=True)
class Estimator:
    shape: Shape
    max_model_len: int
    gpu_bytes: float
    reward_parameters: int = 0

    def by_pod(self, spec: RunSpec) -> dict[str, dict[Role, float]]:
        """Return the bytes that each role takes on one of its pod's GPUs, at the moment when their sum is largest."""
        layout = plan(spec)
        held, working = self._trainer(spec, layout)
        needs = {
            Role.TRAINER: held + working,
            Role.INFERENCE: self._inference(spec, layout.dtype_bytes),
            Role.SCORER: self._scorer(spec, layout.dtype_bytes),
        }
        if spec.weight_sync.sleep:
            sampling = needs | {Role.TRAINER: held}
            needs = max(sampling, needs | {Role.INFERENCE: VLLM_BYTES}, key=lambda each: sum(each.values()))
        return {
            pod.name: {role: CONTEXT_BYTES + needs[role] for role in pod.roles}
            for pod in layout.pods
            if pod.gpus
        }

    def fits(self, spec: RunSpec) -> bool:
        return all(sum(roles.values()) <= self.gpu_bytes for roles in self.by_pod(spec).values())

    def remedies(self, spec: RunSpec) -> list[dict[str, Any]]:
        """Find up to three sets of changes that make the run fit: on the same GPUs, with LoRA, and on more GPUs."""
        savings: dict[str, Any] = {"training.gradientCheckpointing": True, "training.microBatchTokens": 2048}
        candidates: list[dict[str, Any]] = [
            savings | {"training.optimizer": "adamw_8bit"},
            savings
            | {"training.optimizer": "adamw_8bit", "weightSync.sleep": True, "training.maxStaleness": 0},
            {"training.lora": {}} | savings,
        ]
        found = [
            next(filter(None, (self._fewest_changes(spec, candidate) for candidate in options)), None)
            for options in (candidates[:2], candidates[2:], _on_more_gpus(savings))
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

    def _trainer(self, spec: RunSpec, layout: Plan) -> tuple[float, float]:
        """Return the bytes that the trainer always holds, and the further bytes that it needs during a step."""
        shape, training, ranks, dtype_bytes = (
            self.shape,
            spec.training,
            layout.trainer_ranks,
            layout.dtype_bytes,
        )
        trained = shape.adapter_parameters(training.lora.rank) if training.lora else shape.parameters
        # The optimizer's state is the fp32 master weights and Adam's two moments.
        state = trained * (4 + (2 if training.optimizer == "adamw_8bit" else 8))
        if training.optimizer == "adamw_8bit" and not training.lora:
            # While a checkpoint is written, the moments of one tensor at a time are converted to fp32.
            state += 4 * shape.hidden * max(shape.vocabulary, shape.intermediate)
        frozen = shape.parameters * dtype_bytes if training.lora else 0
        if ranks > 1:
            # Two layers and the embeddings are gathered at a time, and their gradients are reduced in fp32.
            gathered = 2 * shape.layer_parameters + shape.embeddings
            copies = gathered * (dtype_bytes if training.lora else 2 * dtype_bytes + 4)
        else:
            copies = 0 if layout.shares_weights or layout.dtype == "float32" else trained * dtype_bytes
        per_token = shape.activations_per_token(training.gradient_checkpointing)
        tokens = max(training.tokens_at_once(on_gpu=True), self.max_model_len)
        gradients, activations = (
            4 * trained / ranks,
            SLACK * (tokens * per_token * dtype_bytes + LOGITS_BYTES),
        )
        return (state + frozen) / ranks + copies, gradients + activations

    def _inference(self, spec: RunSpec, dtype_bytes: int) -> float:
        """Return the bytes that vLLM needs. On a GPU of its own it takes all there is, so this is its minimum."""
        inference = spec.inference
        room = 0 if inference.gpus or inference.gpu_memory_utilization else self.gpu_bytes
        cache = cache_bytes(self.shape, spec, self.max_model_len, room)
        least = (self.shape.parameters * dtype_bytes + cache) / max(inference.gpus, 1) + VLLM_BYTES
        return max(least, (inference.gpu_memory_utilization or 0) * self.gpu_bytes - CONTEXT_BYTES)

    def _scorer(self, spec: RunSpec, dtype_bytes: int) -> float:
        reference = self.shape.parameters if plan(spec).reference == "scorer" else 0
        return (reference + self.reward_parameters) * dtype_bytes + 2 * LOGITS_BYTES


def _on_more_gpus(savings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    plain = {"weightSync.sleep": False, "weightSync.restart": False}
    layouts = [(trainer, inference) for trainer in (1, 2, 4, 8) for inference in (1, 2, 4, 8)]
    for trainer, inference in sorted(layouts, key=sum):
        yield (
            {"training.gpus": trainer, "inference.gpus": inference, "weightSync.mode": "auto"}
            | plain
            | savings
        )
