"""`grpo run` with teachers, and with a critic."""

import json
import statistics

import pytest
import tiny_model
import torch
from harness import REWARDS, document
from safetensors.torch import load_file
from stock_server import Stock

pytestmark = pytest.mark.slow

HOLDING = """
import os, time

def held(completions, trainer_state, **columns):
    while trainer_state.global_step == 5 and os.path.exists(os.environ.get("HOLD", "")):
        time.sleep(0.05)
    return digits(completions)
"""


def share(run, environment, character):
    last = run.summary()["steps"]
    texts = [
        row["completion"]
        for row in run.rows("samples")
        if (row["step"], row["environment"]) == (last, environment)
    ]
    return "".join(texts).count(character) / len("".join(texts))


def test_each_environment_learns_from_its_own_teacher_without_rewards(start, model, tmp_path):
    stock = Stock(tiny_model.save_fond_of(tmp_path / "served", "7"), key="open")
    resource = document(
        model,
        {"rewards": None, "evalDataset": None, "systemPrompt": "a"},
        algorithm={"teacher": {"name": str(tiny_model.save_fond_of(tmp_path / "loaded", "x"))}},
        sampling={"groupSize": 1},
        training={"steps": 60, "promptsPerStep": 32, "learningRate": 2e-3},
    )
    [first] = resource["spec"]["environments"]
    teacher = {"name": "theirs", "url": stock.url, "tokenVariable": "TEACHER_KEY"}
    resource["spec"]["environments"].append(
        first | {"name": "other", "systemPrompt": "b" * 12, "teacher": teacher}
    )
    run = start(resource, variables={"TEACHER_KEY": "open"})
    run.reaches(2)
    run.role("scorer").kill()
    gaps = [row["teacher_kl"] for row in run.succeeds().rows("metrics")]
    assert gaps[0] > 2 and statistics.fmean(gaps[-3:]) < gaps[0] / 3
    assert share(run, "digits", "x") > 0.6 and share(run, "other", "7") > 0.6
    assert "warning" not in run.printed


def test_a_run_with_a_critic_learns_and_resumes_to_the_same_result(start, model, tmp_path):
    resource = document(
        model,
        {"rewards": [{"function": "rewards.py:held"}]},
        files={"rewards.py": REWARDS + HOLDING},
        algorithm={
            "advantage": "critic",
            "critic": {"warmupSteps": 4, "learningRate": 2e-3, "gaeLambda": 0.95},
            "entropyCoef": 0.001,
            "importanceCorrection": "none",
        },
        sampling={"groupSize": 1},
        training={"steps": 20, "promptsPerStep": 32},
        checkpoint={"everySteps": 3},
    )
    undisturbed = start(resource, name="undisturbed").succeeds()
    assert undisturbed.summary()["eval_after"] > undisturbed.summary()["eval_before"] + 0.3
    assert [row["changed_tensors"] > 0 for row in undisturbed.rows("metrics")[:6]] == [False] * 4 + [True] * 2
    first, *_, last = undisturbed.rows("metrics")
    assert first["value"] == 0 and last["value"] == pytest.approx(last["reward"], abs=0.2)

    (hold := tmp_path / "hold").touch()
    run = start(resource, variables={"HOLD": str(hold)})
    run.reaches(5)
    run.role("trainer").kill()
    hold.unlink()
    assert run.succeeds().rows("samples") == undisturbed.rows("samples")
    assert "starts after step 3" in run.log("trainer")
    for file in ("final_model/model.safetensors", "checkpoints/step_20/critic/weights.0.safetensors"):
        torch.testing.assert_close(*(load_file(each.output / file) for each in (run, undisturbed)))
    assert json.loads((run.output / "checkpoints/step_20/critic/state.json").read_text())["step"] == 20
