"""Anthropic's `/v1/messages`."""

import secrets
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from grpo.data.conversations import Messages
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

_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class _ToolChoice(BaseModel):
    type: Literal["auto", "none"] = "auto"
    disable_parallel_tool_use: bool = False


class _Thinking(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["adaptive", "enabled", "disabled"] = "adaptive"
    budget_tokens: int | None = None


class _Body(Body):
    messages: list[Json]
    max_tokens: Positive
    system: list[Json] | str = ""
    stop_sequences: Stop = []
    tools: list[Json] = Field([], max_length=256)
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking = _Thinking()
    cache_control: Any = None


def error(refusal: Refusal) -> Json:
    return {
        "type": "error",
        "error": {"type": _ERRORS.get(refusal.status, "api_error"), "message": str(refusal)},
    }


def answer(given: Any, session: Session) -> Answer:
    body = read_body(_Body, given)
    system = [{"role": "system", "content": body.system}] if body.system else []
    tools = [
        {
            key: value
            for key, value in each.items()
            if key != "cache_control" and (key, value) != ("type", "custom")
        }
        for each in body.tools
    ]
    choice, thinking = body.tool_choice, body.thinking.type
    request = Request(
        read_messages([*system, *_as_messages(body.messages)], "messages"),
        read_tools(tools),
        body.max_tokens,
        body.stop_sequences,
        max_calls=0 if choice.type == "none" else 1 if choice.disable_parallel_tool_use else None,
        variables={} if thinking == "adaptive" else {"enable_thinking": thinking == "enabled"},
        prefill=True,
        reasoning_budget=body.thinking.budget_tokens,
    )
    [reply] = session.sample(request)
    at_sequence = reply.stopped_at if reply.finish == "stop" else None
    ending = {
        "stop_reason": "stop_sequence" if at_sequence else _STOP_REASONS[reply.finish],
        "stop_sequence": at_sequence,
    }
    usage = {"input_tokens": reply.prompt_tokens, "output_tokens": reply.completion_tokens}
    head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "model": body.model}
    blocks = list(_blocks(reply))

    def events() -> Iterator[tuple[str, Json]]:
        begun: Json = head | {"content": [], **dict.fromkeys(ending), "usage": usage | {"output_tokens": 0}}
        yield _event("message_start", message=begun)
        for index, (_, empty, delta) in enumerate(blocks):
            yield _event("content_block_start", index=index, content_block=empty)
            yield _event("content_block_delta", index=index, delta=delta)
            yield _event("content_block_stop", index=index)
        yield _event("message_delta", delta=ending, usage=usage)
        yield _event("message_stop")

    whole = head | {"content": [block for block, _, _ in blocks], **ending, "usage": usage}
    return Answer(whole, events if body.stream else None)


def _as_messages(given: Messages) -> Iterator[Json]:
    for message in given:
        if not isinstance(blocks := message.get("content"), list):
            yield message
            continue
        results = [each for each in blocks if each.get("type") == "tool_result"]
        for each in results:
            yield {"role": "tool", "tool_call_id": each.get("tool_use_id"), "content": each.get("content")}
        texts = [each for each in blocks if each.get("type") not in ("tool_result", "tool_use", "thinking")]
        if texts or not results:
            yield {
                "role": message.get("role"),
                "content": texts,
                "reasoning_content": "".join(
                    each["thinking"] for each in blocks if each.get("type") == "thinking"
                ),
                "tool_calls": [
                    each | {"arguments": each.get("input")}
                    for each in blocks
                    if each.get("type") == "tool_use"
                ],
            }


def _blocks(reply: Reply) -> Iterator[tuple[Json, Json, Json]]:
    """Yields each block, its form at the start of a stream, and the delta that completes that."""
    for kind, text, more in (("thinking", reply.reasoning, {"signature": ""}), ("text", reply.content, {})):
        if text or (kind == "text" and not reply.calls):
            empty = {"type": kind, kind: "", **more}
            yield empty | {kind: text}, empty, {"type": f"{kind}_delta", kind: text}
    for call in reply.calls:
        use = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
        yield (
            use | {"input": call["arguments"]},
            use,
            {"type": "input_json_delta", "partial_json": arguments_of(call)},
        )


def _event(kind: str, **fields: Any) -> tuple[str, Json]:
    return kind, {"type": kind, **fields}
