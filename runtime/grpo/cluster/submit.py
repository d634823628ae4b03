"""Turn a file that runs here into one that runs on a cluster, by packing the local files that it names."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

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
    if not Path(run.spec.model.name).is_absolute() and (folder / run.spec.model.name).is_dir():
        raise SpecError(f"spec.model.name: a local folder cannot travel with the run; {_USE_A_VOLUME}")

    files: dict[str, str] = spec.get("files", {})
    for field, section, key, name in _file_references(spec):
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


def _file_references(spec: Object) -> Iterator[tuple[str, Object, str, str]]:
    """For each: the field's path, the mapping and key that hold it, and the file's name."""
    for index, environment in enumerate(spec["environments"]):
        at = f"spec.environments[{index}]"
        for name in ("dataset", "evalDataset"):
            if dataset := environment.get(name):
                yield f"{at}.{name}.path", dataset, "path", dataset["path"]
        for number, reward in enumerate(environment["rewards"]):
            source = reward.get("function", "").rpartition(":")[0]
            if source.endswith(".py"):
                yield f"{at}.rewards[{number}].function", reward, "function", source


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
