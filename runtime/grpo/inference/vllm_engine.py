"""Starts stock `vllm serve`, extended only through the classes that its flags name."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections import deque
from typing import Any

from grpo.pretrained import Pretrained
from grpo.serving import KEEP_ALIVE_SECONDS
from grpo.settings import LOOPBACK, Settings

SHARED_CACHE_FRACTION = 0.2
"""The most of a GPU's memory that the key-value cache takes beside a trainer."""

MAX_SEQUENCES = 1024
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The sizes of adapter slot that vLLM offers."""


class Server(subprocess.Popen[str]):
    """Passes vLLM's output on, and remembers why it failed: its last line only points further up."""

    def __init__(self, command: list[str], variables: dict[str, str]) -> None:
        super().__init__(
            command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
        self._errors: deque[str] = deque(maxlen=20)
        self._relay = threading.Thread(target=self._pass_on, daemon=True)
        self._relay.start()

    def cause(self) -> str:
        self._relay.join(timeout=5)
        causes = [each for each in self._errors if not re.search(r"See (root cause|stack trace)", each)]
        return causes[-1] if causes else "it gave no reason"

    def _pass_on(self) -> None:
        for line in self.stdout or ():
            sys.stderr.write(line)
            if found := re.search(r"\b(\w+Error|error): .+", line):
                self._errors.append(found[0])


def sequences_in_flight(settings: Settings) -> int:
    spec = settings.spec
    samples = spec.training.prompts_per_step * spec.sampling.group_size * (spec.training.max_staleness + 1)
    return max(min(samples, MAX_SEQUENCES), spec.sampling.group_size, 64)


def cache_bytes(config: Any, sequences: int, max_model_len: int, gpu_bytes: int) -> int:
    """Enough key-value cache for a whole batch where that is small, and always for one longest sequence."""
    heads = config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    per_token = 2 * 2 * config.num_hidden_layers * getattr(config, "num_key_value_heads", heads) * head_size
    per_sequence = per_token * (max_model_len + 32)  # the cache comes in blocks of tokens
    return int(max(per_sequence, min(sequences * per_sequence, SHARED_CACHE_FRACTION * gpu_bytes)))


def flags(settings: Settings, model: Pretrained, max_model_len: int) -> dict[str, object]:
    inference = settings.spec.inference
    chosen: dict[str, object] = {
        "--revision": model.revision,
        "--dtype": settings.plan.dtype,
        "--max-model-len": max_model_len,
        "--max-num-seqs": sequences_in_flight(settings),
        "--tensor-parallel-size": max(inference.gpus, 1),
        "--data-parallel-size": inference.data_parallel,
        "--gpu-memory-utilization": inference.gpu_memory_utilization,
        "--logprobs-mode": "processed_logprobs",  # after temperature, as the trainer computes them
        "--enable-scale-out": True,  # the token route
        "--disable-uvicorn-access-log": True,
        "--middleware": "grpo.inference.gate.Gate",
        "--scheduler-cls": "grpo.inference.scheduler.BundlingScheduler",
        "--async-scheduling": True,
        "--worker-extension-cls": "grpo.inference.extension.WorkerExtension",
    }
    if settings.plan.sync_mode == "nccl":
        chosen["--weight-transfer-config"] = json.dumps({"backend": "nccl"})
    if settings.plan.sync_mode == "lora" and (lora := settings.spec.training.lora):
        chosen |= {
            "--enable-lora": True,
            "--max-lora-rank": min(rank for rank in LORA_RANKS if rank >= lora.rank),
            "--max-loras": settings.spec.training.max_staleness + 1,
            "--max-cpu-loras": settings.spec.adapters_kept,
        }
    return chosen


def memory_flags_beside_trainer(
    settings: Settings, model: Pretrained, max_model_len: int
) -> dict[str, object]:
    """A fixed cache size spares vLLM from measuring free memory, which the trainer changes as both start."""
    import torch
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(model.name, revision=model.revision).get_text_config()
    gpu_bytes = torch.cuda.get_device_properties(0).total_memory
    size = cache_bytes(config, sequences_in_flight(settings), max_model_len, gpu_bytes)
    # With a fixed size, the utilization is only the share that must be free at the start.
    return {"--kv-cache-memory-bytes": size, "--gpu-memory-utilization": round(size / gpu_bytes + 0.01, 3)}


def start(settings: Settings, model: Pretrained, max_model_len: int, address: socket.socket) -> Server:
    host, port = address.getsockname()[:2]
    chosen = {"--host": host, "--port": port} | flags(settings, model, max_model_len)
    if settings.plan.shares_gpu and settings.spec.inference.gpu_memory_utilization is None:
        chosen |= memory_flags_beside_trainer(settings, model, max_model_len)
    arguments = [
        name if value is True else f"{name}={value}" for name, value in chosen.items() if value is not None
    ]
    variables = {
        "VLLM_SERVER_DEV_MODE": "1",  # the weight-sync routes; `Gate` guards them
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": str(int(settings.plan.sync_mode == "lora")),
        "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": str(KEEP_ALIVE_SECONDS),
        "VLLM_HOST_IP": LOOPBACK,  # a replica's own processes are all on one machine
        "VLLM_NO_USAGE_STATS": "1",
    }
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model.name, *arguments]
    return Server([*command, *settings.spec.inference.extra_args], {**os.environ, **variables})
