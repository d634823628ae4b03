"""Writes the JSONL outputs. They only grow, and a resume cuts them back to their sizes at its checkpoint."""

import json
import logging
import mmap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from grpo.clients.messages import Group
from grpo.outputs.files import flush
from grpo.outputs.folder import EVAL, EVAL_SAMPLES, IMAGES, JOURNALS, METRICS, SAMPLES, Outputs, parse_row
from grpo.outputs.metrics import Outcome, evaluation_metrics
from grpo.spec.training import Evaluation

log = logging.getLogger(__name__)


class Journal:
    def __init__(self, outputs: Outputs, evaluation: Evaluation, step: int, sizes: dict[str, int]) -> None:
        """Cuts the files back to the checkpoint of `step`, at which they had these `sizes`."""
        self._outputs, self._folder, self._evaluation = outputs, outputs.folder, evaluation
        outputs.require_own()
        for name in JOURNALS:
            if _cut(self._folder / name, step, size := sizes.get(name, 0)) < size:
                log.warning("%s has lost some of its lines up to step %d; the run goes on", name, step)

    def add_step(self, metrics: dict[str, Any], groups: Sequence[Group]) -> None:
        self._append(SAMPLES, sample_lines(metrics["step"], groups))
        self._append(METRICS, [metrics])

    def add_evaluation(self, step: int, groups: Sequence[Group]) -> list[dict[str, Any]]:
        self._append(EVAL_SAMPLES, (line | {"held_out": True} for line in sample_lines(step, groups)))
        outcomes = list(map(Outcome.of, groups))
        self._append(EVAL, rows := list(evaluation_metrics(step, outcomes, self._evaluation)))
        return rows

    def flush(self) -> dict[str, int]:
        """Force the files to disk, and return their sizes."""
        for name in JOURNALS:
            flush(self._folder / name)
        return {name: (self._folder / name).stat().st_size for name in JOURNALS}

    def _append(self, name: str, rows: Iterable[dict[str, Any]]) -> None:
        self._outputs.require_own()
        with (self._folder / name).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def _cut(path: Path, step: int, size: int) -> int:
    """Keeps at most `size` bytes, and returns how many.

    Someone may have cut or edited the file, so the end moves back to a whole line that is not from a later step.
    """
    with path.open("a+b") as file:
        if end := min(size, file.tell()):
            with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as text:
                while end:
                    start = text.rfind(b"\n", 0, end - 1) + 1
                    if (row := parse_row(text[start:end])) and row["step"] <= step:
                        break
                    end = start
        file.truncate(end)
    return end


def sample_lines(step: int, groups: Sequence[Group], first: int = 0) -> Iterator[dict[str, Any]]:
    for index, group in enumerate(groups, first):
        for sample in group.samples:
            names = (each.name for sequence in sample.sequences for each in sequence.images)
            images = [f"{IMAGES}/{name}" for name in dict.fromkeys(names)]
            yield {
                "step": step,
                "group": index,
                "environment": group.environment,
                "row": group.row,
                "prompt": sample.prompt or group.prompt,
                "completion": sample.text,
                "reward": sample.reward,
                "rewards": sample.rewards,
                "finish_reason": sample.finish_reason,
                "policy_version": min(each.oldest for each in sample.sequences).step,
                **({"images": images} if images else {}),
                **({"messages": sample.messages} if sample.messages else {}),
                **({"branches": len(sample.sequences)} if sample.branches else {}),
                **({"extra": sample.extra} if sample.extra else {}),
            }
