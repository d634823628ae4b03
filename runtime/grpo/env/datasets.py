"""Makes prompts and answers of a dataset's records. A row that cannot be used stops the run; none is skipped."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jinja2
from jinja2 import meta, sandbox

from grpo.agent import Prompt
from grpo.env.files import Files
from grpo.env.formats import Record, folded
from grpo.env.sources import fetch
from grpo.spec import SpecError
from grpo.spec.environment import Dataset


@dataclass(frozen=True, slots=True)
class Row:
    index: int
    place: str
    prompt: Prompt
    columns: dict[str, Any]
    """Every column of the file, and the answer as `solution` if there is one."""


@dataclass(frozen=True)
class Table:
    field: str
    """The dataset's path in the spec."""
    name: str
    rows: list[Row]

    def where(self, row: Row) -> str:
        return f"{self.name} {row.place}"


def read_table(
    dataset: Dataset, field: str, template: str | None, files: Files, revisions: dict[str, str]
) -> Table:
    prompt_at = f"{field.rpartition('.')[0]}.promptTemplate" if template else f"{field}.promptField"
    wanted, make_prompt = _templated(template, prompt_at) if template else _plain(dataset.prompt_field)
    records = fetch(dataset, field, wanted, files, revisions)
    if not records:
        raise SpecError(f"{field}.path: {dataset.path} has no rows")
    columns = list(dict.fromkeys(name for record in records for name in record.values))

    def column(at: str, name: str) -> str:
        if found := _column_named(name, columns):
            return found
        raise SpecError(f"{at}: {dataset.path} has no column {name!r}; it has {', '.join(columns):.400}")

    sources = {name: column(prompt_at, name) for name in wanted}
    if dataset.answer_field:
        answer: str | None = column(f"{field}.answerField", dataset.answer_field)
    else:
        answer = _column_named("solution", columns) or _column_named("answer", columns)

    def row(index: int, record: Record) -> Row:
        where, values = f"{dataset.path} {record.place}", {name: record.values.get(name) for name in columns}
        if lacking := [source for source in sources.values() if values[source] is None]:
            raise SpecError(f"{prompt_at}: {where} has no {lacking[0]!r}")
        try:
            prompt = make_prompt({name: values[source] for name, source in sources.items()})
        except Exception as error:
            raise SpecError(f"{prompt_at}: on {where}: {error}") from None
        if not is_prompt(prompt):
            raise SpecError(
                f"{prompt_at}: {where}: a prompt must be text, or a list of messages with a role and content "
                f"(got {prompt!r:.80})"
            )
        if answer:
            # pandas writes NaN for a missing value
            values["solution"] = values[answer] if values[answer] == values[answer] else None
            if dataset.answer_field and values["solution"] is None:
                raise SpecError(f"{field}.answerField: {where} has no {answer!r}")
        return Row(index, record.place, _without_gaps(prompt), values)

    return Table(field, dataset.path, [row(*each) for each in enumerate(records)])


def is_prompt(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(
            isinstance(message, dict)
            and all(isinstance(message.get(key), str) for key in ("role", "content"))
            for message in value
        )
    return isinstance(value, str) and bool(value.strip())


def _without_gaps(prompt: Prompt) -> Prompt:
    """Parquet gives every message each key that any has, and a chat template would take None for a value."""
    if isinstance(prompt, str):
        return prompt
    return [{key: value for key, value in message.items() if value is not None} for message in prompt]


def _plain(name: str) -> tuple[list[str], Callable[[dict[str, Any]], Any]]:
    return [name], lambda values: values[name]


def _templated(template: str, field: str) -> tuple[list[str], Callable[[dict[str, Any]], Any]]:
    engine = sandbox.ImmutableSandboxedEnvironment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    try:
        names, compiled = meta.find_undeclared_variables(engine.parse(template)), engine.from_string(template)
    except jinja2.TemplateSyntaxError as error:
        raise SpecError(f"{field}: line {error.lineno}: {error.message}") from None
    if not names:
        raise SpecError(f"{field}: names no column; write one in double braces, as in {{{{ question }}}}")
    return sorted(names), compiled.render


def _column_named(wanted: str, columns: list[str]) -> str | None:
    if wanted in columns:
        return wanted
    alike = [name for name in columns if folded(name) == folded(wanted)]
    return alike[0] if len(alike) == 1 else None
