"""Normalises the ways in which datasets write messages and tools. What cannot be read raises `ValueError`."""

import ast
import json
import re
from typing import Any

from grpo.agent import Prompt
from grpo.images import marks

Messages = list[dict[str, Any]]

_SHAREGPT_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "function_response": "tool",
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
}
_STARTS_AS_LIST = re.compile(r"""\s*\[\s*\{\s*["']""")
_NAMES_A_SPEAKER = re.compile(
    r"""["'](role|from)["']\s*:\s*["'](system|user|human|assistant|gpt)["']""", re.I
)


def as_prompt(value: Any, padded: bool = False) -> Prompt:
    """Returns a dataset's value as text or as a list of messages.

    `padded` marks Arrow data, in which each mapping has every key that any other has, with None for missing values.
    """
    if isinstance(value, str) and _STARTS_AS_LIST.match(value) and _NAMES_A_SPEAKER.search(value):
        value, padded = _saved_as_text(value), False
    if isinstance(value, str) and value.strip():
        return value
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        return [_message(each, padded) for each in value]
    raise ValueError(
        f"a prompt must be text, or a list of messages with a role and content (got {value!r:.80})"
    )


def roles_and_texts(prompt: Prompt) -> Prompt:
    """Returns the prompt as the outputs show it, with only the role and content of each message."""
    if isinstance(prompt, str):
        return prompt
    return [{key: each.get(key) for key in ("role", "content")} for each in prompt]


def is_sharegpt(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], dict) and bool(value[0].get("from"))


def as_tools(value: Any) -> list[dict[str, Any]] | None:
    """Returns tool schemas in the form that chat templates take, or None for anything else, such as a list of names."""
    if isinstance(value, list) and not any(isinstance(each, str) for each in value):
        value = _without_gaps(value)
    try:
        value = json.loads(value) if isinstance(value, str) else value
        listed = [json.loads(each) if isinstance(each, str) else each for each in value]
    except (TypeError, ValueError):
        return None
    functions = [each.get("function", each) if isinstance(each, dict) else None for each in listed]
    if not isinstance(value, list) or not all(map(_is_function, functions, listed)):
        return None
    return [{"type": "function", "function": _function(each)} for each in functions]


def _is_function(function: Any, tool: Any) -> bool:
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return False
    return function is not tool or "parameters" in function or "input_schema" in function


def _function(function: Any) -> dict[str, Any]:
    own = {
        "parameters" if key == "input_schema" else key: each
        for key, each in function.items()
        if key != "type"
    }
    return own | (
        {"parameters": json.loads(own["parameters"])} if isinstance(own.get("parameters"), str) else {}
    )


def _saved_as_text(text: str) -> Any:
    """Parses messages that were saved as JSON or as a Python literal.

    If more text follows the JSON, the messages are part of a question, and the text is returned unchanged.
    """
    try:
        value, end = json.JSONDecoder().raw_decode(text.strip())
        return value if end == len(text.strip()) else text
    except (RecursionError, ValueError):
        pass
    try:
        return ast.literal_eval(text.strip())
    except (MemoryError, RecursionError, SyntaxError, ValueError):
        raise ValueError(f"it holds chat messages as text that is not whole JSON: {text!r:.80}") from None


def _message(given: dict[str, Any], padded: bool) -> dict[str, Any]:
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        speaker, text = str(message.pop("from")).strip().lower(), message.pop("value", None)
        if speaker not in _SHAREGPT_ROLES:
            raise ValueError(
                f"a message is from {speaker!r}, and not from one of {', '.join(_SHAREGPT_ROLES)}"
            )
        message |= {
            "role": _SHAREGPT_ROLES[speaker],
            "tool_calls" if speaker == "function_call" else "content": text,
        }
    if not isinstance(role := message.get("role"), str):
        raise ValueError(
            f"a prompt must be text, or a list of messages with a role and content (got {given!r:.80})"
        )
    message["role"] = _SHAREGPT_ROLES.get(role.strip().lower(), role)
    if calls := message.pop("tool_calls", None) or message.pop("function_call", None):
        padded = padded and not isinstance(calls, str)
        calls = _json(calls, "tool calls") if isinstance(calls, str) else calls
        message["tool_calls"] = [
            _call(each, padded) for each in (calls if isinstance(calls, list) else [calls])
        ]
    return message | {"content": as_text(message.get("content", "" if calls else None))}


def as_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if marks.is_pillows(content):
        return marks.of_part(content)
    if not isinstance(content, list):
        raise ValueError(f"a message's content must be text or a list of parts (got {content!r:.80})")
    texts = []
    for part in content:
        kind = _kind_of(part) if isinstance(part, dict) else "text"
        if kind in marks.PART_TYPES or marks.is_pillows(part):
            texts.append(marks.of_part(part))
            continue
        if kind not in ("text", "input_text", "output_text"):
            raise ValueError(
                f"a message has a part of the type {kind!r}, and only text and images can be trained on"
            )
        if not isinstance(text := part.get("text") if isinstance(part, dict) else part, str):
            raise ValueError(f"a part of a message has no text: {part!r:.80}")
        texts.append(text)
    return "".join(texts)


def _kind_of(part: dict[str, Any]) -> str:
    """Qwen's examples leave out the type of a part."""
    return str(part.get("type") or ("image" if part.get("image") else "text"))


def _call(call: Any, padded: bool) -> dict[str, Any]:
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError(f"a tool call has no name: {call!r:.80}")
    arguments = function.get("arguments") or function.get("parameters") or {}
    if isinstance(arguments, str):
        arguments = _json(arguments, "a tool call's arguments")
    elif padded:
        arguments = _without_gaps(arguments)
    if not isinstance(arguments, dict):
        raise ValueError(f"a tool call's arguments must be a JSON object (got {arguments!r:.80})")
    known_as = {"id": call["id"]} if call.get("id") else {}
    return {**known_as, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        raise ValueError(f"{what} must be JSON (got {text!r:.80})") from None


def _without_gaps(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_gaps(each) for key, each in value.items() if each is not None}
    return list(map(_without_gaps, value)) if isinstance(value, list) else value
