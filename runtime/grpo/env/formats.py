"""Reads JSON and CSV files. Readers that infer a column's type would turn an answer such as 007 into 7."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from grpo.spec import SpecError

SEPARATORS = ",;\t|"
TITLE_ROWS = 20
"""How far down a CSV file's header is looked for."""

_SPACE = re.compile(r"\s*")
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']""")


class Record(NamedTuple):
    place: str
    """Such as `line 3`."""
    values: dict[str, Any]


def folded(name: str) -> str:
    return name.strip().casefold()


def read_text(path: Path, source: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SpecError(f"{source} is not UTF-8 text; save it as UTF-8") from None


def json_records(text: str, source: str) -> Iterator[Record]:
    """Objects one after another, as in JSONL, or in a list."""
    decoder, end, line, counted = json.JSONDecoder(), 0, 1, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (RecursionError, ValueError) as error:
            # A line that lacks its end makes the parser stumble only on the next.
            at = line if text[start] == "{" else getattr(error, "lineno", line)
            raise SpecError(f"{source} line {at}: not JSON: {getattr(error, 'msg', error)}") from None
        listed = isinstance(value, list) and not text[:start].strip()
        for number, item in enumerate(value if listed else [value], 1):
            place = f"row {number}" if listed else f"line {line}"
            if not isinstance(item, dict):
                raise SpecError(f"{source} {place}: a row must be a JSON object (got {item!r:.60})")
            try:
                json.dumps(item, ensure_ascii=False).encode()
            except UnicodeEncodeError:
                raise SpecError(
                    f"{source} {place}: holds half of a surrogate pair, which is not text"
                ) from None
            yield Record(place, item)


def csv_records(text: str, source: str, wanted: Collection[str], limit: int | None) -> list[Record]:
    """The header is the first row with the `wanted` columns, which also shows the separator. They stay text."""
    csv.field_size_limit(2**31 - 1)
    wanted = set(map(folded, wanted))
    separator, header_line = _find_header(text, wanted)
    try:
        rows = (row for row in _rows(text, separator) if row[0] >= header_line)
        _, header = next(rows, (0, []))
        cells = [_cells(header, line, row, source) for line, row in itertools.islice(rows, limit)]
    except csv.Error as error:
        raise SpecError(f"{source} {error}; a quotation mark may be out of place") from None
    if cells and folded(next(iter(cells[-1].values.values())) or "") in ("total", "totals", "grand total"):
        raise SpecError(f"{source} {cells[-1].place}: is a row of totals, and not a prompt; remove it")
    names = [name.strip() for name in header if name.strip()]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SpecError(f"{source} line {header_line}: more than one column is named {repeated[0]!r}")
    for name in names:
        if folded(name) not in wanted:
            _type_column(name, cells, source, separator)
    return cells


def _rows(text: str, separator: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, strict=strict), 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None


def _find_header(text: str, wanted: set[str]) -> tuple[str, int]:
    """Failing that, the widest row, so that the error can list the columns."""
    candidates = [
        (wanted <= set(map(folded, row)), sum(bool(cell.strip()) for cell in row), separator, line)
        for separator in SEPARATORS
        for line, row in itertools.islice(_rows(text[: 2**20], separator, strict=False), TITLE_ROWS)
    ]
    matches = [each for each in candidates if each[0]]
    best = min(matches or candidates, key=lambda each: (each[3] * each[0], -each[1]), default=(0, 0, ",", 1))
    return best[2], best[3]


def _cells(header: list[str], line: int, row: list[str], source: str) -> Record:
    named = {index: name.strip() for index, name in enumerate(header) if name.strip()}
    if len(row) <= max(named) or any(map(str.strip, row[max(named) + 1 :])):
        raise SpecError(f"{source} line {line}: has {len(row)} cell(s), and the header has {max(named) + 1}")
    if all(row[index].strip() == name for index, name in named.items()):
        raise SpecError(f"{source} line {line}: repeats the header")
    if any(map(_CHAT_AS_TEXT.match, row)):
        raise SpecError(f"{source} line {line}: a cell holds chat messages; save those as JSONL or Parquet")
    return Record(
        f"line {line}", {name: row[index] if row[index].strip() else None for index, name in named.items()}
    )


def _type_column(name: str, records: Iterable[Record], source: str, separator: str) -> None:
    """Its cells become numbers if every one would be written back the same."""
    filled = [record for record in records if record.values[name] is not None]
    texts = [record.values[name].strip() for record in filled]
    if separator != "," and all(re.fullmatch(r"-?[\d.]+(,\d+)?", text) for text in texts):
        for record, text in zip(filled, texts, strict=True):
            if "," in text:
                raise SpecError(
                    f"{source} {record.place}: the comma in {text} could mark decimals or thousands; "
                    "write decimals with a point, and thousands with no mark"
                )
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?", text, re.ASCII) for text in texts):
        numbers = list(map(json.loads, texts))
        if list(map(str, numbers)) == texts:
            for record, number in zip(filled, numbers, strict=True):
                record.values[name] = number
