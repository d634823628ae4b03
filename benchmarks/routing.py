"""This benchmark measures the logprob gap of a mixture of experts in bf16, with and without routing replay.

It needs the `trainer` extra and no GPU. Both runs have the same seed and a learning rate too small to matter,
so they score the same samples with the same weights.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import print_result, read_steps, train, write_run_file

TOPICS = ("tides", "yeast", "prime numbers", "a violin", "inflation", "glaciers", "chess", "vaccines")


def steps(model: str, count: int, replay: bool) -> list[dict[str, Any]]:
    rows = "\n".join(json.dumps({"prompt": f"Explain {topic} to a child."}) for topic in TOPICS)
    reward = {"builtin": "regex", "args": {"pattern": "[Ii]magine"}}
    spec = {
        "model": {"name": model, "dtype": "bfloat16"},
        "environments": [{"name": "topics", "dataset": {"path": "rows.jsonl"}, "rewards": [reward]}],
        "files": {"rows.jsonl": rows},
        "sampling": {"groupSize": 4, "maxTokens": 48},
        "algorithm": {"replayRouting": replay},
        "training": {
            "steps": count,
            "promptsPerStep": 2,
            "learningRate": 1e-12,
            "lora": {"rank": 8},
            "maxStaleness": 0,
            "gpus": 0,
        },
        "output": {"mergedModel": False},
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        train(write_run_file(folder, "routing", spec), folder / "out")
        return read_steps(folder / "out")


def add_options(parser: argparse.ArgumentParser) -> None:
    default = "ibm-granite/granite-3.1-1b-a400m-instruct"
    parser.add_argument("--model", default=default, help="a hub name, or a folder's full path")
    parser.add_argument("--steps", type=int, default=1)


def run(args: argparse.Namespace) -> None:
    replayed, free = (steps(args.model, args.steps, replay) for replay in (True, False))
    print_result(
        {
            "tokens": [step["completion_tokens"] for step in replayed],
            "gap_with_replay": [step["logprob_diff"] for step in replayed],
            "gap_without": [step["logprob_diff"] for step in free],
            "clipped_with_replay": [step["clipped_fraction"] for step in replayed],
            "clipped_without": [step["clipped_fraction"] for step in free],
            "routing_diff": [step["routing_diff"] for step in replayed],
        }
    )
