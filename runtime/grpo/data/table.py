"""A dataset as one sequence of rows, whatever files it is made of."""

import bisect
import hashlib
import itertools
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grpo.data import cache
from grpo.data.files import Files
from grpo.data.images import ImageReader
from grpo.data.rows import Layout, PromptTemplate, Row
from grpo.data.shard import MAX_ROWS
from grpo.data.sources import Finder, Source, written_by
from grpo.data.store import Progress, Store, StoredFile
from grpo.images.album import Album
from grpo.spec import SpecError
from grpo.spec.environment import Dataset

CACHED_BYTES = 2**20
"""A dataset smaller than this is read anew each time, and leaves nothing in the cache."""


class Part(NamedTuple):
    file: StoredFile
    rows: range


class Table:
    """A dataset's rows. A row's `index` counts all rows, while `table[position]` skips those that are left out."""

    def __init__(
        self,
        dataset: Dataset,
        field: str,
        template: str | None,
        files: Files,
        revisions: dict[str, str],
        scratch: Path,
        progress: Progress = lambda *_: None,
        written: Path | None = None,
        needs_prompts: bool = True,
    ) -> None:
        """Adds the dataset's hash to `files.hashes`, and a hub dataset's commit to `revisions` if it is missing.

        If the rows come from a function, `written` is the file that holds them.
        """
        self.dataset, self.field, at = dataset, field, f"{field}.{'function' if written else 'path'}"
        first, *others = dataset.paths or [dataset.function or ""]
        self.name = first + (f" and {len(others)} more" if others else "")
        prompts = PromptTemplate(template, f"{field.rpartition('.')[0]}.promptTemplate") if template else None
        finder = Finder(dataset, field, files, revisions)
        sources = [written_by(first, written)] if written else finder.sources()
        shards = [shard for source in sources for shard in source.shards]
        self.warnings = finder.warnings
        self.whole_files = {each.address: each.name for own in sources if not own.cut for each in own.shards}
        size = sum(shard.size or 0 for shard in shards)
        self.folder = cache.root()
        """The folder in which the rows and the results of their checks are cached."""
        if size < CACHED_BYTES or not all(shard.stamp for shard in shards):
            self.folder = scratch / secrets.token_hex(8)
        store = Store(at, self.folder, prompts.names if prompts else [dataset.prompt_field], progress)
        store.require_room(0 if dataset.limit else size)
        self._parts = [part for part in _read(sources, store, dataset.limit) if part.rows]
        self._starts = [0, *itertools.accumulate(len(part.rows) for part in self._parts)]
        self.count = self._starts[-1]
        if not self.count:
            raise SpecError(f"{at}: {self.name} has no rows")
        if self.count > MAX_ROWS:
            raise SpecError(f"{at}: {self.count:,} rows is over the limit of {MAX_ROWS:,}; set its limit")
        self._layouts = [Layout(dataset, field, prompts, part.file, needs_prompts) for part in self._parts]
        answers = ["solution"] if any(layout.has_answers for layout in self._layouts) else []
        self.columns = list(
            dict.fromkeys([*(name for own in self._parts for name in own.file.columns), *answers])
        )
        self.key = [(part.file.key, part.file.name, part.rows) for part in self._parts]
        """A cache key that changes whenever the records do."""
        self.images = ImageReader(files, self.folder, named=bool(dataset.image_field))
        self.leave_out(np.empty(0, np.int64))
        files.hashes[f"{field}.path"] = _digest(self._parts)

    def leave_out(self, indices: np.ndarray) -> None:
        """Hides the rows with these indices, which must be in ascending order."""
        self.left_out, self._kept_before = indices, indices - np.arange(len(indices))

    def __len__(self) -> int:
        return self.count - len(self._kept_before)

    def __getitem__(self, position: int) -> Row:
        if not 0 <= position < len(self):
            raise IndexError(position)
        return self.row(self.index_at(position))

    def index_at(self, position: int) -> int:
        return position + int(np.searchsorted(self._kept_before, position, side="right"))

    def row(self, index: int) -> Row:
        number = bisect.bisect_right(self._starts, index) - 1
        (file, rows), offset = self._parts[number], index - self._starts[number]
        return self._layouts[number].row(index, next(file.records(rows[offset : offset + 1])), self.columns)

    def opened(self, row: Row, album: Album) -> Row:
        """Reads the row's images into the album, and returns the row with them in its prompt."""
        shard = self._parts[bisect.bisect_right(self._starts, row.index) - 1].file.shard
        try:
            return self.images.opened(row, shard, album)
        except ValueError as error:
            raise SpecError(f"{self.field}: {row.where} cannot be used: {error}") from None

    def all_rows(self) -> Iterator[Row]:
        """Yields every row, including those that are left out."""
        for (file, rows), layout, start in zip(self._parts, self._layouts, self._starts, strict=False):
            for index, record in enumerate(file.records(rows), start):
                yield layout.row(index, record, self.columns)


def require_disjoint(train: Table, held_out: Table) -> None:
    """Raises `SpecError` if the training path takes in held-out files along with others, as a wide glob can.

    Naming exactly the same files for both is taken to be deliberate.
    """
    shared = train.whole_files.keys() & held_out.whole_files.keys()
    if shared and train.whole_files.keys() - shared and not train.dataset.limit:
        raise SpecError(
            f"{train.field}.path: {train.name} takes in {held_out.whole_files[min(shared)]}, which holds held-out "
            "rows; narrow the path, or move that file"
        )


def _read(sources: list[Source], store: Store, limit: int | None) -> Iterator[Part]:
    room = limit
    for source in sources:
        # A cut such as `[:90%]` needs the number of all rows.
        wanted, start = range(MAX_ROWS + 1), 0
        whole = [store.add(shard, None) for shard in source.shards] if source.cut else []
        if source.cut:
            wanted = source.cut(sum(map(len, whole)))
        for index, shard in enumerate(source.shards):
            if room == 0:
                return
            file = whole[index] if whole else store.add(shard, room)
            rows = range(len(file))[max(wanted.start - start, 0) : max(wanted.stop - start, 0)][:room]
            start, room = start + len(file), room and room - len(rows)
            yield Part(file, rows)


def _digest(parts: list[Part]) -> str:
    if len(parts) == 1:
        return parts[0].file.digest
    return hashlib.sha256(" ".join(part.file.digest for part in parts).encode()).hexdigest()
