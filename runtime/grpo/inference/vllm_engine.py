"""Starts stock `vllm serve`, extended only through the classes that its flags name."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections import deque

from grpo.memory import Shape, cache_bytes, sequences_in_flight
from grpo.pretrained import Pretrained
from grpo.serving import KEEP_ALIVE_SECONDS
from grpo.settings import LOOPBACK, Settings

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


def flags(settings: Settings, model: Pretrained, max_model_len: int) -> dict[str, object]:
    inference = settings.spec.inference
    chosen: dict[str, object] = {
        "--revision": model.revision,
        "--dtype": settings.plan.dtype,
        "--max-model-len": max_model_len,
        "--max-num-seqs": sequences_in_flight(settings.spec),
        "--tensor-parallel-size": max(inference.gpus, 1),
        "--data-parallel-size": inference.data_parallel,
        "--gpu-memory-utilization": inference.gpu_memory_utilization,
        "--logprobs-mode": "processed_logprobs",  # after temperature, as the trainer computes them
        "--enable-scale-out": True,  # the token route
        "--disable-uvicorn-access-log": True,
        "--middleware": "grpo.inference.gate.VllmGate",
        "--scheduler-cls": "grpo.inference.scheduler.BundlingScheduler",
        "--async-scheduling": True,
        "--worker-extension-cls": "grpo.inference.extension.WorkerExtension",
    }
    if inference.data_parallel > 1:
        chosen["--api-server-count"] = (
            1  # vLLM would start one for each copy, and the gate's state is a process's
        )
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
    width = getattr(torch, settings.plan.dtype).itemsize
    size = cache_bytes(Shape.of(config), sequences_in_flight(settings.spec), max_model_len, gpu_bytes, width)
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
