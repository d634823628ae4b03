"""Which row a task stands for, and its samples' seed. Both follow from the task's key and the run's seed."""

import functools
import hashlib
import random
from collections.abc import Sequence
from typing import NamedTuple

from grpo.mix import place_of
from grpo.rollout.messages import Task


class Pick(NamedTuple):
    environment: int
    row: int
    seed: int
    """Sample i of the group uses `seed + i`."""


def pick_training(
    task: Task, seed: int, prompts_per_step: int, sizes: Sequence[int], weights: tuple[float, ...]
) -> Pick:
    """Each environment goes through its rows in a new order every epoch."""
    environment, position = place_of(task.step, task.slot, prompts_per_step, weights)
    size = sizes[environment]
    if task.tries:
        # A replacement comes from outside the order, so that it moves no other slot's row.
        row = _hash(seed, "replacement", task.step, task.slot, task.tries) % size
    else:
        epoch, index = divmod(position, size)
        row = _shuffled(size, _hash(seed, "order", environment, epoch))[index]
    return Pick(environment, row, _hash(seed, "train", task.step, task.slot, task.tries))


def pick_evaluation(task: Task, seed: int, sizes: Sequence[int]) -> Pick:
    """Every held-out row once. The seed ignores the step, so evaluations differ by their weights alone."""
    row = task.slot
    for environment, size in enumerate(sizes):
        if row < size:
            return Pick(environment, row, _hash(seed, "eval", environment, row) + task.tries * 2**32)
        row -= size
    raise IndexError(f"there is no held-out row {task.slot}")


def _hash(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])


@functools.lru_cache(maxsize=64)
def _shuffled(size: int, seed: int) -> list[int]:
    # Python promises the same numbers in every version for random() alone, and not for shuffle().
    generator = random.Random(seed)
    return sorted(range(size), key=lambda _: generator.random())
