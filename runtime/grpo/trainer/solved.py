"""Finds the rows that are always solved, for `training.skipSolvedAfter`."""

from pathlib import Path

from pydantic import BaseModel

from grpo.clients.messages import Batch, RowResult
from grpo.outputs.checkpoint import SOLVED, not_whole
from grpo.plumbing.errors import FatalError


class Solved(BaseModel):
    """The contents of a checkpoint's `solved.json`. Both mappings go by environment, and then by row."""

    streaks: dict[str, dict[int, int]] = {}
    """How many of a row's groups have been solved in a row, while that is not yet enough."""
    steps: dict[str, dict[int, int]] = {}
    """The step after which a row is no longer drawn."""

    @classmethod
    def read(cls, checkpoint: Path) -> "Solved":
        """A run that did not skip rows before has no such file, and starts with none."""
        try:
            return cls.model_validate_json((checkpoint / SOLVED).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValueError:
            raise FatalError(str(not_whole(checkpoint, f"{SOLVED} is damaged; delete it to go on"))) from None

    @property
    def count(self) -> int:
        return sum(map(len, self.steps.values()))

    def rows(self) -> list[tuple[str, int, int]]:
        return [(name, row, step) for name, own in self.steps.items() for row, step in own.items()]

    def note(self, batch: Batch, step: int, needed: int, pass_reward: float) -> list[tuple[str, int, int]]:
        """Counts a step's groups, and returns the rows that have now been solved often enough."""
        results = [RowResult.of(group, pass_reward) for group in batch.groups if group.row is not None]
        found = []
        for each in (*batch.dropped_results, *results):
            streaks, steps = (known.setdefault(each.environment, {}) for known in (self.streaks, self.steps))
            streak = streaks.pop(each.row, 0) + 1
            if not each.solved or each.row in steps:
                continue
            if streak < needed:
                streaks[each.row] = streak
            else:
                steps[each.row] = step
                found.append((each.environment, each.row, step))
        return found
