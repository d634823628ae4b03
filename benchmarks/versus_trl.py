"""Trains workload W1 on this machine's first GPU, in each of several ways and with TRL, and compares their speed.

It needs the `vllm` extra and `trl`. docs/performance.md has the method and the figures.
"""

import argparse
import hashlib
import importlib.metadata
import json
import os
import sys
from pathlib import Path
from typing import Any

import workload
from gpu_meter import ask_gpu, measure

from grpo.results import COLD_STEPS

HERE = Path(__file__).parent.absolute()
PEER = "trl"
CACHES = ("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def long(tokens: int) -> list[str]:
    limits = [f"--set=sampling.maxTokens={tokens}", f"--set=inference.maxModelLen={tokens + 512}"]
    return [*limits, "--set=training.promptsPerStep=1", "--set=training.gradientCheckpointing=true"]


CASES = {
    "shared": [],
    "stale": ["--set=training.maxStaleness=1"],
    PEER: [],
    "warm": [],  # `shared` again, on the compile caches that it left
    "sleep": ["--set=weightSync.sleep=true"],
    "lora": ["--set=weightSync.mode=lora"],
    "checkpoint": ["--set=weightSync.mode=checkpoint"],
    "nccl": ["--gpus=0,0", "--set=inference.gpus=1", "--set=inference.gpuMemoryUtilization=0.25"],
    "8k": long(8192),
    "16k": long(16384),
}


def command_of(case: str, args: argparse.Namespace, folder: Path) -> list[str]:
    if case == PEER:
        return [sys.executable, *map(str, (HERE / "trl_peer.py", args.model, args.data, args.steps, folder))]
    environment = {
        "name": "w1",
        "dataset": {"path": str(args.data), "promptField": "question"},
        "rewards": [{"function": f"{HERE}/workload.py:coin_toss", "input": "messages"}],
    }
    spec = {
        "model": {"name": args.model},
        "environments": [environment],
        "sampling": {"groupSize": workload.GROUP_SIZE, "maxTokens": workload.MAX_TOKENS},
        "training": {
            "steps": args.steps,
            "promptsPerStep": workload.PROMPTS_PER_STEP,
            "learningRate": workload.LEARNING_RATE,
            "maxStaleness": 0,
        },
        "inference": {"maxModelLen": workload.MAX_MODEL_LEN},
        "backoffLimit": 0,
    }
    run = {"apiVersion": "grpo.dev/v1alpha1", "kind": "GRPORun", "metadata": {"name": "w1"}, "spec": spec}
    (file := folder / "w1.json").write_text(json.dumps(run))
    changes = [*CASES[case], *(f"--set={each}" for each in args.set)]
    return [sys.executable, "-m", "grpo", "run", str(file), "--output", str(folder), *changes]


def arguments() -> argparse.Namespace:
    def full_path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a hub name, or a folder's full path")
    parser.add_argument("--data", required=True, type=full_path, help="GSM8K's train.jsonl")
    parser.add_argument("--output", required=True, type=full_path, help="a new folder")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), help="these cases, in order")
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE", help="not for TRL")
    args = parser.parse_args()
    if args.steps <= COLD_STEPS:
        parser.error(f"--steps must be over {COLD_STEPS}, the number of cold steps")
    if args.output.exists():
        parser.error(f"--output: {args.output} exists already")
    return args


def main() -> None:
    args = arguments()
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    cases: dict[str, Any] = {}
    report = {
        "gpu": ask_gpu("name", "driver_version"),
        "versions": {name: installed.get(name) for name in ("torch", "transformers", "vllm", "trl")},
        "settings": vars(args),
        "data_sha256": hashlib.sha256(args.data.read_bytes()).hexdigest(),
        "cases": cases,
    }
    for case in dict.fromkeys(args.only):
        (folder := args.output / case).mkdir(parents=True)
        caches = args.output / ("trl-caches" if case == PEER else "caches")
        variables = os.environ | {name: str(caches / name.lower()) for name in CACHES}
        command = command_of(case, args, folder)
        cases[case] = {"command": command, "empty_caches": not caches.exists()}
        cases[case] |= measure(command, folder, variables, args.steps)
        speeds = {
            name: each["tokens_per_second"]["median"] for name, each in cases.items() if "steps" in each
        }
        if PEER in speeds:
            report["times_trl"] = {name: speed / speeds[PEER] for name, speed in speeds.items()}
        (args.output / "report.json").write_text(json.dumps(report, indent=2, default=str))
        print(f"{case}: {cases[case].get('error') or f'{speeds[case]:,.0f} tokens/s'}", flush=True)
    sys.exit(any("error" in each for each in cases.values()))


if __name__ == "__main__":
    main()
