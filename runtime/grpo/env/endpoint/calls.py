"""A call to the model and its answer, in the one form that each API is translated to and from."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from grpo.data.conversations import Messages, as_prompt, as_tools

ROLES = ("system", "user", "assistant", "tool")

Json = dict[str, Any]
Stop = Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=16)]
Positive = Annotated[int, Field(ge=1)]
B = TypeVar("B", bound=BaseModel)


class Refusal(Exception):
    """Each API words this in its own form for errors."""

    def __init__(
        self, message: str, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(f"{param}: {message}" if param else message)
        self.param, self.code, self.status = param, code, status


@dataclass
class Request:
    messages: Messages
    tools: list[Json] | None = None
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    count: int = 1
    seed: int | None = None
    max_calls: int | None = None
    """The most tool calls that the answer may have."""
    variables: Json = field(default_factory=dict)
    """Variables for the chat template."""
    prefill: bool = False
    """Whether a last message from the assistant is continued."""
    reasoning_budget: int | None = None
    """Reasoning cannot be cut short, so this is refused unless the turn's own limit keeps to it."""


@dataclass
class Reply:
    reasoning: str
    content: str
    calls: list[Json]
    """Each has an `id`, a `name` and `arguments`."""
    finish: Literal["stop", "length", "tool_calls"]
    stopped_at: str | None
    prompt_tokens: int
    completion_tokens: int

    @property
    def message(self) -> Json:
        calls = [
            {
                "id": each["id"],
                "type": "function",
                "function": {key: each[key] for key in ("name", "arguments")},
            }
            for each in self.calls
        ]
        parts = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.content} | {
            key: parts[key] for key in parts if parts[key]
        }


class Answer(NamedTuple):
    whole: Json
    events: Callable[[], Iterator[tuple[str | None, Json | str]]] | None
    """If the client asked for a stream, this gives the same answer as server-sent events, each with its name."""


@dataclass
class Session:
    """What one episode's key opens."""

    sample: Callable[[Request], list[Reply]]
    conversations: dict[str, Messages] = field(default_factory=dict)
    """The messages up to and including each stored response, by its id."""


class Body(BaseModel):
    """A parameter that is not listed is refused, and so is any value of a `Literal` but the one without effect."""

    model_config = ConfigDict(extra="forbid")

    model: str = "policy"
    stream: bool = False
    temperature: float = 1
    """The run's temperature wins, since the trainer must compute the same probabilities."""
    top_p: Annotated[float, Field(ge=1, le=1)] = 1
    top_k: Literal[-1, 0] = 0
    metadata: Any = None
    service_tier: Any = None


def read_body(kind: type[B], given: Any) -> B:
    if not isinstance(given, dict):
        raise Refusal("the body must be a JSON object")
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"]))[:200]
        if first["type"] == "extra_forbidden":
            raise Refusal(
                "a training run cannot honour this parameter", param, "unsupported_parameter"
            ) from None
        if first["type"] == "missing":
            raise Refusal("is required", param, "missing_required_parameter") from None
        raise Refusal(
            f"a training run cannot honour this value: {first['msg']}", param, "unsupported_value"
        ) from None


def read_messages(given: Messages, param: str) -> Messages:
    """Returns chat messages with only what a template reads. A tool's reply is given the name of its tool."""
    try:
        messages = as_prompt([each | {"content": each.get("content") or ""} for each in given])
    except ValueError as error:
        raise Refusal(str(error), param) from None
    assert isinstance(messages, list)
    found, names = [], dict[str, str]()
    for each in messages:
        if (role := "system" if each["role"] == "developer" else each["role"]) not in ROLES:
            raise Refusal(f"a message's role must be one of {', '.join(ROLES)}", param)
        names |= {call.get("id"): call["function"]["name"] for call in each.get("tool_calls", ())}
        if role == "tool":
            if not (name := names.get(each.get("tool_call_id", "")) or each.get("name")):
                raise Refusal("a tool's reply answers no call before it", param)
            each["name"] = name
        each["reasoning_content"] = each.get("reasoning_content") or each.get("reasoning")
        kept = {
            key: each[key]
            for key in ("name", "tool_calls", "tool_call_id", "reasoning_content")
            if each.get(key)
        }
        if not all(isinstance(kept[key], str) for key in kept if key != "tool_calls"):
            raise Refusal("a message's name, tool_call_id and reasoning must be text", param)
        found.append({"role": role, "content": each["content"], **kept})
    return found


def read_tools(given: list[Json]) -> list[Json] | None:
    if others := [each["type"] for each in given if each.get("type", "function") != "function"]:
        raise Refusal(
            f"only functions can be offered, and not {others[0]!r:.80}", "tools", "unsupported_value"
        )
    try:
        if (tools := as_tools([{"function": each.get("function", each)} for each in given])) is not None:
            return tools or None
    except ValueError:
        pass
    raise Refusal("each tool needs a name, and a JSON schema of its parameters", "tools")


def arguments_of(call: Json) -> str:
    return json.dumps(call["arguments"], ensure_ascii=False)
