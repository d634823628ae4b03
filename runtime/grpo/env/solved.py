"""An env worker's copy of the rows that are no longer drawn."""

import threading
from collections.abc import Callable

from grpo.clients.messages import Task
from grpo.clients.rollout import RolloutClient

IsSolved = Callable[[str, int], bool]
"""Takes an environment's name and a row's index."""


class SolvedRows:
    def __init__(self, rollout: RolloutClient, max_staleness: int) -> None:
        self._rollout, self._max_staleness = rollout, max_staleness
        self._attempt = self._known_until = 0
        self._steps: dict[tuple[str, int], int] = {}
        self._lock = threading.Lock()

    def as_of(self, task: Task) -> IsSolved:
        """Only steps up to the version that opened the task count, so that its row does not depend on timing."""
        until = task.step - 1 - self._max_staleness
        with self._lock:
            if task.attempt != self._attempt:
                self._attempt, self._known_until, self._steps = task.attempt, 0, {}
            if until > self._known_until:
                rows = self._rollout.solved(task.attempt, self._known_until, until)
                self._steps.update({(name, row): step for name, row, step in rows})
                self._known_until = until
            steps = self._steps
        return lambda environment, row: steps.get((environment, row), until + 1) <= until
