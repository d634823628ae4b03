import subprocess
import sys

import pytest
import yaml
from operator_.fake_cluster import resource

from grpo.spec import SpecError, parse_run
from grpo.spec.pods import Pods
from grpo.spec.run import MAX_NAME_LENGTH
from grpo.spec.status import Outputs
from grpo_operator import manifests
from grpo_operator.manifests.claims import outputs_size
from grpo_operator.manifests.reader import reader_pod
from grpo_operator.manifests.run import Run, spec_config
from grpo_operator.manifests.text import to_yaml
from grpo_operator.settings import Settings

UNREACHABLE, NOT_READY = "node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"


def parsed(settings=None, **spec):
    return Run.parse(resource(**spec), settings or Settings())


def pods(settings=None, **spec):
    return {
        pod["metadata"]["name"].removeprefix("run-"): pod for pod in manifests.pods(parsed(settings, **spec))
    }


def container(pod):
    return pod["spec"]["containers"][0]


def mounted(pod, path):
    name = next(mount["name"] for mount in container(pod)["volumeMounts"] if mount["mountPath"] == path)
    return next(volume for volume in pod["spec"]["volumes"] if volume["name"] == name)


def test_every_pod_is_restricted_and_has_neither_api_token_nor_service_links():
    owner = resource()
    owner["metadata"]["uid"] = "u"
    reader = reader_pod(owner, Outputs(claim="c", folder="f", retained=False, image="i", user_id=10001), "x")
    for pod in [*pods().values(), reader]:
        spec, context = pod["spec"], container(pod)["securityContext"]
        assert spec["automountServiceAccountToken"] is False and spec["enableServiceLinks"] is False
        assert spec["securityContext"]["runAsNonRoot"] and spec["securityContext"]["runAsUser"] == 10001
        assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert context["capabilities"] == {"drop": ["ALL"]} and context["allowPrivilegeEscalation"] is False


def test_shm_is_in_memory_and_has_a_size():
    made = pods(inference={"gpus": 2}, pods={"trainer": {"shmSize": "3Gi"}})
    assert mounted(made["inference-0"], "/dev/shm")["emptyDir"] == {"medium": "Memory", "sizeLimit": "16Gi"}
    assert mounted(made["trainer"], "/dev/shm")["emptyDir"] == {"medium": "Memory", "sizeLimit": "3Gi"}


def test_the_longest_name_fits_every_child_and_a_longer_one_is_refused():
    run = parsed(name="a" * MAX_NAME_LENGTH, inference={"gpus": 1, "replicas": 64})
    children = [*manifests.fixtures(run), *manifests.pods(run)]
    assert max(len(child["metadata"]["name"]) for child in children) <= 63
    url = next(each["value"] for each in container(children[-1])["env"] if each["name"] == "GRPO_ROLLOUT_URL")
    services = {child["metadata"]["name"] for child in children if child["kind"] == "Service"}
    assert services == {url.removeprefix("http://").removesuffix(":8000"), children[-1]["spec"]["subdomain"]}
    with pytest.raises(SpecError, match=r"metadata\.name"):
        parsed(name="a" * (MAX_NAME_LENGTH + 1))


def test_a_shared_gpu_is_one_container_that_is_ready_once_the_model_is_loaded():
    made = pods(inference={}, startupDeadlineSeconds=600)
    trainer = container(made["trainer"])
    assert set(made) == {"rollout", "env-0", "trainer"}
    assert trainer["command"] == ["grpo", "role", "trainer", "inference"]
    assert trainer["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    startup = trainer["startupProbe"]
    assert (startup["httpGet"]["port"], startup["periodSeconds"] * startup["failureThreshold"]) == (8001, 600)
    assert "gpu" in trainer["image"] and "cpu" in container(made["env-0"])["image"]
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container(made["env-0"])["env"]


def test_only_a_deadline_that_the_user_set_cuts_the_loading_of_a_model_short():
    def seconds(**spec):
        made = pods(algorithm={"klCoef": 0.1}, scorer={"gpus": 1}, **spec)
        probes = {name: container(pod)["startupProbe"] for name, pod in made.items()}
        return {name: each["periodSeconds"] * each["failureThreshold"] for name, each in probes.items()}

    unset = seconds()
    assert min(unset.pop("inference-0"), unset.pop("scorer")) > 365 * 86400
    assert set(unset.values()) == set(seconds(startupDeadlineSeconds=1800).values()) == {1800}


@pytest.mark.parametrize(
    ("given", "short"),
    [
        ([], [UNREACHABLE, NOT_READY]),
        ([{"operator": "Exists", "effect": "NoSchedule"}], [UNREACHABLE, NOT_READY]),
        (
            [{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600}],
            [NOT_READY],
        ),
        ([{"operator": "Exists"}], []),
    ],
)
def test_pods_leave_a_lost_node_soon_unless_the_user_says_otherwise(given, short):
    for name, pod in pods(pods={"all": {"tolerations": given}}).items():
        found = [
            each["key"] for each in pod["spec"].get("tolerations", []) if each.get("tolerationSeconds") == 30
        ]
        assert found == ([] if name == "rollout" else short)


def test_a_roles_settings_lie_over_the_runs_and_the_installations():
    def variables(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    defaults = Pods.model_validate(
        {"all": {"nodeSelector": {"a": "1", "b": "1"}, "env": variables(X="1", Y="1")}}
    )
    own = {
        "affinity": {"nodeAffinity": {}},
        "imagePullSecrets": [{"name": "registry"}],
        "priorityClassName": "high",
        "runtimeClassName": "nvidia",
        "serviceAccountName": "uploader",
    }
    made = pods(
        Settings(podDefaults=defaults),
        pods={
            "all": {"nodeSelector": {"b": "2"}, "image": "mine", "tolerations": [{"key": "spot"}]},
            "trainer": own | {"env": variables(Y="", HOME="/h"), "gpuResource": "nvidia.com/mig-1g.10gb"},
        },
    )
    spec, trainer = made["trainer"]["spec"], container(made["trainer"])
    assert own.items() <= spec.items() and not own.keys() & made["rollout"]["spec"].keys()
    assert (spec["nodeSelector"], trainer["image"]) == ({"a": "1", "b": "2"}, "mine")
    assert [each for each in trainer["env"] if each["name"] in ("X", "Y", "HOME")] == variables(
        X="1", Y="", HOME="/h"
    )
    assert [each["key"] for each in spec["tolerations"]] == [
        "spot",
        "nvidia.com/mig-1g.10gb",
        UNREACHABLE,
        NOT_READY,
    ]
    assert trainer["resources"]["limits"] == {"nvidia.com/mig-1g.10gb": "1"}


def test_a_users_claims_replace_ours():
    storage = {"existingClaim": "mine", "modelCacheClaim": "mine"}
    fixtures = manifests.fixtures(parsed(storage=storage))
    assert [each["metadata"]["name"] for each in fixtures if "Claim" in each["kind"]] == ["run-ledger"]
    made = pods(storage=storage)
    assert mounted(made["trainer"], "/grpo/outputs") is mounted(made["trainer"], "/grpo/cache")
    assert mounted(made["inference-0"], "/grpo/cache")["persistentVolumeClaim"] == {"claimName": "mine"}


@pytest.mark.parametrize(
    ("model", "keep", "size"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 2, "12Gi"),
        ("Qwen/Qwen2.5-1.5B-Instruct", 2, "79Gi"),
        ("Qwen/Qwen2.5-1.5B-Instruct", 1, "59Gi"),
        ("Qwen/Qwen2.5-7B-Instruct-1M", 2, "350Gi"),
        ("org/model-4bit", 2, "100Gi"),
    ],
)
def test_the_volumes_size_follows_from_the_model_and_the_checkpoints(model, keep, size):
    assert outputs_size(parsed(model={"name": model}, checkpoint={"keep": keep}).spec) == size


def test_only_the_runs_own_pods_reach_every_port():
    peer = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
    fixtures = manifests.fixtures(parsed(Settings(monitoringPeers=[peer])))
    own, operator, monitoring = next(each for each in fixtures if each["kind"] == "NetworkPolicy")["spec"][
        "ingress"
    ]
    assert own == {"from": [{"podSelector": {"matchLabels": {"grpo.dev/run": "run"}}}]}
    assert [each["port"] for each in operator["ports"]] == [8000]
    assert monitoring["from"] == [peer] and len(monitoring["ports"]) == 6


def test_queued_pods_form_one_group():
    for pod in pods(queueName="research").values():
        assert pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"
        assert pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] == "run"
        assert pod["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "4"


def test_the_spec_reaches_the_pods_unchanged():
    files = {"a": "😀 \x85\x7f\u2028\r\n\t$(HOME) \n\n", "b": " lead\ntrail \n", "c": "1e3", "d": "no"}
    run = parsed(files=files, training={"learningRate": 1e-6})
    assert parse_run(yaml.safe_load(spec_config(run)["data"]["grporun.yaml"])).spec == run.spec
    assert to_yaml(["1e3", "y"]) == "- '1e3'\n- 'y'\n"


def test_the_builders_import_no_client():
    check = "import sys, grpo.cluster.submit; assert not {'kopf', 'kubernetes', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_reward_may_have_a_gpu_but_the_trainers_count_is_not_set_twice():
    two = {"resources": {"limits": {"nvidia.com/gpu": 2}}}
    worker = container(pods(pods={"env": two})["env-0"])
    assert worker["resources"] == {"limits": {"nvidia.com/gpu": "2"}}
    assert "NVIDIA_VISIBLE_DEVICES" not in [each["name"] for each in worker["env"]]
    with pytest.raises(SpecError, match=r"^spec\.pods: .* trainer"):
        pods(pods={"trainer": two})


def test_sandbox_pods_get_nothing_of_the_run_and_only_env_workers_learn_of_them():
    everywhere = {
        "envFrom": [{"secretRef": {"name": "keys"}}],
        "volumes": [{"name": "data", "emptyDir": {}}],
        "serviceAccountName": "cloud",
        "nodeSelector": {"pool": "a"},
    }
    spec = {"sandbox": {}, "pods": {"all": everywhere, "sandbox": {"runtimeClassName": "gvisor"}}}
    built = pods(**spec)
    one, other = (built[f"sandbox-{index}"]["spec"] for index in range(2))
    assert not any(word in str(one) for word in ("keys", "olume", "cloud", "TOKEN", "GRPO_SPEC"))
    assert (one["runtimeClassName"], one["nodeSelector"], one["shareProcessNamespace"]) == (
        "gvisor",
        {"pool": "a"},
        False,
    )
    assert one["securityContext"]["runAsUser"] != other["securityContext"]["runAsUser"]
    assert [name for name, pod in built.items() if "run-sandbox-1.run-peers:8006" in str(pod)] == ["env-0"]
    policies = [
        each["spec"] for each in manifests.fixtures(parsed(**spec)) if each["kind"] == "NetworkPolicy"
    ]
    assert policies[1]["policyTypes"] == ["Egress"] and "egress" not in policies[1]
    assert "sandbox-0" not in pods() | pods(sandbox={"isolation": "none"})
