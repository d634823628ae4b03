"""Turn a file that runs here into one that runs on a cluster, by packing the local files that it names."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from grpo.cluster.kubectl import Kubectl
from grpo.spec import GRPORun, SpecError
from grpo.spec.run import MAX_FILES_BYTES
from grpo_operator import manifests
from grpo_operator.manifests.run import Run, token_secret
from grpo_operator.manifests.text import to_yaml
from grpo_operator.objects import Object
from grpo_operator.settings import Settings

_USE_A_VOLUME = "put it on a volume, mount that with spec.pods, and give its absolute path"


def packed(run: GRPORun, folder: Path) -> Object:
    """Relative paths are read from `folder`. An absolute path is taken to be one in the pods."""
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
        inside = "/".join("_parent" if part == ".." else part for part in path.parts)
        section[key] = inside + section[key].removeprefix(name)
        room = MAX_FILES_BYTES - sum(len(text.encode()) for other, text in files.items() if other != inside)
        text = _read(field, folder / name, room)
        if files.setdefault(inside, text) != text:
            raise SpecError(f"{field}: {name} would be packed as {inside}, which spec.files has already")
    if files:
        spec["files"] = files
    _children(document)  # refuses here what the operator would refuse there
    return document


def apply(kubectl: Kubectl, document: Object) -> str:
    # On the server's side, since the client's would copy the run into an annotation of 256 KiB at most.
    flags = ("--server-side", "--force-conflicts", "--field-manager=grpo", "--filename=-")
    return kubectl("apply", *flags, document=document)


def rendered(run: GRPORun, folder: Path, namespace: str | None) -> str:
    document = packed(run, folder)
    if namespace is not None:
        document["metadata"]["namespace"] = namespace
    return to_yaml(*_children(document))


def _children(document: Object) -> list[Object]:
    run = Run.parse(document, Settings())
    return [token_secret(run, ""), *manifests.fixtures(run), *manifests.pods(run)]


def _file_references(run: GRPORun, spec: Object) -> Iterator[tuple[str, Any, str | int, str]]:
    """For each: the field's path, the mapping or list and the key that hold it, and the file's name."""
    for index, (parsed, environment) in enumerate(
        zip(run.spec.environments, spec["environments"], strict=True)
    ):
        at = f"spec.environments[{index}]"
        for name, dataset in (("dataset", parsed.dataset), ("evalDataset", parsed.eval_dataset)):
            if dataset and dataset.file_format and not dataset.is_url:
                yield f"{at}.{name}.path", environment[name], "path", dataset.path
        if parsed.chat_template_file:
            yield f"{at}.chatTemplateFile", environment, "chatTemplateFile", parsed.chat_template_file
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


def _hub_names(run: GRPORun) -> Iterator[tuple[str, str]]:
    """What could also be a folder here."""
    yield "spec.model.name", run.spec.model.name
    if run.spec.training.start_from:
        yield "spec.training.startFrom", run.spec.training.start_from
    for index, environment in enumerate(run.spec.environments):
        for name, dataset in (("dataset", environment.dataset), ("evalDataset", environment.eval_dataset)):
            if dataset:
                yield f"spec.environments[{index}].{name}.path", dataset.path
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
