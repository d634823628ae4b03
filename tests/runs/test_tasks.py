"""What a task can bring, with real roles."""

import json

import pytest
import tiny_model
import torch
from harness import REWARDS, document, jsonl, merged
from safetensors.torch import load_file

from grpo.clients.messages import Task
from grpo.env.order import pick_training

pytestmark = pytest.mark.slow

AGENT = """
from grpo.agent import Environment, Step

class Twice(Environment):
    turns = 0

    def step(self, action):
        self.turns += 1
        return Step("go on" if self.turns < 2 else None, float(action[:1].isdigit()))
"""


def test_weighted_environments_an_agent_a_reward_model_a_reference_and_the_best_checkpoint(
    start, model, tmp_path
):
    rewards = [
        {"function": "rewards.py:digits"},
        {"model": str(tiny_model.save_classifier(tmp_path / "judge")), "weight": 0.01},
    ]
    resource = document(
        model,
        environment={"rewards": rewards, "weight": 3, "stop": ["9"]},
        files={"agent.py": AGENT},
        sampling={"maxTokens": 40},
        algorithm={"klCoef": 0.01, "loss": "gspo", "miniBatches": 2},
        training={"steps": 12, "learningRate": 2e-3, "warmupSteps": 1, "maxStaleness": 1},
        evaluation={"everySteps": 4, "samples": 4, "passAt": [1, 4], "keepBest": True},
        checkpoint={"keep": 1},
    )
    environments = resource["spec"]["environments"]
    environments.append(
        merged(
            environments[0],
            {
                "name": "talk",
                "weight": 1,
                "rewards": None,
                "agent": "agent.py:Twice",
                "stop": list("012345678abcdefg"),
            },
        )
    )
    run = start(resource).succeeds()

    metrics, samples, summary = run.rows("metrics"), run.rows("samples"), run.summary()
    assert [row["environment"] for row in samples].count("talk") == len(samples) / 4
    assert set(metrics[0]["environments"]["digits"]["rewards"]) == {"digits", "judge"}
    assert metrics[0]["kl"] == pytest.approx(0, abs=1e-6) and metrics[-1]["kl"] > 0.01
    assert metrics[0]["logprob_diff"] < 1e-4
    assert all("9" not in row["completion"][:-1] for row in samples if row["environment"] == "digits")
    assert any("user\ngo on" in row["completion"] for row in samples)
    for name in ("digits", "talk"):
        first, *_, last = (row for row in run.rows("eval") if row["environment"] == name)
        assert (
            last["reward"] > first["reward"] and first["pass@1"] <= first["pass@4"] and first["samples"] == 64
        )
    best = run.output / f"checkpoints/step_{summary['best_step']}"
    torch.testing.assert_close(
        load_file(run.output / "best_model/model.safetensors"), load_file(best / "weights.0.safetensors")
    )

    fresh = start(
        document(
            model, training={"steps": 1, "startFrom": str(best)}, algorithm={"klCoef": 0.1, "refills": 1}
        ),
        name="next",
    ).succeeds()
    assert fresh.summary()["eval_before"] > 0.3 and fresh.rows("metrics")[0]["kl"] > 0.01


def test_a_run_that_cannot_learn_says_so_and_a_stalled_worker_is_restarted(start, model, tmp_path):
    source = f"""
import pathlib, time

def same(completions, trainer_state, solution, **_):
    if trainer_state.global_step == 4 and not (mark := pathlib.Path({str(tmp_path / "hung")!r})).exists():
        mark.touch()
        time.sleep(600)
    return [1 / (solution[0] % 10 > 0)] * len(completions)
"""
    resource = document(
        model,
        environment={"rewards": [{"function": "rewards.py:same"}], "evalDataset": None},
        files={"rewards.py": REWARDS + source},
        algorithm={"refills": 1},
        env={"onFault": "drop", "rewardRetries": 0},
        watchdog={"stallSeconds": 25},
    )
    run = start(resource).succeeds()
    assert "warning: in every group of the last 3 steps all rewards were equal" in run.printed
    assert (
        "env failed: nothing progressed for 25 s" in run.printed
        and "of step 5 from env workers" in run.printed
    )
    assert json.dumps(run.summary()["warnings"]).count("teaches nothing") == 1
    assert all(row["dropped_groups"] >= 4 for row in run.rows("metrics"))
    assert all(row["row"] % 10 for row in run.rows("samples"))


def test_stragglers_are_replaced_and_each_row_is_trained_once_through_a_kill(start, model):
    source = """
import asyncio

async def slow(completions, answer, **_):
    await asyncio.sleep(0 if int(answer[0]) % 10 else 2)
    return digits(completions)
"""
    resource = document(
        model,
        environment={"rewards": [{"function": "rewards.py:slow"}], "evalDataset": None},
        files={
            "rewards.py": REWARDS + source,
            "train.jsonl": jsonl({"prompt": f"say {n}", "answer": n} for n in range(100)),
        },
        training={"steps": 20, "stragglers": "replace", "maxStaleness": 1, "learningRate": 2e-3},
        checkpoint={"everySteps": 4},
    )
    run = start(resource)
    run.reaches(10)
    run.role("trainer").kill()
    steps, samples = run.succeeds().rows("metrics"), run.rows("samples")

    [place] = json.loads((run.output / "checkpoints/step_20/places.json").read_text())[
        "environments"
    ].values()
    tasks = (
        Task(attempt=1, kind="train", step=1, slot=n, tries=0)
        for n in range(place["next"])
        if n not in place["owed"]
    )
    rows = [pick_training(task, 0, 4, [100], (1,)).row for task in tasks]
    assert sorted(each["row"] for each in samples[::8]) == sorted(rows) and len(rows) == 80
    assert "attempt 2 starts" in run.log("trainer") and sum(each["late_groups"] for each in steps) > 0
    assert max(each["staleness"] for each in steps) <= 1 and steps[-1]["reward"] > steps[0]["reward"] + 0.3
