"""Turns rows and replies into the token ids that the model sees."""

import re
import threading
from collections.abc import Sequence
from typing import Any

import jinja2

from grpo.agent import Prompt
from grpo.env.scores import Messages
from grpo.pretrained import POLICY, Pretrained, cannot_load, quantization, read_config
from grpo.spec import SpecError
from grpo.spec.environment import Environment

_TURN = "GRPOTURNMARK"


class Tokenizer:
    def __init__(self, model: Pretrained) -> None:
        """Reads the model's config and tokenizer, but not its weights."""
        self.config = read_config(model, POLICY)
        if (method := quantization(self.config)) not in (None, "fp8"):
            raise SpecError(
                f"{POLICY}: {model.name} is quantized with {method}, and cannot be trained; name its original"
            )
        self.revision: str | None = getattr(self.config, "_commit_hash", None)
        from transformers import AutoTokenizer

        try:
            self.inner: Any = AutoTokenizer.from_pretrained(
                model.name, revision=self.revision, trust_remote_code=False
            )
        except Exception as error:
            raise cannot_load(model, POLICY, error) from None
        self.context_length: int | None = getattr(
            self.config.get_text_config(), "max_position_embeddings", None
        )
        self._lock = threading.Lock()
        special = [
            re.escape(each.content) for each in self.inner.added_tokens_decoder.values() if each.special
        ]
        self._special = re.compile("|".join(special) or "(?!)")

    def encode(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        with self._lock:  # a call changes the tokenizer's settings
            return list(
                self.inner(list(texts), add_special_tokens=add_special_tokens, verbose=False)["input_ids"]
            )

    def decode(self, token_ids: Sequence[int]) -> str:
        return str(self.inner.decode(token_ids, skip_special_tokens=True))

    def defused(self, text: str) -> str:
        """So that a tool's reply cannot end its own turn: `<|im_end|>` becomes `< |im_end|>`."""
        return self._special.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)


class Prompter:
    """One environment's use of the chat template. A prompt that it refuses raises `ValueError`."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        spec: Environment,
        field: str,
        template: str | None,
        tools: list[Any] | None,
    ) -> None:
        self._tokenizer, self._spec = tokenizer, spec
        self._options = {
            "chat_template": template,
            "tools": tools,
            "tokenize": False,
            "add_generation_prompt": True,
        }
        if taken := set(spec.chat_template_args or ()) & {*self._options, "conversation", "messages"}:
            raise SpecError(f"{field}.chatTemplateArgs: {min(taken)} is set by the run")
        self._options |= spec.chat_template_args or {}
        if spec.chat_template and not (template or tokenizer.inner.chat_template):
            raise SpecError(
                f"{field}.chatTemplate: the model has none; set this to false, or give a chatTemplateFile"
            )
        if tools or spec.agent:
            self._check_turns(field, tools)

    def text(self, prompt: Prompt) -> str:
        if not self._spec.chat_template:
            if not isinstance(prompt, str):
                raise ValueError("it holds chat messages, but chatTemplate is false")
            return prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if self._spec.system_prompt is not None and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": self._spec.system_prompt}, *messages]
        try:
            return str(self._tokenizer.inner.apply_chat_template(messages, **self._options))
        except (jinja2.TemplateError, TypeError) as error:
            raise ValueError(f"the chat template refuses it: {error}") from None

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # A template writes its own special tokens; raw text gets the tokenizer's, as in pre-training.
        return self._tokenizer.encode(texts, add_special_tokens=not self._spec.chat_template)

    def bridge(self, last_token: int, replies: Messages) -> list[int]:
        """What goes between a turn that ended with `last_token` and the next. No earlier token is encoded again."""
        safe = [reply | {"content": self._tokenizer.defused(reply["content"])} for reply in replies]
        [token_ids] = self._tokenizer.encode([self._after_a_turn(safe)], add_special_tokens=False)
        return token_ids[1:] if token_ids[:1] == [last_token] else token_ids

    def _after_a_turn(self, replies: Messages) -> str:
        opening = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _TURN}]
        return self.text([*opening, *replies]).partition(_TURN)[2]

    def _check_turns(self, field: str, tools: list[Any] | None) -> None:
        reply = {"role": "tool", "name": "name"} if tools else {"role": "user"}
        try:
            shown, after = self.text("?"), self._after_a_turn([reply | {"content": "the reply"}])
        except ValueError as error:
            raise SpecError(f"{field}.chatTemplateFile: is needed for several turns: {error}") from None
        if "the reply" not in after or any(tool["function"]["name"] not in shown for tool in tools or ()):
            raise SpecError(
                f"{field}.chatTemplateFile: the chat template leaves out tools or replies; give one that has them"
            )
