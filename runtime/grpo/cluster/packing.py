"""Turns a file that runs here into one that runs on a cluster, by packing the local files that it needs."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from grpo.data.files import Files, files_under, is_glob, matches
from grpo.data.splits import refuse_spreadsheet
from grpo.env.user_code.lookup import modules_of
from grpo.models.trained.kinds import START_FROM, find_trained
from grpo.plumbing import archives
from grpo.spec import GRPORun, SpecError
from grpo.spec.algorithm import CRITIC
from grpo.spec.cluster import MAX_BUNDLE_BYTES
from grpo.spec.environment import Dataset, format_of, is_url
from grpo.spec.run import MAX_FILES, MAX_FILES_BYTES, POLICY
from grpo_operator.manifests.text import to_yaml
from grpo_operator.objects import Object

_USE_A_VOLUME = (
    "put it on a volume, mount that with spec.pods, and give its absolute path (or, for data, a URL)"
)
_ROOM_AS_YAML = 2**20 - 2**16
"""A ConfigMap holds 1 MiB, which must also take the rest of the spec."""


@dataclass(frozen=True)
class Packed:
    document: Object
    bundled: dict[str, Path]
    """The files that do not fit in `spec.files`, by their names in the pods."""


class Reference(NamedTuple):
    field: str
    kind: Literal["code", "file", "data", "model", "word"]
    """A word of a command is a file if there is one of that name."""
    section: Any
    key: str | int
    """`section[key]` is the field's value in the document."""


def packed(run: GRPORun, folder: Path, warn: Callable[[str], None] = lambda _: None) -> Packed:
    """Small text files go into `spec.files`, and all others into a bundle, which `spec.bundle` names.

    Relative paths are read from `folder`. An absolute path is taken to be a path in the pods.
    """
    document = run.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    spec, packer = document["spec"], _Packer(run, folder.absolute(), warn)
    # Code comes first, so that it gets the room in `spec.files`, where it can be read.
    for reference in sorted(_references(run, spec), key=lambda each: each.kind != "code"):
        reference.section[reference.key] = packer.add(reference)
    if packer.inline:
        spec["files"] = packer.inline
    if packer.bundled:
        archives.pack(packer.bundled, digest := _Digest())  # type: ignore[arg-type]
        spec["bundle"] = {"sha256": digest.sha256.hexdigest()}
    return Packed(document, packer.bundled)


class _Digest:
    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        self.write = self.sha256.update


class _Packer:
    def __init__(self, run: GRPORun, folder: Path, warn: Callable[[str], None]) -> None:
        self._own, self._folder, self._warn = run.spec.files, folder, warn
        self.inline = dict(run.spec.files)
        self.bundled: dict[str, Path] = {}
        self._room = MAX_FILES_BYTES - sum(len(text.encode()) for text in self.inline.values())
        self._yaml_room, self._bundle_room = _ROOM_AS_YAML - _size_as_yaml(self.inline), MAX_BUNDLE_BYTES
        self._seen: set[str] = set()

    def add(self, reference: Reference) -> str:
        """Packs what a field names, and returns the field's value for the pods."""
        field, value = reference.field, reference.section[reference.key]
        if value.startswith("/") or is_url(value):
            return str(value)
        if reference.kind == "word":
            if not (os.path.isfile(self._folder / value) or value in self._own):  # noqa: PTH113
                return str(value)
            own = self.add(reference._replace(kind="code" if value.endswith(".py") else "file"))
            return f"./{own}" if value.startswith("./") else own
        if reference.kind == "code":
            return self._add_code(field, value)
        if reference.kind == "model":
            return self._add_model(field, value)
        is_own = any(
            matches(name, value) or PurePosixPath(value) in PurePosixPath(name).parents for name in self._own
        )
        if is_own and not field.startswith("spec.include"):
            return _inside(value)
        names = files_under(value, self._folder)
        if not names and not is_own:
            if reference.kind == "data" and not (format_of(value) or is_glob(value) or value.startswith(".")):
                return str(value)  # It is a name on the hub.
            raise SpecError(f"{field}: {self._folder / value}: No such file or directory")
        # A dataset is read from one place only, so its files must stay together.
        self._pack(field, names, together=reference.kind == "data")
        return _inside(value)

    def _add_code(self, field: str, value: str) -> str:
        source = value if value.endswith(".py") else value.rpartition(":")[0]
        with tempfile.TemporaryDirectory() as scratch:
            files = Files(self._own, self._folder, Path(scratch, "files"))
            names = [files.name_of(each) for each in modules_of(source, field, files, self._warn)]
        if source.endswith(".py"):
            names[0] = source
        if ".." not in PurePosixPath(source).parts:
            for name in (name for name in names if name.startswith(("../", "/"))):
                raise SpecError(f"{field}: imports {name}, which cannot travel; move it into {self._folder}")
        self._pack(field, [self._relative(name) for name in names])
        return _inside(source) + value.removeprefix(source) if source.endswith(".py") else value

    def _add_model(self, field: str, value: str) -> str:
        if not (self._folder / Path(value).expanduser()).is_dir():
            return value
        names = files_under(value, self._folder)
        if field == START_FROM:
            value = self._relative(str(find_trained(value, field, self._folder).folder))
            names = files_under(value, self._folder)
        self._pack(field, names, together=True, may_be_inline=False)
        return f"./{_inside(value)}"

    def _relative(self, name: str) -> str:
        return os.path.relpath(name, self._folder) if name.startswith("/") else name

    def _pack(self, field: str, names: list[str], together: bool = False, may_be_inline: bool = True) -> None:
        own = set(map(PurePosixPath, self._own))
        names = [name for name in names if PurePosixPath(name) not in own]
        for some in [names] if together else ([name] for name in names):
            new = {_inside(name): self._folder / name for name in some if _inside(name) not in self._seen}
            if clashes := own & set(map(PurePosixPath, new)):
                raise SpecError(
                    f"{field}: a file would be packed as {min(clashes)}, which spec.files has already"
                )
            self._seen |= new.keys()
            try:
                whole = may_be_inline and not any(_inside(name) in self.bundled for name in some)
                if not (whole and self._take_inline(new)):
                    self._bundle(field, {_inside(name): self._folder / name for name in some})
            except OSError as error:
                raise SpecError(f"{field}: {error.filename}: {error.strerror}") from None

    def _take_inline(self, files: dict[str, Path]) -> bool:
        size = sum(file.stat().st_size for file in files.values())
        runnable = any(
            file.suffix != ".py" and file.stat().st_mode & 0o100 and _is_script(file)
            for file in files.values()
        )
        if size > self._room or len(self.inline) + len(files) > MAX_FILES or runnable:
            return False
        try:
            texts = {name: file.read_bytes().decode() for name, file in files.items()}
        except UnicodeDecodeError:
            return False
        if (
            any("\0" in text for text in texts.values())
            or (as_yaml := _size_as_yaml(texts)) > self._yaml_room
        ):
            return False
        self.inline |= texts
        self._room, self._yaml_room = self._room - size, self._yaml_room - as_yaml
        return True

    def _bundle(self, field: str, files: dict[str, Path]) -> None:
        for name, file in files.items():
            self.inline.pop(name, None)
            if name not in self.bundled:
                self.bundled[name] = file
                self._bundle_room -= file.stat().st_size
            if self._bundle_room < 0:
                raise SpecError(
                    f"{field}: with {file}, the files that travel with the run are over the limit of "
                    f"{MAX_BUNDLE_BYTES / 2**30:g} GiB; {_USE_A_VOLUME}"
                )


def _is_script(file: Path) -> bool:
    """A program must keep its permission to run, which only the bundle carries."""
    with file.open("rb") as stream:
        return stream.read(2) == b"#!"


def _size_as_yaml(files: dict[str, str]) -> int:
    return len(to_yaml({"spec": {"files": files}}).encode()) if files else 0


def _inside(name: str) -> str:
    parts = PurePosixPath(Path(name).expanduser()).parts
    return "/".join({"..": "_parent", "/": "_root"}.get(part, part) for part in parts) or "."


def _references(run: GRPORun, spec: Object) -> Iterator[Reference]:
    yield Reference(POLICY, "model", spec["model"], "name")
    if run.spec.training.start_from:
        yield Reference(START_FROM, "model", spec["training"], "startFrom")
    algorithm: Object = spec.get("algorithm", {})
    if run.spec.critic and run.spec.critic.model:
        yield Reference(CRITIC, "model", algorithm["critic"], "model")
    holders: dict[str, Object] = {
        f"spec.environments[{index}]": each for index, each in enumerate(spec["environments"])
    }
    for field, teacher in run.spec.teachers.items():
        if run.spec.trains and not teacher.url:
            holder = holders.get(field.removesuffix(".teacher"), algorithm)
            yield Reference(f"{field}.name", "model", holder["teacher"], "name")
    for index, (parsed, environment) in enumerate(
        zip(run.spec.environments, spec["environments"], strict=True)
    ):
        at = f"spec.environments[{index}]"
        for name, dataset in (("dataset", parsed.dataset), ("evalDataset", parsed.eval_dataset)):
            if dataset:
                yield from _data(f"{at}.{name}", dataset, environment[name], not run.spec.evaluate_only)
        for name in filter(environment.__contains__, ("chatTemplateFile", "responseTemplateFile")):
            yield Reference(f"{at}.{name}", "file", environment, name)
        if parsed.atropos and parsed.atropos.script:
            yield Reference(f"{at}.atropos.script", "code", environment["atropos"], "script")
        for name in filter(environment.__contains__, ("agent", "environmentFactory")):
            yield Reference(f"{at}.{name}", "code", environment, name)
        if parsed.program and parsed.program.function:
            yield Reference(f"{at}.program.function", "code", environment["program"], "function")
        for number in range(len(parsed.program.command or ()) if parsed.program else 0):
            yield Reference(
                f"{at}.program.command[{number}]", "word", environment["program"]["command"], number
            )
        if parsed.verifiers:  # Its module is packed if it is a local one, and its id stays as it is.
            yield Reference(f"{at}.verifiers.id", "code", [f"{parsed.verifiers.module}:_"], 0)
        for number in range(len(parsed.tools or ())):
            yield Reference(f"{at}.tools[{number}]", "code", environment["tools"], number)
        for number, reward in enumerate(environment.get("rewards", ())):
            if "function" in reward:
                yield Reference(f"{at}.rewards[{number}].function", "code", reward, "function")
            if "model" in reward:
                yield Reference(f"{at}.rewards[{number}].model", "model", reward, "model")
    for index in range(len(run.spec.include)):
        yield Reference(f"spec.include[{index}]", "file", spec["include"], index)


def _data(field: str, dataset: Dataset, section: Object, trains: bool) -> Iterator[Reference]:
    if dataset.function:
        yield Reference(f"{field}.function", "code", section, "function")
    for number, path in enumerate(dataset.paths):
        refuse_spreadsheet(path, f"{field}.path")
        holder, key = (section, "path") if dataset.path == path else (section["path"], number)
        yield Reference(f"{field}.path", "data", holder, key)
    if dataset.pass_rate and (trains or field.endswith("evalDataset")):
        yield Reference(f"{field}.passRate.file", "file", section["passRate"], "file")
