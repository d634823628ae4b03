"""Turn a file that runs here into one that runs on a cluster, by packing the local files that it names."""

import glob
import json
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from grpo.cluster.estimates import CannotEstimate, estimate, keeping_live, with_estimates
from grpo.cluster.kubectl import Kubectl
from grpo.data.files import is_glob, matches
from grpo.data.splits import refuse_spreadsheet
from grpo.spec import GRPORun, SpecError
from grpo.spec.environment import Dataset, format_of, is_url
from grpo.spec.run import MAX_FILES_BYTES
from grpo_operator import manifests
from grpo_operator.manifests.run import Run, token_secret
from grpo_operator.manifests.text import to_yaml
from grpo_operator.objects import Object
from grpo_operator.settings import Settings

_USE_A_VOLUME = (
    "put it on a volume, mount that with spec.pods, and give its absolute path (or, for data, a URL)"
)


def packed(run: GRPORun, folder: Path) -> Object:
    """Returns the run with its local files in `spec.files`.

    Relative paths are read from `folder`. An absolute path is taken to be a path in the pods.
    """
    document = run.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    spec = document["spec"]
    for field, name in _hub_names(run):
        if not Path(name).is_absolute() and (folder / name).is_dir():
            raise SpecError(f"{field}: a local folder cannot travel with the run; {_USE_A_VOLUME}")

    files: dict[str, str] = spec.get("files", {})
    for field, section, key, name in _file_references(run, spec):
        path = PurePosixPath(name)
        if path.is_absolute() or path in map(PurePosixPath, files):
            continue
        section[key] = _inside(name) + section[key].removeprefix(name)
        if any(matches(other, name) for other in run.spec.files):
            continue
        is_pattern = field.endswith(".path") and is_glob(name) and not (folder / name).exists()
        found = sorted(glob.glob(name, root_dir=folder, recursive=True)) if is_pattern else []  # noqa: PTH207
        for each in found or [name]:
            _pack(field, folder, each, files)
    if files:
        spec["files"] = files
    _children(document)  # This raises now for anything that the operator would refuse later.
    return document


def _inside(name: str) -> str:
    return "/".join("_parent" if part == ".." else part for part in PurePosixPath(name).parts)


def _pack(field: str, folder: Path, name: str, files: dict[str, str]) -> None:
    inside = _inside(name)
    room = MAX_FILES_BYTES - sum(len(text.encode()) for other, text in files.items() if other != inside)
    text = _read(field, folder / name, room)
    if files.setdefault(inside, text) != text:
        raise SpecError(f"{field}: {name} would be packed as {inside}, which spec.files has already")


def sized(run: GRPORun, folder: Path, warn: Callable[[str], None], kubectl: Kubectl | None = None) -> Object:
    """Returns the packed run with its estimates. With `kubectl`, they respect a run of that name on the cluster."""
    document, fresh = packed(run, folder), None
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
    return with_estimates(document, keeping_live(fresh, document, live) if live else fresh or {})


def _live(kubectl: Kubectl, run: GRPORun) -> Object | None:
    scope = [f"--namespace={run.metadata.namespace}"] if run.metadata.namespace else []
    found = kubectl(
        "get", "grporuns.grpo.dev", run.metadata.name, "--ignore-not-found", "--output=json", *scope
    )
    return json.loads(found) if found.strip() else None


def apply(kubectl: Kubectl, document: Object) -> str:
    # The apply is server-side, since a client-side one copies the run into an annotation of at most 256 KiB.
    flags = ("--server-side", "--force-conflicts", "--field-manager=grpo", "--filename=-")
    return kubectl("apply", *flags, document=document)


def rendered(document: Object, namespace: str | None) -> str:
    if namespace is not None:
        document["metadata"]["namespace"] = namespace
    return to_yaml(*_children(document))


def _children(document: Object) -> list[Object]:
    run = Run.parse(document, Settings())
    return [token_secret(run, ""), *manifests.fixtures(run), *manifests.pods(run)]


def _file_references(run: GRPORun, spec: Object) -> Iterator[tuple[str, Any, str | int, str]]:
    """Yields, for each file in the spec, its field's path, the container and key that hold it, and its name."""
    for index, (parsed, environment) in enumerate(
        zip(run.spec.environments, spec["environments"], strict=True)
    ):
        at = f"spec.environments[{index}]"
        for name, dataset in (("dataset", parsed.dataset), ("evalDataset", parsed.eval_dataset)):
            if dataset:
                yield from _data_files(f"{at}.{name}.path", dataset, environment[name])
        for name in ("chatTemplateFile", "responseTemplateFile"):
            if name in environment:
                yield f"{at}.{name}", environment, name, environment[name]
        if parsed.atropos and parsed.atropos.script:
            yield f"{at}.atropos.script", environment["atropos"], "script", parsed.atropos.script
        code: list[tuple[str, Any, str | int]] = (
            [(f"{at}.agent", environment, "agent")] if parsed.agent else []
        )
        code += [
            (f"{at}.tools[{number}]", environment["tools"], number)
            for number in range(len(parsed.tools or ()))
        ]
        for number, reward in enumerate(environment.get("rewards", ())):
            code += [(f"{at}.rewards[{number}].function", reward, "function")] if "function" in reward else []
        for field, section, key in code:
            if (source := section[key].rpartition(":")[0]).endswith(".py"):
                yield field, section, key, source


def _data_files(field: str, dataset: Dataset, section: Object) -> Iterator[tuple[str, Any, str | int, str]]:
    for number, path in enumerate(dataset.paths):
        refuse_spreadsheet(path, field)
        if (dataset.format or format_of(path) or is_glob(path)) and not is_url(path):
            yield (
                (field, section, "path", path)
                if dataset.path == path
                else (field, section["path"], number, path)
            )


def _hub_names(run: GRPORun) -> Iterator[tuple[str, str]]:
    """Yields the path and value of each field that may name either a hub repository or a local folder."""
    yield "spec.model.name", run.spec.model.name
    if run.spec.training.start_from:
        yield "spec.training.startFrom", run.spec.training.start_from
    for index, environment in enumerate(run.spec.environments):
        for name, dataset in (("dataset", environment.dataset), ("evalDataset", environment.eval_dataset)):
            for path in dataset.paths if dataset else ():
                yield f"spec.environments[{index}].{name}.path", path
        for number, reward in enumerate(environment.rewards or ()):
            if reward.model:
                yield f"spec.environments[{index}].rewards[{number}].model", reward.model


def _read(field: str, file: Path, room: int) -> str:
    try:
        size = file.stat().st_size
        if size > room:
            raise SpecError(
                f"{field}: {file} has {size:,} bytes, and only {room:,} are left of the {MAX_FILES_BYTES:,} "
                f"that can travel with a run; {_USE_A_VOLUME}"
            )
        return file.read_bytes().decode()
    except OSError as error:
        raise SpecError(f"{field}: {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SpecError(f"{field}: {file} is not UTF-8 text; {_USE_A_VOLUME}") from None
