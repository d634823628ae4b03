"""Keeps each environment's place in its rows, which under `stragglers: replace` does not follow from the step."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from grpo.clients.messages import Group, Place
from grpo.outputs.checkpoint import PLACES, not_whole
from grpo.plumbing.errors import FatalError
from grpo.spec import RunSpec
from grpo.spec.mix import Start, drawn_until


class Places(BaseModel):
    """The contents of a checkpoint's `places.json`."""

    environments: dict[str, Place] = {}

    @classmethod
    def read(cls, checkpoint: Path, step: int, spec: RunSpec, start: Start) -> "Places":
        """An environment that the checkpoint has no place for has had its rows in their plain order so far."""
        try:
            stored = cls.model_validate_json((checkpoint / PLACES).read_bytes())
        except FileNotFoundError:
            stored = cls()
        except ValueError:
            raise FatalError(str(not_whole(checkpoint, f"{PLACES} is damaged; delete it to go on"))) from None
        for each, drawn in zip(spec.environments, drawn_until(step, spec.mix, start), strict=True):
            stored.environments.setdefault(each.name, Place(next=drawn))
        return stored

    def by_index(self, spec: RunSpec) -> dict[int, Place]:
        own = enumerate(spec.environments)
        return {index: self.environments[each.name] for index, each in own if not each.atropos}

    def after(self, groups: Sequence[Group]) -> "Places":
        """Returns the places once these groups are trained, or fails if one of them has been already."""
        places = dict(self.environments)
        for name in {group.environment for group in groups if group.position is not None}:
            taken = [
                each.position for each in groups if each.environment == name and each.position is not None
            ]
            place = places[name]
            end = max(place.next, max(taken) + 1)
            untrained = {*place.owed, *range(place.next, end)}
            if len(untrained.intersection(taken)) < len(taken):
                raise FatalError(f"a batch has a group of {name} that was trained before")
            places[name] = Place(next=end, owed=sorted(untrained.difference(taken)))
        return Places(environments=places)
