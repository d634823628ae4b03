"""The `versus-trl` benchmark gives no figure for work that was skipped."""

import hashlib
import json
import os
import shutil
import sys
from types import SimpleNamespace

import pytest
import tiny_model
from benchmarks.catalog import CASES, WORKLOADS
from benchmarks.gpu_meter import measure
from benchmarks.peers import trl_turns
from benchmarks.versus_trl import check_token_limit, input_hashes, prompts_for

from grpo.agent import Step
from grpo.results.figures import COLD_STEPS
from grpo.spec.training import Training

COLD = {"step_seconds": 50, "completion_tokens": 100, "changed_tensors": 3, "skipped_updates": 0}
STEADY = COLD | {"step_seconds": 2}


def measured(folder, last_steps, missing=0, staleness=0):
    steps = [COLD] * COLD_STEPS + last_steps
    (folder / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in steps))
    training = Training(steps=len(steps) + missing, maxStaleness=staleness)
    return measure([sys.executable, "-c", ""], folder, dict(os.environ), training)


def test_cold_steps_stay_out_of_the_speed(tmp_path):
    result = measured(tmp_path, [STEADY, STEADY | {"step_seconds": 1}, STEADY | {"step_seconds": 4}])
    assert result["tokens_per_second"] == {"median": 50, "min": 25, "max": 100}
    assert result["cold_step_seconds"] == [50] * COLD_STEPS


def test_batches_that_were_sampled_during_the_start_stay_out_of_the_speed(tmp_path):
    presampled = [STEADY | {"step_seconds": 0.1}] * 3
    assert measured(tmp_path, presampled + [STEADY] * 5, staleness=4)["tokens_per_second"]["max"] == 50
    assert "--steps" in measured(tmp_path, presampled, staleness=4)["error"]


@pytest.mark.parametrize(
    "fault", [{"changed_tensors": 0}, {"changed_tensors": None}, {"skipped_updates": 1}, {"grad_norm": 0.0}]
)
def test_a_step_that_trained_nothing_fails_its_case(tmp_path, fault):
    assert measured(tmp_path, [STEADY | fault])["error"].startswith(
        f"step {COLD_STEPS + 1} changed no weight"
    )


def test_a_run_is_not_killed_before_its_profile_is_written(tmp_path):
    (partial := tmp_path / "profile-1.partial").touch()
    (tmp_path / "metrics.jsonl").write_text((json.dumps(STEADY) + "\n") * (COLD_STEPS + 1))
    script = f"import os, time; time.sleep(1); os.remove({str(partial)!r}); time.sleep(600)"
    result = measure(
        [sys.executable, "-c", script], tmp_path, dict(os.environ), Training(steps=COLD_STEPS + 1)
    )
    assert "steps" in result and not partial.exists()


def test_a_run_that_ends_early_fails_its_case(tmp_path):
    assert "console.log" in measured(tmp_path, [STEADY], missing=1)["error"]


@pytest.mark.parametrize(
    ("case", "share", "fails"), [("16k", 0, True), ("16k", 0.125, False), ("shared", 0, False)]
)
def test_the_long_case_needs_a_completion_at_its_limit(case, share, fails):
    result = {"steps": [{"truncated_fraction": 0}, {"truncated_fraction": share}]}
    assert ("error" in check_token_limit(CASES[case], result)) == fails


def test_other_weights_change_their_hash_alone(model, tmp_path):
    (data := tmp_path / "train.jsonl").write_bytes(b"{}\n")
    other = shutil.copytree(model, tmp_path / "other")
    (other / "model.safetensors").write_bytes(b"other")
    first, second = (input_hashes(WORKLOADS["w1"], str(each), data) for each in (model, other))
    assert [name for name in first if first[name] != second[name]] == ["model/model.safetensors"]
    assert first["data"] == hashlib.sha256(b"{}\n").hexdigest()


def test_long_prompts_have_the_workloads_length_and_all_differ(model, tmp_path):
    (data := tmp_path / "train.jsonl").write_text(
        "".join(f'{{"question": "is {n} odd?"}}\n' for n in range(50))
    )
    args = SimpleNamespace(workload="w4", model=model, data=data, output=tmp_path, steps=3)
    prompts = [json.loads(line)["question"] for line in prompts_for(args).read_text().splitlines()]
    assert set(map(len, prompts)) == {1000} and len(set(prompts)) == len(prompts)
    args.workload = "w2"
    assert prompts_for(args) == data


def test_trl_gets_each_turn_and_trains_only_on_what_the_model_wrote():
    class Echo:
        async def step(self, action):
            return Step(action[0])

    tokenizer = tiny_model.make_tokenizer()

    def generate(prompts):
        said = [tokenizer.encode(("x" if len(each) < 40 else "y" * 200) + "<end>") for each in prompts]
        return prompts, said, [[[-1.0]] * len(each) for each in said]

    prompts = [[{"role": "user", "content": text}] for text in ("a", "a" * 40)]
    played = trl_turns.play(prompts, generate, tokenizer, Echo, max_turns=2, max_tokens=100)
    assert (
        tokenizer.decode(played["completion_ids"][0])
        == "x<end><start>user\nx<end><start>assistant\n" + "y" * 79
    )
    assert played["env_mask"][0] == [1] * 2 + [0] * 19 + [1] * 79 == [-each for each in played["logprobs"][0]]
    assert played["written"] == [81, 100]
