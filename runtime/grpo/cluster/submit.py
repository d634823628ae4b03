"""Applies a run to a cluster, with its local files and the estimates of what it needs."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

from grpo.cluster.estimates import CannotEstimate, estimate, keeping_live, with_estimates
from grpo.cluster.kubectl import Kubectl
from grpo.cluster.packing import Packed, packed
from grpo.cluster.upload import upload
from grpo.spec import GRPORun
from grpo_operator import manifests
from grpo_operator.manifests.run import Run, token_secret
from grpo_operator.manifests.text import to_yaml
from grpo_operator.objects import Object
from grpo_operator.settings import Settings


def sized(run: GRPORun, folder: Path, warn: Callable[[str], None], kubectl: Kubectl | None = None) -> Packed:
    """Returns the packed run with its estimates. With `kubectl`, they respect a run of that name on the cluster."""
    result, fresh = packed(run, folder, warn), None
    document = result.document
    _children(document)  # This raises now for anything that the operator would refuse later.
    live = kubectl and _live(kubectl, run)
    try:
        fresh = estimate(run.spec, folder)
    except CannotEstimate as error:
        instead = (
            "The run keeps the requests and sizes that it has"
            if live
            else "Unless the file sets them, memory requests stay small, and volume sizes are guessed from the "
            "model's name. See spec.pods.trainer.resources and spec.storage.size"
        )
        warn(f"memory and disk cannot be estimated here ({error}). {instead}")
    estimates = keeping_live(fresh, document, live) if live else fresh or {}
    return dataclasses.replace(result, document=with_estimates(document, estimates))


def _live(kubectl: Kubectl, run: GRPORun) -> Object | None:
    found = kubectl.within(run.metadata.namespace)(
        "get", "grporuns.grpo.dev", run.metadata.name, "--ignore-not-found", "--output=json"
    )
    return json.loads(found) if found.strip() else None


def apply(kubectl: Kubectl, run: Packed, tell: Callable[[str], None] = lambda _: None) -> str:
    """Returns what kubectl says. If the run has a bundle, this waits until a pod has taken it."""
    # The apply is server-side, since a client-side one copies the run into an annotation of at most 256 KiB.
    flags = ("--server-side", "--force-conflicts", "--field-manager=grpo", "--filename=-")
    said, metadata = kubectl("apply", *flags, document=run.document), run.document["metadata"]
    if run.bundled:
        size = sum(file.stat().st_size for file in run.bundled.values())
        tell(f"Uploading {len(run.bundled):,} file(s) of {size / 2**20:,.1f} MiB, once a pod can take them")
        sha256 = run.document["spec"]["bundle"]["sha256"]
        upload(kubectl.within(metadata.get("namespace")), metadata["name"], run.bundled, sha256)
    return said


def rendered(document: Object, namespace: str | None) -> str:
    if namespace is not None:
        document["metadata"]["namespace"] = namespace
    return to_yaml(*_children(document))


def _children(document: Object) -> list[Object]:
    run = Run.parse(document, Settings())
    return [token_secret(run, ""), *manifests.fixtures(run), *manifests.pods(run)]
