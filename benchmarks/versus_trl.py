"""Trains workload W1 with `grpo run` and then with TRL on this machine's first GPU, and compares their speed.

It needs the `vllm` extra, `trl` and `datasets`. docs/performance.md has the method and the figures.
"""

import argparse
import hashlib
import importlib.metadata
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import workload

HERE = Path(__file__).parent.absolute()
COLD_STEPS = 2


def our_command(args: argparse.Namespace, folder: Path) -> list[str]:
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
            "maxStaleness": args.staleness,
        },
        "inference": {"maxModelLen": workload.MAX_MODEL_LEN},
        "backoffLimit": 0,
    }
    run = {"apiVersion": "grpo.dev/v1alpha1", "kind": "GRPORun", "metadata": {"name": "w1"}, "spec": spec}
    (folder / "w1.json").write_text(json.dumps(run))
    return [sys.executable, "-m", "grpo", "run", str(folder / "w1.json"), "--output", str(folder)]


def trl_command(args: argparse.Namespace, folder: Path) -> list[str]:
    return [
        sys.executable,
        str(HERE / "trl_peer.py"),
        args.model,
        str(args.data),
        str(args.steps),
        str(folder),
    ]


def ask_gpu(field: str) -> str:
    command = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip()


def measure(command: list[str], folder: Path) -> dict[str, Any]:
    peak_mib = 0
    with (
        (folder / "console.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        while process.poll() is None:
            peak_mib = max(peak_mib, int(ask_gpu("memory.used")))
            time.sleep(1)
    if process.returncode:
        sys.exit(f"{folder.name} failed; see {log.name}")
    steps = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    if any(step.get("grad_norm") == 0 for step in steps):
        sys.exit(f"a step of {folder.name} had no gradient, so its speed means nothing")
    steady = steps[COLD_STEPS:]
    speeds = [step["completion_tokens"] / step["step_seconds"] for step in steady]
    return {
        "tokens_per_second": {"median": statistics.median(speeds), "min": min(speeds), "max": max(speeds)},
        "step_seconds": statistics.median(step["step_seconds"] for step in steady),
        "peak_gpu_gib": peak_mib / 1024,
        "steps": steps,
    }


def main() -> None:
    commands = {"grpo": our_command, "trl": trl_command}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a hub name, or a folder's full path")
    parser.add_argument(
        "--data", required=True, type=lambda text: Path(text).absolute(), help="GSM8K's train.jsonl"
    )
    parser.add_argument("--output", required=True, type=Path, help="a new folder")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--staleness", type=int, default=0, help="ours; TRL's colocated trainer is on-policy")
    parser.add_argument("--only", choices=commands)
    args = parser.parse_args()
    if args.steps <= COLD_STEPS:
        parser.error(f"--steps must be over {COLD_STEPS}, the number of cold steps")

    report: dict[str, Any] = {
        "gpu": ask_gpu("name"),
        "versions": {
            name: importlib.metadata.version(name) for name in ("torch", "transformers", "vllm", "trl")
        },
        "settings": {name: str(value) for name, value in vars(args).items()},
        "data_sha256": hashlib.sha256(args.data.read_bytes()).hexdigest(),
    }
    for name in [args.only] if args.only else commands:
        folder = args.output / name
        folder.mkdir(parents=True)
        result = report[name] = measure(commands[name](args, folder), folder)
        print(
            f"{name}: {result['tokens_per_second']['median']:,.0f} tokens/s, {result['step_seconds']:.2f} s a step"
        )
    if not args.only:
        ours, peer = (report[name]["tokens_per_second"]["median"] for name in commands)
        report["ratio"] = ours / peer
        print(f"ratio: {report['ratio']:.2f}")
    (args.output / "report.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
