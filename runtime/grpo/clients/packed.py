"""Packs long lists of numbers for JSON. Parsing and checking them one by one would take most of the API's time."""

import base64
import struct
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainSerializer, WrapValidator


def packed(code: str, low: float, high: float) -> tuple[WrapValidator, PlainSerializer]:
    """Returns annotations that write a list as base64 of 32-bit numbers (`i` or `f`), and read that or a plain list."""

    def read(value: object, read_list: Callable[[object], Any]) -> Any:
        if not isinstance(value, str):
            return read_list(value)
        numbers = np.frombuffer(base64.b64decode(value, validate=True), code)
        sound = len(numbers) and low <= numbers.min() and numbers.max() <= high
        # If a number is out of range, the ordinary validator runs, since its error names that number.
        return numbers.tolist() if sound else read_list(numbers.tolist())

    def write(numbers: list[Any]) -> str:
        return base64.b64encode(struct.pack(f"{len(numbers)}{code}", *numbers)).decode()

    return WrapValidator(read), PlainSerializer(write, when_used="json")


Bytes = Annotated[
    bytes,
    BeforeValidator(
        lambda value: base64.b64decode(value, validate=True) if isinstance(value, str) else value
    ),
    PlainSerializer(lambda value: base64.b64encode(value).decode(), when_used="json"),
]
"""Bytes, which are base64 in JSON."""
