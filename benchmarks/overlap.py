"""Times a step's wait for its groups with a slow reward, with a reference model, and with both. Runs on a CPU.

The reward only waits, as a remote judge does, so that it and the reference do not compete for the cores.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

REWARD = """
import asyncio, zlib

def slow(seconds):
    async def reward(completions):
        await asyncio.sleep(seconds)
        return [zlib.crc32(text.encode()) % 2 for text in completions]
    return reward
"""


def scoring_seconds(model: str, reward_seconds: float, kl_coef: float) -> float:
    environment = {
        "name": "long",
        "dataset": {"path": "rows.jsonl"},
        "rewards": [{"function": "reward.py:slow", "args": {"seconds": reward_seconds}}],
    }
    spec = {
        "model": {"name": model},
        "environments": [environment],
        "files": {
            "reward.py": REWARD,
            "rows.jsonl": json.dumps({"prompt": "Go on counting: " + "1 2 3 " * 60}),
        },
        "sampling": {"groupSize": 2, "maxTokens": 2},
        "algorithm": {"klCoef": kl_coef},
        "training": {"steps": 5, "promptsPerStep": 1, "maxStaleness": 0, "gpus": 0},
    }
    run = {
        "apiVersion": "grpo.dev/v1alpha1",
        "kind": "GRPORun",
        "metadata": {"name": "overlap"},
        "spec": spec,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.json").write_text(json.dumps(run))
        command = [sys.executable, "-m", "grpo", "run", f"{folder}/run.json", "--output", f"{folder}/out"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        steps = map(json.loads, Path(folder, "out/metrics.jsonl").read_text().splitlines()[1:])
        return statistics.median(step["wait_seconds"] for step in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = parser.parse_args().model
    sampling = scoring_seconds(model, 0, 0)
    reference = scoring_seconds(model, 0, 0.1) - sampling
    reward, both = (scoring_seconds(model, round(reference, 2), kl_coef) - sampling for kl_coef in (0, 0.1))
    figures = {"sampling": sampling, "reference": reference, "reward": reward, "both": both}
    print(json.dumps(figures | {"both_over_slower": both / max(reward, reference)}))


if __name__ == "__main__":
    main()
