"""Tells a checkpoint, an adapter and a model apart, and finds the model that they were trained from."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from grpo.clients.messages import Inputs
from grpo.models.pretrained import Pretrained, cannot_load
from grpo.models.sizing.headers import Shapes, shapes_in
from grpo.outputs import checkpoint
from grpo.outputs.checkpoint import Origin
from grpo.outputs.folder import Outputs
from grpo.plumbing.errors import FatalError
from grpo.plumbing.http.retries import retry_hub_requests
from grpo.spec import RunSpec, SpecError
from grpo.spec.environment import Environment
from grpo.spec.plan import plan
from grpo.spec.run import POLICY

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
START_FROM = "spec.training.startFrom"


class Kind(StrEnum):
    CHECKPOINT = auto()
    ADAPTER = auto()
    MODEL = auto()


@dataclass(frozen=True)
class Trained:
    kind: Kind
    folder: Path
    field: str
    """The field or option that names it, for messages."""

    def error(self, problem: str) -> SpecError:
        return SpecError(f"{self.field}: {self.folder} {problem}")

    def origin(self) -> Origin | None:
        """Returns a checkpoint's origin. Release 0.1.0 did not store one, so its run's record is read instead."""
        if (file := self.folder / checkpoint.ORIGIN).exists():
            try:
                return Origin.model_validate_json(file.read_bytes())
            except ValueError:
                raise self.error(f"has a damaged {file.name}") from None
        run = self.folder.resolve().parent.parent
        if not (record := Outputs(run).read_record() if self.folder.parent.name == "checkpoints" else None):
            return None
        source = Pretrained(record.spec.model.name, record.inputs.revisions.get(POLICY))
        return origin_of(record.spec, record.inputs, source, self.state().step)

    def state(self) -> checkpoint.State:
        try:
            return checkpoint.read_state(self.folder)
        except (FatalError, ValueError) as error:
            raise SpecError(f"{self.field}: {error}") from None

    def adapter_config(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / ADAPTER_CONFIG).read_bytes()))
        except (TypeError, ValueError):
            raise self.error(f"has a damaged {ADAPTER_CONFIG}") from None

    def base(self) -> Pretrained | None:
        """Returns the model that a checkpoint or an adapter says it is for, unless that folder cannot be found."""
        name = revision = None
        if self.kind == Kind.ADAPTER:
            name, revision = map(self.adapter_config().get, ("base_model_name_or_path", "revision"))
        elif origin := self.origin():
            name, revision = origin.model, origin.revision
        # peft and release 0.1.0 store a relative path without its start, so it counts only if one place has it.
        starts = (Path.cwd(), *self.folder.resolve().parents[:4])
        if folders := {(each / name).resolve() for each in starts if name and (each / name).is_dir()}:
            return Pretrained(str(folders.pop()), None) if len(folders) == 1 else None
        return Pretrained(name, revision) if name and is_hub_name(name) else None

    def files(self) -> list[list[Path]]:
        """Returns the files of the weights, for each shard."""
        if self.kind == Kind.CHECKPOINT:
            return [checkpoint.files_of(self.folder, "weights", each) for each in range(self.state().ranks)]
        if self.kind == Kind.ADAPTER:
            return [[self.folder / ADAPTER_WEIGHTS]]
        return [sorted(self.folder.glob("*.safetensors"))]

    def shapes(self) -> Shapes:
        """Returns the shape of each whole tensor. Only the files' headers are read."""
        try:
            shapes = shapes_in(file for shard in self.files() for file in shard)
        except (OSError, SafetensorError, ValueError) as error:
            raise self.error(f"has weights that cannot be read: {error}") from None
        if not shapes:
            raise self.error("holds no weights in safetensors files")
        return shapes

    @property
    def is_adapter(self) -> bool:
        """Whether it is a PEFT adapter, or the checkpoint of a LoRA run."""
        return self.kind == Kind.ADAPTER or any(".lora_A." in name for name in self.shapes())


def find_trained(name: str, field: str, base: Path) -> Trained:
    """Identifies a folder, or an adapter on the hub. A run's output folder stands for its newest checkpoint."""
    if not (folder := base / Path(name).expanduser()).exists() and (fetched := hub_adapter(name, field)):
        return Trained(Kind.ADAPTER, fetched, field)
    if not folder.is_dir():
        problem = (
            f"{folder} is a file; name its folder" if folder.exists() else f"there is no folder {folder}"
        )
        raise SpecError(f"{field}: {problem}")
    if (folder / "run.json").exists():
        outputs = Outputs(folder)
        newest = [outputs.checkpoint(step) for step in outputs.checkpoint_steps()[-1:]]
        folder = next(filter(Path.exists, (*newest, outputs.final_model, outputs.final_adapter)), folder)
    if (folder / ADAPTER_CONFIG).exists():
        return Trained(Kind.ADAPTER, folder, field)
    if (folder / "config.json").exists():
        return Trained(Kind.MODEL, folder, field)
    if (folder / checkpoint.STATE).exists() or checkpoint.manifest(folder, 0).exists():
        return Trained(Kind.CHECKPOINT, folder, field)
    raise SpecError(
        f"{field}: {folder} is not a checkpoint, an adapter or a model, since it has no "
        f"{checkpoint.STATE}, {ADAPTER_CONFIG} or config.json"
    )


def hub_adapter(name: str, field: str) -> Path | None:
    """Downloads the adapter of this name, and returns its folder. Returns None if the hub has no such adapter."""
    if not is_hub_name(name):
        return None
    from huggingface_hub import errors, hf_hub_download

    retry_hub_requests()
    try:
        folder = Path(hf_hub_download(name, ADAPTER_CONFIG)).parent
    except (errors.EntryNotFoundError, errors.RepositoryNotFoundError):
        return None
    except Exception as error:
        raise cannot_load(Pretrained(name, None), field, error) from None
    try:
        hf_hub_download(name, ADAPTER_WEIGHTS, revision=folder.name)
    except Exception as error:
        raise cannot_load(Pretrained(name, None), field, error) from None
    return folder


def origin_of(spec: RunSpec, inputs: Inputs, source: Pretrained, step: int) -> Origin:
    chats = sorted((each for each in spec.environments if each.chat_template), key=lambda each: -each.weight)
    tasks = (f"{each.name} ({_rewards_of(each)})" for each in spec.environments)
    teachers = dict.fromkeys(Path(each.name).name for each in spec.teachers.values())
    facts = {
        "Steps": step,
        "Environments and rewards": "; ".join(tasks),
        "Loss": spec.algorithm.loss,
        "Advantage": spec.algorithm.advantage,
        **({"Teacher": ", ".join(teachers)} if teachers else {}),
        "Learning rate": spec.training.learning_rate,
        "Prompts in a step": spec.training.prompts_per_step,
        "Completions for a prompt": spec.sampling.group_size,
        "Longest completion, in tokens": spec.sampling.max_tokens,
    }
    return Origin(
        model=source.name,
        revision=source.revision,
        dtype=plan(spec).dtype,
        lora=spec.training.lora,
        images=source.images,
        chat_templates={each.name: inputs.chat_templates.get(each.name) for each in chats},
        facts={name: str(value) for name, value in facts.items()},
    )


def _rewards_of(environment: Environment) -> str:
    named = ", ".join(each.label for each in environment.rewards or ())
    return named or ("its own reward" if environment.may_reward_itself else "no reward")


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))
