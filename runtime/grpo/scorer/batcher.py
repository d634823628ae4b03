"""Lets many threads share a model, which takes the work of all those that wait for it in one call."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    def __init__(self, compute: Callable[[list[Item]], list[Result]], together: bool) -> None:
        """`compute` gives a result for each item. Without `together`, it gets one caller's items at a time."""
        self._compute, self._together = compute, together
        self._waiting: deque[tuple[list[Item], Future[list[Result]]]] = deque()
        self._turn = threading.Lock()

    def __call__(self, items: list[Item]) -> list[Result]:
        own: Future[list[Result]] = Future()
        self._waiting.append((items, own))
        with self._turn:
            while not own.done():
                self._serve(len(self._waiting) if self._together else 1)
        return own.result()

    def _serve(self, count: int) -> None:
        calls = [self._waiting.popleft() for _ in range(count)]
        try:
            results = iter(self._compute([item for items, _ in calls for item in items]))
        except Exception as error:
            for _, future in calls:
                future.set_exception(error)
        else:
            for items, future in calls:
                future.set_result(list(itertools.islice(results, len(items))))
