"""Each GPU layout is scheduled on a node with made-up GPUs. No container starts, so no CUDA runs."""

import json

import pytest
from cluster import apply, eventually, get, items, kubectl
from specs import ABSENT_IMAGE, merge

GPU = "grpo.dev/fake-gpu"


@pytest.fixture(scope="module", autouse=True)
def fake_gpus():
    node = next(name for name, node in items("nodes").items() if not node["spec"].get("taints"))

    def advertise(count):
        status = {"status": {"capacity": {GPU: count}, "allocatable": {GPU: count}}}
        kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", json.dumps(status))

    advertise("16")
    yield
    advertise(None)


@pytest.mark.parametrize(
    ("name", "trainer_gpus", "inference", "expected"),
    [
        ("shared", 1, {}, {"trainer": ("trainer inference", 1)}),
        ("apart", 1, {"gpus": 1}, {"trainer": ("trainer", 1), "inference-0": ("inference", 1)}),
        (
            "wide",
            4,
            {"gpus": 2, "dataParallel": 2, "replicas": 2},
            {
                "trainer": ("trainer " * 4, 4),
                "inference-0": ("inference", 4),
                "inference-1": ("inference", 4),
            },
        ),
    ],
)
def test_a_layout_is_scheduled(start, name, trainer_gpus, inference, expected):
    pods = merge(ABSENT_IMAGE, {"all": {"gpuResource": GPU}})
    run = start(name, training={"gpus": trainer_gpus}, inference=inference, pods=pods)
    expected = expected | {"rollout": ("rollout", 0), "env-0": ("env", 0)}

    def addresses():
        found = {pod["status"].get("podIP") for pod in run.children("pods").values()} - {None}
        return found if len(found) == len(expected) else None

    placed = eventually(addresses)
    for pod_name, pod in run.children("pods").items():
        roles, gpus = expected[pod_name.removeprefix(f"{name}-")]
        (container,) = pod["spec"]["containers"]
        assert container["command"] == ["grpo", "role", *roles.split()]
        assert int(container["resources"].get("limits", {}).get(GPU, 0)) == gpus
    assert set(run.children("services")) == {f"{name}-rollout", f"{name}-peers"}

    def endpoints(service):
        slices = items("endpointslices", f"--selector=kubernetes.io/service-name={name}-{service}").values()
        return {endpoint["addresses"][0] for each in slices for endpoint in each["endpoints"] or []}

    eventually(lambda: endpoints("peers") == placed and len(endpoints("rollout")) == 1)


@pytest.fixture
def classes():
    name = {"name": "grpo-e2e"}
    apply({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": name, "value": 7})
    apply({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": name, "handler": "runc"})
    apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": name})
    yield name["name"]
    kubectl("delete", "priorityclass,runtimeclass,serviceaccount", name["name"])


def test_a_role_gets_its_own_placement(classes, start):
    nowhere = {"matchExpressions": [{"key": "grpo.dev/absent", "operator": "Exists"}]}
    trainer = {
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [nowhere]}
            }
        },
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "priorityClassName": classes,
        "runtimeClassName": classes,
        "serviceAccountName": classes,
    }
    start("placed", pods=ABSENT_IMAGE | {"trainer": trainer})

    def scheduling(pod):
        return (get(f"pod/placed-{pod}") or {}).get("status", {}).get("conditions", [])

    assert "affinity" in eventually(lambda: scheduling("trainer"))[0]["message"]
    placed, other = (get(f"pod/placed-{pod}")["spec"] for pod in ("trainer", "env-0"))
    assert trainer.items() <= placed.items()
    assert (placed["priority"], other["priority"]) == (7, 0)
