"""`run.json`, which says what experiment an output folder holds, and how that has changed on the way."""

import hashlib
import json
import textwrap
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from grpo.clients.messages import Inputs
from grpo.spec import EXPERIMENT_FIELDS, RunSpec
from grpo.spec.base import is_within
from grpo.spec.mix import Mix, Start, start_of

FORMAT = 1
"""The format version of `run.json`, `summary.json` and the JSONL files."""

_LEAVE_SCORES_ALONE = ("spec.training", "spec.algorithm", "spec.seed", "spec.sampling.groupSize")

Differences = dict[str, tuple[Any, Any]]
"""The value before and after, by the path of a field or the name of a file. A file's value is a short hash."""


class Change(BaseModel):
    step: int
    """The last step that was trained before the change."""
    time: datetime
    fields: Differences
    mix_before: Mix

    @property
    def alters_scores(self) -> bool:
        """Whether rewards from before the change may not be comparable with later ones."""
        return not all(is_within(path, _LEAVE_SCORES_ALONE) for path in self.fields)

    def described(self) -> str:
        parts = (f"{path} from {_brief(old)} to {_brief(new)}" for path, (old, new) in self.fields.items())
        return f"After step {self.step}, the run changed {'; '.join(parts)}"


class Record(BaseModel):
    """The experiment as it is now, with every default filled in."""

    format: int = FORMAT
    attempt: int = 0
    spec: RunSpec
    inputs: Inputs
    changes: list[Change] = []

    def differences(self, spec: RunSpec, inputs: Inputs | None) -> Differences:
        """Returns what sets another experiment apart from this one. Without `inputs`, files are not compared."""
        before, after = _with_later_fields(self.spec, spec).model_dump(), spec.model_dump()
        for side in (before, after):
            side["files"] = {name: _short_hash(text) for name, text in side["files"].items()}
        found: Differences = {}
        for field in EXPERIMENT_FIELDS:
            found.update(_differences(f"spec.{field}", _at(before, field), _at(after, field)))
        edited = bool(found)
        for name, digest in self.inputs.hashes.items() if inputs else ():
            assert inputs
            # A file that an edited spec no longer names needs no entry of its own.
            if (now := inputs.hashes.get(name)) != digest and (now or not edited):
                found.setdefault(name, (digest[:12], now and now[:12]))
        return found

    def accepts_changes(self, spec: RunSpec) -> bool:
        return spec.accept_changes not in (None, self.spec.accept_changes)

    def revisions_for(self, spec: RunSpec) -> dict[str, str]:
        return revisions_that_hold(self.inputs.revisions, self.spec.dataset_sources, spec)

    def continued(self, spec: RunSpec, inputs: Inputs, step: int) -> "Record":
        """Returns the record of a run that goes on after `step` with this spec and these inputs."""
        # If the run went back to an older checkpoint, later changes take effect from there.
        changes = [each.model_copy(update={"step": min(each.step, step)}) for each in self.changes]
        if fields := self.differences(spec, inputs):
            now = datetime.now(UTC).replace(microsecond=0)
            changes.append(Change(step=step, time=now, fields=fields, mix_before=self.spec.mix))
        return Record(spec=spec, inputs=inputs, changes=changes)

    @property
    def start(self) -> Start:
        return start_of([(each.step, each.mix_before) for each in self.changes], self.spec.mix)

    @property
    def rescored_after(self) -> int:
        """The last step whose rewards may not be comparable with those of today's spec, or 0."""
        return max((each.step for each in self.changes if each.alters_scores), default=0)


def revisions_that_hold(
    revisions: Mapping[str, str], sources: Mapping[str, str], spec: RunSpec
) -> dict[str, str]:
    """Drops the commits of datasets that `spec` has replaced. `sources` is `dataset_sources` of the earlier spec."""
    now = spec.dataset_sources
    return {
        name: each
        for name, each in revisions.items()
        if name not in sources or sources[name] == now.get(name)
    }


def _with_later_fields(old: RunSpec, new: RunSpec) -> RunSpec:
    """Lets a run from release 0.1.0 set the fields that its data may need now, and that it could not have set."""
    old = old.model_copy(deep=True)
    for before, after in zip(old.environments, new.environments, strict=False):
        for stored, given in ((before.dataset, after.dataset), (before.eval_dataset, after.eval_dataset)):
            if stored and given:
                for name in {"last_assistant", "tools_field", "image_field"} - stored.model_fields_set:
                    setattr(stored, name, getattr(given, name))
    return old


def _brief(value: Any) -> str:
    """A section within a list, such as an environment or a reward, goes by the first value that it has."""
    if isinstance(value, list):
        value = [next(filter(None, each.values()), "") if isinstance(each, dict) else each for each in value]
    return (
        "unset"
        if value is None
        else textwrap.shorten(json.dumps(value, default=str, ensure_ascii=False), 120)
    )


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _at(section: Any, path: str) -> Any:
    for name in path.split("."):
        section = section[name]
    return section


def _differences(path: str, before: Any, after: Any) -> Iterator[tuple[str, tuple[Any, Any]]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(f"{path}.{key}", before.get(key), after.get(key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _differences(f"{path}[{index}]", *pair)
    elif before != after:
        yield path, (before, after)
