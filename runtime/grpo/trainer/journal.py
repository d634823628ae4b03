"""The JSONL outputs. They only grow, and a resume cuts them back to their sizes at its checkpoint."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from grpo.outputs import EVAL, EVAL_SAMPLES, JOURNALS, METRICS, SAMPLES, Outputs, flush
from grpo.rollout.messages import Batch, Group
from grpo.trainer.loss import advantages


class Journal:
    def __init__(self, outputs: Outputs, sizes: dict[str, int]) -> None:
        self._folder = outputs.folder
        for name in JOURNALS:
            with (self._folder / name).open("ab") as file:
                file.truncate(min(sizes.get(name, 0), file.tell()))

    def add_step(self, metrics: dict[str, Any], groups: Sequence[Group]) -> None:
        self._append(SAMPLES, _samples(metrics["step"], groups))
        self._append(METRICS, [metrics])

    def add_evaluation(self, step: int, groups: Sequence[Group]) -> None:
        rows = []
        for name in dict.fromkeys(group.environment for group in groups):
            rewards = [each.reward for group in groups if group.environment == name for each in group.samples]
            scored = len(rewards) - rewards.count(None)
            rows.append({"step": step, "environment": name, "reward": _mean(rewards), "samples": scored})
        self._append(EVAL_SAMPLES, _samples(step, groups))
        self._append(EVAL, rows)

    def settle(self) -> dict[str, int]:
        """Force the files to disk, and return their sizes."""
        for name in JOURNALS:
            flush(self._folder / name)
        return {name: (self._folder / name).stat().st_size for name in JOURNALS}

    def _append(self, name: str, rows: Iterable[dict[str, Any]]) -> None:
        with (self._folder / name).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def batch_metrics(step: int, batch: Batch) -> dict[str, Any]:
    samples = [sample for group in batch.groups for sample in group.samples]
    by_function, logged = defaultdict(list), defaultdict(list)
    for group in batch.groups:
        for name, value in group.metrics.items():
            logged[name].append(value)
        for sample in group.samples:
            for name, reward in sample.rewards.items():
                by_function[name].append(reward)
    spreads = [any(advantages([sample.reward for sample in group.samples])) for group in batch.groups]
    return {
        "step": step,
        "reward": _mean(sample.reward for sample in samples),
        "rewards": {name: _mean(values) for name, values in by_function.items()},
        "logged": {name: _mean(values) for name, values in logged.items()},
        "staleness": step - 1 - min(sample.oldest.step for sample in samples),
        "completion_tokens": sum(len(sample.token_ids) for sample in samples),
        "truncated_fraction": _mean(sample.finish_reason == "length" for sample in samples),
        "no_spread_fraction": _mean(not spread for spread in spreads),
        "dropped_groups": len(batch.dropped),
    }


def _samples(step: int, groups: Sequence[Group]) -> Iterator[dict[str, Any]]:
    for group in groups:
        for sample in group.samples:
            yield {
                "step": step,
                "environment": group.environment,
                "row": group.row,
                "prompt": group.prompt,
                "completion": sample.text,
                "reward": sample.reward,
                "rewards": sample.rewards,
                "finish_reason": sample.finish_reason,
                "policy_version": sample.oldest.step,
                **({"extra": sample.extra} if sample.extra else {}),
            }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
