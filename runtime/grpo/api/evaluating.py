"""Turns a run into the evaluation of one model, and sees that through here or on a cluster."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grpo.api import display
from grpo.api.answers import Evaluation
from grpo.api.launching import launch
from grpo.models.pretrained import Pretrained, pinned
from grpo.models.trained.kinds import Kind, find_trained, hub_adapter, is_hub_name
from grpo.outputs.folder import EVAL, Outputs
from grpo.spec import GRPORun, SpecError, parse_run
from grpo.spec.run import MAX_NAME_LENGTH

if TYPE_CHECKING:
    from grpo.cluster.kubectl import Kubectl

OPTION = "--model"


def evaluation_of(run: GRPORun, base: Path, model: str | None, training_rows: bool, in_pods: bool) -> GRPORun:
    document = run.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    spec = document["spec"]
    for name in ("checkSync", "acceptChanges", "suspend", "ttlSecondsAfterFinished"):
        spec.pop(name, None)
    spec["evaluateOnly"] = {"rows": "dataset"} if training_rows else spec.get("evaluateOnly", {})
    if model is not None:
        spec.setdefault("training", {}).pop("startFrom", None)
        _set_model(spec, model, base, in_pods)
    return parse_run(document)


def _set_model(spec: dict[str, Any], name: str, base: Path, in_pods: bool) -> None:
    """A whole model takes the place of the spec's. Other weights go over the model that they are for."""

    def use(model: str, revision: str | None = None) -> None:
        if model != spec["model"]["name"] or revision:
            spec["model"].pop("revision", None)
            spec["model"] |= {"name": model} | ({"revision": revision} if revision else {})

    if in_pods and name.startswith("/"):  # What lies there is known only in the pods.
        spec["training"]["startFrom"] = name
        return
    is_local = Path(name).expanduser().exists()
    if (
        not is_local
        and (is_hub_name(name) or name.replace("-", "").isalnum())
        and not hub_adapter(name, OPTION)
    ):
        if Path(name).parent.name and Path(name).parent.is_dir():
            raise SpecError(f"{OPTION}: there is no folder {Path(name).absolute()}")
        if not in_pods:  # The pods may have a token or a mirror that this machine lacks.
            pinned(Pretrained(name, None), f"{OPTION}: there is no folder {name}, and on the hub")
        return use(name)
    trained = find_trained(name, OPTION, Path.cwd())
    if is_local:
        name = f"./{os.path.relpath(trained.folder, base)}" if in_pods else str(trained.folder.resolve())
    if trained.kind == Kind.MODEL:
        return use(name)
    spec["training"]["startFrom"] = name
    if (own := trained.base()) and not (in_pods and own.name.startswith("/")):
        use(own.name, own.revision)


def here(resource: GRPORun, base: Path, output: Path, gpus: str | None) -> Evaluation:
    return _shown(launch(resource, base, output, gpus))


def on_cluster(resource: GRPORun, base: Path, output: Path, kubectl: "Kubectl") -> Evaluation:
    """The evaluation is a `GRPORun` of its own, which is deleted once its results are here.

    Its name follows from its spec, so the same command takes up an evaluation that is under way.
    """
    from grpo.cluster import download, submit
    from grpo.cluster.variants import finished
    from grpo.plumbing.errors import RunError
    from grpo_operator.objects import digest

    storage = resource.spec.storage
    storage.folder, storage.retain = None, False
    packed = submit.sized(resource, base, display.warn)
    ending = f"-eval-{digest(packed.document['spec'])[:6]}"
    name = packed.document["metadata"]["name"] = (
        resource.metadata.name[: MAX_NAME_LENGTH - len(ending)] + ending
    )
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise SpecError(f"--output: {output} must be a new or empty folder")
    submit.apply(kubectl, packed, display.tell)
    display.tell(f"Evaluating as the GRPORun {name}, which goes on if this command is interrupted")
    if (status := finished(kubectl, name)).state == "Failed":
        raise RunError(
            f"{status.message}; see `grpo logs {name}`, and delete that GRPORun to have it tried again"
        )
    download.fetch(kubectl, name, output, checkpoints=False)
    kubectl("delete", "grporuns.grpo.dev", name, "--wait=false")
    return _shown(Outputs(output.absolute()))


def _shown(outputs: Outputs) -> Evaluation:
    display.show_evaluation(outputs)
    return Evaluation(
        outputs.folder, outputs.eval_reward(0), {row["environment"]: row for row in outputs.rows(EVAL)}
    )
