"""Reads a dataset's rows. A row that cannot be used stops the run; none is skipped."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo.env.files import Files
from grpo.spec import SpecError
from grpo.spec.environment import Dataset

MAX_FILE_BYTES = 2**30
"""Every env worker holds all rows in memory."""

Messages = list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    prompt: str | Messages
    columns: dict[str, Any]
    """Every column of the file, and the answer as `solution` if there is one."""


@dataclass(frozen=True)
class Table:
    field: str
    """The dataset's path in the spec."""
    name: str
    rows: list[Row]

    def where(self, row: Row) -> str:
        return f"{self.name} line {row.line}"


def read_table(dataset: Dataset, field: str, files: Files) -> Table:
    path = files.find(dataset.path, f"{field}.path")
    records = dict(_records(path, f"{field}.path: {dataset.path}"))
    if not records:
        raise SpecError(f"{field}.path: {dataset.path} has no rows")
    columns = list(dict.fromkeys(name for record in records.values() for name in record))

    def column(option: str, wanted: str) -> str:
        if name := _column_named(wanted, columns):
            return name
        raise SpecError(
            f"{field}.{option}: {dataset.path} has no column {wanted!r}; it has {', '.join(columns)}"
        )

    prompt_column = column("promptField", dataset.prompt_field)
    if dataset.answer_field:
        answer_column: str | None = column("answerField", dataset.answer_field)
    else:
        answer_column = _column_named("solution", columns) or _column_named("answer", columns)

    rows = []
    for line, record in records.items():
        prompt = record.get(prompt_column)
        if not _is_prompt(prompt):
            raise SpecError(
                f"{field}.promptField: {dataset.path} line {line}: {prompt_column!r} must be text, or a list "
                f"of messages with a role and content (got {prompt!r:.80})"
            )
        values = {name: record.get(name) for name in columns}
        if answer_column:
            values["solution"] = values[answer_column]
            if dataset.answer_field and answer_column not in record:
                raise SpecError(f"{field}.answerField: {dataset.path} line {line} has no {answer_column!r}")
        rows.append(Row(line, record[prompt_column], values))
    return Table(field, dataset.path, rows)


def _records(path: Path, source: str) -> Iterator[tuple[int, dict[str, Any]]]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SpecError(f"{source} is over the limit of {MAX_FILE_BYTES // 2**30} GiB")
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise SpecError(f"{source} is not UTF-8 text; save it as JSONL in UTF-8") from None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            json.dumps(record, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise SpecError(
                f"{source} line {number}: holds half of a surrogate pair, which is not text"
            ) from None
        except ValueError as error:
            reason = getattr(error, "msg", error)
            raise SpecError(
                f"{source} line {number}: {reason}; JSONL has one JSON object on each line"
            ) from None
        if not isinstance(record, dict):
            raise SpecError(f"{source} line {number}: JSONL has one JSON object on each line")
        yield number, record


def _column_named(wanted: str, columns: list[str]) -> str | None:
    if wanted in columns:
        return wanted
    alike = [name for name in columns if name.strip().casefold() == wanted.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def _is_prompt(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(
            isinstance(message, dict)
            and all(isinstance(message.get(key), str) for key in ("role", "content"))
            for message in value
        )
    return isinstance(value, str) and bool(value.strip())
