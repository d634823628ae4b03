"""Finds the files that a dataset's `path` stands for."""

import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from grpo.data import hub, splits
from grpo.data.files import Files, is_glob
from grpo.data.shard import Shard
from grpo.plumbing.http.retries import patiently, raise_if_unavailable
from grpo.spec import SpecError
from grpo.spec.environment import Dataset, file_name, format_of, is_url

_STAMPS = ("ETag", "etag", "generation", "blob_id", "Content-MD5", "LastModified", "Last-Modified", "mtime")
"""The keys under which fsspec's file systems report values that change with a file's content."""


@dataclass(frozen=True)
class Source:
    shards: list[Shard]
    cut: splits.Cut | None = None
    """Selects the rows that a split such as `train[:90%]` takes from the shards."""


@contextlib.contextmanager
def reading(source: str) -> Iterator[None]:
    """Turns any error of a file system or a format into a `SpecError` that names `source`."""
    try:
        yield
    except SpecError:
        raise
    except UnicodeDecodeError:
        raise SpecError(f"{source} is not UTF-8 text; save it as UTF-8") from None
    except Exception as error:
        raise_if_unavailable(error)
        reason = "it does not exist" if type(error) is FileNotFoundError else str(error)
        reason = " ".join(f"{reason} ({error.__cause__})".removesuffix(" (None)").split())
        raise SpecError(f"{source} cannot be read: {reason:.400}") from None


def http_options(url: str) -> dict[str, Any]:
    """The file is read as a stream, since not every server answers range requests."""
    return {"block_size": 0, "encoded": "%" in url, "client_kwargs": {"trust_env": True}}


class Finder:
    def __init__(self, dataset: Dataset, field: str, files: Files, revisions: dict[str, str]) -> None:
        """The commit of a hub dataset is added to `revisions`, unless it is there already."""
        self._dataset, self._field, self._files, self._revisions = dataset, field, files, revisions
        self._at = f"{field}.path"
        self.warnings: list[str] = []

    def sources(self) -> list[Source]:
        found: list[Source] = []
        seen: dict[str, str] = {}
        for path in self._dataset.paths:
            with reading(f"{self._at}: {path}"):
                find = self._remote if is_url(path) else self._local
                own = patiently(f"{self._at}: {path}", functools.partial(find, path))
            for address, name in {
                each.address: each.name for source in own for each in source.shards
            }.items():
                if address in seen:
                    raise SpecError(f"{self._at}: {seen[address]} and {path} both hold {name}")
                seen[address] = path
            found += own
        return found

    def _local(self, path: str) -> list[Source]:
        if (file := self._files.place_of(path)).is_file():
            return self._named_files({path: _info(file)}, None)
        root, pattern = self._files.root_of(path), str(Path(path).expanduser())
        if (folder := root / pattern).is_dir():
            files = (
                Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names
            )
            return self._folder(path, {str(each.relative_to(folder)): _info(each) for each in files}, None)
        if is_glob(path):
            names = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
            if found := {name: _info(root / name) for name in names if (root / name).is_file()}:
                return self._named_files(found, None)
            raise SpecError(f"{self._at}: no file matches {folder}")
        splits.refuse_spreadsheet(path, self._at)
        if format_of(path):
            raise SpecError(f"{self._at}: {path} is not a key of spec.files, and there is no file {file}")
        if self._dataset.paths != [path] or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", path):
            raise SpecError(f"{self._at}: there is no file or folder {file}")
        with reading(f"{self._at}: there is no file or folder {file}, and the hub's {path}"):
            repository = hub.Repository(path, self._revisions.get(self._at, self._dataset.revision))
        self._revisions[self._at] = repository.commit
        return self._splits(
            splits.Folder(path, list(repository.sizes), repository.read_text), repository.shard
        )

    def _remote(self, url: str) -> list[Source]:
        if url.startswith(("http://", "https://")):
            store = fsspec.filesystem("http", **http_options(url))
            return self._named_files({url: store.info(url) | {"name": url}}, store)
        store, path = fsspec.url_to_fs(url, use_listings_cache=False)
        if is_glob(url):
            found = [each for each in store.glob(path, detail=True).values() if each["type"] == "file"]
            if not found:
                raise SpecError(f"{self._at}: no file matches {url}")
            return self._named_files({store.unstrip_protocol(each["name"]): each for each in found}, store)
        if (info := store.info(path))["type"] == "file":
            return self._named_files({url: info}, store)
        inside = store.find(path, detail=True).items()
        return self._folder(url, {name.removeprefix(path).lstrip("/"): each for name, each in inside}, store)

    def _named_files(self, infos: dict[str, dict[str, Any]], store: Any) -> list[Source]:
        dataset, shards = self._dataset, []
        if len(dataset.paths) == 1 and (dataset.config or dataset.split or dataset.revision):
            raise SpecError(f"{self._field}: config, split and revision have no effect on a file or a glob")
        for name in sorted(infos):
            splits.refuse_spreadsheet(name, self._at)
            if not (kind := dataset.format or format_of(name)):
                raise SpecError(
                    f"{self._field}.format: is required, since the name {file_name(name).name} does not say it"
                )
            shards.append(_shard(name, kind, infos[name], store))
        return [Source(shards)]

    def _folder(self, path: str, infos: dict[str, dict[str, Any]], store: Any) -> list[Source]:
        def shard(name: str) -> Shard:
            return _shard(f"{path.rstrip('/')}/{name}", format_of(name), infos[name], store)

        def read_text(name: str) -> str:
            with shard(name).open() as file:
                return file.read().decode("utf-8-sig")

        if self._dataset.revision:
            raise SpecError(f"{self._field}.revision: has no effect, since {path} is a folder")
        return self._splits(splits.Folder(path, list(infos), read_text), shard)

    def _splits(self, folder: splits.Folder, shard: Any) -> list[Source]:
        choice = splits.choose(folder, self._dataset, self._field)
        self.warnings += choice.warnings
        return [Source(list(map(shard, names)), cut) for names, cut in choice.parts]


def written_by(function: str, file: Path) -> Source:
    """The file has no stamp, so that nothing is cached for rows that are made anew at each start."""
    return Source([_shard(function, "json", _info(file) | {"mtime": None}, None)])


def _info(file: Path) -> dict[str, Any]:
    """Returns a local file's details as fsspec would. It adds the ctime, since a copy can preserve the mtime."""
    facts = file.stat() if file.exists() else file.lstat()
    return {
        "name": str(file.resolve()),
        "size": facts.st_size,
        "mtime": (facts.st_mtime_ns, facts.st_ctime_ns),
    }


def _shard(name: str, kind: Any, info: dict[str, Any], store: Any) -> Shard:
    store = store or fsspec.filesystem("file")
    stamps = [str(info[key]) for key in _STAMPS if info.get(key)]
    opened = functools.partial(store.open, info["name"], "rb")
    return Shard(
        name, kind, store.unstrip_protocol(info["name"]), info["size"], " ".join(stamps) or None, opened
    )
