"""One environment's use of the model's chat format: it renders prompts, reads turns and bridges them."""

import contextlib
import copy
import functools
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from grpo.agent import Prompt
from grpo.chat.bridge import MARK, TAG, bridge
from grpo.chat.formats import ANY_JSON, THINK
from grpo.chat.parser import Parser, Tools, Turn
from grpo.chat.proof import ASKED, QUESTION, TOOLS, header_and_turn, prove
from grpo.chat.template import OWN_VARIABLES, Messages, Template, call_id, tool_call_message
from grpo.chat.tokenizer import Tokenizer
from grpo.clients.messages import Placed
from grpo.images import marks
from grpo.images.album import Album
from grpo.spec import SpecError
from grpo.spec.environment import Environment

_ASSISTANT_HEADER = re.compile(
    r"<\|im_start\|>assistant|assistant<\|end_header_id\|>|<start_of_turn>model|<\|turn>model|<\|start\|>assistant"
    r"|<[|\uff5c][Aa]ssistant[|\uff5c]>|\[/INST\]"
)
"""The start of the model's turn in well-known templates, by which text from one of them is recognized."""
_ONLY_THINK_TAGS = re.compile(r"\s*(</?think>\s*)*")


class Rendered(NamedTuple):
    text: str
    needs_bos: bool
    """Whether the tokenizer must add its special tokens. Text from a template, or starting with BOS, has them."""
    prefill: str = ""


class Chat:
    """Renders prompts and parses turns for one environment. A prompt that cannot be used raises `ValueError`."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        spec: Environment,
        field: str,
        source: str | None = None,
        response_template: dict[str, Any] | None = None,
    ) -> None:
        self._tokenizer, self._spec, self._field = tokenizer, spec, field
        self._files = (source, response_template)
        self.album = Album("the run has no images", tokenizer, has_tower=False)
        self.warnings: dict[str, None] = {}
        """The warnings that rendering has produced so far, as an ordered set."""
        if taken := set(spec.chat_template_args or ()) & OWN_VARIABLES:
            raise SpecError(f"{field}.chatTemplateArgs: {min(taken)} is set by the run")
        if spec.chat_template and not (source or tokenizer.inner.chat_template):
            raise SpecError(
                f"{field}.chatTemplate: the model has none; set this to false, or give a chatTemplateFile"
            )
        try:
            self.parser = Parser(THINK, ANY_JSON, response_template)
        except (TypeError, ValueError) as error:
            raise SpecError(f"{field}.responseTemplateFile: {error}") from None
        self._template = Template(tokenizer, source, spec.chat_template_args or {})
        self._unread_reasoning = self._unread_calls = None
        if spec.chat_template:
            try:
                proof = prove(self._template, response_template)
            except ValueError as error:
                raise SpecError(f"{field}.chatTemplateFile: {error}") from None
            self._template, self.parser = proof.template, proof.parser
            self._unread_reasoning, self._unread_calls = proof.unread_reasoning, proof.unread_calls
        ends = tokenizer.end_ids & set(tokenizer.added.values())
        self._hidden = ends | {
            number for text, number in tokenizer.special.items() if not self.parser.owns(text)
        }
        self._check_shape = functools.lru_cache(1024)(self._check_shape_once)
        self._variant = functools.lru_cache(16)(self._new_variant)

    @property
    def source(self) -> str | None:
        """The chat template, if it is not the model's own."""
        return self._template.source

    @property
    def digest(self) -> str:
        """A string that changes with anything that could change a prompt's tokens."""
        settings = self._spec.model_dump(include={"chat_template", "chat_template_args", "system_prompt"})
        return f"{self._tokenizer.digest} {self._template.text} {settings}"

    @property
    def reads_reasoning(self) -> bool:
        return self._unread_reasoning is None

    def with_variables(self, variables: dict[str, Any]) -> "Chat":
        """Returns the chat with more variables for its template. One that would have no effect raises."""
        return self._variant(json.dumps(variables, sort_keys=True)).seeing(self.album) if variables else self

    def seeing(self, album: Album) -> "Chat":
        """Returns the chat for prompts whose images are in this album."""
        (own := copy.copy(self)).album = album
        return own

    def _new_variant(self, as_json: str) -> "Chat":
        variables, text = json.loads(as_json), self._template.text
        for name, value in variables.items():
            never_thinks = (name, value) == ("enable_thinking", False) and not re.search(
                "think|reason", text, re.I
            )
            if not (never_thinks or re.search(rf"\b{re.escape(name)}\b", text)):
                raise ValueError(
                    f"the model's chat template has no {name:.80}, so that setting would have no effect"
                )
        changes = {"chat_template_args": (self._spec.chat_template_args or {}) | variables}
        return Chat(self._tokenizer, self._spec.model_copy(update=changes), self._field, *self._files)

    def require_reasoning(self, user: str) -> None:
        self._require_read("reasoning", self._unread_reasoning, user)

    def require_calls(self, user: str) -> None:
        self.require_reasoning(user)
        self._require_read("tool calls", self._unread_calls, user)

    def require_turns(self, tools: Tools | None) -> None:
        """Raises `SpecError` unless the template can render tool results or, without `tools`, an agent's replies."""
        reply = {"role": "tool", "name": tools[0]["function"]["name"]} if tools else {"role": "user"}
        start, at = self._start_of("?"), f"{self._field}.chatTemplateFile"
        try:
            between = bridge(self._template, self.parser, start, [reply | {"content": "the reply"}], tools)
        except ValueError as error:
            raise SpecError(f"{at}: is needed for several turns: {error}") from None
        if "the reply" not in between.rest:
            raise SpecError(f"{at}: the chat template leaves out tools or replies; give one that has them")
        if tools:
            self.require_calls(f"{self._field}.tools")
        first = TAG.search(between.closing) or TAG.match(between.rest)
        number = self._tokenizer.added.get(first[0]) if first and not self.parser.owns(first[0]) else None
        if (
            first
            and number
            and number not in self._tokenizer.end_ids
            and first[0] not in (self._spec.stop or ())
        ):
            self.warnings[
                f"{self._field}.stop: the chat template ends a turn with {first[0]}, at which this model does "
                "not stop; add it here, unless the model ends its turns in another way"
            ] = None

    def render(self, prompt: Prompt, tools: Tools | None = None, prefill: bool = False) -> Rendered:
        """Renders a prompt. With `prefill`, a final assistant message is left open for the model to continue."""
        if not self._spec.chat_template:
            return self._as_it_is(prompt, tools)
        if isinstance(prompt, str) and self._is_templated(prompt, prefill):
            return self._as_it_is(prompt, tools)._replace(prefill=prompt.rpartition(self._outline[1])[2])
        messages = self._with_system(prompt)
        shape = tuple((each["role"], len(each.get("tool_calls") or ())) for each in messages)
        if prefill and messages[-1]["role"] == "assistant":
            *before, last = messages
            stand_in = [*before, last | {"content": MARK}]
            head = self._template.render(stand_in, tools, generation_prompt=False).rpartition(MARK)[0]
            text = self.parser.before_prefill(head, last["content"]) + last["content"]
            rendered = Rendered(text, False, last["content"])
        else:
            rendered = Rendered(self._template.render(messages, tools), False)
        self._check_shape(shape, bool(tools))
        if tools:
            self._check_tools_shown(messages, tools)
        return rendered._replace(text=self.album.expanded(rendered.text, marks.names_in(messages)))

    def encode(self, prompts: Sequence[Rendered]) -> list[list[int]]:
        by_kind = {
            kind: iter(
                self._tokenizer.encode([each.text for each in prompts if each.needs_bos == kind], kind)
            )
            for kind in (False, True)
        }
        return [next(by_kind[each.needs_bos]) for each in prompts]

    def tokens_of(
        self, messages: Messages, tools: Tools | None, prefill: bool, room: int
    ) -> tuple[list[int], str] | None:
        """Returns the tokens and the `opening` of messages that a program sent, or None if they fill all `room`."""
        safe = [self._escaped(each) for each in messages]
        if (
            self.parser.reads_any_json
        ):  # The template has no place for calls, and the text holds them already.
            safe = [
                {key: each[key] for key in each if key != "tool_calls" or not each["content"]}
                for each in safe
            ]
        if self._tokenizer.is_far_longer((rendered := self.render(safe, tools, prefill)).text, room):
            return None
        [token_ids] = self.encode([rendered])
        return (token_ids, self.opening(rendered)) if len(token_ids) < room else None

    def opening(self, prompt: Rendered) -> str:
        """Returns the tag with which the prompt opens the model's reasoning, or an empty string."""
        return self.parser.opening(prompt.text, prompt.prefill)

    def decode(self, token_ids: Sequence[int]) -> str:
        """Decodes the tokens, dropping special tokens except those that mark reasoning, an answer or a call."""
        return self._tokenizer.decode(token_ids, self._hidden)

    def read(self, opening: str, token_ids: Sequence[int], tools: Tools | None) -> Turn:
        return self.parser.parse(opening + self.decode(token_ids), tools)

    def turn_with_answer(self, answer: str) -> str:
        """Returns a turn with this answer and no real reasoning, as the chat template would write it."""
        if not self._spec.chat_template:
            return answer
        with contextlib.suppress(ValueError):
            whole = self._template.render([*ASKED, {"role": "assistant", "content": MARK}], None, False)
            _, turn = header_and_turn(self._template.render(ASKED), whole)
            return turn.partition(MARK)[0] + answer
        return answer

    def bridge(
        self, prompt: Prompt, turn_ids: Sequence[int], replies: Messages, tools: Tools | None, room: int
    ) -> tuple[list[int], str] | None:
        """Returns the tokens between a turn and the next, and the tag that opens the next turn's reasoning, if any.

        It returns None if they would leave nothing of `room` tokens. Earlier tokens are never encoded again.
        """
        tokenizer = self._tokenizer
        safe = list(map(self._escaped, replies))
        closing, rest = bridge(self._template, self.parser, self._start_of(prompt), safe, tools)
        rest = self.album.expanded(rest, marks.names_in(replies))
        tail, first = tokenizer.decode(turn_ids[-32:], hidden=()), TAG.match(rest)
        if turn_ids[-1] in tokenizer.end_ids or (closing and tail.endswith(TAG.findall(closing)[-1])):
            closing = ""
        if first and tail.endswith(first[0]):
            rest = rest[first.end() :]
        if tokenizer.is_far_longer(rest, room):
            return None
        [token_ids] = tokenizer.encode([closing + rest], add_special_tokens=False)
        # An end token need not look like a tag, and then only its id shows it.
        if not first and turn_ids[-1] in tokenizer.end_ids and token_ids[0] in tokenizer.end_ids:
            del token_ids[0]
        return (token_ids, self.parser.opening(rest)) if len(token_ids) < room else None

    def images_in(
        self, prompt: Prompt, token_ids: list[int], before: Sequence[int] = (), earlier: Sequence[Placed] = ()
    ) -> list[Placed] | None:
        """Adds the images of a prompt or of replies to the `earlier` ones, or returns None if they cannot follow."""
        if (names := marks.names_in(prompt)) and self.album.has_stray_placeholder(before, earlier):
            return None
        return self.album.place(names, token_ids, before, earlier)

    def _escaped(self, message: dict[str, Any]) -> dict[str, Any]:
        escape = self._tokenizer.escape_special_tokens
        return {key: escape(value) if isinstance(value, str) else value for key, value in message.items()}

    def _require_read(self, what: str, unread: str | None, user: str) -> None:
        if unread is not None:
            advice = (
                "correct that file" if self._spec.response_template_file else "describe the form in that file"
            )
            raise SpecError(
                f"{self._field}.responseTemplateFile: {user} needs the model's {what}, but what the chat template "
                f"writes does not parse back: {unread!r:.300}; {advice}, or give another chatTemplateFile"
            )

    def _with_system(self, prompt: Prompt) -> Messages:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if self._spec.system_prompt is not None and messages[0]["role"] != "system":
            return [{"role": "system", "content": self._spec.system_prompt}, *messages]
        return messages

    def _start_of(self, prompt: Prompt) -> Messages:
        """Returns a short conversation that keeps the prompt's system message, since that can switch thinking off."""
        first = self._with_system(prompt)[0]
        return [*([first] if first["role"] == "system" else []), {"role": "user", "content": "?"}]

    def _as_it_is(self, prompt: Prompt, tools: Tools | None) -> Rendered:
        if not isinstance(prompt, str):
            raise ValueError("it holds chat messages, but chatTemplate is false")
        if marks.names_in(prompt):
            raise ValueError("it has an image, and only a chat template can say how the model takes that")
        if self._spec.chat_template and self._spec.system_prompt is not None:
            raise ValueError("it has been through a chat template already, so systemPrompt cannot be added")
        if any(tool["function"]["name"] not in prompt for tool in tools or ()):
            raise ValueError(
                'it goes through no chat template, and so its tools are not shown; set toolsField to ""'
            )
        return Rendered(prompt, not (self._tokenizer.bos and prompt.startswith(self._tokenizer.bos)))

    def _is_templated(self, text: str, prefill: bool) -> bool:
        """Says whether this chat template has rendered the text already. Text from another one raises."""
        start, junction = self._outline
        if junction and junction in text and text.lstrip().startswith(start):
            if not prefill and not _ONLY_THINK_TAGS.fullmatch(text.rpartition(junction)[2]):
                raise ValueError(
                    "it has been through the chat template, and goes on into the assistant's turn; cut that off, "
                    "or set lastAssistant to prefill if the model is to continue it"
                )
            return True
        bos, (*before, after) = self._tokenizer.bos, _ASSISTANT_HEADER.split(text)
        is_foreign = before and (TAG.match(text.lstrip()) or _ONLY_THINK_TAGS.fullmatch(after))
        if is_foreign or (bos and bos in start and text.startswith(bos)):
            raise ValueError(
                "it has a chat template's marks, but is no prompt of this model's template; give it as messages, "
                "or set chatTemplate to false to use it as it is"
            )
        return False

    @functools.cached_property
    def _outline(self) -> tuple[tuple[str, ...], str]:
        """What a templated prompt may start with, and the text between a question and its answer."""
        system = ""
        with contextlib.suppress(ValueError):  # Some templates refuse a system message.
            system = self._template.render([{"role": "system", "content": "?"}, *ASKED])
        with contextlib.suppress(ValueError):
            before, _, after = self._template.render(ASKED).partition(QUESTION)
            junction = after.removesuffix(self.parser.opening(after)).partition(THINK.open)[0].rstrip()
            if TAG.search(junction):
                starts = (before.lstrip()[:8], *TAG.findall(before), *TAG.findall(system)[:2])
                return tuple(filter(None, starts)), junction
        return (), ""

    def _check_tools_shown(self, messages: Messages, tools: Tools) -> None:
        shown = self._template.render(self._start_of(messages), tools)
        if missing := [each["function"]["name"] for each in tools if each["function"]["name"] not in shown]:
            raise ValueError(
                f"chatTemplateFile: the chat template leaves out tools, such as {missing[0]}; give one that has "
                "them, or describe them in the system message"
            )

    def _check_shape_once(self, shape: tuple[tuple[str, int], ...], with_tools: bool) -> None:
        """Checks that the template renders every message and call of a conversation with these roles.

        A template silently skips any that it has no place for.
        """
        marks = [
            [f"{MARK}{index}x{number}x" for number in range(calls or 1)]
            for index, (_, calls) in enumerate(shape)
        ]
        messages = [
            tool_call_message([{"name": "f", "arguments": {"text": mark}} for mark in own])
            if calls
            else {"role": role, "content": own[0], **({"tool_call_id": call_id(0)} if role == "tool" else {})}
            for (role, calls), own in zip(shape, marks, strict=True)
        ]
        try:
            text = self._template.render(messages, TOOLS if with_tools else None)
        except ValueError:
            # The real messages rendered without an error, so the template refuses only the placeholders.
            return
        for index, ((role, calls), own) in enumerate(zip(shape, marks, strict=True)):
            if all(mark in text for mark in own):
                continue
            lost = (
                f"the chat template leaves out {'a tool call' if calls else f'a message of the role {role}'}"
            )
            if calls or role == "tool" or index == len(shape) - 1:
                raise ValueError(f"{lost}; give a chatTemplateFile that has it")
            self.warnings[f"{self._field}: {lost}"] = None
