"""One environment of a run, with its data, its code and its chat format."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from grpo.agent import Prompt
from grpo.chat.chat import Chat, Rendered
from grpo.chat.parser import Tools as Schemas
from grpo.data.rows import Row
from grpo.data.table import Table
from grpo.env.episodes.classes import Described
from grpo.env.episodes.programs import Command
from grpo.env.episodes.tools import Tools
from grpo.env.rewards.kinds import LoadedReward
from grpo.env.user_code.code import Code
from grpo.env.user_code.pool import ProcessPool
from grpo.images.album import Album
from grpo.spec import SpecError
from grpo.spec.environment import Environment


class Factory(NamedTuple):
    code: Code
    described: Described


class Program(NamedTuple):
    field: str
    name: str
    start: Code | Command
    slots: threading.Semaphore


@dataclass
class LoadedEnvironment:
    spec: Environment
    field: str
    chat: Chat
    train: Table | None
    held_out: Table | None
    pool: ProcessPool
    rewards: tuple[LoadedReward, ...]
    tools: Tools | None
    agent: Code | None
    factory: Factory | None
    program: Program | None
    script: Path | None
    evaluated: Table | None
    """The rows of an evaluation: the held-out ones, unless `grpo eval` takes the training rows."""

    def seeing(self, album: Album) -> "LoadedEnvironment":
        return replace(self, chat=self.chat.seeing(album))

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.train, self.held_out) if table is not None]

    @property
    def eval_rows(self) -> int:
        return len(self.evaluated) if self.evaluated else 0

    @property
    def several_turns(self) -> bool:
        return bool(self.agent or self.tools or self.factory or self.program)

    @property
    def own_reward(self) -> str | None:
        """The name of the reward that the agent, the environment class or the program gives itself, if it does."""
        if self.factory:
            return self.factory.code.name if self.factory.described.has_reward else None
        return player.name if (player := self.agent or self.program) else None

    @property
    def shared_schemas(self) -> Schemas:
        """The schemas of the tools that every row has."""
        return [
            *(self.tools.schemas if self.tools else ()),
            *(self.factory.described.schemas if self.factory else ()),
        ]

    def refuse_mapping(self, table: Table, mapping: str) -> None:
        """Raises `SpecError` if a built-in reward needs text, where `mapping` says which row has a mapping."""
        for reward in self.rewards:
            if reward.builtin in ("math", "exact_match"):
                raise SpecError(
                    f"{table.field}.answerField: {reward.builtin} needs text, but {mapping}; name one of "
                    "those after a dot, as in reward_model.ground_truth"
                )

    def schemas(self, row: Row) -> Schemas | None:
        """Returns the schemas of the row's own tools, and of the environment's tools that the row does not describe."""
        own = row.tools or []
        names = {each["function"]["name"] for each in own}
        shared = (each for each in self.shared_schemas if each["function"]["name"] not in names)
        return [*own, *shared] or None

    def render(self, table: Table, row: Row, instead: Prompt | None = None) -> Rendered:
        """Renders the row's prompt, or the one that an agent gave `instead`. Raises `ValueError` if it is unusable."""
        prompt, prefill = instead or row.prompt, table.dataset.last_assistant == "prefill"
        if not prefill and not isinstance(prompt, str) and prompt[-1]["role"] == "assistant":
            raise ValueError(
                f"it ends in an assistant message, and {table.field}.lastAssistant is not prefill"
            )
        return self.chat.render(prompt, self.schemas(row), prefill)
