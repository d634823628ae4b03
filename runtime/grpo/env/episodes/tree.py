"""An episode's tokens, as a tree of sequences. Tools, agents, environment classes and programs all grow one.

A turn that follows the end of a sequence is appended to it. Any other turn starts a branch, whose prompt is all that
came before it. So no sampled token is encoded again, and each is trained once, after what it was sampled after.
"""

import dataclasses
import threading
from collections.abc import Callable
from dataclasses import dataclass

from grpo.agent import Prompt
from grpo.chat.parser import Turn
from grpo.clients.messages import Completion
from grpo.clients.replica import Generation
from grpo.data.conversations import Messages

Generate = Callable[[Generation], list[Completion]]


@dataclass
class Node:
    """One turn of the model."""

    completion: Completion
    sequence: int
    end: int
    """The length of that sequence's `token_ids` after the turn."""
    followed: bool = False


class Tree:
    def __init__(self, generate: Generate) -> None:
        self._generate, self._lock = generate, threading.Lock()
        self.sequences: list[Completion] = []

    def start(self, prompt_ids: list[int], completion: Completion) -> Node:
        completion.prompt_ids = prompt_ids
        with self._lock:
            self.sequences.append(completion)
            return Node(completion, len(self.sequences) - 1, len(completion.token_ids))

    def as_it_is(self) -> "Tree":
        """Returns a copy that later turns leave alone."""
        copy = Tree(self._generate)
        copy.sequences = list(self.sequences)
        return copy

    def tokens_through(self, node: Node) -> list[int]:
        sequence = self.sequences[node.sequence]
        return (sequence.prompt_ids or []) + sequence.token_ids[: node.end]

    def sample(self, request: Generation, after: Node | None) -> Node:
        """Samples one turn. With `after`, the request's prompt must begin with the tokens through that node."""
        with self._lock:
            appends = after is not None and not after.followed
            if after:
                after.followed = True
        if not (after and appends):
            return self.start(request.prompt_ids, *self._generate(request))
        known = len(self.tokens_through(after))
        if (
            request.routing_from is not None
        ):  # The earlier turns keep the routing with which they were sampled.
            request = dataclasses.replace(request, routing_from=known - 1)
        [more] = self._generate(request)
        joined = _joined(self.sequences[after.sequence], request.prompt_ids[known:], more)
        self.sequences[after.sequence] = joined
        return Node(more, after.sequence, len(joined.token_ids))


@dataclass
class Episode:
    """What was played, as the rewards and the trainer get it."""

    prompt: Prompt
    tree: Tree
    last: Node
    turn: Turn
    """The model's latest turn."""
    messages: Messages
    """The turns that led to it, and the replies between them."""
    opening: str
    """The tag with which the prompt opened the first turn's reasoning, if it did."""
    truncated: bool = False
    reward: float | None = None
    """What the agent, the environment class or the program itself gave."""

    @property
    def sequences(self) -> list[Completion]:
        """The sequence with the latest turn comes first."""
        every, main = self.tree.sequences, self.last.sequence
        return [every[main], *every[:main], *every[main + 1 :]]

    @property
    def token_ids(self) -> list[int]:
        return [token for each in self.sequences for token in each.token_ids]


def _joined(so_far: Completion, bridge: list[int], more: Completion) -> Completion:
    start = len(so_far.token_ids)
    changes = {
        "token_ids": so_far.token_ids + bridge + more.token_ids,
        "observed": [*so_far.observed, (start, start + len(bridge))],
        "logprobs": [*(so_far.logprobs or ()), *(more.logprobs or ())],
        "images": more.images,
        "finish_reason": more.finish_reason,
        "oldest": min(so_far.oldest, more.oldest),
        "newest": max(so_far.newest, more.newest),
        "routing": so_far.routing and so_far.routing + (more.prompt_routing or b"") + (more.routing or b""),
    }
    return so_far.model_copy(update=changes)
