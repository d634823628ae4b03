"""OpenAI's `/v1/responses`."""

import secrets
import time
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from grpo.data.conversations import Messages
from grpo.env.endpoint.calls import (
    Answer,
    Json,
    Positive,
    Refusal,
    Reply,
    Request,
    Session,
    arguments_of,
    read_body,
    read_messages,
    read_tools,
)
from grpo.env.endpoint.chat_completions import OpenAIBody, PlainText


class _Text(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: PlainText = PlainText()


class _Reasoning(BaseModel):
    model_config = ConfigDict(extra="forbid")

    effort: str | None = None
    summary: Literal["auto"] | None = None


class _Body(OpenAIBody):
    input: list[Json] | str
    instructions: str | None = None
    previous_response_id: str | None = None
    max_output_tokens: Positive | None = None
    reasoning: _Reasoning = _Reasoning()
    text: _Text = _Text()
    include: list[Literal["reasoning.encrypted_content"]] = []
    truncation: Literal["disabled"] = "disabled"
    background: Literal[False] = False


def answer(given: Any, session: Session) -> Answer:
    body = read_body(_Body, given)
    if (earlier := body.previous_response_id) and earlier not in session.conversations:
        raise Refusal("this episode has stored no such response", "previous_response_id", status=404)
    items = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    messages = read_messages([*session.conversations.get(earlier or "", ()), *_as_messages(items)], "input")
    system = [{"role": "system", "content": body.instructions}] if body.instructions else []
    request = Request([*system, *messages], read_tools(body.tools), body.max_output_tokens)
    request.max_calls, request.variables = body.max_calls, body.variables(body.reasoning.effort)
    [reply] = session.sample(request)

    name, cut = _new_id("resp"), reply.finish == "length"
    if body.store:
        session.conversations[name] = [*messages, reply.message]
    whole = {
        "id": name,
        "object": "response",
        "created_at": int(time.time()),
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "error": None,
        "output": list(_output(reply)),
        "usage": {
            "input_tokens": reply.prompt_tokens,
            "output_tokens": reply.completion_tokens,
            "total_tokens": reply.prompt_tokens + reply.completion_tokens,
        },
        **body.model_dump(include={"model", "instructions", "tools", "tool_choice", "parallel_tool_calls"}),
    }

    def events() -> Iterator[tuple[str, Json]]:
        for number, (kind, fields) in enumerate(_events(whole)):
            yield f"response.{kind}", {"type": f"response.{kind}", "sequence_number": number, **fields}

    return Answer(whole, events if body.stream else None)


def _as_messages(items: list[Json]) -> Messages:
    """The items of one turn of the model, which are its reasoning, its text and its calls, become one message."""
    messages: Messages = []
    stage = 0

    def turn(own_stage: int) -> Json:
        nonlocal stage
        if not stage or own_stage < stage or own_stage == stage < 3:
            messages.append({"role": "assistant", "tool_calls": []})
        stage = own_stage
        return messages[-1]

    for item in items:
        if (kind := item.get("type", "message")) == "reasoning":
            parts = item.get("content") or item.get("summary") or ()
            turn(1)["reasoning_content"] = "".join(part["text"] for part in parts)
        elif kind == "message" and item.get("role") == "assistant":
            turn(2)["content"] = item.get("content")
        elif kind == "function_call":
            turn(3)["tool_calls"].append(item | {"id": item.get("call_id")})
        elif kind in ("message", "function_call_output"):
            stage, reply = (
                0,
                {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")},
            )
            messages.append(item if kind == "message" else reply)
        else:
            raise Refusal(f"an item of the type {kind!r:.80} cannot be used", "input", "unsupported_value")
    return messages


def _output(reply: Reply) -> Iterator[Json]:
    if reply.reasoning:
        parts = [{"type": "reasoning_text", "text": reply.reasoning}]
        yield {"type": "reasoning", "id": _new_id("rs"), "summary": [], "content": parts}
    if reply.content or not reply.calls:
        text = {"type": "output_text", "text": reply.content, "annotations": [], "logprobs": []}
        yield {
            "type": "message",
            "id": _new_id("msg"),
            "role": "assistant",
            "status": "completed",
            "content": [text],
        }
    for call in reply.calls:
        own = {"call_id": call["id"], "name": call["name"], "arguments": arguments_of(call)}
        yield {"type": "function_call", "id": _new_id("fc"), "status": "completed", **own}


def _events(whole: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = whole | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield from (("created", {"response": begun}), ("in_progress", {"response": begun}))
    for index, item in enumerate(whole["output"]):
        place, is_call = {"output_index": index, "item_id": item["id"]}, item["type"] == "function_call"
        empty: Json = {"arguments": ""} if is_call else {"content": []}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        if is_call:
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield (
                "function_call_arguments.done",
                place | {"arguments": item["arguments"], "name": item["name"]},
            )
        else:
            [part], place = item["content"], place | {"content_index": 0}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            yield f"{part['type']}.delta", place | {"delta": part["text"], "logprobs": []}
            yield f"{part['type']}.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    yield whole["status"], {"response": whole}


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"
