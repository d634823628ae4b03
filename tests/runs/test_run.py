"""`grpo run` with its four real roles, on a tiny model."""

import math
import signal
import subprocess
import sys

import pytest
import torch
import yaml
from harness import REWARDS, Run, all_end, document, grpo, until
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

STEPS = 12

with_undisturbed = pytest.mark.xdist_group("undisturbed")  # so that it runs once


def experiment(model):
    """While the file that HOLD names exists, step 6 does not end, so a test can act in the middle of a run."""
    holding = """
import os, time

def held(prompts, completions, trainer_state, **columns):
    if "write 0" in str(prompts):  # so that an evaluation takes a known least time
        time.sleep(0.3)
    while trainer_state.global_step == 5 and os.path.exists(os.environ.get("HOLD", "")):
        time.sleep(0.05)
    return digits(completions)
"""
    return document(
        model,
        environment={"rewards": [{"function": "rewards.py:held"}]},
        files={"rewards.py": REWARDS + holding},
        training={"steps": STEPS},
        sampling={"temperature": 0.8},
        # The sampler's rounding depends on which requests share its batch, and Adam can magnify that.
        algorithm={"importanceCorrection": "none"},
        checkpoint={"everySteps": 3},
        evaluation={"everySteps": 5},
    )


@pytest.fixture
def hold(tmp_path, monkeypatch):
    (tmp_path / "hold").touch()
    monkeypatch.setenv("HOLD", str(tmp_path / "hold"))
    return tmp_path / "hold"


@pytest.fixture(scope="module")
def undisturbed(model, tmp_path_factory):
    return Run(tmp_path_factory.mktemp("undisturbed"), experiment(model), cold=True).succeeds()


def assert_same_result(run, undisturbed):
    assert [row["step"] for row in run.rows("metrics")] == list(range(1, STEPS + 1))
    assert run.rows("samples") == undisturbed.rows("samples")
    assert run.rows("eval") == undisturbed.rows("eval")
    torch.testing.assert_close(
        *(load_file(each.output / "final_model/model.safetensors") for each in (run, undisturbed))
    )


@with_undisturbed
def test_the_reward_rises(undisturbed):
    summary = undisturbed.summary()
    assert (summary["status"], summary["steps"]) == ("Complete", STEPS)
    assert summary["eval_after"] > summary["eval_before"] + 0.3
    assert f"{summary['eval_before']:.3f} -> {summary['eval_after']:.3f}" in undisturbed.printed
    assert "write 0" in undisturbed.printed


@with_undisturbed
def test_the_outputs_keep_the_contract(undisturbed):
    metrics, samples = undisturbed.rows("metrics"), undisturbed.rows("samples")
    for row in metrics:
        names = ("reward", "loss", "grad_norm", "truncated_fraction", "step_seconds", "sync_seconds")
        assert all(math.isfinite(row[name]) for name in names)
        assert (row["staleness"], row["logprob_diff"] < 1e-4, 32 <= row["completion_tokens"] <= 256) == (
            0,
            True,
            True,
        )
        assert row["reward"] == pytest.approx(
            sum(each["reward"] for each in samples if each["step"] == row["step"]) / 32
        )
    for row in samples:
        assert (row["environment"], row["prompt"], row["policy_version"]) == (
            "digits",
            f"say {row['row']}",
            row["step"] - 1,
        )
        assert row["reward"] == sum(map(str.isdigit, row["completion"])) / 8
    assert {row["finish_reason"] for row in samples} == {"stop", "length"}
    assert sorted(row["row"] for row in samples[: 40 * 8 : 8]) == list(range(40))
    assert [(row["step"], row["samples"]) for row in undisturbed.rows("eval")] == [
        (0, 16),
        (5, 16),
        (10, 16),
        (12, 16),
    ]
    assert len(undisturbed.summary()["input_hashes"]) == 3
    assert {log.stem for log in undisturbed.output.glob("logs/*.log")} == {
        "rollout",
        "env",
        "inference",
        "trainer",
    }
    assert {folder.name for folder in undisturbed.output.glob("checkpoints/*")} == {"step_9", "step_12"}


@with_undisturbed
def test_an_evaluation_counts_in_the_time_of_the_step_after_it(undisturbed):
    metrics = undisturbed.rows("metrics")
    for row in (metrics[0], metrics[5], metrics[10]):
        assert row["step_seconds"] - row["wait_seconds"] - row["train_seconds"] - row["sync_seconds"] >= 0.3


@with_undisturbed
def test_the_final_model_loads_and_has_learned(undisturbed):
    folder = undisturbed.output / "final_model"
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "hi"}], add_generation_prompt=True, return_tensors="pt"
    )
    assert tokenizer.decode(model.generate(**prompt, max_new_tokens=4)[0, -4:]).isdigit()


@with_undisturbed
def test_ctrl_c_and_sigkill_leave_no_process_and_the_run_resumes(start, model, hold, undisturbed):
    run = start(experiment(model))
    run.reaches(5)
    processes = run.descendants()
    assert run.listening_addresses() == {"127.0.0.1"}
    run.process.send_signal(signal.SIGINT)
    assert run.process.wait() == 1
    all_end(processes)
    assert run.summary()["status"] == "Failed"
    assert (run.output / "checkpoints/step_5").is_dir()

    run = start(experiment(model))
    until(lambda: (run.output / "logs/inference.log").read_text().count("serving") == 2, "the second start")
    processes = run.descendants()
    run.role("env").suspend()
    run.process.kill()
    all_end(processes)

    hold.unlink()
    run = start(experiment(model)).succeeds()
    assert "Resuming after step 5" in run.printed
    assert_same_result(run, undisturbed)


@with_undisturbed
def test_each_role_may_crash(start, model, hold, undisturbed):
    run = start(experiment(model), "--set", "backoffLimit=4")
    run.reaches(5)
    for name in ("rollout", "inference", "trainer", "env"):
        run.role(name).kill()
    hold.unlink()
    assert_same_result(run.succeeds(), undisturbed)
    assert run.printed.count("restarting it") == 4


def test_two_runs_share_a_machine_while_one_fails(start, model):
    choosy = "def choosy(completions, solution, **_): return digits(completions) if solution[0] % 4 else [None] * 8"
    stale = start(
        document(
            model,
            environment={"rewards": [{"function": "rewards.py:choosy"}], "evalDataset": None},
            files={"rewards.py": REWARDS + choosy},
            training={"maxStaleness": 1},
        )
    )
    broken = "def digits(completions, **_):\n    raise KeyError('gold')"
    failing = start(document(model, files={"rewards.py": broken}), name="failing")

    assert failing.process.wait() == 1
    assert "the reward digits raised KeyError: 'gold' (rewards.py line 2)" in failing.printed
    assert "logs/env.log" in failing.printed and "Traceback" not in failing.printed
    assert failing.summary()["status"] == "Failed" and "KeyError" in failing.summary()["message"]

    metrics = stale.succeeds().rows("metrics")
    assert max(row["staleness"] for row in metrics) == 1
    assert sum(row["dropped_groups"] for row in metrics) > 0
    assert [row["row"] % 4 != 0 for row in stale.rows("samples")] == [True] * 8 * 32
    assert stale.summary()["eval_after"] is None


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--set", "training.stepz=3"], "spec.training.stepz: unknown field"),
        (["--set", "environments.0.dataset.path=no.jsonl"], "spec.environments[0].dataset.path"),
        (["--gpus", "99"], "--gpus: there is no GPU 99"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(model, tmp_path, option, message):
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(document(model)))
    result = grpo("run", tmp_path / "run.yaml", "--output", tmp_path / "out", *option)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: {message}") and len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_validate_shows_prompts(model, tmp_path):
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(document(model)))
    result = grpo("validate", tmp_path / "run.yaml", "--show", 2)
    assert result.returncode == 0
    assert "say 1<end>" in result.stdout and "say 2" not in result.stdout


def test_validate_says_whether_a_run_fits_and_what_to_change(model, tmp_path):
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(document(model, training={"gpus": 1})))
    assert "It fits GPUs of 16 GiB" in grpo("validate", tmp_path / "run.yaml", "--gpu-memory=16").stdout
    result = grpo("validate", tmp_path / "run.yaml", "--gpu-memory=6")
    assert result.returncode == 2 and "--set inference.gpus=1" in result.stderr


def test_the_rollout_api_and_the_commands_start_without_torch():
    code = "import sys, grpo.cli.main, grpo.roles, grpo.rollout_role; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
