"""Starts stock `vllm serve` for a teacher that is spread over the scorer's GPUs."""

import os
import sys

import torch

from grpo.clients.teacher import TeacherServer
from grpo.models.pretrained import Pretrained
from grpo.models.sizing.memory import SCORING_BYTES
from grpo.plumbing.child_server import ChildServer, comes_up
from grpo.plumbing.errors import RunError
from grpo.plumbing.http.connection import Connection
from grpo.plumbing.settings import LOOPBACK, free_port

NAME = "teacher"
BATCH_TOKENS = 4096
"""vLLM holds the logits of this many tokens of a prompt at once, which it leaves no memory for by itself."""


def share_of_gpus(teachers: int) -> float:
    """Return the share of a GPU's memory for each of the teachers, given what the first GPU already holds."""
    free, total = torch.cuda.mem_get_info(0)
    return round(max((free / teachers - SCORING_BYTES) / total, 0.01), 3)


def command(
    source: Pretrained, gpus: int, dtype: str, max_model_len: int, share: float, port: int
) -> list[str]:
    flags = {
        "--host": LOOPBACK,
        "--port": port,
        "--served-model-name": NAME,
        "--revision": source.revision,
        "--tokenizer-revision": source.revision,
        "--dtype": dtype,
        "--tensor-parallel-size": gpus,
        "--gpu-memory-utilization": share,
        "--max-model-len": max_model_len + 1,
        "--max-num-batched-tokens": BATCH_TOKENS,
    }
    arguments = [f"{name}={value}" for name, value in flags.items() if value is not None]
    vllm = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", source.name]
    return [*vllm, *arguments, "--disable-uvicorn-access-log"]


def start(
    source: Pretrained, gpus: int, dtype: str, max_model_len: int, share: float, token: str
) -> tuple[ChildServer, TeacherServer]:
    port = free_port(LOOPBACK)
    variables = {
        "VLLM_API_KEY": token,
        "VLLM_HOST_IP": LOOPBACK,
        "VLLM_NO_USAGE_STATS": "1",
        # The one token beyond a sample that fills the context is never read.
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1",
    }
    server = ChildServer(
        command(source, gpus, dtype, max_model_len, share, port), {**os.environ, **variables}
    )
    if not comes_up(server, Connection("the teacher's vLLM", url := f"http://{LOOPBACK}:{port}", token)):
        raise ended(server)
    return server, TeacherServer(url, NAME, token)


def ended(server: ChildServer) -> RunError:
    return RunError(f"the teacher's vLLM ended with code {server.returncode}: {server.cause()}")
