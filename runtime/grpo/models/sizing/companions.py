"""Finds the sizes of the models that a run has beside its policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from grpo.models.pretrained import Pretrained, locate, locate_critic, locate_teacher, read_config
from grpo.models.sizing.shape import Shape
from grpo.spec import RunSpec


@dataclass(frozen=True)
class Companions:
    reward_parameters: int = 0
    teachers: tuple[Shape, ...] = ()
    """These are the teachers that the scorer loads."""
    critic: Shape | None = None
    """This is set only if the critic does not start from the policy."""

    @classmethod
    def read(cls, spec: RunSpec, base: Path, revisions: Mapping[str, str]) -> Self:
        rewards = (locate(name, "a reward's model", base, revisions.get(name)) for name in spec.reward_models)
        teachers = {
            each.key: locate_teacher(each, field, base, revisions)
            for field, each in spec.teachers.items()
            if spec.trains and not each.url
        }
        critic = locate_critic(spec, base, revisions) if spec.critic and spec.critic.model else None
        return cls(
            sum(shape_of(each).parameters for each in rewards),
            tuple(map(shape_of, teachers.values())),
            shape_of(critic) if critic else None,
        )

    @property
    def teacher_parameters(self) -> int:
        return sum(each.parameters for each in self.teachers)

    @property
    def parameters(self) -> int:
        return (
            self.reward_parameters + self.teacher_parameters + (self.critic.parameters if self.critic else 0)
        )

    def trained(self, policy: Shape, spec: RunSpec) -> list[Shape]:
        """Return the shapes of the models that the trainer trains."""
        return [policy, self.critic or policy] if spec.critic else [policy]


NONE = Companions()


def shape_of(source: Pretrained) -> Shape:
    return Shape.read(source, read_config(source, source.field))
