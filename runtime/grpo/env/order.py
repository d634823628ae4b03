"""Picks a task's row and its samples' seed. Both depend only on the task and the run's seed."""

import functools
import hashlib
import random
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from grpo.clients.messages import Task
from grpo.spec.mix import BEGINNING, Start, place_of

SHUFFLED_ROWS = 2**25
"""The most rows whose shuffled order is held in memory. For a larger dataset, each row's place is computed."""

_shuffling = threading.Lock()


class Pick(NamedTuple):
    environment: int
    row: int
    seed: int
    """Sample i of the group uses `seed + i`."""


def pick_training(
    task: Task,
    seed: int,
    prompts_per_step: int,
    sizes: Sequence[int],
    weights: tuple[float, ...],
    start: Start = BEGINNING,
    is_solved: Callable[[int, int], bool] | None = None,
) -> Pick:
    """Picks the row for a training task. Each environment goes through its rows in a new order every epoch."""
    key: tuple[object, ...] = (task.step, task.slot, task.tries)
    if task.draw:  # A draw keeps its row when it is late, but its samples get new seeds.
        environment, position = task.draw.environment, task.draw.position
        key = ("draw", environment, position, task.tries)
    else:
        environment, position = place_of(task.step, task.slot, prompts_per_step, weights, start)
    size = sizes[environment]
    if task.tries:
        # The replacement for a dropped group is drawn at random, so that no other slot's row shifts.
        row = _hash(seed, "replacement", *key) % size
    else:
        epoch, index = divmod(position, size)
        order = start.orders[environment] if start.orders else environment
        row = _row_at(index, size, _hash(seed, "order", order, epoch))
    if is_solved and is_solved(environment, row):
        # So is that for a solved row. If all rows are solved, the run goes on with them.
        shuffle = _hash(seed, "unsolved", *key)
        others = (_permuted(index, size, shuffle) for index in range(size))
        row = next((each for each in others if not is_solved(environment, each)), row)
    return Pick(environment, row, _hash(seed, "train", *key, *([task.step] if task.draw else [])))


def pick_evaluation(task: Task, seed: int, sizes: Sequence[int]) -> Pick:
    """Picks each held-out row once. The seed ignores the step, so that evaluations differ only by their weights."""
    row = task.slot
    for environment, size in enumerate(sizes):
        if row < size:
            return Pick(environment, row, _hash(seed, "eval", environment, row) + task.tries * 2**32)
        row -= size
    raise IndexError(f"there is no held-out row {task.slot}")


def _hash(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])


def _row_at(index: int, size: int, seed: int) -> int:
    if size > SHUFFLED_ROWS:
        return _permuted(index, size, seed)
    with _shuffling:  # A step's tasks arrive together, and without the lock each would shuffle all rows.
        return int(_shuffled(size, seed)[index])


@functools.lru_cache(maxsize=64)
def _shuffled(size: int, seed: int) -> np.ndarray:
    """Returns the rows sorted by `random.Random(seed).random()`, which is the same in every version of Python."""
    *state, position = random.Random(seed).getstate()[1]
    generator = np.random.RandomState()
    generator.set_state(("MT19937", np.array(state, np.uint32), position, 0, 0.0))
    return np.argsort(generator.random_sample(size), kind="stable").astype(np.int32)


def _permuted(index: int, size: int, seed: int) -> int:
    """Returns the row at `index` of a pseudo-random order, without holding that order in memory.

    A Feistel network permutes numbers with an even count of bits, and is applied until the result is below `size`.
    """
    bits = (size.bit_length() + 1) // 2
    while True:
        high, low = divmod(index, 2**bits)
        for turn in range(4):
            high, low = low, high ^ _hash(seed, turn, low) % 2**bits
        if (index := high * 2**bits + low) < size:
            return index
