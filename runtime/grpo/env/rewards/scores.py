"""What a reward is given, in TRL's form, and what it may give back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grpo.agent import Prompt
from grpo.data.conversations import Messages
from grpo.env.user_code.code import Code, with_arguments
from grpo.env.user_code.pool import Fault

MAX_VALUE = 1e9
MAX_LOGGED = 16
"""The most names that one call may pass to `log_metric`, and likewise to `log_extra`."""
MAX_EXTRA_CHARACTERS = 2000

PARTS = ("completion_reasoning", "completion_answers")
ARGUMENTS = ("prompts", "completions", "completion_ids", *PARTS, "trainer_state", "log_metric", "log_extra")


@dataclass(frozen=True)
class TrainerState:
    global_step: int
    """Steps finished before the one that the group is for."""
    max_steps: int


@dataclass(frozen=True)
class Call:
    """One group, as a reward sees it."""

    prompts: list[Prompt]
    columns: dict[str, Any]
    replies: list[Messages]
    """For each sample, the messages that follow the prompt."""
    token_ids: list[list[int]]
    state: TrainerState
    several_turns: bool
    parts: list[tuple[str, str]] | None
    """The reasoning and the answer of each sample's last turn, if the model's format is known."""

    def arguments(self, as_messages: bool) -> dict[str, Any]:
        """Returns the reward's keyword arguments. Unless `as_messages` is set, a completion is the last turn's text."""
        prompts: list[Any] = [_as_messages(each) if as_messages else _as_text(each) for each in self.prompts]
        completions: list[Any] = self.replies
        if not as_messages:
            completions = [
                [each["content"] for each in reply if each["role"] == "assistant"][-1]
                for reply in self.replies
            ]
        size = len(completions)
        columns = {name: [value] * size for name, value in self.columns.items()}
        for index, name in enumerate(PARTS if self.parts else ()):
            columns[name] = [each[index] for each in self.parts or ()]
        return columns | {
            "prompts": prompts,
            "completions": completions,
            "completion_ids": self.token_ids,
        }


def _as_messages(prompt: Prompt) -> Messages:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def _as_text(prompt: Prompt) -> str:
    return prompt if isinstance(prompt, str) else "\n\n".join(each["content"] for each in prompt)


@dataclass
class Scores:
    values: list[float | None] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    extra: dict[str, list[str]] = field(default_factory=dict)

    def log_metric(self, name: str, value: float) -> None:
        if abs(value) <= MAX_VALUE:
            self.metrics[_text(name)] = float(value)

    def log_extra(self, column: str, values: list[Any]) -> None:
        self.extra[_text(column)] = list(map(_text, values))


class Part(NamedTuple):
    name: str
    weight: float
    scores: Scores


def combined(parts: list[Part], index: int) -> tuple[float | None, dict[str, float | None], dict[str, str]]:
    """Returns one sample's weighted sum, its value from each reward, and the columns that the rewards logged."""
    rewards: dict[str, float | None] = {}
    extra: dict[str, str] = {}
    terms = []
    for position, (name, weight, scores) in enumerate(parts):
        value = rewards[f"{name}[{position}]" if name in rewards else name] = scores.values[index]
        extra |= {key: column[index] for key, column in scores.extra.items() if index < len(column)}
        if value is not None:
            terms.append(weight * value)
    return sum(terms) if terms else None, rewards, extra


def score(code: Code, call: Call, as_messages: bool, more: Callable[[], dict[str, Any]] = dict) -> Any:
    """Calls a reward function on one group and checks what it returns. This runs in a pool process."""
    scores = Scores()
    offered = call.arguments(as_messages) | more()
    offered |= {"trainer_state": call.state, "log_metric": scores.log_metric, "log_extra": scores.log_extra}

    def finish(result: Any) -> Scores:
        if max(len(scores.metrics), len(scores.extra)) > MAX_LOGGED:
            raise Fault(f"logged under more than {MAX_LOGGED} names")
        scores.values = numbers(result, len(call.replies))
        return scores

    return code.call(with_arguments(code.load(), offered), finish)


def numbers(result: Any, size: int) -> list[float | None]:
    try:
        items = list(result)
        if isinstance(result, dict | set | bytes) or any(isinstance(item, str) for item in items):
            raise TypeError
        values = [math.nan if item is None else float(item) for item in items]
    except (OverflowError, TypeError, ValueError):
        raise Fault(f"returned {result!r:.100}, not a list of numbers") from None
    if len(values) != size:
        raise Fault(f"returned {len(values)} values for {size} completions")
    if huge := [value for value in values if abs(value) > MAX_VALUE]:
        raise Fault(f"returned {huge[0]:g}, which is beyond the limit of {MAX_VALUE:g}")
    # As in TRL, NaN means the same as None.
    return [None if math.isnan(value) else value for value in values]


def one_number(result: Any) -> float | None:
    if isinstance(result, str | bytes) or not (result is None or hasattr(result, "__float__")):
        raise Fault(f"returned {result!r:.100}, not a number or None")
    return numbers([result], 1)[0]


def _text(value: object) -> str:
    return str(value)[:MAX_EXTRA_CHARACTERS].encode(errors="replace").decode()
