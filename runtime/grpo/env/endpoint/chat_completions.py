"""OpenAI's `/v1/chat/completions`."""

import secrets
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from grpo.env.endpoint.calls import (
    Answer,
    Body,
    Json,
    Positive,
    Refusal,
    Reply,
    Request,
    Session,
    Stop,
    arguments_of,
    read_body,
    read_messages,
    read_tools,
)

Zero = Annotated[float, Field(ge=0, le=0)]


class PlainText(BaseModel):
    type: Literal["text"] = "text"


class OpenAIBody(Body):
    """The parameters that both of OpenAI's APIs have."""

    tools: list[Json] = Field([], max_length=256)
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: bool = True
    top_logprobs: Literal[0] = 0
    chat_template_kwargs: Json = {}
    stream_options: Json = {}
    store: bool = True
    user: Any = None
    safety_identifier: Any = None
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None

    @property
    def max_calls(self) -> int | None:
        return 0 if self.tool_choice == "none" else None if self.parallel_tool_calls else 1

    def variables(self, effort: str | None) -> Json:
        own = (
            {"enable_thinking": False} if effort == "none" else {"reasoning_effort": effort} if effort else {}
        )
        return own | self.chat_template_kwargs


class _Body(OpenAIBody):
    messages: list[Json]
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    n: int = Field(1, ge=1, le=128)
    seed: int | None = None
    stop: Annotated[str, Field(min_length=1, max_length=256)] | Stop = []
    reasoning_effort: str | None = None
    response_format: PlainText = PlainText()
    modalities: list[Literal["text"]] = []
    logprobs: Literal[False] = False
    logit_bias: Json = Field({}, max_length=0)
    frequency_penalty: Zero = 0
    presence_penalty: Zero = 0
    min_p: Zero = 0


def error(refusal: Refusal) -> Json:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    return {"error": {"message": str(refusal), "type": kind, "param": refusal.param, "code": refusal.code}}


def answer(given: Any, session: Session) -> Answer:
    body = read_body(_Body, given)
    request = Request(
        read_messages(body.messages, "messages"),
        read_tools(body.tools),
        body.max_completion_tokens or body.max_tokens,
        [body.stop] if isinstance(body.stop, str) else body.stop,
        body.n,
        body.seed,
        body.max_calls,
        body.variables(body.reasoning_effort),
    )
    replies = session.sample(request)
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": body.model}
    read, written = replies[0].prompt_tokens, sum(each.completion_tokens for each in replies)
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    choices: list[Json] = [
        {"index": index, "message": _message(each), "finish_reason": each.finish, "logprobs": None}
        for index, each in enumerate(replies)
    ]

    def events() -> Iterator[tuple[None, Json | str]]:
        chunk = head | {"object": "chat.completion.chunk"}
        for each in choices:
            calls = [call | {"index": n} for n, call in enumerate(each["message"].get("tool_calls", ()))]
            whole = each["message"] | ({"tool_calls": calls} if calls else {})
            for delta, finish in ((whole, None), ({}, each["finish_reason"])):
                yield (
                    None,
                    chunk | {"choices": [{"index": each["index"], "delta": delta, "finish_reason": finish}]},
                )
        if body.stream_options.get("include_usage"):
            yield None, chunk | {"choices": [], "usage": usage}
        yield None, "[DONE]"

    whole = head | {"object": "chat.completion", "choices": choices, "usage": usage}
    return Answer(whole, events if body.stream else None)


def _message(reply: Reply) -> Json:
    message = reply.message
    for own, call in zip(message.get("tool_calls", ()), reply.calls, strict=True):
        own["function"]["arguments"] = arguments_of(call)
    return message | ({"content": None} if reply.calls and not reply.content else {})
