"""Finds a row's images, reads them from where the row says, and puts them into its prompt."""

import dataclasses
import functools
import hashlib
import json
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fsspec

from grpo.agent import Prompt
from grpo.data import cache
from grpo.data.files import Files
from grpo.data.rows import ImageColumn, Row
from grpo.data.shard import Shard
from grpo.data.sources import http_options, reading
from grpo.images import marks
from grpo.images.album import Album
from grpo.images.pictures import MAX_BYTES
from grpo.plumbing.http.retries import patiently
from grpo.spec import SpecError
from grpo.spec.environment import is_url

_LOOKS_LIKE_ONE = re.compile(
    r"^(data:image/|\w+://\S+$|iVBORw0KGgo|/9j/|UklGR)|\.(png|jpe?g|webp|gif|bmp|tiff?)\s*$", re.I
)
"""The last three beginnings are those of PNG, JPEG and WebP in base64."""


def references_in(value: Any) -> list[str]:
    """Returns the path or URL of each image in a column's value."""
    if isinstance(value, str) and value.lstrip().startswith(
        ("[", "{")
    ):  # A CSV file can hold a list only as text.
        try:
            value = json.loads(value if '"' in value else value.replace("'", '"'))
        except ValueError:
            return [value]
    return list(filter(None, map(marks.reference_of, value if isinstance(value, list) else [value])))


def holds_images(value: Any) -> bool:
    try:
        return any(map(_LOOKS_LIKE_ONE.search, references_in(value)))
    except ValueError:
        return False


def stamp_of(files: Iterable[str]) -> str:
    """Returns a value that changes when any of the files does."""
    facts = (each.stat() if (each := Path(file)).exists() else None for file in files)
    return cache.digest_of([own and (own.st_size, own.st_mtime_ns, own.st_ctime_ns) for own in facts])


class ImageReader:
    def __init__(self, files: Files, folder: Path, named: bool) -> None:
        """Downloads are kept in `folder`. Unless the column was `named`, it counts only if it holds images."""
        self._files, self._folder, self._named = files, folder, named
        self.local: dict[str, None] = {}
        """The files on this machine that have been read, as an ordered set."""

    def column_of(self, row: Row, album: Album) -> ImageColumn | None:
        found = [each for each in row.images if self._named or (album.has_tower and holds_images(each.value))]
        if found[1:]:
            raise ValueError(f"both {found[0].name} and {found[1].name} hold images; name one as imageField")
        return next(iter(found), None)

    def opened(self, row: Row, shard: Shard, album: Album) -> Row:
        """Returns the row with its images in the prompt, and as data URLs in their column. Raises `ValueError`."""
        fetch = functools.partial(self._fetch, shard)
        prompt, columns = row.prompt, row.columns
        if column := self.column_of(row, album):
            pictures = [album.add(each, fetch) for each in references_in(column.value)]
            if prompt:  # Without one, the program or the class that makes it gets them through the column.
                prompt = _with_images(prompt, [marks.named(each.name) for each in pictures])
            urls = [each.url for each in pictures]
            if column.name in columns:
                several = isinstance(column.value, list) or len(urls) > 1
                columns = columns | {column.name: urls if several else next(iter(urls), None)}
        return dataclasses.replace(row, prompt=album.take_in(prompt, fetch), columns=columns)

    def _fetch(self, shard: Shard, reference: str) -> bytes:
        """A relative path starts from the data file's folder."""
        reference = reference.removeprefix("file://")
        if shard.address.startswith("hf://") and not is_url(reference):
            pinned = re.sub(r"^(hf://datasets/[^/]+/[^/]+)", rf"\1@{shard.stamp}", shard.address)
            reference = posixpath.join(posixpath.dirname(pinned), reference)
        elif not (is_url(reference) or reference.startswith("~")):
            reference = posixpath.join(posixpath.dirname(shard.name), reference)
        if is_url(reference):
            return self._downloaded(reference)
        file = self._files.place_of(reference)
        self.local[str(file)] = None
        try:
            with file.open("rb") as stream:
                return stream.read(MAX_BYTES + 1)
        except OSError as error:
            raise ValueError(f"{file}: {error.strerror}") from None

    def _downloaded(self, url: str) -> bytes:
        def download(folder: Path) -> None:
            options = http_options(url) if url.startswith("http") else {}
            store, path = fsspec.url_to_fs(url, **options)
            with store.open(path, "rb") as stream:
                (folder / "image").write_bytes(stream.read(MAX_BYTES + 1))

        key = f"image-{hashlib.sha256(url.encode()).hexdigest()}"
        try:
            with reading("it"):
                return (
                    patiently(url, lambda: cache.entry(self._folder, key, download)) / "image"
                ).read_bytes()
        except SpecError as error:
            raise ValueError(str(error)) from None


def _with_images(prompt: Prompt, images: list[str]) -> Any:
    """Puts each image in its place. If the text marks none, they all go before the first user message's text."""
    places = sum(map(marks.count_places, marks.texts_of(prompt)))
    if places:
        if places != len(images):
            raise ValueError(f"its text has {places} of {marks.PLACE}, and it has {len(images)} image(s)")
        left = iter(images)
        return marks.changed(prompt, lambda text: marks.filled(text, left))
    if isinstance(prompt, str):
        return "".join(images) + prompt
    if not images:
        return prompt
    if (at := next((index for index, each in enumerate(prompt) if each["role"] == "user"), None)) is None:
        raise ValueError(f"it has no user message and no {marks.PLACE}, so its image has no place")
    return [
        *prompt[:at],
        prompt[at] | {"content": "".join(images) + prompt[at]["content"]},
        *prompt[at + 1 :],
    ]
