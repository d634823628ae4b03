"""What a user does around a run, through the installed command."""

import json
import re
import subprocess
import sys

import harness
import pytest
import torch
import yaml
from harness import document, grpo, jsonl, lines, stored, warm_grpo
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

pytestmark = pytest.mark.slow


def succeeds(*arguments, command=warm_grpo):
    result = command(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def refused(*arguments):
    result = warm_grpo(*arguments)
    assert result.returncode == 2 and result.stderr.startswith("error: "), result.stdout + result.stderr
    return result.stderr


def project(folder, resource, **more_files):
    """Writes the run with its files beside it."""
    for name, text in (resource["spec"].pop("files") | more_files).items():
        (folder / name).write_text(text)
    (folder / "run.yaml").write_text(yaml.safe_dump(resource))
    return folder / "run.yaml"


def completions(folder, step):
    return [each["completion"] for each in lines(folder / "eval_samples.jsonl") if each["step"] == step]


def test_a_run_changes_course_and_is_then_watched_exported_and_evaluated(model, tmp_path):
    reward = "import helper\n\ndef digits(completions, **_):\n    return list(map(helper.score, completions))"
    helper = "def score(text):\n    return sum(map(str.isdigit, text)) / 8 + 0"
    resource = document(model, training={"steps": 3, "maxStaleness": 1}, evaluation={"temperature": 0})
    file, out = project(tmp_path, resource, **{"rewards.py": reward, "helper.py": helper}), tmp_path / "out"
    printed = succeeds("run", file, "-o", out, command=grpo)
    assert re.search(r"step 3/3 .*length \d+  truncated \d+%  logprob gap \S+  0:00:00 left", printed)

    (tmp_path / "helper.py").write_text(helper.replace("+ 0", "+ 9"))
    before, more = stored(out), ("run", file, "-o", out, "--set", "training.steps=6")
    assert re.match(r"error: helper\.py: changed .* --accept-changes", refused(*more))
    assert "spec.training.lora: changed" in refused(*more, "--set", "training.lora={}", "--accept-changes")
    assert "holds a training run" in refused("eval", file, "-o", out)
    assert stored(out) == before

    changes = ("--set", "training.learningRate=1e-3", "--set", "training.promptsPerStep=7")
    assert "Resuming after step 3" in succeeds(*more, *changes, "--accept-changes")
    metrics, samples = lines(out / "metrics.jsonl"), lines(out / "samples.jsonl")
    assert [(each["learning_rate"], each["reward"] >= 9) for each in metrics] == 3 * [(5e-3, False)] + 3 * [
        (1e-3, True)
    ]
    assert len({each["row"] for each in samples}) == 3 * 4 + 3 * 7  # No row came twice in the epoch.
    assert json.loads((out / "checkpoints/step_6/state.json").read_text())["updates"] == 6
    [change] = json.loads((out / "summary.json").read_text())["changes"]
    assert change["step"] == 3 and change["fields"]["spec.training.learningRate"] == [5e-3, 1e-3]
    assert "helper.py" in change["fields"]
    assert "changed since" in refused(*more)  # The acceptance held only once.
    succeeds("report", out, "-o", tmp_path / "report.html", command=grpo)
    assert "After step 3, the run changed" in (tmp_path / "report.html").read_text()

    status = json.loads(succeeds("status", out, "--json", command=grpo))
    assert [status[name] for name in ("state", "step", "total", "checkpoint")] == ["Complete", 6, 6, 6]
    assert "learningRate from 0.005 to 0.001" in succeeds("status", out)
    assert "step 6:" in succeeds("logs", out, "--role", "trainer", "--tail", "5", command=grpo)

    succeeds("export", out / "checkpoints/step_6", exported := tmp_path / "exported", command=grpo)
    assert stored(exported) == {
        exported / each.name: each.read_bytes() for each in (out / "final_model").iterdir()
    }

    shown = succeeds(
        "eval", file, "-o", tmp_path / "scores", "--model", out / "checkpoints/step_3", command=grpo
    )
    assert completions(tmp_path / "scores", 0) == completions(out, 3) != completions(out, 0)
    assert "pass@1" in shown and "95% interval" in shown
    assert {each.stem for each in (tmp_path / "scores/logs").iterdir()} == {
        "rollout",
        "env",
        "inference",
        "evaluator",
    }
    assert "changed since the evaluation" in refused(
        "eval", file, "-o", tmp_path / "scores", "--model", exported
    )


BY_ROW = """
import os, time

def digits(completions, solution, trainer_state, **_):
    '''Rows 0 to 3 are always solved, rows 4 to 7 half of the time, and the others never.'''
    while trainer_state.global_step == 5 and os.path.exists(os.environ.get("HOLD", "")):
        time.sleep(0.05)
    return [float(int(row) < (4, 8)[index % 2]) for index, row in enumerate(solution)]
"""


def test_pass_rates_filter_a_dataset_and_solved_rows_stay_out_after_a_resume(model, tmp_path, start):
    rows = jsonl({"prompt": f"say {n}", "answer": n} for n in range(70))
    resource = document(model, files={"rewards.py": BY_ROW, "train.jsonl": rows}, sampling={"groupSize": 4})
    file, rates = project(tmp_path, json.loads(json.dumps(resource))), tmp_path / "rates/pass_rates.jsonl"
    succeeds("eval", file, "-o", rates.parent, "--training-rows")
    assert [each["pass_rate"] for each in lines(rates)] == 4 * [1] + 4 * [0.5] + 62 * [0]
    [line] = lines(rates.parent / "eval.jsonl")
    assert (line["pass@1"], line["pass@4"]) == pytest.approx((6 / 70, 8 / 70))
    assert line["reward_interval"][0] < line["reward"] < line["reward_interval"][1]

    resource = harness.merged(
        resource, {"spec": {"training": {"steps": 9, "skipSolvedAfter": 2, "maxStaleness": 1}}}
    )
    resource["spec"]["environments"][0]["dataset"]["passRate"] = {"file": str(rates), "min": 0.5}
    (hold := tmp_path / "hold").touch()
    run = start(resource, variables={"HOLD": str(hold)})
    run.reaches(5)
    live = json.loads(succeeds("status", run.output, "--json"))
    assert (live["state"], live["step"]) == ("Running", 5) and live["seconds_left"] > 0
    run.process.terminate()
    assert run.process.wait() == 1 and "8 of the 70 rows" in run.printed
    assert "Stopped" in succeeds("status", run.output)
    run = start(resource).succeeds()
    drawn = [(each["step"], each["row"]) for each in run.rows("samples")]
    # Two epochs take four steps, and step 5 was opened before the last of them had ended.
    assert {row for step, row in drawn if step <= 2} == set(range(8))
    assert {row for step, row in drawn if step > 5} == {4, 5, 6, 7}
    assert [each["solved_rows"] for each in run.rows("metrics")][3:] == 6 * [4]


def test_an_adapter_is_kept_alone_exported_evaluated_and_trained_further(model, tmp_path):
    slow_once = """
import pathlib, time

def slow_once(completions, trainer_state, **_):
    if trainer_state.global_step == 1 and not (mark := pathlib.Path(__file__).with_name("slept")).exists():
        mark.touch()
        time.sleep(60)
    return digits(completions)
"""
    template = "{% for m in messages %}<start>{{ m.content }}<end>{% endfor %}{{ '<start>' * add_generation_prompt }}"
    resource = document(
        model,
        environment={"rewards": [{"function": "rewards.py:slow_once"}], "chatTemplateFile": "own.jinja"},
        files={"rewards.py": harness.REWARDS + slow_once, "own.jinja": template},
        training={"steps": 4, "lora": {"rank": 4}, "learningRate": 0.02},
        env={"rewardTimeoutSeconds": 3},
        evaluation={"temperature": 0},
        output={"mergedModel": False},
    )
    file, out = project(tmp_path, resource), tmp_path / "out"
    # Several groups may reach the reward before the mark is there, and the warning then has their count.
    warning = r"warning: timed out( \(\d+ times so far\))?: .*slow_once took over 3 s"
    assert re.search(warning, succeeds("run", file, "-o", out))
    assert not (out / "final_model").exists()

    succeeds("export", out, adapter := tmp_path / "adapter", "--adapter")
    name = "adapter_model.safetensors"
    torch.testing.assert_close(
        load_file(adapter / name), load_file(out / "final_adapter" / name), rtol=0, atol=0
    )
    succeeds("export", out, merged := tmp_path / "merged")
    torch.testing.assert_close(
        AutoModelForCausalLM.from_pretrained(merged).state_dict(),
        AutoPeftModelForCausalLM.from_pretrained(adapter).merge_and_unload().state_dict(),
    )
    assert AutoTokenizer.from_pretrained(merged).chat_template == template

    succeeds("eval", file, "-o", tmp_path / "scores", "--model", adapter)
    assert completions(tmp_path / "scores", 0) == completions(out, 4) != completions(out, 0)
    further = ("--set", f"training.startFrom={adapter}", "--set", "training.steps=1")
    assert '"rank": 4' in refused("validate", file, *further, "--set", "training.lora.rank=8")
    succeeds("run", file, "-o", tmp_path / "further", *further)
    assert completions(tmp_path / "further", 0) == completions(out, 4)


SCRIPT = """
import json, re, signal, sys
import grpo

DIGIT, PER_TOKEN = re.compile(r"\\d"), 8

def count(text):
    return len(DIGIT.findall(text))

def digits(completions, **_):
    return [count(text) / PER_TOKEN for text in completions]

on_interrupt = signal.getsignal(signal.SIGINT)
rows = [{"prompt": f"say {n}"} for n in range(16)]
run = grpo.build(
    model=sys.argv[1],
    environments=[{"name": "digits", "dataset": rows[4:], "evalDataset": rows[:4], "rewards": [digits]}],
    sampling={"maxTokens": 8},
    training={"steps": 3, "promptsPerStep": 2, "learningRate": 5e-3, "gpus": 0},
    quiet=True,
)
assert run.validate().rows == {"digits": 12}
assert run.score([{"row": 0, "completion": "a12"}])[0].reward == 0.25
result = run.train("out")
evaluation = run.evaluate("scores", model=result.model)
assert signal.getsignal(signal.SIGINT) is on_interrupt and sys.modules.get("torch", 0) is not None
print(json.dumps([len(result.metrics), result.eval_after, evaluation.reward, grpo.status("out").state]))
"""


def test_a_script_trains_and_evaluates_with_a_plain_function(model, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run(
        [sys.executable, "script.py", model], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    steps, after, evaluated, state = json.loads(result.stdout)
    assert (steps, state) == (3, "Complete") and after == evaluated
