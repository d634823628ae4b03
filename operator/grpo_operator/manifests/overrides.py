"""Merges a role's pod settings: the run's override the installation's, which override the built-in defaults."""

from grpo.spec.plan import GRACE_SECONDS, Pod, Role
from grpo_operator.manifests.run import Run
from grpo_operator.names import ESTIMATE_PREFIX
from grpo_operator.objects import Object

DEFAULT_REQUESTS = {
    Role.ROLLOUT: {"cpu": "100m", "memory": "256Mi"},
    Role.ENV: {"cpu": "250m", "memory": "1Gi"},
    Role.INFERENCE: {"cpu": "500m", "memory": "2Gi"},
    Role.SCORER: {"cpu": "500m", "memory": "2Gi"},
    Role.TRAINER: {"cpu": "500m", "memory": "4Gi"},
    Role.EVALUATOR: {"cpu": "250m", "memory": "2Gi"},
    Role.SANDBOX: {"cpu": "250m", "memory": "1280Mi"},
}
_IDENTITY = {"env": "name", "volumes": "name", "volumeMounts": "mountPath", "imagePullSecrets": "name"}
_MAPPINGS = ("nodeSelector", "labels", "annotations")


def pod_settings(run: Run, pod: Pod) -> Object:
    """Returns the merged `PodSettings` fields that have a value, under the names that a manifest uses."""
    role, images = pod.roles[0], run.settings.images
    merged: Object = {
        "image": images.gpu if pod.gpus else images.cpu,
        "gpuResource": "nvidia.com/gpu",
        "shmSize": f"{8 * pod.gpus or 1}Gi",
        "terminationGracePeriodSeconds": {Role.TRAINER: GRACE_SECONDS, Role.SANDBOX: 1}.get(role, 10),
    }
    estimate = run.resource["metadata"].get("annotations", {}).get(ESTIMATE_PREFIX + memory_field(role))
    defaults = {"requests": DEFAULT_REQUESTS[role]}
    for pods in (run.settings.pod_defaults, run.spec.pods):
        for layer in (pods.all, getattr(pods, role.section)):
            for field, value in layer.model_dump(exclude_defaults=True).items():
                if isinstance(value, list):
                    value = [*merged.get(field, []), *value]
                    if field in _IDENTITY:
                        value = list({item[_IDENTITY[field]]: item for item in value}.values())
                elif field in _MAPPINGS:
                    value = merged.get(field, {}) | value
                elif (
                    field == "resources"
                    and pods is run.spec.pods
                    and value == {"requests": {"memory": estimate}}
                ):
                    value = _with_estimate(merged.get(field), defaults, estimate)
                merged[field] = value
    return {"resources": defaults} | merged


def memory_field(role: Role) -> str:
    return f"pods.{role.section}.resources.requests.memory"


def sets_memory(resources: Object) -> bool:
    return any("memory" in side for side in resources.values())


def _with_estimate(given: Object | None, defaults: Object, memory: str) -> Object:
    """An estimate replaces no one's resources, as the user's own would. It only adds a request where they lack one."""
    if given and sets_memory(given):
        return given
    resources = given or defaults
    return resources | {"requests": resources.get("requests", {}) | {"memory": memory}}
