"""Builds the Kubernetes manifest for one pod of a run's plan."""

import copy
import math

from grpo.spec import RunSpec, SpecError
from grpo.spec.plan import PORTS, Pod, Role, Variable
from grpo.spec.schema.cel import LIVE_FIELDS, REPLICA_FIELDS
from grpo_operator import kueue, lost_nodes
from grpo_operator.manifests import sandbox
from grpo_operator.manifests.claims import has_own_cache, outputs_claim, outputs_folder
from grpo_operator.manifests.overrides import pod_settings
from grpo_operator.manifests.run import SPEC_KEY, TOKEN_KEY, Run
from grpo_operator.manifests.security import secure_pod_spec
from grpo_operator.names import CONTAINER, REVISION_ANNOTATION, ROLE_LABEL
from grpo_operator.objects import Object, compact, digest

OUTPUTS_PATH = "/grpo/outputs"
_SPEC_PATH = "/grpo/spec"
STATE_PATH = "/grpo/state"
_CACHE_PATH = "/grpo/cache"

_LOADS_BEFORE_IT_ANSWERS = (Role.INFERENCE, Role.SCORER)
_ENDLESS = 2**31 - 1

_PASSED_TO_POD = (
    "affinity",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "runtimeClassName",
    "serviceAccountName",
    "terminationGracePeriodSeconds",
)


def role_pod(run: Run, pod: Pod, group_size: int, token_id: str) -> Object:
    settings, is_sandbox = pod_settings(run, pod), Role.SANDBOX in pod.roles
    settings = sandbox.allowed(settings) if is_sandbox else settings
    volumes, mounts = ([], []) if is_sandbox else _volumes(run, pod, settings["shmSize"])
    resources = copy.deepcopy(settings["resources"])
    tolerations = settings.get("tolerations", [])
    if pod.gpus:
        gpu = settings["gpuResource"]
        for side in ("requests", "limits"):
            if resources.setdefault(side, {}).setdefault(gpu, str(pod.gpus)) != str(pod.gpus):
                raise SpecError(
                    f"spec.pods: leave {gpu} out of the resources of {pod.name}; "
                    f"spec.training and spec.inference give it {pod.gpus}"
                )
        tolerations = [*tolerations, {"key": gpu, "operator": "Exists", "effect": "NoSchedule"}]
    # The rollout API keeps the cluster's longer default, since its ledger's volume takes minutes to leave a node.
    if Role.ROLLOUT not in pod.roles:
        tolerations = [*tolerations, *lost_nodes.tolerations(tolerations)]

    container = {
        "name": CONTAINER,
        "image": settings["image"],
        "imagePullPolicy": settings.get("imagePullPolicy"),
        "command": ["grpo", "role", *map(str, pod.roles)],
        "ports": [{"name": str(role), "containerPort": port} for role, port in pod.ports.items()],
        "env": sandbox.environment() if is_sandbox else _environment(run, pod, settings),
        "envFrom": settings.get("envFrom"),
        "resources": resources,
        "volumeMounts": mounts + settings.get("volumeMounts", []),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **_probes(pod, run.spec),
    }
    name = run.names.pod(pod.name)
    spec = secure_pod_spec(container, sandbox.user_of(run, pod) if is_sandbox else run.settings.user_id) | {
        # A sandbox's server must be process 1, which the code that it runs cannot kill.
        **({"shareProcessNamespace": False} if is_sandbox else {}),
        "hostname": name,
        "subdomain": run.names.peers,
        "tolerations": tolerations,
        "volumes": volumes + settings.get("volumes", []),
        **{field: settings.get(field) for field in _PASSED_TO_POD},
    }

    manifest = run.child("Pod", name) | {"spec": compact(spec)}
    metadata = manifest["metadata"]
    metadata["labels"] = settings.get("labels", {}) | metadata["labels"] | {ROLE_LABEL: str(pod.roles[0])}
    metadata["annotations"] = settings.get("annotations", {}) | {
        REVISION_ANNOTATION: _revision(run, pod, token_id)
    }
    if run.spec.queue_name is not None:
        kueue.join_group(manifest, run.resource, run.spec.queue_name, group_size)
    return manifest


def _revision(run: Run, pod: Pod, token_id: str) -> str:
    """Returns a digest whose change replaces the pod. It follows the user's spec, never the operator's release."""
    ignored = set(LIVE_FIELDS)
    feeds_atropos = Role.ROLLOUT in pod.roles and any(each.atropos for each in run.spec.environments)
    # Rewards and Atropos scripts are told the number of steps, so their pods must restart when it changes.
    if {Role.TRAINER, Role.ENV} & set(pod.roles) or feeds_atropos:
        ignored.remove("training.steps")
    if run.spec.queue_name is not None:
        ignored.difference_update(REPLICA_FIELDS)
        # The API server fills in this default, which it did not for runs that began under 0.1.0.
        if run.spec.inference.replicas == 1:
            ignored.add("inference.replicas")

    def fields(section: Object, prefix: str) -> Object:
        kept = {name: value for name, value in section.items() if prefix + name not in ignored}
        return compact(
            {
                name: fields(value, f"{prefix}{name}.") if isinstance(value, dict) else value
                for name, value in kept.items()
            }
        )

    return digest([fields(run.resource["spec"], ""), token_id])


def _environment(run: Run, pod: Pod, settings: Object) -> list[Object]:
    values: Object = {
        Variable.SPEC: f"{_SPEC_PATH}/{SPEC_KEY}",
        Variable.ROLLOUT_URL: f"http://{run.names.rollout}:{PORTS[Role.ROLLOUT]}",
        Variable.TOKEN: {"secretKeyRef": {"name": run.names.token, "key": TOKEN_KEY}},
        Variable.HOST: {"fieldRef": {"fieldPath": "status.podIP"}},
        Variable.STATE: STATE_PATH,
        Variable.ERROR_FILE: "/dev/termination-log",
        "HOME": "/tmp",
        "USER": "grpo",  # PyTorch asks for the user's name, and the image has no entry for our user id.
        "HF_HOME": f"{_CACHE_PATH}/huggingface",
        "VLLM_CACHE_ROOT": f"{_CACHE_PATH}/vllm",
        "TORCHINDUCTOR_CACHE_DIR": f"{_CACHE_PATH}/inductor",
        "TRITON_CACHE_DIR": f"{_CACHE_PATH}/triton",
    }
    if pod.storage == "outputs":
        values[Variable.OUTPUT] = OUTPUTS_PATH
    if Role.ENV in pod.roles and (addresses := sandbox.addresses(run)):
        values[Variable.SANDBOX] = addresses
    if pod.first_rank:
        values[Variable.RANK] = str(pod.first_rank)
    limits = settings["resources"].get("limits", {})
    if not pod.gpus and settings["gpuResource"] not in limits:
        # CUDA images would otherwise ask for every GPU of the node.
        values["NVIDIA_VISIBLE_DEVICES"] = "void"
    if "cpu" in limits:
        values["OMP_NUM_THREADS"] = values[Variable.CORES] = {"resourceFieldRef": {"resource": "limits.cpu"}}
    elif Role.ENV in pod.roles:  # An env worker would otherwise start a process for each core of the node.
        values[Variable.CORES] = {"resourceFieldRef": {"resource": "requests.cpu"}}
    theirs = settings.get("env", [])
    ours = [
        {"name": str(name), "value" if isinstance(value, str) else "valueFrom": value}
        for name, value in values.items()
        if all(variable["name"] != name for variable in theirs)
    ]
    return ours + theirs


def _volumes(run: Run, pod: Pod, shm_size: str) -> tuple[list[Object], list[Object]]:
    volumes: list[Object] = []
    mounts: list[Object] = []

    def mount(name: str, path: str, source: Object, sub_path: str | None = None) -> None:
        # The kubelet cannot mount one claim under two names.
        same = [
            volume
            for volume in volumes
            if "persistentVolumeClaim" in source and source.items() <= volume.items()
        ]
        volume = same[0] if same else {"name": f"grpo-{name}", **source}
        if not same:
            volumes.append(volume)
        mounts.append(compact({"name": volume["name"], "mountPath": path, "subPath": sub_path}))

    def claim(name: str) -> Object:
        return {"persistentVolumeClaim": {"claimName": name}}

    scratch: Object = {"emptyDir": {}}
    mount("spec", _SPEC_PATH, {"configMap": {"name": run.names.spec}})
    mount("tmp", "/tmp", scratch)
    mount("shm", "/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": shm_size}})
    mount("state", STATE_PATH, claim(run.names.ledger) if pod.storage == "ledger" else scratch)
    if pod.storage == "outputs":
        mount("outputs", OUTPUTS_PATH, claim(outputs_claim(run)), outputs_folder(run))

    shared_cache = run.spec.storage.model_cache_claim
    if shared_cache is not None and Role.ROLLOUT not in pod.roles:
        mount("cache", _CACHE_PATH, claim(shared_cache), ".cache")
    elif pod.storage == "outputs":
        mount("cache", _CACHE_PATH, claim(outputs_claim(run)), ".cache")
    else:
        mount(
            "cache",
            _CACHE_PATH,
            claim(run.names.cache(pod.name)) if has_own_cache(run.spec, pod) else scratch,
        )
    return volumes, mounts


def _probes(pod: Pod, spec: RunSpec) -> Object:
    # If a pod has the inference role, that role is listed last, and it answers only once its model is loaded.
    def probe(role: Role, period: int, failures: int) -> Object:
        return {
            "httpGet": {"path": "/health", "port": PORTS[role]},
            "periodSeconds": period,
            "timeoutSeconds": 10,
            "failureThreshold": failures,
        }

    # A model may load for as long as it makes progress, which the roles judge, unless the user has set a deadline.
    endless = (
        pod.roles[-1] in _LOADS_BEFORE_IT_ANSWERS and "startup_deadline_seconds" not in spec.model_fields_set
    )
    tries = _ENDLESS if endless else math.ceil(spec.startup_deadline_seconds / 2)
    return {
        "startupProbe": probe(pod.roles[-1], 2, tries),
        "readinessProbe": probe(pod.roles[-1], 5, 6),
        "livenessProbe": probe(pod.roles[0], 10, math.ceil(spec.watchdog.frozen_seconds / 10)),
    }
