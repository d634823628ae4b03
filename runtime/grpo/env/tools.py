"""Plain functions that the model calls, by writing JSON with a `name` and `arguments`."""

import json
import re
from typing import Any

from grpo.env.code import Code, Signature, find_code, signature_of
from grpo.env.files import Files
from grpo.env.sandbox import Fault, Sandbox
from grpo.env.scores import Messages
from grpo.spec import SpecError

MAX_CALLS = 16
"""In one turn."""
MAX_REPLY_CHARACTERS = 2**20


class Tools:
    def __init__(
        self, references: list[str], field: str, files: Files, sandbox: Sandbox, seconds: float
    ) -> None:
        self._sandbox, self._seconds = sandbox, seconds
        self._tools: dict[str, tuple[Code, Signature]] = {}
        self.schemas = []
        for index, reference in enumerate(references):
            code = find_code(reference, f"{field}[{index}]", files)
            schema, signature = code.examine(sandbox, _describe)
            if (name := schema["function"]["name"]) in self._tools:
                raise SpecError(f"{code.field}: another tool is named {name}")
            self._tools[name] = (code, signature)
            self.schemas.append(schema)

    def answer(self, calls: list[dict[str, Any]]) -> Messages:
        """The model chose the arguments, so a failure is told to the model, and is no fault of the run's."""
        return [{"role": "tool", "name": call["name"], "content": self._reply(**call)} for call in calls]

    def _reply(self, name: str, arguments: dict[str, Any]) -> str:
        if name not in self._tools:
            return f"error: there is no tool {name}"
        code, signature = self._tools[name]
        try:
            return str(code.run(self._sandbox, signature.is_async, self._seconds, _use, arguments))
        except Fault as fault:
            return f"error: {name} {re.sub(r' [(](spec[.].*|.* line [0-9]+)[)]$', '', str(fault))}"


def calls_in(text: str) -> list[dict[str, Any]]:
    """Whatever tags surround them. Those in the model's thinking are not made."""
    text, decoder, end = text.rpartition("</think>")[2], json.JSONDecoder(), 0
    calls: list[dict[str, Any]] = []
    while len(calls) < MAX_CALLS and (start := text.find("{", end)) >= 0:
        try:
            found, end = decoder.raw_decode(text, start)
            json.dumps(found, ensure_ascii=False, allow_nan=False).encode()
        except (RecursionError, ValueError):
            end = start + 1
            continue
        arguments = found.get("arguments", found.get("parameters"))
        if isinstance(found.get("name"), str) and isinstance(arguments, dict):
            calls.append({"name": found["name"], "arguments": arguments})
    return calls


def _describe(function: Any) -> tuple[dict[str, Any], Signature]:
    from transformers.utils import get_json_schema

    return get_json_schema(function), signature_of(function)


def _use(code: Code, arguments: dict[str, Any]) -> Any:
    def as_text(result: Any) -> str:
        text = result if isinstance(result, str) else json.dumps(result, default=str, ensure_ascii=False)
        return text[:MAX_REPLY_CHARACTERS].encode(errors="replace").decode()

    return code.call(lambda: code.load()(**arguments), as_text)
