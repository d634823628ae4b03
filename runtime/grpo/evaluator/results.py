"""Writes an evaluation's files. A row counts as done once its line is in `pass_rates.jsonl`."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from grpo.clients.messages import Group, Inputs
from grpo.data.pass_rates import dataset_key
from grpo.outputs.files import flush, write_atomically
from grpo.outputs.folder import EVAL, EVAL_SAMPLES, PASS_RATES, Outputs, parse_row
from grpo.outputs.journal import sample_lines
from grpo.outputs.metrics import Outcome, evaluation_metrics, pass_at
from grpo.spec import RunSpec


class Results:
    def __init__(self, outputs: Outputs, spec: RunSpec, inputs: Inputs) -> None:
        """Takes up what an earlier attempt has finished, and cuts off the rest."""
        assert spec.evaluate_only
        self._outputs, self._evaluation = outputs, spec.evaluation
        self._held_out = spec.evaluate_only.rows == "evalDataset"
        self._datasets = {
            each.name: dataset_key(
                dataset, inputs.hashes[f"spec.environments[{index}].{spec.evaluate_only.rows}.path"]
            )
            for index, each in enumerate(spec.environments)
            if (dataset := each.datasets.get(spec.evaluate_only.rows))
        }
        rates, samples = outputs.folder / PASS_RATES, outputs.folder / EVAL_SAMPLES
        rows = min(_keep_lines(rates), _keep_lines(samples) // spec.evaluation.samples)
        _keep_lines(rates, rows)
        _keep_lines(samples, rows * spec.evaluation.samples)
        self._outcomes = list(map(Outcome.model_validate, outputs.rows(PASS_RATES)))

    @property
    def rows(self) -> int:
        return len(self._outcomes)

    def add(self, groups: Sequence[Group]) -> None:
        lines = sample_lines(0, groups, self.rows)
        self._append(EVAL_SAMPLES, (line | {"held_out": self._held_out} for line in lines))
        outcomes = list(map(Outcome.of, groups))
        self._append(PASS_RATES, map(self._line, outcomes))
        self._outcomes += outcomes

    def finish(self) -> None:
        lines = evaluation_metrics(0, self._outcomes, self._evaluation)
        write_atomically(self._outputs.folder / EVAL, "\n".join(map(json.dumps, lines)))

    def _line(self, outcome: Outcome) -> dict[str, Any]:
        rate = pass_at(1, outcome.scored, self._evaluation.pass_reward)
        first = {"environment": outcome.environment, "row": outcome.row, "pass_rate": rate and round(rate, 9)}
        return first | {"dataset": self._datasets[outcome.environment]} | outcome.model_dump()

    def _append(self, name: str, lines: Iterable[dict[str, Any]]) -> None:
        self._outputs.require_own()
        with (self._outputs.folder / name).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)
        flush(self._outputs.folder / name)


def _keep_lines(path: Path, most: int | None = None) -> int:
    """Cuts the file before its first damaged line, or after `most` lines. Returns how many are left."""
    count = size = 0
    with path.open("a+b") as file:
        file.seek(0)
        for line in itertools.takewhile(lambda line: parse_row(line, "row"), itertools.islice(file, most)):
            count, size = count + 1, size + len(line)
        file.truncate(size)
    return count
