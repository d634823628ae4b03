"""Turns rows into the text and the token ids that the model sees."""

from pathlib import Path
from typing import Any

import jinja2

from grpo.env.datasets import Row, Table
from grpo.pretrained import Pretrained
from grpo.spec import SpecError
from grpo.spec.environment import Environment


class Prompter:
    def __init__(self, model: Pretrained) -> None:
        """Reads the model's config and tokenizer, but not its weights."""
        # Importing transformers takes seconds, which the checks that come before this need not wait for.
        from transformers import AutoConfig, AutoTokenizer

        try:
            config = AutoConfig.from_pretrained(model.name, revision=model.revision, trust_remote_code=False)
            self.revision: str | None = getattr(config, "_commit_hash", None)
            self._tokenizer: Any = AutoTokenizer.from_pretrained(
                model.name, revision=self.revision, trust_remote_code=False
            )
        except Exception as error:
            raise SpecError(f"spec.model.name: cannot load {model.name}: {_first_line(error)}") from None
        folder = Path(model.name)
        if folder.is_absolute() and not any(folder.glob("*.safetensors")):
            raise SpecError(f"spec.model.name: {folder} holds no weights in safetensors files")
        self.context_length: int | None = getattr(config.get_text_config(), "max_position_embeddings", None)

    def render(self, environment: Environment, table: Table, rows: list[Row]) -> list[tuple[str, list[int]]]:
        texts = [self._text(environment, table, row) for row in rows]
        # A template writes its own special tokens; raw text gets the tokenizer's, as in pre-training.
        encoded = self._tokenizer(texts, add_special_tokens=not environment.chat_template, verbose=False)
        return list(zip(texts, encoded["input_ids"], strict=True))

    def decode(self, token_ids: list[int]) -> str:
        return str(self._tokenizer.decode(token_ids, skip_special_tokens=True))

    def _text(self, environment: Environment, table: Table, row: Row) -> str:
        owner = table.field.rpartition(".")[0]
        if not environment.chat_template:
            if not isinstance(row.prompt, str):
                raise SpecError(f"{owner}.chatTemplate: is false, but {table.where(row)} holds chat messages")
            return row.prompt
        if not self._tokenizer.chat_template:
            raise SpecError(f"{owner}.chatTemplate: the model has no chat template; set this to false")
        messages = [{"role": "user", "content": row.prompt}] if isinstance(row.prompt, str) else row.prompt
        if environment.system_prompt is not None and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": environment.system_prompt}, *messages]
        try:
            return str(
                self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
            )
        except jinja2.TemplateError as error:
            raise SpecError(f"{table.field}: the chat template refuses {table.where(row)}: {error}") from None


def _first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
