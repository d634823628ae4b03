"""A run that is stuck or has failed says why."""

import json

from cluster import apply, eventually, get, kubectl, rows
from specs import ABSENT_IMAGE


def test_a_bad_image_is_named_and_then_fails_the_run_and_ttl_removes_it(start):
    run = start("image", pods=ABSENT_IMAGE)
    assert "localhost/grpo-absent:1" in run.wait(state="Pending", reason="ImagePullFailed")["message"]
    run.edit(startupDeadlineSeconds=5)
    assert "localhost/grpo-absent:1" in run.wait(state="Failed", reason="StartupDeadlineExceeded")["message"]
    run.edit(ttlSecondsAfterFinished=4)
    eventually(lambda: get("grporun", "image") is None)
    eventually(lambda: not run.children("pods,pvc"))


def test_gpus_that_no_node_has_are_named_until_the_deadline(start):
    run = start("greedy", training={"gpus": 1}, inference={"gpus": 16})
    run.wait(
        state="Pending", reason="Unschedulable", message=lambda text: "Insufficient nvidia.com/gpu" in text
    )
    run.edit(activeDeadlineSeconds=5)
    kubectl("wait", "--for=condition=Failed", "grporun/greedy", "--timeout=60s")
    assert run.status["reason"] == "DeadlineExceeded"
    eventually(lambda: not run.pod_ids())


def test_a_failing_reward_ends_the_run_and_a_new_one_resumes_it_on_two_trainer_pods(start, tmp_path):
    run = start("fragile", reward="fragile")
    status = run.wait(state="Failed", reason="RoleFailed")
    assert "the grader is on fire" in status["message"] and status["restarts"] == 0
    eventually(lambda: set(run.pod_ids()) == {"fragile-env-0"})
    failed = run.download(tmp_path / "failed", "--checkpoints")
    summary = json.loads((failed / "summary.json").read_text())
    assert summary["status"] == "Failed" and "the grader is on fire" in summary["message"]
    assert "the grader is on fire" in (failed / "logs/env.log").read_text()
    assert list((failed / "checkpoints").iterdir())

    run.edit(storage={"retain": True})
    kubectl("wait", "--for=jsonpath={.status.outputs.retained}=true", "grporun/fragile")
    run.delete()
    second = start(
        "mended",
        reward="fragile",
        training={"nodes": 2},
        storage={"existingClaim": "fragile-outputs", "folder": "fragile"},
        pods={"env": {"env": [{"name": "MENDED", "value": "1"}]}},
    )
    second.wait(state="Complete")
    before, after = (
        rows(failed / "metrics.jsonl"),
        rows(second.download(tmp_path / "mended") / "metrics.jsonl"),
    )
    assert len(after) == 6 and before and after[: len(before)] == before

    second.delete()
    eventually(lambda: not second.children("pods,pvc"))
    assert "deletionTimestamp" not in get("pvc/fragile-outputs")["metadata"]


def test_running_out_of_memory_is_retried_up_to_the_backoff_limit(start):
    others = dict.fromkeys(("env", "inference", "trainer"), ABSENT_IMAGE["all"])
    pods = others | {"rollout": {"resources": {"limits": {"memory": "24Mi"}}}}
    status = start("hungry", pods=pods, backoffLimit=1).wait(state="Failed", reason="BackoffLimitExceeded")
    assert "hungry-rollout ran out of memory" in status["message"] and status["restarts"] == 1


def test_a_pod_that_the_api_server_refuses_fails_the_run(start):
    run = start("typo", pods={"all": {"affinity": {"nodeAfinity": {}}}})
    assert "nodeAfinity" in run.wait(state="Failed", reason="InvalidSpec")["message"]


def test_someone_elses_object_is_left_alone_and_a_missing_account_is_named(start):
    theirs = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "taken-spec"}, "data": {"a": "b"}}
    apply(theirs)
    run = start("taken", pods={"all": {"serviceAccountName": "nobody"}})
    assert "ConfigMap taken-spec" in run.wait(state="Pending", reason="NameConflict")["message"]
    assert get("configmap/taken-spec")["data"] == theirs["data"] and not run.pod_ids()
    kubectl("delete", "configmap/taken-spec")
    assert "nobody" in run.wait(state="Pending", reason="Forbidden")["message"]
