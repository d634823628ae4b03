"""The volumes that outlive a pod: outputs, ledger and model caches."""

import math
import re

from grpo.spec import RunSpec
from grpo.spec.plan import Pod, Role, plan
from grpo_operator.manifests.run import Run
from grpo_operator.objects import Object, compact

CLAIM = "PersistentVolumeClaim"

# These are bytes per parameter. A checkpoint has fp32 weights and two Adam moments, and a model is fp32 at most.
_CHECKPOINT_BYTES = 12
_MODEL_BYTES = 4


def claims(run: Run) -> list[Object]:
    spec, names = run.spec, run.names
    result = [_claim(run, names.ledger, spec.storage.ledger_size)]
    if spec.storage.existing_claim is None:
        mode = "ReadWriteMany" if spec.training.nodes > 1 else "ReadWriteOnce"
        outputs = _claim(run, names.outputs, spec.storage.size or outputs_size(spec), mode)
        if spec.storage.retain:
            outputs["metadata"].pop("ownerReferences", None)
        result.append(outputs)
    cached = [pod for pod in plan(spec).pods if has_own_cache(spec, pod)]
    cache_size = spec.storage.model_cache_size or _size(spec, _MODEL_BYTES)
    return result + [_claim(run, names.cache(pod.name), cache_size) for pod in cached]


def outputs_claim(run: Run) -> str:
    return run.spec.storage.existing_claim or run.names.outputs


def outputs_folder(run: Run) -> str:
    return run.spec.storage.folder or run.names.run


def has_own_cache(spec: RunSpec, pod: Pod) -> bool:
    downloads = pod.roles == (Role.INFERENCE,) and not spec.model.name.startswith("/")
    return downloads and spec.storage.model_cache_claim is None


def outputs_size(spec: RunSpec) -> str:
    """Guesses from the model's name a size for the checkpoints, and for the final and downloaded models."""
    best = spec.evaluation.keep_best
    checkpoints = (spec.checkpoint.keep + 1 + best) * (2 if spec.critic else 1)
    return _size(spec, _CHECKPOINT_BYTES * checkpoints + (2 + best) * _MODEL_BYTES)


def _size(spec: RunSpec, bytes_per_parameter: int) -> str:
    counts = re.findall(
        r"(?<![a-z0-9.])(?:(\d+)x)?(\d+(?:\.\d+)?)([mb])(?![a-z0-9])", spec.model.name.lower()
    )
    if not counts:
        return "100Gi"
    parameters = max(int(experts or 1) * float(n) * {"m": 1e6, "b": 1e9}[unit] for experts, n, unit in counts)
    # The margin is for samples and logs, and for names that round down (a "7B" model can have 7.6B parameters).
    return f"{math.ceil(1.2 * parameters * bytes_per_parameter / 2**30) + 5}Gi"


def _claim(run: Run, name: str, size: str, mode: str = "ReadWriteOnce") -> Object:
    spec = {
        "accessModes": [mode],
        "resources": {"requests": {"storage": size}},
        "storageClassName": run.spec.storage.class_name,
    }
    return run.child(CLAIM, name) | {"spec": compact(spec)}
