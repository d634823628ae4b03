"""Assigns each slot of a run's batches to an environment, in proportion to the environments' weights."""

import functools
import math
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel, Field

RESOLUTION = 1000
"""Shares that are not small whole numbers are rounded to one part in this many."""


class Mix(BaseModel):
    prompts_per_step: int
    weights: list[tuple[str, float]]
    """Each environment's name and weight."""


class Start(BaseModel, frozen=True):
    """Where the environments stood in their data when the present mix took over. The default is a run's beginning."""

    step: int = Field(0, ge=0)
    drawn: tuple[int, ...] = Field((), max_length=32)
    """How many slots each environment had had."""
    orders: tuple[int, ...] = Field((), max_length=32)
    """The number that seeds each environment's order of rows, which stays when others are added or removed."""


BEGINNING = Start()


def start_of(earlier: Sequence[tuple[int, Mix]], now: Mix) -> Start:
    """Returns the start of the mix `now`. `earlier` has the mixes before it, each with its last step."""
    mixes = [*(mix for _, mix in earlier), now]
    orders = list(dict.fromkeys(name for mix in mixes for name, _ in mix.weights))
    step, drawn = 0, Counter[str]()
    for (last, mix), following in zip(earlier, mixes[1:], strict=True):
        if mix != following:
            drawn.update(dict(zip(dict(mix.weights), drawn_until(last - step, mix), strict=True)))
            step = last
    return Start(
        step=step,
        drawn=tuple(drawn[name] for name, _ in now.weights),
        orders=tuple(orders.index(name) for name, _ in now.weights),
    )


def drawn_until(step: int, mix: Mix, start: Start = BEGINNING) -> list[int]:
    """Returns how many slots each environment has had by the end of a step."""
    cycle, counts = _cycle(tuple(weight for _, weight in mix.weights))
    rounds, rest = divmod((step - start.step) * mix.prompts_per_step, len(cycle))
    more, before = Counter(environment for environment, _ in cycle[:rest]), start.drawn or [0] * len(counts)
    return [before[index] + rounds * count + more[index] for index, count in enumerate(counts)]


def place_of(
    step: int, slot: int, prompts_per_step: int, weights: tuple[float, ...], start: Start = BEGINNING
) -> tuple[int, int]:
    """Returns the slot's environment, and how many slots that environment has had before this one."""
    cycle, counts = _cycle(weights)
    rounds, index = divmod((step - 1 - start.step) * prompts_per_step + slot, len(cycle))
    environment, earlier = cycle[index]
    return environment, (start.drawn[environment] if start.drawn else 0) + rounds * counts[
        environment
    ] + earlier


@functools.cache
def _cycle(weights: tuple[float, ...]) -> tuple[list[tuple[int, int]], list[int]]:
    """Returns one cycle of slots with the environments spread evenly, and each environment's count in that cycle."""
    whole = all(weight == int(weight) for weight in weights) and sum(weights) <= RESOLUTION
    counts = [max(round(weight if whole else weight / sum(weights) * RESOLUTION), 1) for weight in weights]
    counts = [count // math.gcd(*counts) for count in counts]
    turns = [(environment, turn) for environment, count in enumerate(counts) for turn in range(count)]
    return sorted(turns, key=lambda each: (each[1] + 0.5) / counts[each[0]]), counts
