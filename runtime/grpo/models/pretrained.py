"""Finds a run's models, on the hub or in a folder, and reads their configs."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo.clients.messages import Inputs
from grpo.plumbing.http.retries import raise_if_unavailable, retry_hub_requests
from grpo.spec import RunSpec, SpecError
from grpo.spec.algorithm import CRITIC, Teacher
from grpo.spec.run import POLICY
from grpo.spec.training import Images


@dataclass(frozen=True)
class Pretrained:
    name: str
    """This is a name on the hub, or a folder's full path."""
    revision: str | None
    field: str = dataclasses.field(default=POLICY, compare=False)
    """The field that names the model, for messages."""

    images: Images | None = dataclasses.field(default=None, compare=False)
    """If this is set, the model keeps its vision tower. Otherwise only its text model is loaded."""

    def __post_init__(self) -> None:
        if not Path(self.name).is_absolute():
            retry_hub_requests()


def locate(name: str, field: str, base: Path, revision: str | None) -> Pretrained:
    folder = base / Path(name).expanduser()
    if folder.is_dir():
        return Pretrained(str(folder.resolve()), None, field)
    if name.startswith((".", "/", "~")):
        raise SpecError(f"{field}: there is no folder {folder}")
    return Pretrained(name, revision, field)


def locate_model(spec: RunSpec, base: Path, revisions: Mapping[str, str]) -> Pretrained:
    return locate(spec.model.name, POLICY, base, revisions.get(POLICY, spec.model.revision))


def as_in_run(source: Pretrained, spec: RunSpec, inputs: Inputs) -> Pretrained:
    """Only the env workers know whether the data has images, and so whether the models keep their vision towers."""
    return dataclasses.replace(source, images=spec.images or Images()) if inputs.images else source


def locate_policy(spec: RunSpec, base: Path, inputs: Inputs) -> Pretrained:
    return as_in_run(locate_model(spec, base, inputs.revisions), spec, inputs)


def locate_teacher(teacher: Teacher, field: str, base: Path, revisions: Mapping[str, str]) -> Pretrained:
    return locate(teacher.name, f"{field}.name", base, revisions.get(teacher.key, teacher.revision))


def locate_critic(spec: RunSpec, base: Path, revisions: Mapping[str, str]) -> Pretrained | None:
    if not (critic := spec.critic):
        return None
    if not critic.model:
        return locate_model(spec, base, revisions)
    return locate(critic.model, CRITIC, base, revisions.get(critic.key, critic.revision))


def is_classifier(config: Any) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in config.architectures or ())


def pinned(source: Pretrained, field: str) -> Pretrained:
    """Pin a hub model to the commit that its revision names now. A folder is returned unchanged."""
    if Path(source.name).is_absolute():
        return source
    from transformers.utils import cached_file, extract_commit_hash

    try:
        config = cached_file(source.name, "config.json", revision=source.revision)
    except Exception as error:
        raise cannot_load(source, field, error) from None
    return dataclasses.replace(source, revision=extract_commit_hash(config, None) or source.revision)


def read_config(source: Pretrained, field: str) -> Any:
    # Importing transformers takes seconds, and the checks that run before this one should not wait for it.
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(source.name, revision=source.revision, trust_remote_code=False)
    except Exception as error:
        raise cannot_load(source, field, error) from None


def end_tokens(source: Pretrained) -> int | list[int] | None:
    """Returns the ids that end a completion, as the model's generation config or else its config gives them."""
    from transformers import GenerationConfig

    ends: int | list[int] | None
    try:
        ends = GenerationConfig.from_pretrained(source.name, revision=source.revision).eos_token_id
    except OSError as error:  # Not every model has a generation config.
        raise_if_unavailable(error)
        ends = getattr(read_config(source, source.field).get_text_config(), "eos_token_id", None)
    return ends


def require_weights(source: Pretrained, field: str) -> None:
    folder = Path(source.name)
    if folder.is_absolute() and not any(folder.glob("*.safetensors")):
        raise SpecError(f"{field}: {folder} holds no weights in safetensors files")


def cannot_load(source: Pretrained, field: str, error: Exception) -> SpecError:
    raise_if_unavailable(error)
    reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return SpecError(f"{field}: cannot load {source.name}: {reason}")
