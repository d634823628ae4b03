"""Plain functions that the model calls."""

import json
import re
from typing import Any

from grpo.data.conversations import Messages
from grpo.data.files import Files
from grpo.env.user_code.code import Code, Signature, signature_of
from grpo.env.user_code.lookup import examine, find_code
from grpo.env.user_code.sandbox import Fault, Sandbox
from grpo.spec import SpecError

MAX_REPLY_CHARACTERS = 2**20


class Tools:
    def __init__(
        self, references: list[str], field: str, files: Files, sandbox: Sandbox, seconds: float
    ) -> None:
        self._sandbox, self._seconds = sandbox, seconds
        self._tools: dict[str, tuple[Code, Signature]] = {}
        self.schemas = []
        for index, reference in enumerate(references):
            code = find_code(reference, f"{field}[{index}]", files, sandbox)
            schema, signature = examine(code, sandbox, _describe)
            if (name := schema["function"]["name"]) in self._tools:
                raise SpecError(f"{code.field}: another tool is named {name}")
            self._tools[name] = (code, signature)
            self.schemas.append(schema)

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    def answer(self, calls: list[dict[str, Any]]) -> Messages:
        """Runs the calls and returns a tool message for each.

        The model chose the arguments, so a failure is reported to the model and does not count against the run.
        """
        return [{"role": "tool", "name": call["name"], "content": self._reply(**call)} for call in calls]

    def _reply(self, name: str, arguments: dict[str, Any]) -> str:
        if name not in self._tools:
            return f"error: there is no tool {name}"
        code, signature = self._tools[name]
        try:
            return str(code.run(self._sandbox, signature.is_async, self._seconds, _use, arguments))
        except Fault as fault:
            return f"error: {name} {re.sub(r' [(](spec[.].*|.* line [0-9]+)[)]$', '', str(fault))}"


def _describe(function: Any) -> tuple[dict[str, Any], Signature]:
    from transformers.utils import get_json_schema

    return get_json_schema(function), signature_of(function)


def _use(code: Code, arguments: dict[str, Any]) -> Any:
    def as_text(result: Any) -> str:
        text = result if isinstance(result, str) else json.dumps(result, default=str, ensure_ascii=False)
        return text[:MAX_REPLY_CHARACTERS].encode(errors="replace").decode()

    return code.call(lambda: code.load()(**arguments), as_text)
