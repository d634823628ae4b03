"""A run from `kubectl apply` to its outputs."""

import gzip
import json
import os
import re

import harness
import hub
import pandas as pd
import pytest
import yaml
from cluster import ROOT, Run, eventually, get, grpo, items, kubectl, rows
from servers import S3_KEYS, own_address, package_source, seaweedfs
from specs import document
from transformers import AutoModelForCausalLM

COMMIT = "1" * 40


@pytest.fixture
def s3(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as server:
        yield server


def test_a_run_trains_uploads_and_leaves_nothing_when_deleted(tmp_path, s3):
    url, bucket = s3
    variables = S3_KEYS | {"AWS_ENDPOINT_URL": url}
    kubectl("create", "secret", "generic", "s3", *(f"--from-literal={k}={v}" for k, v in variables.items()))
    spec = document(
        "whole",
        training={"steps": 20, "learningRate": "RATE"},
        output={"url": "s3://runs/whole"},
        pods={"trainer": {"envFrom": [{"secretRef": {"name": "s3"}}]}},
    )
    file = tmp_path / "run.yaml"
    file.write_text(yaml.safe_dump(spec).replace("RATE", "3e-3"))  # text to PyYAML, and a number to kubectl
    run = Run("whole")

    kubectl("apply", "--filename", file)
    eventually(lambda: len(run.pod_ids()) == 4)
    roles = {pod["metadata"]["labels"]["grpo.dev/role"] for pod in run.children("pods").values()}
    assert roles == {"rollout", "env", "inference", "trainer"}
    made = run.children("pods,services,configmaps,secrets,pvc,networkpolicies")
    rendered = yaml.safe_load_all(grpo("render", file).stdout)
    assert {each["metadata"]["name"] for each in rendered} == set(made)

    status = run.wait(state="Complete")
    kubectl("wait", "--for=condition=Complete", "grporun/whole", "--timeout=5s")
    assert status["evalAfter"] > status["evalBefore"] + 0.1
    assert status["restarts"] == 0
    header, line = kubectl("get", "grporuns", "whole").stdout.splitlines()
    assert header.split() == ["NAME", "STATE", "STEP", "REWARD", "TOKENS/S", "AGE"]
    assert re.fullmatch(r"whole +Complete +20 +[\d.]+ +\d+ +\w+", line)
    eventually(lambda: {"Starting", "Complete"} <= run.events())
    # Only the ended trainer, for its log, and the outputs stay.
    eventually(lambda: set(run.children("pods,pvc,services")) == {"whole-trainer", "whole-outputs"})

    folder = run.download(tmp_path / "outputs")
    assert [row["step"] for row in rows(folder / "metrics.jsonl")] == list(range(1, 21))
    assert json.loads((folder / "summary.json").read_text())["status"] == "Complete"
    assert json.loads((folder / "run.json").read_text())["spec"]["training"]["learningRate"] == 0.003
    assert not (folder / "checkpoints").exists()
    AutoModelForCausalLM.from_pretrained(folder / "final_model")
    for name in ("summary.json", "metrics.jsonl", "final_model/model.safetensors"):
        assert bucket.cat(f"runs/whole/{name}") == (folder / name).read_bytes()
    assert sorted(path for path in bucket.find("runs") if "/." in path or "checkpoints" in path) == []

    refusal = run.edit(training={"steps": 30}, check=False)
    assert "the run has finished" in refusal.stderr

    run.delete()
    eventually(lambda: not run.children("pods,services,configmaps,secrets,pvc,networkpolicies"))
    assert not [name for name in items("pods") if name.startswith("whole-")]


def test_data_comes_from_s3_and_a_hub_here_and_in_pods_and_a_failed_group_is_kept(tmp_path, s3, model_folder):
    url, bucket = s3
    for shard in range(2):
        asked = [[{"role": "user", "content": f"{shard} + {n}"}] for n in range(3)]
        table = pd.DataFrame({"prompt": asked, "reward_model": [{"ground_truth": f"00{shard}"}] * 3})
        bucket.pipe(f"runs/data/train-{shard}.parquet", table.to_parquet())
    bucket.pipe("runs/more/train.csv.gz", gzip.compress(b"prompt,answer\n2 + 0,002\n"))
    bucket.pipe("runs/more/test.csv", b"prompt,answer\nheld out,003\n")
    (repository := tmp_path / "hub/team/sums" / COMMIT).mkdir(parents=True)
    table.to_parquet(repository / "test.parquet")
    environment = {
        "name": "sums",
        "dataset": {"path": ["s3://runs/data/train-*.parquet", "s3://runs/more"]},
        "evalDataset": {"path": "team/sums", "limit": 2},
        "rewards": [{"function": "rewards.py:fragile", "input": "text"}, {"builtin": "exact_match"}],
    }
    with hub.serving(tmp_path / "hub", own_address(), main=COMMIT) as server:
        variables = S3_KEYS | {"AWS_ENDPOINT_URL": url, "HF_ENDPOINT": server.url}
        pods = {"env": {"env": [{"name": name, "value": value} for name, value in variables.items()]}}
        resource = document("remote", environments=[environment], pods=pods, training={"promptsPerStep": 7})
        (file := tmp_path / "run.yaml").write_text(yaml.safe_dump(resource))
        run = Run("remote")
        try:
            grpo("submit", file)
            run.edit(backoffLimit=5)  # the rule that nothing else changes can compare a list of paths
            assert "failed_groups.jsonl" in run.wait(state="Failed")["message"]
            folder = run.download(tmp_path / "outputs")
        finally:
            run.delete()
        prompts = [row["prompt"] for row in rows(folder / "samples.jsonl") if row["step"] == 1]
        assert {each if isinstance(each, str) else each[0]["content"] for each in prompts} == {
            *(f"{shard} + {n}" for shard in range(2) for n in range(3)),
            "2 + 0",
        }
        assert len([row for row in rows(folder / "eval_samples.jsonl") if row["step"] == 0]) == 2

        here = {"variables": variables | {"HF_HOME": str(tmp_path / "home")}}
        model = f"--set=model.name={model_folder}"
        printed = harness.grpo("validate", file, model, "--show=9", **here).stdout
        assert "7 rows, 2 held out" in printed and printed.count("solution: '00") == 7
        assert (
            "the grader is on fire"
            in harness.grpo("score", file, folder / "failed_groups.jsonl", model, **here).stderr
        )


def test_a_comparison_runs_an_atropos_script_in_a_pod_and_survives_a_failed_variant(tmp_path):
    (tmp_path / "sums.py").write_bytes((ROOT / "examples/atropos/sums.py").read_bytes())
    environment = {
        "name": "sums",
        "atropos": {"script": "sums.py", "config": {"ensure_scores_are_not_same": False}},
    }
    with package_source() as variables:
        atropos = {
            "environments": [environment],
            "env": {"packages": ["atroposlib==0.4.0"]},
            "pods": {"env": {"env": variables}},
        }
        variants = {"atropos": atropos, "typo": {"pods": {"all": {"affinity": {"nodeAfinity": {}}}}}}
        (tmp_path / "both.yaml").write_text(
            yaml.safe_dump(document("both") | {"kind": "GRPOComparison", "variants": variants})
        )
        try:
            result = grpo(
                "compare", tmp_path / "both.yaml", "--cluster", "--output", tmp_path / "out", check=False
            )
        finally:
            for name in variants:
                Run(f"both-{name}").delete()
    assert (
        result.returncode == 1
        and result.stderr.splitlines()[-1].startswith("error: typo: ")
        and "nodeAfinity" in result.stderr
    )
    row = json.loads((tmp_path / "out/comparison.json").read_text())["variants"]["atropos"]
    assert (row["status"], row["steps"]) == ("Complete", 6) and row["logprob_diff"] < 1e-4


def test_a_sync_check_passes_from_two_trainer_pods_to_two_replicas(start, tmp_path):
    run = start("check", checkSync={"rounds": 4}, training={"nodes": 2}, inference={"replicas": 2})
    assert run.wait(state="Complete")["restarts"] == 0
    assert [row["round"] for row in rows(run.download(tmp_path) / "sync_check.jsonl")] == [
        1,
        1,
        2,
        2,
        3,
        3,
        4,
        4,
    ]


@pytest.mark.skipif("E2E_GPU" not in os.environ, reason="needs a GPU and the hub: make e2e-kind-gpu")
def test_the_quickstart_trains_on_a_real_gpu(tmp_path):
    run = Run("quickstart")
    grpo("submit", ROOT / "examples/quickstart.yaml", "--set=training.gpus=1")
    try:
        kubectl("wait", "--for=condition=Complete", "grporun/quickstart", "--timeout=540s")
        status = get("grporun", "quickstart")["status"]
        assert status["evalAfter"] > status["evalBefore"]
        assert (run.download(tmp_path / "outputs") / "final_model/config.json").exists()
    finally:
        run.delete()
