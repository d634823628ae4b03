"""Writes an image into a text as a mark, so that a message's content is always a string.

A mark is first inline, and holds a path, a URL or the image itself as a data URL. An album then reads the image, and
leaves a mark with the image's name. This module also runs in users' virtual environments, so it needs no package.
"""

import base64
import io
import re
from collections.abc import Callable, Iterator
from typing import Any

from grpo.agent import Prompt

PLACE = "<image>"
"""In a dataset's text, this says where the row's next image goes."""
NAMED = re.compile(r"<image:([0-9a-f]{32}\.(?:png|jpg))>")

_EDGE = "\U000f0001"  # No text has this character, which is for private use.
INLINE = re.compile(f"{_EDGE}([^{_EDGE}]*){_EDGE}")

_PLACES = re.compile(f"{PLACE}|{INLINE.pattern}")

PART_TYPES = ("image", "image_url", "input_image")
_KEYS = ("bytes", "image", "image_url", "source", "url", "path", "data", "base64")
"""The keys under which `datasets`, verl and the APIs of OpenAI and Anthropic keep an image."""


def inline(reference: str) -> str:
    return f"{_EDGE}{reference}{_EDGE}"


def named(name: str) -> str:
    return f"<image:{name}>"


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def is_pillows(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.") and hasattr(value, "save")


def is_image_part(value: Any) -> bool:
    """Whether something that a tool gave is an image, and not just data that mentions one."""
    if not (isinstance(value, dict) and value.get("type") in PART_TYPES):
        return is_pillows(value)
    return (reference_of(value) or "").startswith("data:") or isinstance(value.get("source"), dict)


def reference_of(value: Any) -> str | None:
    """Returns the path or URL of an image in any of the forms that it is kept in, or None if the value is empty."""
    if isinstance(value, dict):
        return next(filter(None, (reference_of(value.get(key)) for key in _KEYS)), None)
    if is_pillows(value):
        from PIL import ImageOps

        upright = ImageOps.exif_transpose(value)
        (upright.convert("RGB") if upright.mode in ("CMYK", "YCbCr", "HSV") else upright).save(
            file := io.BytesIO(), "PNG"
        )
        value = file.getvalue()
    if isinstance(value, bytes):
        return data_url(value) if value else None
    if value is None or value != value:  # pandas writes NaN for a missing value.
        return None
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.80} is no image")
    return value.strip() or None


def of_part(part: Any) -> str:
    """Returns the mark for an image among a message's parts. A part that holds none is the place for the row's own."""
    return inline(reference_of(part) or "")


def count_places(text: str) -> int:
    """An empty inline mark is a place too. Unlike `PLACE`, which may be mere text, it is an error if left unfilled."""
    return sum(not found[1] for found in _PLACES.finditer(text))


def filled(text: str, images: Iterator[str]) -> str:
    return _PLACES.sub(lambda found: found[0] if found[1] else next(images), text)


def changed(prompt: Prompt, change: Callable[[str], str]) -> Any:
    if isinstance(prompt, str):
        return change(prompt)
    return [each | {"content": change(each["content"])} if each.get("content") else each for each in prompt]


def texts_of(prompt: Prompt) -> list[str]:
    return [prompt] if isinstance(prompt, str) else [each.get("content") or "" for each in prompt]


def names_in(prompt: Prompt) -> list[str]:
    return [name for text in texts_of(prompt) for name in NAMED.findall(text)]


def as_parts(text: str) -> list[dict[str, str]]:
    """Returns the content in the form in which chat templates take images."""
    return [
        {"type": "image"} if index % 2 else {"type": "text", "text": piece}
        for index, piece in enumerate(NAMED.split(text))
        if piece
    ]
