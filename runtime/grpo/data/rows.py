"""Makes a prompt, an answer and tools of each record. A row that cannot be used stops the run; none is skipped."""

import contextlib
import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jinja2
from jinja2 import meta, sandbox

from grpo.agent import Prompt
from grpo.data.conversations import as_prompt, as_tools, is_sharegpt
from grpo.data.formats.csv_files import folded
from grpo.data.store import Record, StoredFile
from grpo.spec import SpecError
from grpo.spec.environment import Dataset

PROMPT_FIELDS = ("prompt", "messages", "conversations")
IMAGE_FIELDS = ("image", "images")
ANSWER_FIELDS = ("solution", "answer", "reward_model.ground_truth")

Keys = Sequence[str]
"""A column's name, and the keys that lead into it."""


class ImageColumn(NamedTuple):
    name: str
    value: Any


@dataclass(frozen=True, slots=True)
class Row:
    index: int
    where: str
    """The row's place for error messages, such as `train.jsonl line 3`."""
    prompt: Prompt
    columns: dict[str, Any]
    """Every column of the dataset, and the answer as `solution` if there is one."""
    tools: list[dict[str, Any]] | None = None
    images: Sequence[ImageColumn] = ()
    """The columns that may hold images. They are read only when the row is opened."""

    @property
    def mapping(self) -> str | None:
        """Says where the row is and which keys its answer has, if that answer is a mapping."""
        if isinstance(answer := self.columns.get("solution"), dict):
            return f"{self.where} has a mapping of {', '.join(map(str, answer)):.200}"
        return None


class PromptTemplate:
    def __init__(self, source: str, field: str) -> None:
        engine = sandbox.ImmutableSandboxedEnvironment(
            undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=_no_messages
        )
        try:
            self.names = sorted(meta.find_undeclared_variables(engine.parse(source)))
            self.render = engine.from_string(source).render
        except jinja2.TemplateSyntaxError as error:
            raise SpecError(f"{field}: line {error.lineno}: {error.message}") from None
        if not self.names:
            raise SpecError(f"{field}: names no column; write one in double braces, as in {{{{ question }}}}")
        self.field = field


class Layout:
    """Where one file keeps its prompts, answers and tools."""

    def __init__(
        self,
        dataset: Dataset,
        field: str,
        template: PromptTemplate | None,
        file: StoredFile,
        needs_prompts: bool = True,
    ) -> None:
        """Without `needs_prompts`, the file may lack the usual columns, and a row's prompt is then empty."""
        self._needs_prompts = needs_prompts
        self._dataset, self._field, self._template, self._file = dataset, field, template, file
        self._prompt_at = template.field if template else f"{field}.promptField"
        if template:
            self._sources = {name: self._require(self._prompt_at, [name]) for name in template.names}
        else:
            names = PROMPT_FIELDS if dataset.prompt_field == "prompt" else [dataset.prompt_field]
            optional = not needs_prompts and dataset.prompt_field == "prompt" and not self._find(names)
            self._sources = {} if optional else {"prompt": self._require(self._prompt_at, names)}
        self._answer = self._named_or_usual("answerField", dataset.answer_field, ANSWER_FIELDS)
        self._tools = self._named_or_usual("toolsField", dataset.tools_field, ["tools"])
        usual = [self._find([name]) for name in IMAGE_FIELDS] if dataset.image_field is None else []
        self._images = list(
            filter(None, usual or [self._named_or_usual("imageField", dataset.image_field, ())])
        )
        self._padded = not template and any(file.is_padded(keys[0]) for keys in self._sources.values())
        self._system = self._find(["system"])
        self.has_answers = bool(self._answer) or dataset.last_assistant == "answer"

    def row(self, index: int, record: Record, columns: Iterable[str]) -> Row:
        where, values = f"{self._file.name} {record.place}", dict.fromkeys(columns) | record.values
        prompt, answer = self._prompt(values, where), _value(values, self._answer)
        # Only NaN differs from itself, and pandas writes NaN for a missing value.
        answer = answer if answer == answer else None
        if self._dataset.answer_field and answer is None:
            raise SpecError(f"{self._field}.answerField: {where} has no {self._dataset.answer_field!r}")
        prompt, answer = self._without_answer(prompt, answer, where)
        tools = self._tools_of(values, where)
        if self.has_answers:
            values["solution"] = answer
        return Row(
            index,
            where,
            prompt,
            values,
            tools,
            [ImageColumn(".".join(keys), _value(values, keys)) for keys in self._images],
        )

    def _prompt(self, values: dict[str, Any], where: str) -> Prompt:
        given = {name: _value(values, keys) for name, keys in self._sources.items()}
        if not (self._needs_prompts or self._template or given.get("prompt")):
            return ""
        for name, value in given.items():
            if value is None:
                raise SpecError(f"{self._prompt_at}: {where} has no {'.'.join(self._sources[name])!r}")
        if self._template:
            try:
                text = str(self._template.render(given))
            except Exception as error:
                raise SpecError(f"{self._prompt_at}: on {where}: {error}") from None
            if not text.strip():
                raise SpecError(
                    f"{self._prompt_at}: on {where}: a prompt must be text, and this one is empty"
                )
            return text
        try:
            prompt = as_prompt(given["prompt"], self._padded)
        except ValueError as error:
            raise SpecError(f"{self._prompt_at}: {where}: {error}") from None
        # ShareGPT's layout has the system message in a column of its own.
        system = _value(values, self._system) if is_sharegpt(given["prompt"]) else None
        if system and isinstance(system, str) and isinstance(prompt, list) and prompt[0]["role"] != "system":
            return [{"role": "system", "content": system}, *prompt]
        return prompt

    def _without_answer(self, prompt: Prompt, answer: Any, where: str) -> tuple[Prompt, Any]:
        meaning, at = self._dataset.last_assistant, f"{self._field}.lastAssistant"
        if isinstance(prompt, str) or prompt[-1]["role"] != "assistant":
            if meaning == "answer" and answer is None:
                raise SpecError(f"{at}: is answer, but {where} does not end in an assistant message")
            return prompt, answer
        *before, last = prompt
        if meaning is None:
            raise SpecError(
                f"{at}: is required, since {where} ends in an assistant message; set it to `answer` if that is "
                "the right answer, or to `prefill` if the model is to continue it"
            )
        if not before or (meaning == "answer" and before[-1]["role"] == "assistant"):
            raise SpecError(f"{at}: in {where}, the last assistant message does not answer a message")
        if meaning == "prefill":
            if "tool_calls" in last:
                raise SpecError(
                    f"{at}: is prefill, but {where} ends in a tool call, which cannot be continued"
                )
            return prompt, answer
        return before, answer if self._dataset.answer_field else last.get("tool_calls") or last["content"]

    def _tools_of(self, values: dict[str, Any], where: str) -> list[dict[str, Any]] | None:
        if not (value := _value(values, self._tools)) or value != value:
            return None
        try:
            tools = as_tools(value)
        except ValueError as error:
            raise SpecError(
                f"{self._field}.toolsField: {where}: a tool's parameters are not JSON: {error}"
            ) from None
        if tools is None and self._dataset.tools_field:
            raise SpecError(
                f"{self._field}.toolsField: {where} holds no list of tool schemas (got {value!r:.80})"
            )
        return tools or None

    def _named_or_usual(self, setting: str, name: str | None, usual: Sequence[str]) -> Keys | None:
        if name is None:
            return self._find(usual)
        return self._require(f"{self._field}.{setting}", [name]) if name else None

    def _require(self, at: str, names: Sequence[str]) -> Keys:
        if found := self._find(names):
            return found
        nested = (
            f"{name}.{key}" for name, value in self._first.items() if isinstance(value, dict) for key in value
        )
        known = ", ".join([*self._file.columns, *nested])
        raise SpecError(f"{at}: {self._file.name} has no column {names[0]!r}; it has {known:.400}")

    def _find(self, names: Sequence[str]) -> Keys | None:
        """Returns the keys of the first of `names` that exists. A column named with a dot wins over a nested one."""
        for name in names:
            parts = name.split(".")
            for size in range(len(parts), 0, -1):
                if column := key_named(".".join(parts[:size]), self._file.columns):
                    keys = [column, *parts[size:]]
                    if size == len(parts) or _value(self._first, keys) is not None:
                        return keys
        return None

    @functools.cached_property
    def _first(self) -> dict[str, Any]:
        return next(self._file.records(range(1))).values


def _value(values: Any, keys: Keys | None) -> Any:
    if not keys:
        return None
    value = values.get(keys[0])
    for key in keys[1:]:
        if isinstance(value, str):  # A CSV file can hold a nested column only as JSON.
            with contextlib.suppress(RecursionError, ValueError):
                value = json.loads(value)
        value = value.get(key_named(key, value)) if isinstance(value, dict) else None
    return value


def key_named(wanted: str, keys: Iterable[str]) -> str | None:
    """Returns the key that is `wanted`, or the only one that differs from it just in case or spacing."""
    if wanted in keys:
        return wanted
    alike = [name for name in keys if folded(str(name)) == folded(wanted)]
    return alike[0] if len(alike) == 1 else None


def _no_messages(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict) and {"role", "from"} & set(value[0]):
        raise ValueError("it would print a list of messages; take one's text, as in {{ prompt[-1].content }}")
    return value
