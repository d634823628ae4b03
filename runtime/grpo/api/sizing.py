"""What `grpo validate` says about GPU memory, host memory and disk."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

from grpo.api.display import tell
from grpo.env.workload import Workload
from grpo.models.sizing.companions import Companions
from grpo.models.sizing.footprint import Footprint
from grpo.models.sizing.memory import GIB, Estimator
from grpo.models.sizing.shape import Shape
from grpo.spec import RunSpec, SpecError
from grpo.spec.plan import plan
from grpo_operator.manifests.claims import has_own_cache

USUAL_GIB = 80


def show_memory(spec: RunSpec, workload: Workload, gpu_gib: float | None) -> None:
    try:
        shape = Shape.read(workload.model, workload.config)
        companions = Companions.read(spec, workload.base, workload.revisions)
    except AttributeError as error:
        return tell(f"Memory and disk cannot be estimated: a model's config has no {error.name}")
    inputs, gpu_bytes = workload.inputs, (gpu_gib or USUAL_GIB) * GIB
    estimator = Estimator(shape, inputs.max_model_len, gpu_bytes, companions, inputs.longest_prompt)
    _show_pods(estimator.by_pod(spec), "on each GPU")
    _show_footprint(Footprint(shape, spec, companions))
    if gpu_gib is None:
        return None
    if estimator.fits(spec):
        return tell(f"It fits GPUs of {gpu_gib:g} GiB")
    ways = [
        " ".join(f"--set {path}={json.dumps(value)}" for path, value in each.items())
        for each in estimator.remedies(spec)
    ]
    advice = "; it would with\n  " + "\nor\n  ".join(ways) if ways else ", however many nodes of them it has"
    raise SpecError(f"--gpu-memory: the run does not fit GPUs of {gpu_gib:g} GiB{advice}")


def _show_footprint(footprint: Footprint) -> None:
    _show_pods({pod.name: parts for pod, parts in footprint.host_by_pod().items()}, "of host memory")
    tell(f"outputs: {_described(footprint.outputs(), 'of disk')}")
    if any(has_own_cache(footprint.spec, pod) for pod in plan(footprint.spec).pods):
        tell(f"each replica's model cache: {_described(footprint.model_cache(), 'of disk')}")
    if synced := footprint.synced_files():
        tell(f"each replica's synced weights: about {synced / GIB:.0f} GiB of its node's disk")


def _show_pods(pods: Mapping[str, Mapping[Any, float]], what: str) -> None:
    """Prints one line for each run of pods that need the same."""
    for parts, alike in itertools.groupby(pods, pods.__getitem__):
        first, *others = alike
        tell(f"{f'{first} to {others[-1]}' if others else first}: {_described(parts, what)}")


def _described(parts: Mapping[Any, float], what: str) -> str:
    shown = ", ".join(f"{name} {size / GIB:.1f}" for name, size in parts.items() if size)
    return f"about {sum(parts.values()) / GIB:.0f} GiB {what} ({shown})"
