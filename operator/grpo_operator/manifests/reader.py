"""Pods that only hold one of a run's volumes, for `grpo download` and `grpo submit`."""

from grpo.spec.status import Outputs
from grpo_operator.manifests.pod import OUTPUTS_PATH, STATE_PATH
from grpo_operator.manifests.run import child_of
from grpo_operator.manifests.security import secure_pod_spec
from grpo_operator.names import CONTAINER, Names
from grpo_operator.objects import Object, compact, name_of

_LIFETIME_SECONDS = 6 * 3600
"""Such a pod exits after this long, in case the command is killed before it can remove the pod."""


def reader_pod(resource: Object, outputs: Outputs, suffix: str) -> Object:
    mount = {"mountPath": OUTPUTS_PATH, "subPath": outputs.folder, "readOnly": True}
    return _holder(resource, outputs, suffix, outputs.claim, mount)


def uploader_pod(resource: Object, outputs: Outputs, suffix: str) -> Object:
    """This pod is placed like the rollout API, since the node that first uses a volume may decide where it lies."""
    manifest = _holder(resource, outputs, suffix, Names(name_of(resource)).ledger, {"mountPath": STATE_PATH})
    pods = resource["spec"].get("pods", {})
    own = pods.get("all", {}) | pods.get("rollout", {})
    manifest["spec"] |= {
        name: own[name] for name in ("nodeSelector", "affinity", "tolerations") if name in own
    }
    return manifest


def _holder(resource: Object, outputs: Outputs, suffix: str, claim: str, mount: Object) -> Object:
    resources = {"cpu": "100m", "memory": "128Mi"}
    container = {
        "name": CONTAINER,
        "image": outputs.image,
        "command": ["sleep", str(_LIFETIME_SECONDS)],
        "resources": {"requests": resources, "limits": {"cpu": "1", "memory": "512Mi"}},
        "volumeMounts": [{"name": "held", **mount}],
    }
    placement = outputs.model_dump(include={"image_pull_secrets", "tolerations"}, exclude_none=True)
    spec = secure_pod_spec(container, outputs.user_id) | {
        **placement,
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "held", "persistentVolumeClaim": {"claimName": claim}}],
    }
    manifest = child_of(resource, "Pod", Names(name_of(resource)).reader_prefix + suffix)
    # Without the run's labels, the operator does not manage this pod, and the run's network policy does not trust it.
    manifest["metadata"]["labels"] = {"grpo.dev/reader": name_of(resource)}
    manifest["metadata"]["ownerReferences"][0] |= {"controller": False, "blockOwnerDeletion": False}
    return manifest | {"spec": compact(spec)}
