"""Writes memory requests and volume sizes into a run that has none of its own.

An annotation records each estimate, so that it can be told from the user's own value. The operator needs that to
merge it with other settings, and a later `submit` to leave a live run as it is.
"""

import copy
import dataclasses
import math
from pathlib import Path

from grpo.models.pretrained import locate_model
from grpo.models.sizing.companions import Companions, shape_of
from grpo.models.sizing.footprint import Footprint
from grpo.models.sizing.memory import GIB
from grpo.plumbing.errors import RunError
from grpo.plumbing.waiting import in_thread
from grpo.spec import RunSpec, SpecError
from grpo_operator.manifests.claims import has_own_cache
from grpo_operator.manifests.overrides import DEFAULT_REQUESTS, memory_field, sets_memory
from grpo_operator.names import ESTIMATE_PREFIX
from grpo_operator.objects import Object

Estimates = dict[str, str]
"""A quantity for each field's path, such as `storage.size`."""

_HUB_SECONDS = 20
"""A role would wait minutes for a busy hub, but a command can do without the estimates."""


class CannotEstimate(Exception):
    pass


def estimate(spec: RunSpec, base: Path) -> Estimates:
    """Returns an estimate for each field that the user has left open, or raises `CannotEstimate`."""
    from transformers import AutoConfig  # noqa: F401  The import takes seconds, which are not the hub's.

    try:
        footprint = in_thread(lambda: _footprint(spec, base)).result(timeout=_HUB_SECONDS)
    except TimeoutError:
        raise CannotEstimate(f"the model's config could not be read within {_HUB_SECONDS} s") from None
    except AttributeError as error:
        raise CannotEstimate(f"a model's config has no {error.name}") from None
    except (RunError, SpecError) as error:
        raise CannotEstimate(str(error)) from None

    needs: dict[str, float] = {}
    if spec.storage.size is None and spec.storage.existing_claim is None:
        needs["storage.size"] = sum(footprint.outputs().values())
    for pod, parts in footprint.host_by_pod().items():
        role, size = pod.roles[0], sum(parts.values())
        if has_own_cache(spec, pod) and spec.storage.model_cache_size is None:
            needs["storage.modelCacheSize"] = sum(footprint.model_cache().values())
        given = getattr(spec.pods, role.section).resources or spec.pods.all.resources
        default_gib = int(DEFAULT_REQUESTS[role]["memory"].removesuffix("Gi"))
        if size > default_gib * GIB and not (given and sets_memory(given.model_dump())):
            needs[memory_field(role)] = max(size, needs.get(memory_field(role), 0))
    return {path: f"{math.ceil(size / GIB)}Gi" for path, size in needs.items()}


def keeping_live(fresh: Estimates | None, document: Object, live: Object) -> Estimates:
    """Returns the estimates with which `document` changes nothing that must not change in the `live` run.

    Volumes keep their sizes for good, and memory requests follow `fresh` only when the pods may be replaced.
    """
    annotations = live["metadata"].get("annotations", {})
    recorded = {
        key.removeprefix(ESTIMATE_PREFIX): value
        for key, value in annotations.items()
        if key.startswith(ESTIMATE_PREFIX)
    }
    kept = recorded
    accepts_changes = document["spec"].get("acceptChanges") not in (None, live["spec"].get("acceptChanges"))
    if fresh is not None and (
        accepts_changes or any(each["spec"].get("suspend") for each in (document, live))
    ):
        kept = {path: value for path, value in recorded.items() if path.startswith("storage.")}
        kept |= {path: value for path, value in fresh.items() if path.startswith("pods.")}
    # A field that the file sets, or that someone has edited on the cluster, is no longer ours to write.
    return {
        path: value
        for path, value in kept.items()
        if _at(document, path) is None and _at(live, path) == recorded.get(path)
    }


def with_estimates(document: Object, estimates: Estimates) -> Object:
    document = copy.deepcopy(document)
    for path, value in estimates.items():
        *parents, last = path.split(".")
        section = document["spec"]
        for name in parents:
            section = section.setdefault(name, {})
        section[last] = value
        document["metadata"].setdefault("annotations", {})[ESTIMATE_PREFIX + path] = value
    return document


def _footprint(spec: RunSpec, base: Path) -> Footprint:
    policy = dataclasses.replace(locate_model(spec, base, {}), images=spec.images)
    return Footprint(shape_of(policy), spec, Companions.read(spec, base, {}))


def _at(document: Object, path: str) -> object:
    *parents, last = path.split(".")
    section = document["spec"]
    for name in parents:
        section = section.get(name, {})
    return section.get(last)
