"""Read a `GRPORun` from YAML, and say what is wrong with it in the file's own terms."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from grpo.spec.base import SpecError
from grpo.spec.hints import unknown_field
from grpo.spec.run import GRPORun

M = TypeVar("M", bound=BaseModel)

_TAKEN_BY = {"GRPORun": "`grpo run`", "GRPOComparison": "`grpo compare`"}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is set twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_run(file: Path, overrides: Sequence[str] = ()) -> GRPORun:
    """Returns the run in `file`, with overrides such as `training.steps=5` applied to its spec."""
    document = read_document(file, "GRPORun")
    for override in overrides:
        apply_override(document, override)
    return parse_run(document)


def read_document(file: Path, kind: str) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            documents = [each for each in yaml.load_all(stream, _Loader) if each is not None]
    except OSError as error:
        raise SpecError(f"{file}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise SpecError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise SpecError(f"{file}: must hold one {kind} and nothing else")
    if (found := documents[0].get("kind")) != kind and isinstance(found, str) and found in _TAKEN_BY:
        raise SpecError(f"{file}: is a {found}, which is for {_TAKEN_BY[found]}; this needs a {kind}")
    return documents[0]


def parse_run(document: dict[str, Any]) -> GRPORun:
    """Validate a resource as a file or the API server gives it."""
    return parse(GRPORun, {key: value for key, value in document.items() if key != "status"})


def parse(model: type[M], document: dict[str, Any]) -> M:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise SpecError("\n".join(_explain(model, each) for each in error.errors())) from None


def apply_override(document: dict[str, Any], override: str) -> None:
    path, equals, text = override.partition("=")
    if not equals:
        raise SpecError(f"--set {override}: write it as FIELD=VALUE, such as training.steps=5")
    try:
        set_field(document, path, yaml.safe_load(text), f"--set {override}")
    except yaml.YAMLError:
        raise SpecError(f"--set {override}: the value is not valid YAML; quote it") from None


def set_field(document: dict[str, Any], path: str, value: Any, source: str) -> None:
    names = path.strip().removeprefix("spec.").replace("[", ".").replace("]", "").split(".")
    *parents, last = ["spec", *names]
    node: Any = document
    try:
        for name in parents:
            node = node[int(name)] if isinstance(node, list) else node.setdefault(name, {})
        node[int(last) if isinstance(node, list) else last] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise SpecError(f"{source}: the spec has no {path}") from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    location = error["loc"]
    message = error["msg"].removeprefix("Value error, ")
    if message.startswith("spec."):
        return message  # A rule that spans sections names its own field.
    if error["type"] == "extra_forbidden":
        in_a_run = model is GRPORun and location[0] != "metadata"
        message = unknown_field(str(location[-1]), _fields_at(model, location[:-1]), in_a_run)
    elif error["type"] == "missing":
        message = "is required"
    elif error["type"] == "model_type":
        message = f"must be a mapping with some of: {', '.join(_fields_at(model, location))}"
    elif not isinstance(error["input"], dict | list):
        message += f" (got {error['input']!r:.80})"
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return f"{path.lstrip('.')}: {message}"


def _fields_at(model: type[BaseModel], location: Sequence[str | int]) -> dict[str, Any]:
    """Returns the fields of the section at `location`, with their types."""
    fields = _fields_of(model)
    for part in location:
        if isinstance(part, str):
            fields = _fields_of(fields.get(part))
    return fields


def _fields_of(annotation: Any) -> dict[str, Any]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    return next(filter(None, map(_fields_of, get_args(annotation))), {})
