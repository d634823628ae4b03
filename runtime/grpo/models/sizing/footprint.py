"""Estimates the host memory and the disk that a run needs. It reads no data, so it also serves `grpo submit`."""

from dataclasses import dataclass
from functools import cached_property

from grpo.models.sizing.companions import NONE, Companions
from grpo.models.sizing.memory import GIB, state_bytes, trainer_parts
from grpo.models.sizing.shape import Shape
from grpo.spec import RunSpec
from grpo.spec.plan import Plan, Pod, Role, plan

CPU_PROCESS_BYTES, GPU_PROCESS_BYTES = GIB, 3 * GIB
"""The memory of a process with PyTorch, and of one that also has CUDA's libraries and compiled kernels."""
EXPORT_BYTES = 4 * GIB
"""The first rank holds one file of the final model at a time."""
BATCH_TOKEN_BYTES = 80
"""A token and its logprob take this much as Python objects."""
PROMPT_TOKENS = 1024
"""The assumed length of a prompt, unless `maxModelLen` is set."""

DOWNLOAD_BYTES = 4
"""The bytes for each parameter of a download, which is at most fp32, or bf16 in two formats."""
TEXT_TOKEN_BYTES = 4
MOST_SAMPLES_BYTES = 100 * GIB
"""The room for `samples.jsonl` stops here, since a very large `steps` usually means a run that is ended by hand."""
DISK_MARGIN, SPARE_DISK_BYTES = 1.1, 5 * GIB
"""These are for the file system itself, logs, and compiled kernels."""


@dataclass(frozen=True)
class Footprint:
    shape: Shape
    spec: RunSpec
    companions: Companions = NONE

    def host_by_pod(self) -> dict[Pod, dict[str, float]]:
        """Return the host memory of each pod that holds a model, in bytes by what takes it."""
        pods: dict[Pod, dict[str, float]] = {}
        for pod in self._layout.pods:
            for index, role in enumerate(pod.roles):
                parts = self.rank(pod.first_rank + index) if role == Role.TRAINER else self._server(role, pod)
                for name, size in parts.items():
                    own = pods.setdefault(pod, {})
                    own[name] = own.get(name, 0) + size
        return pods

    def rank(self, rank: int) -> dict[str, float]:
        """Return the host memory of one of the trainer's ranks."""
        layout = self._layout
        parts: dict[str, float] = {"processes": self._process(layout.trainer_gpus)}
        if not layout.trainer_gpus:
            parts["training"] = sum(
                trainer_parts(self.shape, self.spec, self._sample_tokens, self.companions).values()
            )
        if rank < layout.shard_ranks:
            parts["checkpoint copy"] = self._checkpoint_bytes / layout.shard_ranks
        if rank == 0:
            parts["batch"] = self._batch_tokens * BATCH_TOKEN_BYTES
            parts["export"] = min(EXPORT_BYTES, self._model_bytes)
        return parts

    def outputs(self) -> dict[str, float]:
        """Return the most bytes that the outputs' volume holds at once, by what takes them."""
        spec, best = self.spec, self.spec.evaluation.keep_best
        samples = spec.training.steps * self._batch_tokens * TEXT_TOKEN_BYTES
        trained = state_bytes(self.shape, spec.training)
        # A new checkpoint or model is whole before an old one is deleted.
        parts: dict[str, float] = {
            "checkpoints": (spec.checkpoint.keep + best + 1) * self._checkpoint_bytes,
            "models": (2 + best) * (self._model_bytes if spec.output.merged_model else trained / 3),
            "samples": min(samples, MOST_SAMPLES_BYTES),
        }
        if spec.evaluate_only:
            parts = {"samples": parts["samples"]}
        if spec.storage.model_cache_claim is None:
            downloaded = self.companions.parameters + self.shape.parameters * (
                not spec.model.name.startswith("/")
            )
            parts["downloads"] = downloaded * DOWNLOAD_BYTES
        return _with_spare(parts)

    def model_cache(self) -> dict[str, float]:
        """Return the bytes on a volume that holds only a replica's download of the model."""
        return _with_spare({"downloads": self.shape.parameters * DOWNLOAD_BYTES})

    def synced_files(self) -> float:
        """Return the bytes of weight files that a replica keeps on its node's own disk."""
        return self._model_bytes if self._layout.sync.reloads_from_folder else 0

    def _server(self, role: Role, pod: Pod) -> dict[str, float]:
        layout = self._layout
        if role == Role.INFERENCE and layout.engine == "vllm":
            # vLLM has a front end and a worker for each GPU, and its weights go from the files to the GPUs.
            return {role: (1 + pod.gpus) * GPU_PROCESS_BYTES}
        if role == Role.INFERENCE:
            return {role: self._process(pod.gpus) + self._model_bytes}
        if role == Role.EVALUATOR:
            return {role: CPU_PROCESS_BYTES + (self._model_bytes if self.spec.training.start_from else 0)}
        if role == Role.SCORER:
            reference = self._model_bytes if layout.reference == "scorer" and not pod.gpus else 0
            others = self.companions
            loaded = others.reward_parameters + (0 if layout.trainer_gpus else others.teacher_parameters)
            servers = len(others.teachers) * (1 + pod.gpus) if self.spec.scorer.gpus > 1 else 0
            return {role: (1 + servers) * self._process(pod.gpus) + reference + loaded * layout.dtype_bytes}
        return {}

    def _process(self, gpus: int) -> int:
        return GPU_PROCESS_BYTES if gpus else CPU_PROCESS_BYTES

    @cached_property
    def _layout(self) -> Plan:
        return plan(self.spec)

    @property
    def _checkpoint_bytes(self) -> int:
        return sum(
            state_bytes(each, self.spec.training) for each in self.companions.trained(self.shape, self.spec)
        )

    @property
    def _model_bytes(self) -> int:
        return self.shape.parameters * self._layout.dtype_bytes

    @property
    def _sample_tokens(self) -> int:
        return self.spec.inference.max_model_len or PROMPT_TOKENS + self.spec.longest_completion

    @property
    def _batch_tokens(self) -> int:
        return self.spec.training.prompts_per_step * self.spec.sampling.group_size * self._sample_tokens


def _with_spare(parts: dict[str, float]) -> dict[str, float]:
    return parts | {"spare": (DISK_MARGIN - 1) * sum(parts.values()) + SPARE_DISK_BYTES}
