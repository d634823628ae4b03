"""Tells apart the reasoning, the answer and the tool calls in the text of one turn of the model."""

import ast
import contextlib
import json
import re
from dataclasses import dataclass, field
from typing import Any

from grpo.chat.formats import THINK, Calls, Reasoning

MAX_CALLS = 16
"""The most tool calls that are read from one turn."""

Tools = list[dict[str, Any]]

_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "think")
_MALFORMED = (KeyError, RecursionError, TypeError, ValueError)
_CASTS = {
    "start_anchor": "\0",
    "fields": {"tool_calls": {"content": "json"}},
}


@dataclass(frozen=True)
class Turn:
    text: str
    """Everything that the model wrote, preceded by any opening tag that the prompt wrote for it."""
    reasoning: str = ""
    answer: str = ""
    """The text that is neither reasoning nor a call. It is empty if the reasoning never ends."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    """The tool calls, each with a `name` and `arguments`."""

    @property
    def message(self) -> dict[str, Any]:
        """The turn as an assistant message, in the form that rewards receive."""
        calls = [{"type": "function", "function": call} for call in self.calls]
        return {"role": "assistant", "content": self.text} | ({"tool_calls": calls} if calls else {})


class Parser:
    def __init__(self, reasoning: Reasoning, calls: Calls, own: dict[str, Any] | None = None) -> None:
        """`own` is a whole response template to use instead of the two forms. An invalid one raises `ValueError`."""
        from transformers.utils.chat_parsing.response_templates import load_response_template

        self.reasoning, self.calls = reasoning, calls
        self._forms = list(dict.fromkeys([reasoning, THINK]))
        text = {"repeats": True, "join": "", "content_args": {"strip": False}}
        fields: dict[str, Any] = {"content": text} | ({"tool_calls": calls.field} if calls.field else {})
        for name, form in zip(_REASONING_FIELDS, self._forms, strict=False):
            fields[name] = {"open": form.open, "close": form.close, "repeats": True, "join": "\n"}
        template: dict[str, Any] = {"start_anchor": "\0", "fields": fields} if own is None else own
        self._with_calls = load_response_template(template)
        plain = {name: each for name, each in template["fields"].items() if name != "tool_calls"}
        self._without_calls = load_response_template(template | {"fields": plain or {"content": text}})
        if own:
            self._forms = [
                Reasoning(each.open_literals[0], each.close_literals[0])
                for name, each in self._with_calls.fields.items()
                if name in _REASONING_FIELDS and each.open_literals and each.close_literals
            ]
        self.reads_any_json = "tool_calls" not in template["fields"]
        self._framing = re.compile("|".join(filter(None, [reasoning.framing, calls.framing])) or "(?!)")
        self._marks = f"{template['fields']} {self._framing.pattern} <answer></answer>".replace("\\", "")

    def owns(self, tag: str) -> bool:
        """Whether the tag is part of the turn's format, and so stays in the text even if it is a special token."""
        return tag in self._marks

    def opening(self, prompt: str, prefill: str = "") -> str:
        """Returns the tag with which the end of a prompt opens the reasoning, or an empty string."""
        before = prompt.removesuffix(prefill)
        for form in self._forms:
            start = len(before.rstrip()) - len(form.open)
            turn = prompt[start:] if start >= 0 and before.startswith(form.open, start) else prefill
            if (start := turn.rfind(form.open)) > turn.rfind(form.close):
                rest = turn[start + len(form.open) :]
                return form.open + rest[: len(rest) - len(rest.lstrip())]
        return ""

    def before_prefill(self, head: str, prefill: str) -> str:
        """Returns `head`, without the reasoning tags at its end if the prefill brings its own."""
        for form in self._forms:
            if form.open in prefill:
                tags = rf"({re.escape(form.open)}\s*)?({re.escape(form.close)}\s*)?\Z"
                return head[:-200] + re.sub(tags, "", head[-200:])
        return head

    def after_reasoning(self, opening: str, turn: str) -> str:
        """Returns the turn's answer, preceded by `opening` and the tag that closes that reasoning at once."""
        close = next(form.close for form in self._forms if opening.startswith(form.open))
        return opening + close + turn.rpartition(close)[2]

    def parse(self, text: str, tools: Tools | None = None) -> Turn:
        """Parses a turn. Calls are read only if there are `tools`, and one malformed call discards them all."""
        whole = text
        for form in self._forms:
            # Some models leave the opening tag out, as if the template had written it.
            if not form.framing and form.close in text and form.open not in text.partition(form.close)[0]:
                whole = form.open + text
        if tools:
            with contextlib.suppress(*_MALFORMED):
                return self._read(text, self.calls.rewrite(whole), self._with_calls, tools)
        try:
            return self._read(text, whole, self._without_calls, None)
        except _MALFORMED:  # Only a user's own response template can have a required part that is missing.
            return Turn(text)

    def _read(self, text: str, whole: str, template: Any, tools: Tools | None) -> Turn:
        from transformers.utils.chat_parsing import ResponseParser

        parser = ResponseParser(template, prefix="", tools=tools)
        parser.feed(whole)
        message, last_events = parser.finalize()
        reasoning = "\n".join(message[name] for name in _REASONING_FIELDS if message.get(name))
        closed = whole.rstrip().endswith(tuple(form.close for form in self._forms))
        if not closed and any(event["field"] in _REASONING_FIELDS for event in last_events):
            return Turn(text, reasoning)
        answer = message.get("content") or ""
        for form in self._forms:
            if not form.framing and form.close in answer:
                more, _, answer = answer.rpartition(form.close)
                reasoning = f"{reasoning}\n{more}".strip()
        answer = self._framing.sub("", answer).strip()
        if not tools:
            return Turn(text, reasoning, answer)
        found = _json_calls(answer) if self.reads_any_json else _listed(message.get("tool_calls", []))
        return Turn(text, reasoning, answer, [_cast(_checked(call), tools) for call in found[:MAX_CALLS]])


def _listed(calls: Any) -> list[Any]:
    if isinstance(calls, list):
        return [call for each in calls for call in _listed(each)]
    return [calls["function"]]


def _checked(call: Any) -> dict[str, Any]:
    if not isinstance(call, dict) or not isinstance(call["name"], str):
        raise ValueError("a call has no name")
    arguments = call.get("arguments", call.get("parameters", {}))
    checked = {
        "name": call["name"],
        "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments,
    }
    if not isinstance(checked["arguments"], dict):
        raise ValueError("a call's arguments have no names")
    json.dumps(checked, ensure_ascii=False, allow_nan=False).encode()
    return checked


def _json_calls(text: str) -> list[dict[str, Any]]:
    decoder, end = json.JSONDecoder(), 0
    calls: list[dict[str, Any]] = []
    while len(calls) < MAX_CALLS and (start := text.find("{", end)) >= 0:
        try:
            found, end = decoder.raw_decode(text, start)
        except (RecursionError, ValueError):
            end = start + 1
            continue
        with contextlib.suppress(*_MALFORMED):
            if isinstance(found.get("arguments", found.get("parameters")), dict):
                calls.append(_checked(found))
    return calls


def _cast(call: dict[str, Any], tools: Tools) -> dict[str, Any]:
    """Casts a call's arguments to the types in the tool's schema.

    transformers casts strings. This adds numbers that should be strings, and lists or dicts in Python's syntax.
    """
    from transformers.utils.chat_parsing import parse_response

    call = parse_response(json.dumps({"function": call}), _CASTS, prefix="", tools=tools)["tool_calls"][
        "function"
    ]
    schema: dict[str, Any] = next(
        (each["function"] for each in tools if each["function"]["name"] == call["name"]), {}
    )
    properties = (schema.get("parameters") or {}).get("properties") or {}
    for name, value in call["arguments"].items():
        kind = properties[name].get("type") if isinstance(properties.get(name), dict) else None
        if kind == "string" and isinstance(value, int | float):
            call["arguments"][name] = json.dumps(value)
        elif kind in ("array", "object") and isinstance(value, str):
            with contextlib.suppress(MemoryError, SyntaxError, *_MALFORMED):
                call["arguments"][name] = json.loads(json.dumps(ast.literal_eval(value), allow_nan=False))
    return call
