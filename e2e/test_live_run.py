"""One slow run goes through everything that can happen to a run, in this order, and then completes."""

import json
import shutil

import hub
import pytest
import yaml
from cluster import (
    CHART,
    NAMESPACE,
    OPERATOR,
    ROOT,
    SYSTEM,
    Run,
    apply,
    eventually,
    get,
    grpo,
    install,
    items,
    kubectl,
    rows,
)
from scraping import jobs_for, monitoring, prometheus, queries_of
from servers import own_address
from specs import document

STEPS = 200
ASK = """
import os, sys, urllib3
for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer " + os.environ["GRPO_TOKEN"]}):
    print(urllib3.request(sys.argv[1], sys.argv[2], headers=headers).status)
"""


@pytest.fixture(scope="module")
def hub_requests(model_folder, tmp_path_factory):
    root, commit = tmp_path_factory.mktemp("hub"), "1" * 40
    shutil.copytree(model_folder, root / "e2e/tiny" / commit)
    with hub.serving(root, own_address(), main=commit) as server:
        kubectl("create", "secret", "generic", "hub", f"--from-literal=url={server.url}")
        yield server.requests


@pytest.fixture(scope="module")
def run(tmp_path_factory, hub_requests):
    """Submitted with its data and rewards in files beside it."""
    endpoint = {"name": "HF_ENDPOINT", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "url"}}}
    spec = document(
        "live",
        reward="slow",
        model={"name": "e2e/tiny"},
        training={"steps": STEPS - 5, "promptsPerStep": 1},
        checkpoint={"everySteps": 1000},
        evaluation={"everySteps": 1000},
        pods={"all": {"env": [endpoint]}},
    )
    spec["spec"]["environments"][0]["evalDataset"]["limit"] = 1
    folder = tmp_path_factory.mktemp("live")
    for name, text in spec["spec"].pop("files").items():
        (folder / name).write_text(text)
    (folder / "run.yaml").write_text(yaml.safe_dump(spec))
    grpo("submit", folder / "run.yaml")
    run = Run("live")
    run.wait_for_progress()
    yield run
    run.delete()


def test_a_request_without_the_token_is_refused(run):
    assert run.execute("env-0", "python3", "-c", ASK, "GET", "http://live-rollout:8000/status").split() == [
        "401",
        "401",
        "200",
    ]
    control = "http://live-inference-0.live-peers:8001/collective_rpc"
    *refused, allowed = run.execute("env-0", "python3", "-c", ASK, "POST", control).split()
    assert refused == ["401", "401"] and allowed != "401"


def test_pods_hold_no_api_credentials_and_have_a_sized_shm(run):
    script = "ls /var/run/secrets 2>/dev/null; env | grep LIVE_ROLLOUT; id -u; df --output=size -BM /dev/shm | tail -1"
    assert run.execute("trainer", "sh", "-c", script).split() == ["10001", "1024M"]


def test_a_running_run_can_be_downloaded(run, tmp_path):
    folder = run.download(tmp_path)
    assert rows(folder / "metrics.jsonl")[0]["step"] == 1
    assert {file.name for file in (folder / "logs").iterdir()} == {
        "rollout.log",
        "env.log",
        "inference.log",
        "trainer.log",
    }


def test_prometheus_scrapes_the_run_and_every_panel_has_data(run, tmp_path):
    pod_monitors, panels = monitoring()
    with jobs_for(pod_monitors) as jobs, prometheus(tmp_path, jobs) as query:
        eventually(lambda: query("sum(increase(grpo_steps_total[1m])) > 1"))
        eventually(lambda: len(query("count_over_time(up[1m]) > 2 and up == 1")) == 5)
        assert {each["metric"]["role"] for each in query('grpo_host_memory_bytes{run="live"}')} == {
            "rollout",
            "env",
            "inference",
            "trainer",
        }
        empty = [panel["title"] for panel in panels if not all(map(query, queries_of(panel, "live")))]
        assert len(panels) > 25 and empty == [panel["title"] for panel in panels if "description" in panel]

        scaler = yaml.safe_load((ROOT / "examples/autoscaling/keda.yaml").read_text())["spec"]
        waiting = scaler["triggers"][0]["metadata"]["query"].replace(scaler["scaleTargetRef"]["name"], "live")
        [share] = query(waiting.replace('"default"', f'"{NAMESPACE}"'))
        assert 0 < float(share["value"][1]) <= 1


def test_what_is_deleted_or_edited_is_put_back(run):
    before = run.pod_ids()
    kubectl("delete", "service/live-peers", "configmap/live-spec")
    kubectl("patch", "networkpolicy/live-peers", "--type=merge", "-p", '{"spec": {"ingress": [{}]}}')
    kubectl("patch", "service/live-rollout", "--type=merge", "-p", '{"spec": {"selector": {"x": "y"}}}')
    kubectl("label", "pod/live-env-0", "grpo.dev/run-")
    eventually(lambda: get("service/live-peers") and get("configmap/live-spec"))
    eventually(lambda: len(get("networkpolicy/live-peers")["spec"]["ingress"]) == 2)
    eventually(lambda: "x" not in get("service/live-rollout")["spec"]["selector"])
    eventually(lambda: run.pod_ids() == before)


def test_the_operator_is_killed_and_its_successor_carries_on(run):
    before = run.pod_ids()
    (operator,) = items("pods", namespace=SYSTEM)
    kubectl("delete", "pod", operator, "--grace-period=0", "--force", namespace=SYSTEM)
    kubectl("delete", "service/live-peers")
    eventually(lambda: get("service/live-peers"))
    assert run.wait_for_progress()["restarts"] == 0
    assert run.pod_ids() == before


def test_helm_upgrade_changes_the_crd_and_leaves_a_running_run_alone(run, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    crd = chart / "files/grporuns.yaml"
    crd.write_text(crd.read_text().replace("name: Restarts", "name: Crashes"))
    before, images = run.pod_ids(), run.status["images"]
    generation = get(OPERATOR, namespace=SYSTEM)["metadata"]["generation"]
    peer = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
    operator_image = get(OPERATOR, namespace=SYSTEM)["spec"]["template"]["spec"]["containers"][0]["image"]
    try:
        install(
            chart, image={"operator": operator_image, "tag": "next"}, podDefaults={}, monitoringPeers=[peer]
        )
        assert "CRASHES" in kubectl("get", "grporuns", "--output=wide").stdout
        assert get(OPERATOR, namespace=SYSTEM)["metadata"]["generation"] > generation
        eventually(lambda: get("networkpolicy/live-peers")["spec"]["ingress"][-1]["from"] == [peer])
        assert run.wait_for_progress()["images"] == images
        assert run.pod_ids() == before
    finally:
        install()


def test_a_crashed_pod_alone_is_replaced_and_counted(run):
    before = run.pod_ids()
    kill = "for p in /proc/[0-9]*; do grep -qa 'role.env' $p/cmdline && [ $p != /proc/$$ ] && kill -9 ${p#/proc/}; done"
    kubectl("exec", "live-env-0", "--", "sh", "-c", kill, check=False)
    assert "code 137" in run.wait(restarts=1)["failures"][0]["message"]
    eventually(lambda: run.pod_ids().get("live-env-0") not in (None, before["live-env-0"]))
    assert run.pod_ids() | {"live-env-0": ""} == before | {"live-env-0": ""}
    run.wait(state="Running")


@pytest.mark.parametrize("pod", ["rollout", "env-0", "inference-0", "trainer"])
def test_any_pod_may_be_deleted_and_no_other_restarts(run, pod):
    before, name = run.pod_ids(), f"live-{pod}"
    kubectl("delete", "pod", name)
    eventually(lambda: run.pod_ids().get(name) not in (None, before[name]))
    kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=120s")
    assert run.wait_for_progress()["restarts"] == 1
    assert run.pod_ids() | {name: ""} == before | {name: ""}


def test_replicas_change_on_a_live_run(run):
    before = run.pod_ids()
    run.edit(env={"replicas": 2})
    eventually(lambda: "live-env-1" in run.pod_ids())
    run.edit(env={"replicas": 1})
    eventually(lambda: run.pod_ids() == before)


def test_an_autoscaler_and_kubectl_scale_set_the_inference_replicas(run):
    before = run.pod_ids()
    target = {"apiVersion": "grpo.dev/v1alpha1", "kind": "GRPORun", "name": "live"}
    bounds = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2}
    head = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "live"}}
    apply(head | {"spec": bounds})
    selector = run.wait(replicas=2)["selector"]
    assert list(items("pods", f"--selector={selector}")) == ["live-inference-0", "live-inference-1"]
    kubectl("delete", "hpa/live")
    assert "spec.inference.replicas" in kubectl("scale", "grporun/live", "--replicas=0", check=False).stderr
    kubectl("scale", "grporun/live", "--current-replicas=2", "--replicas=1")
    run.wait(replicas=1)
    eventually(lambda: run.pod_ids() == before)


def test_more_steps_replace_only_the_pods_that_read_them(run):
    before = run.pod_ids()
    run.edit(training={"steps": STEPS})
    eventually(lambda: run.pod_ids().get("live-trainer") not in (None, before["live-trainer"]))
    assert run.wait_for_progress()["restarts"] == 1
    assert dict(run.pod_ids().items() & before.items()).keys() == {"live-rollout", "live-inference-0"}


def test_suspend_saves_frees_and_resumes_with_other_resources(run, tmp_path, hub_requests):
    resources = {"requests": {"cpu": "30m"}, "limits": {"memory": "3Gi"}}
    assert "suspended" in run.edit(pods={"trainer": {"resources": resources}}, check=False).stderr
    step = run.wait_for_progress()["step"]
    run.edit(suspend=True)
    kubectl("wait", "--for=condition=Suspended", "grporun/live", "--timeout=120s")
    assert not run.pod_ids()
    folder = run.download(tmp_path, "--checkpoints")
    last = rows(folder / "metrics.jsonl")[-1]["step"]
    assert last >= step and (folder / f"checkpoints/step_{last}/state.json").exists()

    run.edit(pods={"trainer": {"resources": resources}})
    run.edit(suspend=False)
    status = run.wait(state="Running", step=lambda now: now > last)
    assert f"starts after step {last} of {STEPS}" in kubectl("logs", "live-trainer").stdout
    assert get("pod/live-trainer")["spec"]["containers"][0]["resources"]["limits"] == {"memory": "3Gi"}
    conditions = {each["type"]: each["status"] for each in status["conditions"]}
    assert conditions["Suspended"] == "False" and conditions.keys() <= {"Suspended", "NotLearning"}
    assert {"Suspended", "Resumed"} <= run.events()
    # Once for the trainer and once for the replica, however often their pods were replaced.
    assert sum(method == "GET" and path.endswith("/model.safetensors") for method, path in hub_requests) == 2


def test_an_inference_replica_joins_and_leaves_a_live_run(run):
    before = run.pod_ids()
    run.edit(inference={"replicas": 2})
    eventually(lambda: "serving at" in kubectl("logs", "live-inference-1", check=False).stdout)
    # A replica is closed until the trainer has synced it; then the empty request gets as far as a 422.
    generate = "http://live-inference-1.live-peers:8001/inference/v1/generate"
    eventually(lambda: run.execute("env-0", "python3", "-c", ASK, "POST", generate).split()[-1] == "422")
    run.edit(inference={"replicas": 1})
    eventually(lambda: run.pod_ids() == before)
    assert run.wait_for_progress()["restarts"] == 1


def test_the_run_completes_with_each_step_once(run, tmp_path):
    run.execute("env-0", "touch", "/tmp/hurry")
    assert run.wait(state="Complete")["step"] == STEPS
    folder = run.download(tmp_path)
    assert [row["step"] for row in rows(folder / "metrics.jsonl")] == list(range(1, STEPS + 1))
    assert sorted(row["row"] for row in rows(folder / "samples.jsonl")[: 192 * 8 : 8]) == sorted(
        [*range(16)] * 12
    )
    assert json.loads((folder / "summary.json").read_text())["steps"] == STEPS
