"""Adds the methods that the trainer calls on a replica's workers. vLLM loads it by `--worker-extension-cls`."""

from collections.abc import Callable
from typing import Any

import torch

from grpo.inference.vllm import routing_rows, sampler_tuning, shared_prompts
from grpo.models.tensors.vllm_names import blocks_of, checkpoint_views
from grpo.plumbing.telemetry import gpu_memory
from grpo.sync import checkpoint, lora, proof, shared


class WorkerExtension:
    get_model: Callable[[], torch.nn.Module]

    def init_worker_extension(self: Any) -> None:
        """vLLM calls this as a worker starts. Our scheduler is named only for a release whose insides are known."""
        config = self.vllm_config
        if str(config.scheduler_config.scheduler_cls).startswith("grpo."):
            sampler_tuning.install()
            if config.aux_output_config.enabled:
                routing_rows.install()

    def grpo_fingerprints(self: Any, wholes: dict[str, proof.Shape]) -> proof.Fingerprints:
        """`wholes` has the shapes of the trainer's tensors if the replica splits them, and is empty otherwise."""
        ranks = self.parallel_config.tensor_parallel_size if wholes else 1
        rank = self.rank % ranks if wholes else 0
        blocks = blocks_of(self.get_model()) if wholes else {}
        return proof.fingerprints(checkpoint_views(self.get_model()), wholes, rank, ranks, blocks)

    def grpo_follow_trainer(self, presence: dict[str, Any]) -> None:
        from grpo.sync.vllm_nccl import follow_trainer  # This imports vLLM, which the other engine lacks.

        follow_trainer(self, presence)

    def grpo_gpu_memory(self: Any) -> tuple[int, int] | None:
        # PyTorch does not count this cache's memory, so it is added here.
        cache = getattr(self.model_runner, "extensible_kv_cache", None)
        return (found := gpu_memory()) and (found[0] + (cache.physical_bytes if cache else 0), found[1])

    def grpo_share_weights(self) -> str:
        return shared.export(checkpoint_views(self.get_model()))

    def grpo_take_weights(self, handles: str, aliases: dict[str, str]) -> None:
        shared.fill(checkpoint_views(self.get_model()), shared.mapped(handles), aliases)

    def grpo_reload(self: Any, version: str) -> None:
        self.reload_weights(weights_iterator=checkpoint.read(version))

    def grpo_adapter_fingerprints(self, wholes: dict[str, proof.Shape]) -> proof.Fingerprints:
        """Each worker keeps the whole adapter."""
        return proof.fingerprints(lora.newest_in_vllm(self))


class LongPromptExtension(WorkerExtension):
    def init_worker_extension(self: Any) -> None:
        WorkerExtension.init_worker_extension(self)
        shared_prompts.install()
