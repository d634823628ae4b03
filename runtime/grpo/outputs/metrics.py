"""Computes the metrics of a batch and of an evaluation."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from pydantic import BaseModel

from grpo.clients.messages import Batch, Group, Late, Sample, has_spread
from grpo.spec.training import Evaluation

Z = statistics.NormalDist().inv_cdf(0.975)
"""An interval of this many standard errors to each side has a confidence of 95%."""


class Outcome(BaseModel):
    """What the metrics need of a group."""

    environment: str
    row: int | None
    sample_rewards: list[float | None]
    rewards: dict[str, list[float | None]]
    """The values of each of the environment's rewards."""
    logged: dict[str, float]
    completion_tokens: int
    truncated: int

    @classmethod
    def of(cls, group: Group) -> Self:
        return cls(
            environment=group.environment,
            row=group.row,
            sample_rewards=[sample.reward for sample in group.samples],
            rewards=_collected(pair for sample in group.samples for pair in sample.rewards.items()),
            logged=group.metrics,
            completion_tokens=sum(sample.all_written for sample in group.samples),
            truncated=sum(sample.finish_reason == "length" for sample in group.samples),
        )

    @property
    def scored(self) -> list[float]:
        return [reward for reward in self.sample_rewards if reward is not None]


def batch_metrics(step: int, batch: Batch) -> dict[str, Any]:
    samples = [sample for group in batch.groups for sample in group.samples]
    drops, outcomes = Counter(batch.dropped), list(map(Outcome.of, batch.groups))
    known = [each.logprobs for group in batch.groups for each in group.sequences if each.logprobs]
    return {
        "step": step,
        **_of_groups(outcomes),
        "environments": {name: _of_groups(own) for name, own in _by_environment(outcomes).items()},
        "staleness": step - 1 - min(group.versions[0].step for group in batch.groups),
        "completion_length": statistics.fmean(sample.all_written for sample in samples),
        "entropy": -sum(map(sum, known)) / sum(map(len, known)) if known else None,
        "no_spread_fraction": _mean(not _teaches(group) for group in batch.groups),
        "refilled_fraction": drops["no_spread"] / (drops["no_spread"] + len(batch.groups)),
        "dropped_groups": drops.total() + (batch.late.groups if batch.late else 0),
        **_of_teachers(batch.groups),
        **(_of_late_groups(samples, batch.late) if batch.late else {}),
    }


def _of_teachers(groups: Sequence[Group]) -> dict[str, Any]:
    if not (taught := [each for group in groups for each in group.sequences if each.teacher_logprobs]):
        return {}
    known = [each for each in taught if each.logprobs]
    gap = sum(sum(each.logprobs or ()) - sum(each.teacher_logprobs or ()) for each in known)
    return {"teacher_kl": gap / sum(each.written for each in known) if known else None}


def _of_late_groups(trained: Sequence[Sample], late: Late) -> dict[str, Any]:
    tokens = sum(sample.all_written for sample in trained)
    mean_of_all = (tokens + late.tokens) / (len(trained) + late.samples)
    return {"late_groups": late.groups, "length_bias": tokens / len(trained) / mean_of_all - 1}


def evaluation_metrics(
    step: int, outcomes: Sequence[Outcome], settings: Evaluation
) -> Iterator[dict[str, Any]]:
    for name, own in _by_environment(outcomes).items():
        scored = [each.scored for each in own if each.scored]
        line = {"step": step, "environment": name, **_of_groups(own), "samples": sum(map(len, scored))}
        line |= {"rows": len(scored), "reward_interval": reward_interval(scored)}
        for k in settings.pass_at:
            chances = [pass_at(k, rewards, settings.pass_reward) for rewards in scored]
            known = [each for each in chances if each is not None]
            line |= {f"pass@{k}": _mean(known), f"pass@{k}_interval": share_interval(known)}
        yield line


def pass_at(k: int, rewards: Sequence[float], threshold: float) -> float | None:
    """Return the chance that at least one of k rewards, drawn without replacement, reaches the threshold."""
    if len(rewards) < k:
        return None
    return 1 - math.comb(sum(reward < threshold for reward in rewards), k) / math.comb(len(rewards), k)


def share_interval(shares: Sequence[float]) -> tuple[float, float] | None:
    """Return Wilson's interval for the mean of one share a row. It keeps a width even if no row or every row passed."""
    if not (rows := len(shares)):
        return None
    mean, weight = statistics.fmean(shares), Z**2 / rows
    middle = (mean + weight / 2) / (1 + weight)
    half = Z * math.sqrt(mean * (1 - mean) / rows + weight / rows / 4) / (1 + weight)
    return min(max(middle - half, 0.0), mean), max(min(middle + half, 1.0), mean)


def reward_interval(rows: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """Return an interval for the mean reward. Rows are the unit, since one row's samples are not independent."""
    if len(rows) < 2:
        return None
    rewards = [reward for row in rows for reward in row]
    mean = statistics.fmean(rewards)
    if set(rewards) <= {0, 1}:
        return share_interval([mean] * len(rows))
    squares = sum((sum(row) - mean * len(row)) ** 2 for row in rows)
    half = Z * math.sqrt(squares * len(rows) / (len(rows) - 1)) / len(rewards)
    return mean - half, mean + half


def _teaches(group: Group) -> bool:
    own_advantages = any(any(sample.advantages or ()) for sample in group.samples)
    return own_advantages or has_spread([sample.reward for sample in group.samples])


def _of_groups(groups: Sequence[Outcome]) -> dict[str, Any]:
    named = ((name, value) for each in groups for name, values in each.rewards.items() for value in values)
    samples = sum(len(each.sample_rewards) for each in groups)
    return {
        "reward": _mean(reward for each in groups for reward in each.sample_rewards),
        "rewards": _means(named),
        "logged": _means(pair for each in groups for pair in each.logged.items()),
        "completion_tokens": sum(each.completion_tokens for each in groups),
        "truncated_fraction": sum(each.truncated for each in groups) / samples,
    }


def _by_environment(groups: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    return _collected((group.environment, group) for group in groups)


def _collected(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for name, value in pairs:
        found[name].append(value)
    return found


def _means(pairs: Iterable[tuple[str, float | None]]) -> dict[str, float | None]:
    return {name: _mean(values) for name, values in _collected(pairs).items()}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
