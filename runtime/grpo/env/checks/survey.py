"""Renders and measures every prompt of a dataset. The result is kept, so that only the first start waits for it."""

import array
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from grpo.chat.chat import Rendered
from grpo.clients.messages import MAX_IMAGES
from grpo.data import cache
from grpo.data.images import stamp_of
from grpo.data.rows import Row
from grpo.data.sources import reading
from grpo.data.store import Progress
from grpo.data.table import Table
from grpo.env.environment import LoadedEnvironment
from grpo.images import marks
from grpo.images.album import Album
from grpo.outputs.folder import versions
from grpo.spec import SpecError

BATCH_ROWS, BATCH_CHARACTERS = 1000, 2**20
IMAGE_THREADS = 16
"""This many rows have their images read at once."""

NewAlbum = Callable[[], Album]


class Survey(BaseModel):
    longest: int = 0
    """The length in tokens of the longest prompt that is not left out."""
    longest_at: str = ""
    mean: int = 0
    """The mean length of the prompts that are not left out."""
    mapping: str | None = None
    """The first row whose answer is a mapping, and that mapping's keys."""
    tools_at: str | None = None
    """The first row with tools of its own."""
    images_at: str | None = None
    """The first row that has images."""
    images_digest: str = ""
    """A hash of all the images, which changes if one that lies outside the data file does."""
    image_files: list[str] = []
    image_files_stamp: str = ""
    warnings: list[str] = []


def survey(
    environment: LoadedEnvironment, table: Table, new_album: NewAlbum, vision: str, progress: Progress
) -> Survey:
    """Returns the table's survey, from the cache if possible, and leaves out its rows over `maxPromptTokens`.

    `vision` must change with anything that could change an image's tokens.
    """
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
        vision,
        versions(),
    )
    measure = functools.partial(_measure, environment, table, new_album, progress)
    while True:
        with reading(f"{table.field}.path: {table.name}"):
            folder = cache.entry(table.folder, key, measure)
        found = Survey.model_validate_json((folder / "survey.json").read_bytes())
        if (stamp := stamp_of(found.image_files)) == found.image_files_stamp:
            break
        key = cache.digest_of(key, stamp)
    table.leave_out(np.load(folder / "left_out.npy"))
    return found


def _measure(
    environment: LoadedEnvironment, table: Table, new_album: NewAlbum, progress: Progress, folder: Path
) -> None:
    found, left_out, limit = Survey(), array.array("q"), environment.spec.max_prompt_tokens or 2**31
    tokens = 0
    without_function: dict[str, str] = {}
    known = {each["function"]["name"] for each in environment.shared_schemas}
    for rows, prompts in _batches(table, _rendered(environment, table, new_album, found)):
        for row, token_ids in zip(rows, environment.chat.encode(prompts), strict=True):
            if not token_ids:
                raise SpecError(f"{table.field}: {row.where} has no token in it")
            if len(token_ids) > limit:
                left_out.append(row.index)
                continue
            tokens += len(token_ids)
            if len(token_ids) > found.longest:
                found.longest, found.longest_at = len(token_ids), row.where
            found.mapping = found.mapping or row.mapping
            if row.tools:
                found.tools_at = found.tools_at or row.where
            if row.tools and known and not without_function:
                names = (each["function"]["name"] for each in row.tools)
                without_function = {name: row.where for name in names if name not in known}
        progress(f"Checking {table.name}", rows[-1].index + 1, table.count)
    found.image_files = list(table.images.local)
    found.image_files_stamp = stamp_of(found.image_files)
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
    found.mean = tokens // max(table.count - len(left_out), 1)
    np.save(folder / "left_out.npy", np.array(left_out, np.int64))
    (folder / "survey.json").write_text(found.model_dump_json(), encoding="utf-8")


def _rendered(
    environment: LoadedEnvironment, table: Table, new_album: NewAlbum, found: Survey
) -> Iterator[tuple[Row, Rendered]]:
    """Yields each row with its prompt, and notes in `found` what it learns about their images."""
    column, without = None, None
    for stored, row, album in _opened(table, new_album):
        own = environment.seeing(album) if album.pictures else environment
        try:
            # An empty prompt is one that a program or an environment class will make.
            prompt = own.render(table, row, row.prompt or "?")
            if len(marks.names_in(row.prompt)) > MAX_IMAGES:
                raise ValueError(f"it has more than the limit of {MAX_IMAGES} images")
        except ValueError as error:
            raise SpecError(f"{table.field}: {row.where} cannot be used: {error}") from None
        if album.pictures:
            found.images_at = found.images_at or row.where
            found.images_digest = cache.digest_of(found.images_digest, list(album.pictures))
        if album.has_tower and stored.images:
            if with_images := table.images.column_of(stored, album):
                column = column or with_images.name
            elif _lacks_an_image(row):
                without = without or row.where
            if column and without:
                raise SpecError(f"{table.field}: {without} has no image in {column}, as other rows have")
        yield row, prompt


def _lacks_an_image(row: Row) -> bool:
    """A row of text alone may leave the column empty, unless its text has a place for an image."""
    filled = any(each.value and each.value == each.value and each.value != "[]" for each in row.images)
    return filled or any(marks.PLACE in text for text in marks.texts_of(row.prompt))


def _opened(table: Table, new_album: NewAlbum) -> Iterator[tuple[Row, Row, Album]]:
    empty = new_album()

    def has_none(row: Row) -> bool:
        return not (row.images or any(map(marks.INLINE.search, marks.texts_of(row.prompt))))

    def open_one(row: Row) -> tuple[Row, Row, Album]:
        return row, table.opened(row, album := new_album()), album

    with ThreadPoolExecutor(IMAGE_THREADS) as threads:
        for plain, rows in itertools.groupby(table.all_rows(), has_none):
            if plain:
                yield from ((row, row, empty) for row in rows)
            while some := list(itertools.islice(rows, IMAGE_THREADS)):
                yield from threads.map(open_one, some)


def _batches(
    table: Table, rendered: Iterator[tuple[Row, Rendered]]
) -> Iterator[tuple[list[Row], list[Rendered]]]:
    rows, prompts, size = [], [], 0
    for row, prompt in rendered:
        if row.images:  # A batch must not keep a thousand images in memory.
            row = dataclasses.replace(row, columns={"solution": row.columns.get("solution")}, images=())
        rows.append(row)
        prompts.append(prompt)
        size += len(prompt.text)
        if len(rows) == BATCH_ROWS or size > BATCH_CHARACTERS or row.index == table.count - 1:
            yield rows, prompts
            rows, prompts, size = [], [], 0
