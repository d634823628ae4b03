"""This benchmark trains examples/gsm8k-small.yaml on-policy, with stale samples and with TRL, and prints the rewards.

It needs a GPU, the `vllm` extra and `trl`. The seconds leave out a run's start. A run that already has all its
steps is not repeated.
"""

import argparse
import statistics
from pathlib import Path

from benchmarks.catalog import CASES
from benchmarks.common import (
    GRPO_RUN,
    REPOSITORY,
    TRL_RUN,
    add_set_option,
    count_steps,
    print_result,
    read_steps,
    train,
)

EXAMPLE = REPOSITORY / "examples/gsm8k-small.yaml"
STEPS, WINDOW = 20, 4

PROGRAMS = {
    "on-policy": GRPO_RUN,
    **{
        name: [*GRPO_RUN, *(f"--set={each}" for each in CASES[name].overrides)]
        for name in ("stale", "paused", "asynchronous", "kept-caches", "kept-caches-1")
    },
    # TRL is told to correct for the sampler's logprobs token by token, as `grpo run` does by default.
    "trl": [*TRL_RUN, "--correction=token_truncate"],
}


def reward_curve(case: str, seed: int, args: argparse.Namespace) -> dict[str, list[float]]:
    """Return the mean reward of each WINDOW steps, and the seconds at their end. An unfinished run is trained first."""
    if count_steps(folder := args.output / f"{case}-{seed}") < STEPS:
        folder.mkdir(parents=True, exist_ok=True)
        overrides = [
            f"seed={seed}",
            f"training.steps={STEPS}",
            f"environments[0].dataset.path={args.data.absolute() / 'train.jsonl'}",
            f"environments[0].evalDataset.path={args.data.absolute() / 'test.jsonl'}",
            *args.set,
        ]
        train(EXAMPLE, folder, overrides, PROGRAMS[case])
    rewards, seconds = ([step[name] for step in read_steps(folder)] for name in ("reward", "step_seconds"))
    ends = range(WINDOW, STEPS + 1, WINDOW)
    return {
        "reward": [round(statistics.fmean(rewards[end - WINDOW : end]), 3) for end in ends],
        "seconds": [round(sum(seconds[:end]), 1) for end in ends],
    }


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", required=True, type=Path, help="the folder with GSM8K's train.jsonl and test.jsonl"
    )
    parser.add_argument("--output", required=True, type=Path, help="the folder for the runs' outputs")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1], help="each case runs once with each")
    parser.add_argument(
        "--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS), help="the cases to run"
    )
    add_set_option(parser)


def run(args: argparse.Namespace) -> None:
    print_result({case: {seed: reward_curve(case, seed, args) for seed in args.seeds} for case in args.only})
