"""Renders messages with a chat template, in the form in which that template wants them."""

import json
from dataclasses import dataclass
from typing import Any

import jinja2

from grpo.chat.parser import Tools
from grpo.chat.tokenizer import Tokenizer
from grpo.images import marks

Messages = list[dict[str, Any]]

OWN_VARIABLES = {"chat_template", "tools", "tokenize", "add_generation_prompt", "conversation", "messages"}


@dataclass(frozen=True)
class Template:
    tokenizer: Tokenizer
    source: str | None
    """The template's Jinja source, or None for the model's own template."""
    variables: dict[str, Any]
    wants_parts: bool = False
    """Whether content must be a list of parts. Such a template silently leaves out a plain string."""
    wants_json_arguments: bool = False
    """Whether a call's arguments must be JSON already. Other templates would encode that a second time."""
    wants_no_content: bool = False
    """Whether a message that only calls tools must have no content, not even an empty one."""

    @property
    def text(self) -> str:
        return str(self.source or self.tokenizer.inner.chat_template)

    def render(self, messages: Messages, tools: Tools | None = None, generation_prompt: bool = True) -> str:
        """Renders the messages, and raises `ValueError` if the template refuses them."""
        options = {"chat_template": self.source, "tools": tools, "add_generation_prompt": generation_prompt}
        try:
            return str(
                self.tokenizer.inner.apply_chat_template(
                    list(map(self._adapted, messages)), tokenize=False, **options, **self.variables
                )
            )
        except (jinja2.TemplateError, LookupError, TypeError) as error:
            raise ValueError(f"the chat template refuses it: {error}") from None

    def _adapted(self, message: dict[str, Any]) -> dict[str, Any]:
        if calls := message.get("tool_calls"):
            if self.wants_json_arguments:
                message = message | {"tool_calls": list(map(_with_json_arguments, calls))}
            if self.wants_no_content and not message.get("content"):
                return message | {"content": None}
        if isinstance(message.get("content"), str) and marks.NAMED.search(message["content"]):
            return message | {"content": marks.as_parts(message["content"])}
        if self.wants_parts and isinstance(message.get("content"), str):
            return message | {"content": [{"type": "text", "text": message["content"]}]}
        return message


def tool_call_message(calls: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns an assistant message with these calls. Mistral's templates require ids of nine letters or digits."""
    listed = [
        {"id": call_id(index), "type": "function", "function": call} for index, call in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": listed}


def call_id(index: int) -> str:
    return f"call{index:05}"


def _with_json_arguments(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["function"]["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
    return call | {"function": call["function"] | {"arguments": text}}
