"""The base class for a task of several turns. An environment's `agent` field names your subclass."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

Prompt = str | list[dict[str, Any]]


@dataclass(frozen=True)
class Step:
    observation: Any = None
    """The next user message, as text, a Pillow image, or a list of those. None ends the episode."""
    reward: float = 0.0
    """The episode's reward is the sum over its steps."""


class Environment:
    """One instance lives for one episode. Any of the methods may be `async`."""

    def reset(self, **columns: Any) -> Prompt | Awaitable[Prompt | None] | None:
        """Starts an episode. It gets the row's columns, its `prompt`, and a `seed` that the group's episodes share.

        It may return a prompt to use instead of the row's, which must be the same for the whole group.
        """
        return None

    def step(self, action: str) -> Step | Awaitable[Step]:
        """Takes the text of one turn of the model, and returns the reply and the reward for it."""
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    def close(self) -> Awaitable[None] | None:
        """Releases the episode's resources. It is called when the episode is over."""
        return None
