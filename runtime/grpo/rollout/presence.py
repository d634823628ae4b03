"""Who has been heard from lately. It lives in memory: heartbeats fill it again within seconds."""

import time
from typing import Generic, TypeVar

SILENCE_SECONDS = 20.0

T = TypeVar("T")


class Presence(Generic[T]):
    def __init__(self) -> None:
        self._heard: dict[str, tuple[float, T]] = {}

    def beat(self, name: str, value: T) -> None:
        self._heard[name] = (time.monotonic(), value)

    def alive(self) -> list[T]:
        since = time.monotonic() - SILENCE_SECONDS
        self._heard = {name: entry for name, entry in self._heard.items() if entry[0] > since}
        return [value for _, value in self._heard.values()]
