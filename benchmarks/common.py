"""The benchmarks share these functions to start a training run, read its metrics and print a result."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grpo.plumbing.http.serving import KEEP_ALIVE_SECONDS
from grpo.plumbing.settings import LOOPBACK
from grpo.spec import API_VERSION, KIND

BENCHMARKS_FOLDER = Path(__file__).parent.absolute()
REPOSITORY = BENCHMARKS_FOLDER.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

GRPO = (sys.executable, "-m", "grpo")
GRPO_RUN = (*GRPO, "run")
TRL_RUN = (sys.executable, "-m", "benchmarks.peers.trl_peer")


def run_document(name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}


def write_run_file(folder: Path, name: str, spec: dict[str, Any]) -> Path:
    file = folder / "run.json"
    file.write_text(json.dumps(run_document(name, spec)))
    return file


def training_command(
    file: Path, output: Path, overrides: Sequence[str] = (), program: Sequence[str] = GRPO_RUN
) -> list[str]:
    """Build the command that trains a run's file. `program` is GRPO_RUN or TRL_RUN, followed by any options."""
    return [*program, str(file), f"--output={output}", *(f"--set={each}" for each in overrides)]


def train(file: Path, output: Path, overrides: Sequence[str] = (), program: Sequence[str] = GRPO_RUN) -> None:
    """Train a run to its end. Its progress goes to stderr, so that stdout holds only the benchmark's result."""
    subprocess.run(training_command(file, output, overrides, program), stdout=sys.stderr, check=True)


def count_steps(output: Path) -> int:
    """Count the steps that a run has finished. The run may still be writing, or may not have started yet."""
    file = output / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def read_steps(output: Path) -> list[dict[str, Any]]:
    """Read the metrics of each step from the output folder of a run that has ended."""
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]


def add_set_option(parser: argparse.ArgumentParser, help: str = "override a field of the run's spec") -> None:
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE", help=help)


def print_result(result: dict[str, Any]) -> None:
    print(json.dumps(result), flush=True)


def vllm_serve(model: str, port: int, flags: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the command and the variables that start a vLLM server on this machine, as a run starts its own."""
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model]
    variables = {
        "VLLM_SERVER_DEV_MODE": "1",
        "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": str(KEEP_ALIVE_SECONDS),
        "VLLM_HOST_IP": LOOPBACK,
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",
        "NCCL_HOSTID": f"server-{port}",  # NCCL takes two ranks on one GPU only if they seem to be on two machines.
    }
    address = [f"--host={LOOPBACK}", f"--port={port}", "--disable-uvicorn-access-log"]
    return [*command, *address, *flags], os.environ | variables
