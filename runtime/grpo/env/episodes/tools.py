"""Plain functions that the model calls."""

from typing import Any

from grpo.data.files import Files
from grpo.env.user_code.code import Code, Signature, describe_tool, error_reply, use_tool
from grpo.env.user_code.lookup import examine, find_code
from grpo.env.user_code.pool import Fault, ProcessPool
from grpo.spec import SpecError


class Tools:
    def __init__(
        self, references: list[str], field: str, files: Files, pool: ProcessPool, seconds: float
    ) -> None:
        self._pool, self._seconds = pool, seconds
        self._tools: dict[str, tuple[Code, Signature]] = {}
        self.schemas = []
        for index, reference in enumerate(references):
            code = find_code(reference, f"{field}[{index}]", files, pool)
            schema, signature = examine(code, pool, describe_tool)
            if (name := schema["function"]["name"]) in self._tools:
                raise SpecError(f"{code.field}: another tool is named {name}")
            self._tools[name] = (code, signature)
            self.schemas.append(schema)

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    def use(self, name: str, arguments: dict[str, Any]) -> str:
        if name not in self._tools:
            return f"error: there is no tool {name}"
        code, signature = self._tools[name]
        try:
            return str(code.run(self._pool, signature.is_async, self._seconds, use_tool, arguments))
        except Fault as fault:
            return error_reply(name, fault)
