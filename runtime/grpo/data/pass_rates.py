"""Keeps only the rows of a dataset whose pass rate is within a range."""

import numpy as np
from pydantic import BaseModel, Field, StrictInt, ValidationError

from grpo.data.cache import digest_of
from grpo.data.files import Files
from grpo.data.formats.json_files import json_rows
from grpo.data.sources import reading
from grpo.data.table import Table
from grpo.spec import SpecError
from grpo.spec.environment import Dataset

_MISSING, _UNSCORED = -2.0, -1.0


class Line(BaseModel):
    row: StrictInt = Field(ge=0)
    pass_rate: float | None = Field(ge=0, le=1)
    environment: str | None = None
    dataset: str | None = None


def dataset_key(dataset: Dataset, digest: str) -> str:
    """Returns a value that is the same for two datasets only if their rows are numbered alike."""
    return digest_of(digest, dataset.split)[:16]


def keep_within_range(table: Table, environment: str, files: Files) -> str:
    """Leaves out the table's other rows, and returns a sentence that says how many are kept."""
    wanted, field = table.dataset.pass_rate, f"{table.field}.passRate"
    assert wanted
    rates = _read(table, environment, files, f"{field}.file")
    present = np.setdiff1d(np.arange(table.count), table.left_out)
    if len(lacking := present[rates[present] == _MISSING]):
        raise SpecError(
            f"{field}.file: {wanted.file} lacks {len(lacking):,} of the rows of the environment {environment}, "
            f"starting with {table.row(int(lacking[0])).where}; let `grpo eval --training-rows` finish"
        )
    table.leave_out(np.union1d(table.left_out, np.flatnonzero((rates < wanted.min) | (rates > wanted.max))))
    said = (
        f"{len(table):,} of the {len(present):,} rows of {table.name} "
        f"have a pass rate from {wanted.min:g} to {wanted.max:g}"
    )
    if not len(table):
        raise SpecError(f"{field}: {said}")
    return said


def _read(table: Table, environment: str, files: Files, field: str) -> np.ndarray:
    assert table.dataset.pass_rate
    name, rates = table.dataset.pass_rate.file, np.full(table.count, _MISSING)
    key = dataset_key(table.dataset, files.hashes[f"{table.field}.path"])
    with reading(f"{field}: {name}"), files.find(name, field).open(encoding="utf-8-sig") as lines:
        for place, values, _ in json_rows(lines, f"{field}: {name}"):
            at = f"{field}: {name} {place}"
            try:
                line = Line.model_validate(values)
            except ValidationError as error:
                raise SpecError(f"{at}: {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None
            if line.environment not in (None, environment):
                continue
            if line.dataset not in (None, key):
                raise SpecError(
                    f"{at}: is from other rows than those of {table.name} today; evaluate them again"
                )
            if line.row >= table.count:
                if table.dataset.limit:
                    continue
                raise SpecError(f"{at}: row: is {line.row}, and {table.name} has {table.count:,} rows")
            if rates[line.row] != _MISSING:
                raise SpecError(f"{at}: row: {line.row} has an earlier line too")
            rates[line.row] = _UNSCORED if line.pass_rate is None else line.pass_rate
    return rates
