"""Trains examples/gsm8k-small.yaml at both staleness values and with TRL, and compares the reward curves.

It needs a GPU, the `vllm` extra and `trl`. Nothing is timed. A run that has its steps already is not repeated.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent.absolute()
EXAMPLE = HERE.parent / "examples/gsm8k-small.yaml"
STEPS, WINDOW = 20, 4

PROGRAMS = {
    "on-policy": ["-m", "grpo", "run"],
    "stale": ["-m", "grpo", "run", "--set=training.maxStaleness=1"],
    "trl": [HERE / "trl_peer.py", "--correction=token_truncate"],  # by token, as ours is by default
}


def rewards_in(folder: Path) -> list[float]:
    file = folder / "metrics.jsonl"
    return [json.loads(line)["reward"] for line in file.read_text().splitlines()] if file.exists() else []


def curve(case: str, seed: int, args: argparse.Namespace) -> list[float]:
    """The mean reward in each window of steps."""
    if len(rewards_in(folder := args.output / f"{case}-{seed}")) < STEPS:
        folder.mkdir(parents=True, exist_ok=True)
        changes = [
            f"seed={seed}",
            f"training.steps={STEPS}",
            f"environments[0].dataset.path={args.data.absolute() / 'train.jsonl'}",
            f"environments[0].evalDataset.path={args.data.absolute() / 'test.jsonl'}",
            *args.set,
        ]
        command = [sys.executable, *PROGRAMS[case], EXAMPLE, f"--output={folder}"]
        subprocess.run([*command, *(f"--set={each}" for each in changes)], stdout=sys.stderr, check=True)
    rewards = rewards_in(folder)
    return [round(statistics.fmean(rewards[at : at + WINDOW]), 3) for at in range(0, STEPS, WINDOW)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", required=True, type=Path, help="the folder with GSM8K's train.jsonl and test.jsonl"
    )
    parser.add_argument("--output", required=True, type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    args = parser.parse_args()
    print(json.dumps({case: {seed: curve(case, seed, args) for seed in args.seeds} for case in args.only}))


if __name__ == "__main__":
    main()
