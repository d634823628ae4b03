"""Fetches a dataset's records: from a file, a URL, a folder or the hub."""

import hashlib
import itertools
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from grpo.env.files import Files
from grpo.env.formats import Record, csv_records, json_records, read_text
from grpo.spec import SpecError
from grpo.spec.environment import Dataset

MAX_BYTES = 2**30
"""Every env worker holds all rows in memory."""


def fetch(
    dataset: Dataset, field: str, wanted: Collection[str], files: Files, revisions: dict[str, str]
) -> list[Record]:
    """Adds to `files.hashes`, and for the hub to `revisions` unless that has the commit already."""
    at = f"{field}.path"
    source = f"{at}: {dataset.path}"
    if not dataset.file_format:
        records = _from_library(source, _collection(dataset, field, files, revisions), dataset.limit)
        files.hashes[at] = hashlib.sha256(json.dumps(records, default=_by_content).encode()).hexdigest()
        return records

    path = files.find(_download(dataset.path, source) if dataset.is_url else dataset.path, at)
    if dataset.file_format == "parquet":
        with _library(source) as datasets:
            return _from_library(source, datasets.Dataset.from_parquet(str(path)), dataset.limit)
    if path.stat().st_size > MAX_BYTES:
        raise SpecError(f"{source} is over the limit of {MAX_BYTES // 2**30} GiB")
    if dataset.file_format == "csv":
        return csv_records(read_text(path, source), source, wanted, dataset.limit)
    return list(itertools.islice(json_records(read_text(path, source), source), dataset.limit))


@contextmanager
def _library(source: str) -> Iterator[Any]:
    import datasets  # it takes a second, which local JSON and CSV files need not wait for

    datasets.disable_progress_bars()
    try:
        yield datasets
    except SpecError:
        raise
    except Exception as error:
        reason = " ".join(str(error.__cause__ or error).split())
        raise SpecError(f"{source} cannot be read: {reason:.400}") from None


def _download(url: str, source: str) -> str:
    with _library(source) as datasets:
        return str(datasets.DownloadManager(download_config=datasets.DownloadConfig()).download(url))


def _collection(dataset: Dataset, field: str, files: Files, revisions: dict[str, str]) -> Any:
    at, folder = f"{field}.path", files.place_of(dataset.path)
    if dataset.is_url or folder.is_file():
        raise SpecError(f"{field}.format: is required, since the name {dataset.path} does not say it")
    if not folder.is_dir() and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", dataset.path):
        raise SpecError(f"{at}: there is no file or folder {folder}")
    split = dataset.split or ("test" if field.endswith("evalDataset") else "train")
    with _library(f"{at}: {dataset.path}") as datasets:
        if (folder / "dataset_dict.json").exists():
            return datasets.load_from_disk(str(folder))[split]
        if (folder / "state.json").exists():
            return datasets.load_from_disk(str(folder))
        if folder.is_dir():
            return datasets.load_dataset(str(folder), dataset.config, split=split)
        if at not in revisions and not datasets.config.HF_HUB_OFFLINE:
            from huggingface_hub import dataset_info

            revisions[at] = str(dataset_info(dataset.path, revision=dataset.revision).sha)
        revision = revisions.get(at, dataset.revision)
        return datasets.load_dataset(dataset.path, dataset.config, split=split, revision=revision)


def _from_library(source: str, rows: Any, limit: int | None) -> list[Record]:
    if rows._indices is not None:
        rows = rows.flatten_indices(keep_in_memory=True)
    table = rows.data.table.slice(0, limit)
    if table.nbytes > MAX_BYTES:
        raise SpecError(f"{source} is over the limit of {MAX_BYTES // 2**30} GiB; set its limit or its split")
    return [Record(f"row {number}", values) for number, values in enumerate(table.to_pylist(), 1)]


def _by_content(value: object) -> str:
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)
