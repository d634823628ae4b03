"""Turns rewards into advantages. Each value of `algorithm.advantage` is a row of `ESTIMATORS`."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from grpo.clients.messages import has_spread

SPREAD_FLOOR = 1e-4
"""This is added to a standard deviation before dividing by it, as in TRL."""
VARIANCE_FLOOR = 1e-8
"""This is added to a variance before whitening, as in verl."""


class Scored(NamedTuple):
    reward: float
    tokens: int
    """The number of tokens that the model wrote."""


Groups = list[list[Scored]]
Values = list[list[float]]


def advantages(groups: Sequence[Sequence[tuple[float | None, int]]], estimator: str, scale: str) -> Values:
    """Take each sample's reward and its number of tokens, and return its advantage.

    A sample without a reward is left out of every mean, and gets an advantage of 0.
    """
    known = [[Scored(reward, tokens) for reward, tokens in group if reward is not None] for group in groups]
    return [
        [0.0 if reward is None else next(found) for reward, _ in group]
        for group, found in zip(groups, map(iter, ESTIMATORS[estimator](known, scale)), strict=True)
    ]


def group_relative(groups: Groups, scale: str) -> Values:
    """Subtract each group's mean, and divide by the standard deviation that `scale` names."""

    def spread(samples: list[Scored]) -> float:
        return statistics.stdev(each.reward for each in samples) + SPREAD_FLOOR if len(samples) > 1 else 1

    common = spread([each for group in groups for each in group]) if scale == "batch" else 1
    divisors = (spread(group) if scale == "group" else common for group in groups)
    return [[each / by for each in _centered(group)] for group, by in zip(groups, divisors, strict=True)]


def leave_one_out(groups: Groups, _: str) -> Values:
    """Subtract the mean of the group's other rewards."""
    return [[each * len(group) / max(len(group) - 1, 1) for each in _centered(group)] for group in groups]


def whitened(groups: Groups, _: str) -> Values:
    """Give the rewards a mean of 0 and a variance of 1 over the batch's tokens."""
    samples = [each for group in groups for each in group]
    if not has_spread([each.reward for each in samples]):
        return none(groups, _)
    tokens = sum(each.tokens for each in samples)
    mean = sum(each.reward * each.tokens for each in samples) / tokens
    variance = sum((each.reward - mean) ** 2 * each.tokens for each in samples) / (tokens - 1)
    return [
        [(each.reward - mean) / math.sqrt(variance + VARIANCE_FLOOR) for each in group] for group in groups
    ]


def whitened_after_baseline(groups: Groups, scale: str) -> Values:
    centered = [list(map(Scored, _centered(group), (each.tokens for each in group))) for group in groups]
    return whitened(centered, scale)


def none(groups: Groups, _: str) -> Values:
    return [[0.0] * len(group) for group in groups]


def _centered(group: list[Scored]) -> list[float]:
    rewards = [each.reward for each in group]
    if not has_spread(rewards):
        return [0.0] * len(group)
    mean = statistics.fmean(rewards)
    return [each - mean for each in rewards]


ESTIMATORS: dict[str, Callable[[Groups, str], Values]] = {
    "group": group_relative,
    "rloo": leave_one_out,
    "reinforce_plus_plus": whitened,
    "reinforce_plus_plus_baseline": whitened_after_baseline,
    "critic": none,  # Its advantages come later, from the values of each token.
}
