"""Renders and measures every prompt of a dataset. The result is kept, so that only the first start waits for it."""

import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from grpo.chat.chat import Rendered
from grpo.data import cache
from grpo.data.rows import Row
from grpo.data.sources import reading
from grpo.data.store import Progress
from grpo.data.table import Table
from grpo.env.environment import LoadedEnvironment
from grpo.outputs.folder import versions
from grpo.spec import SpecError

BATCH_ROWS, BATCH_CHARACTERS = 1000, 2**20


class Survey(BaseModel):
    longest: int = 0
    """The length in tokens of the longest prompt that is not left out."""
    longest_at: str = ""
    mapping: str | None = None
    """The first row whose answer is a mapping, and that mapping's keys."""
    tools_at: str | None = None
    """The first row with tools of its own."""
    images_at: str | None = None
    """The first row that has images, and their column."""
    warnings: list[str] = []


def survey(environment: LoadedEnvironment, table: Table, progress: Progress) -> Survey:
    """Returns the table's survey, from the cache if possible, and leaves out its rows over `maxPromptTokens`."""
    spec = environment.spec
    key = cache.digest_of(
        "survey",
        list(Survey.model_fields),
        table.key,
        table.field,
        table.dataset.model_dump(),
        spec.model_dump(include={"prompt_template", "max_prompt_tokens"}),
        environment.shared_schemas or None,
        # Hashing a tokenizer is slow, so it is skipped for a dataset that is not cached.
        environment.chat.digest if table.folder == cache.root() else None,
        versions(),
    )
    with reading(f"{table.field}.path: {table.name}"):
        folder = cache.entry(table.folder, key, lambda into: _measure(environment, table, progress, into))
    table.leave_out(np.load(folder / "left_out.npy"))
    return Survey.model_validate_json((folder / "survey.json").read_bytes())


def _measure(environment: LoadedEnvironment, table: Table, progress: Progress, folder: Path) -> None:
    found, left_out, limit = Survey(), array.array("q"), environment.spec.max_prompt_tokens or 2**31
    without_function: dict[str, str] = {}
    known = {each["function"]["name"] for each in environment.shared_schemas}
    for rows, prompts in _batches(environment, table):
        for row, token_ids in zip(rows, environment.chat.encode(prompts), strict=True):
            if not token_ids:
                raise SpecError(f"{table.field}: {row.where} has no token in it")
            if len(token_ids) > limit:
                left_out.append(row.index)
                continue
            if len(token_ids) > found.longest:
                found.longest, found.longest_at = len(token_ids), row.where
            found.mapping = found.mapping or row.mapping
            if not found.images_at and (column := row.image_column):
                found.images_at = f"{row.where} has images in the column {column!r}"
            if row.tools:
                found.tools_at = found.tools_at or row.where
            if row.tools and known and not without_function:
                names = (each["function"]["name"] for each in row.tools)
                without_function = {name: row.where for name in names if name not in known}
        progress(f"Checking {table.name}", rows[-1].index + 1, table.count)
    found.warnings = list(environment.chat.warnings)
    for name, where in list(without_function.items())[:1]:
        found.warnings.append(
            f"{environment.field}.tools: has no {name}, which {where} offers; calls to it will fail"
        )
    if left_out:
        message = (
            f"{environment.field}.maxPromptTokens: leaves out {len(left_out):,} of the {table.count:,} rows of "
            f"{table.name}, starting with {table.row(left_out[0]).where.removeprefix(f'{table.name} ')}"
        )
        if len(left_out) == table.count:
            raise SpecError(message)
        found.warnings.append(message)
    np.save(folder / "left_out.npy", np.array(left_out, np.int64))
    (folder / "survey.json").write_text(found.model_dump_json(), encoding="utf-8")


def _batches(environment: LoadedEnvironment, table: Table) -> Iterator[tuple[list[Row], list[Rendered]]]:
    rows, prompts, size = [], [], 0
    for row in table.all_rows():
        try:
            # An empty prompt is one that a program or an environment class will make.
            prompt = environment.render(table, row, row.prompt or "?")
        except ValueError as error:
            raise SpecError(f"{table.field}: {row.where} cannot be used: {error}") from None
        rows.append(row)
        prompts.append(prompt)
        size += len(prompt.text)
        if len(rows) == BATCH_ROWS or size > BATCH_CHARACTERS or row.index == table.count - 1:
            yield rows, prompts
            rows, prompts, size = [], [], 0
