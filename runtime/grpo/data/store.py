"""Copies a file's rows into an Arrow file once, and from then on reads them from there through a memory map."""

import array
import bisect
import contextlib
import functools
import hashlib
import io
import itertools
import json
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from grpo.data import cache
from grpo.data.formats.arrow_files import (
    BATCH_BYTES,
    BATCH_ROWS,
    arrow_batches,
    is_padded,
    parquet_batches,
    python_rows,
)
from grpo.data.formats.csv_files import CsvFile
from grpo.data.formats.json_files import TextRow, json_rows
from grpo.data.shard import MAX_BYTES, Shard
from grpo.data.sources import reading
from grpo.plumbing.http.retries import patiently
from grpo.spec import SpecError
from grpo.spec.environment import compression_of

HASHED_WHOLE_BYTES = 2**30
"""A plain text file up to this size is hashed whole even under a `limit`, to match the hashes of stored runs."""

Progress = Callable[[str, int, int | None], None]
"""A callback that gets the current activity, the rows done so far, and the total if that is known."""


class Record(NamedTuple):
    place: str
    """The record's place in its file, such as `line 3`."""
    values: dict[str, Any]


class StoredFile:
    """The rows of one file. Those of a text file are kept as JSON, since a column may mix types."""

    def __init__(self, shard: Shard, folder: Path) -> None:
        self.name, self.key, self.is_arrow = shard.name, folder.name, shard.format in ("parquet", "arrow")
        self.shard = shard
        about = json.loads((folder / "about.json").read_text())
        self.columns: list[str] = about["columns"]
        self.digest: str = about["digest"]
        self._numbers: list[str] = about["numbers"]
        self._batches: list[pa.RecordBatch] = []
        self.size = 0
        if (file := folder / "rows.arrow").exists():
            with pa.memory_map(str(file)) as mapped:
                self._batches, self.size = list(pa.ipc.open_stream(mapped)), mapped.size()
        self._starts = [0, *itertools.accumulate(map(len, self._batches))]

    def __len__(self) -> int:
        return self._starts[-1]

    def is_padded(self, column: str) -> bool:
        return self.is_arrow and is_padded(self._batches[0].schema.field(column).type)

    def records(self, rows: range) -> Iterator[Record]:
        at = rows.start
        while at < rows.stop:
            index = bisect.bisect_right(self._starts, at) - 1
            batch = self._batches[index].slice(at - self._starts[index], rows.stop - at)
            if self.is_arrow:
                yield from (Record(f"row {n}", values) for n, values in enumerate(python_rows(batch), at + 1))
            else:
                yield from map(self._from_json, batch["place"].to_pylist(), batch["json"].to_pylist())
            at += len(batch)

    def _from_json(self, place: str, text: str) -> Record:
        values = json.loads(text)
        for name in self._numbers:
            values[name] = values[name] and json.loads(values[name].strip())
        return Record(place, values)


@dataclass
class Store:
    """Stores the files of one dataset."""

    field: str
    folder: Path
    wanted: Collection[str]
    """The columns by which a CSV file's header is found."""
    progress: Progress
    size: int = 0

    def add(self, shard: Shard, limit: int | None) -> StoredFile:
        wanted = sorted(self.wanted) if shard.format == "csv" else None
        key = cache.digest_of("rows", shard.address, shard.size, shard.stamp, shard.format, limit, wanted)
        copy = functools.partial(self._copy, shard, limit)
        with reading(source := f"{self.field}: {shard.name}"):
            stored = StoredFile(shard, patiently(source, lambda: cache.entry(self.folder, key, copy)))
        self.size += stored.size
        self.require_room(0)
        return stored

    def require_room(self, more: int) -> None:
        if self.size + more > MAX_BYTES:
            raise SpecError(
                f"{self.field}: the data is over the limit of {MAX_BYTES // 2**30} GiB; set its limit"
            )

    def _copy(self, shard: Shard, limit: int | None, folder: Path) -> None:
        is_text, compression = shard.format in ("json", "csv"), compression_of(shard.name)
        whole = limit is None or (is_text and not compression and (shard.size or 0) <= HASHED_WHOLE_BYTES)
        digest, columns, table = hashlib.sha256(), dict[str, None](), None
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(shard.open())
            if whole:
                file = self._hashed(file, shard, digest, stack, folder)
            if compression:
                file = pa.CompressedInputStream(file, compression)
            if is_text:
                text, source = io.TextIOWrapper(file, encoding="utf-8-sig"), f"{self.field}: {shard.name}"
                table = CsvFile(text, source, self.wanted) if shard.format == "csv" else None
                batches = _text_batches(itertools.islice(table or json_rows(text, source), limit), columns)
            else:
                if compression or (not whole and shard.address.startswith("http")):
                    file = self._spooled(file, stack, folder)
                batches = parquet_batches(file, limit) if shard.format == "parquet" else arrow_batches(file)
            for batch in self._written(batches, limit, shard.name, folder / "rows.arrow"):
                if not is_text:
                    columns |= dict.fromkeys(batch.schema.names)
                if not whole:
                    for row in batch.to_pylist():
                        digest.update(json.dumps(row, default=_by_content).encode())
        about = {
            "columns": list(columns),
            "numbers": table.finish() if table else [],
            "digest": digest.hexdigest(),
        }
        (folder / "about.json").write_text(json.dumps(about))

    def _hashed(
        self, file: IO[bytes], shard: Shard, digest: Any, stack: contextlib.ExitStack, folder: Path
    ) -> IO[bytes]:
        """Adds the whole file to `digest` and returns it rewound. A remote file is copied, so it is downloaded once."""
        if not shard.address.startswith(("file:", "hf:")):
            file = self._spooled(file, stack, folder)
        while chunk := file.read(BATCH_BYTES):
            digest.update(chunk)
        file.seek(0)
        return file

    def _spooled(self, file: IO[bytes], stack: contextlib.ExitStack, folder: Path) -> IO[bytes]:
        copy = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        while chunk := file.read(BATCH_BYTES):
            copy.write(chunk)
            self.require_room(copy.tell())
        copy.seek(0)
        return copy

    def _written(
        self, batches: Iterable[pa.RecordBatch], limit: int | None, name: str, path: Path
    ) -> Iterator[pa.RecordBatch]:
        count, writer = 0, None
        with contextlib.ExitStack() as stack:
            for batch in filter(len, batches):
                batch = batch.slice(0, limit and limit - count)
                if writer is None:
                    sink = stack.enter_context(pa.OSFile(str(path), "wb"))
                    writer = stack.enter_context(pa.ipc.new_stream(sink, batch.schema))
                writer.write_batch(batch)
                self.require_room(sink.tell())
                self.progress(f"Reading {name}", count := count + len(batch), None)
                yield batch
                if count == limit:
                    return


def _text_batches(rows: Iterator[TextRow], columns: dict[str, None]) -> Iterator[pa.RecordBatch]:
    """Groups text rows into Arrow batches, and adds the column names that it meets to `columns`."""
    while True:
        places, texts, size = [], [], 0
        for row in itertools.islice(rows, BATCH_ROWS):
            columns |= dict.fromkeys(row.values)
            places.append(row.place)
            texts.append(row.json)
            if (size := size + len(row.json)) > BATCH_BYTES:
                break
        if not texts:
            return
        yield pa.RecordBatch.from_arrays([_strings(places), _strings(texts)], ["place", "json"])


def _strings(texts: list[str]) -> pa.Array:
    """Does what `pa.array` does, without importing pandas, which would slow every start."""
    encoded = [text.encode() for text in texts]
    ends = array.array("i", itertools.accumulate(map(len, encoded), initial=0))
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded)))


def _by_content(value: object) -> str:
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)
