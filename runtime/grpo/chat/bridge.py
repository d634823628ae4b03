"""What a chat template writes between one turn of the model and the next. Failures raise `ValueError`."""

import contextlib
import re
from typing import NamedTuple

from grpo.chat.parser import Parser, Tools
from grpo.chat.template import Messages, Template, call_id, tool_call_message

MARK = "GRPOTURNMARK"

TAG = re.compile(r"<[^<>\n]{1,64}>|\[/?[A-Z_]{2,32}\]")
_OPENS_A_REPLY = re.compile("user|observation|tool_response")
"""GLM and Gemma 4 have no token that ends a turn: the model stops by writing the first tag of the reply."""
_CALL_PUNCTUATION = "\"'`)]}; \n"


class Bridge(NamedTuple):
    closing: str
    """The text with which the template ends the model's turn. It is not needed if the model wrote an end token."""
    rest: str
    """The replies, and the start of the model's next turn."""


def bridge(
    template: Template, parser: Parser, start: Messages, replies: Messages, tools: Tools | None
) -> Bridge:
    """Returns the text between the model's turn and its next one, with `replies` in it.

    A placeholder stands for the turn, since a template may rewrite a real one, for example to drop its reasoning.
    """
    spoken = {"role": "assistant", "content": MARK}
    if replies[0]["role"] == "tool":
        replies = [
            each | ({"tool_call_id": call_id(index)} if each["role"] == "tool" else {})
            for index, each in enumerate(replies)
        ]
        if found := _after_calls(template, parser, start, replies, tools):
            return found
    last = template.render([*start, spoken], tools, generation_prompt=False).partition(MARK)[2]
    return _split(template.render([*start, spoken, *replies], tools).partition(MARK)[2], last)


def _after_calls(
    template: Template, parser: Parser, start: Messages, replies: Messages, tools: Tools | None
) -> Bridge | None:
    """Returns the bridge after tool calls, or None if the template renders none or treats them like a text turn."""
    calls = [
        {"name": reply["name"], "arguments": {"text": "?"}} for reply in replies if reply["role"] == "tool"
    ]
    calls[-1]["arguments"] = {"text": MARK}
    # Some templates accept only one call in a turn.
    for turn in (tool_call_message(calls), tool_call_message(calls[-1:])):
        with contextlib.suppress(ValueError):
            if after := template.render([*start, turn, *replies], tools).partition(MARK)[2]:
                break
    else:
        return None
    with contextlib.suppress(ValueError):
        usual = template.render([*start, {"role": "assistant", "content": MARK}, *replies], tools).partition(
            MARK
        )[2]
        if after.endswith(usual) and all(reply["content"].strip() in usual for reply in replies):
            return None
    last = template.render([*start, turn], tools, generation_prompt=False).partition(MARK)[2]
    return _split(_past_the_call(after, parser), _past_the_call(last, parser))


def _past_the_call(text: str, parser: Parser) -> str:
    while True:
        rest = text.lstrip(_CALL_PUNCTUATION)
        if not (tag := TAG.match(rest)) or not parser.owns(tag[0]):
            return text[len(text[: len(text) - len(rest)].rstrip()) :]
        text = rest[tag.end() :]


def _split(between: str, last: str) -> Bridge:
    """Splits the text `between` two turns into the closing tags of the first turn and the rest.

    `last` is what follows a conversation's final turn. It shows whether the template ends turns with a tag.
    """
    end = len(between) - len(between.lstrip())
    tag = TAG.match(between, end)
    if not tag or not TAG.match(last.lstrip()) or _OPENS_A_REPLY.search(tag[0]):
        return Bridge("", between)
    while (
        (following := TAG.match(between, tag.end()))
        and following[0] in last
        and "end" in following[0].lower()
    ):
        tag = following
    return Bridge(between[: tag.end()], between[tag.end() :])
