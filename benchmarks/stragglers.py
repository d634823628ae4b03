"""This benchmark trains with a reward that is slow on one row in sixteen, waiting for stragglers and replacing them.

It needs the `trainer` extra and no GPU. The reward only sleeps, as if it were waiting for a remote judge.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.common import add_set_option, print_result, read_steps, train, write_run_file

REWARD = """
import asyncio, zlib

async def reward(completions, seconds):
    await asyncio.sleep(seconds[0])
    return [zlib.crc32(text.encode()) % 2 for text in completions]
"""


def figures(stragglers: str, steps: int, staleness: int, args: argparse.Namespace) -> dict[str, float]:
    rows = ({"prompt": f"say {n}", "seconds": 0 if n % 16 else args.seconds} for n in range(4096))
    spec = {
        "model": {"name": args.model},
        "environments": [
            {"name": "slow", "dataset": {"path": "rows.jsonl"}, "rewards": [{"function": "reward.py:reward"}]}
        ],
        "files": {"reward.py": REWARD, "rows.jsonl": "\n".join(map(json.dumps, rows))},
        "sampling": {"groupSize": 8, "maxTokens": 8},
        "training": {
            "steps": steps,
            "promptsPerStep": 8,
            "maxStaleness": staleness,
            "stragglers": stragglers,
            "gpus": 0,
        },
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        train(write_run_file(folder, "stragglers", spec), folder / "out", args.set)
        steps_done = read_steps(folder / "out")
        samples = list(map(json.loads, (folder / "out/samples.jsonl").read_text().splitlines()))
    return {
        "steps_a_minute": 60 * steps / sum(each["step_seconds"] for each in steps_done),
        "slow_share": sum(each["row"] % 16 == 0 for each in samples) / len(samples),
        "late_groups_a_step": sum(each.get("late_groups", 0) for each in steps_done) / steps,
    }


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a hub name, or a folder's full path")
    parser.add_argument("--seconds", type=float, default=12, help="the time that a slow row's reward takes")
    parser.add_argument("--steps", type=int, default=64, help="the steps of each run")
    parser.add_argument("--staleness", nargs="+", type=int, default=[0, 1], help="the values of maxStaleness")
    add_set_option(parser)


def run(args: argparse.Namespace) -> None:
    for staleness in args.staleness:
        both = {each: figures(each, args.steps, staleness, args) for each in ("wait", "replace")}
        ratio = both["replace"]["steps_a_minute"] / both["wait"]["steps_a_minute"]
        print_result({"staleness": staleness, **both, "ratio": ratio})
