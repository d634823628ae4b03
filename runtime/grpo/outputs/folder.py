"""A run's output folder: what it holds, and which experiment it belongs to."""

import fcntl
import importlib.metadata
import json
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal

from grpo.clients.messages import Inputs
from grpo.outputs.files import flush, require_format, write_atomically
from grpo.outputs.record import FORMAT, Record
from grpo.plumbing.errors import FatalError, RunError
from grpo.spec import RunSpec, SpecError
from grpo.spec.base import is_within
from grpo.spec.run import PERMANENT_FIELDS, POLICY
from grpo.spec.status import Alarm

METRICS, SAMPLES, EVAL, EVAL_SAMPLES = "metrics.jsonl", "samples.jsonl", "eval.jsonl", "eval_samples.jsonl"
IMAGES = "images"
JOURNALS = (METRICS, SAMPLES, EVAL, EVAL_SAMPLES)
SYNC_CHECK, FAILED_GROUPS, PASS_RATES = "sync_check.jsonl", "failed_groups.jsonl", "pass_rates.jsonl"


def phase_seconds(step: dict[str, Any]) -> dict[str, float]:
    """Splits the `step_seconds` of a line of `metrics.jsonl` into its phases."""
    seconds = {phase: step[f"{phase}_seconds"] for phase in ("wait", "train", "sync")}
    return seconds | {"other": max(step["step_seconds"] - sum(seconds.values()), 0)}


def parse_row(line: bytes, numbered_by: str = "step") -> dict[str, Any] | None:
    """Returns the row on a line of a JSONL output, or None if the line is unfinished or damaged."""
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if line.endswith(b"\n") and isinstance(row, dict) and numbered_by in row else None


class Outputs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checkpoints = folder / "checkpoints"
        self.final_model = folder / "final_model"
        self.final_adapter = folder / "final_adapter"
        self.best_model = folder / "best_model"
        self.best_adapter = folder / "best_adapter"
        self.state = folder / ".state"
        """The folder in which `grpo run` keeps its roles' state."""
        self.access = self.state / "access.json"
        """The file that holds the rollout API's address and token while `grpo run` runs."""
        self.logs = folder / "logs"
        self.summary = folder / "summary.json"
        self._record = folder / "run.json"
        self._owner = folder / ".attempt"
        self._attempt: int | None = None

    def lock(self, name: str, seconds: float = 0) -> IO[str]:
        """Takes a lock on the folder, which lasts until the returned file is closed or the process ends in any way."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file, end = (self.folder / f".{name}.lock").open("w"), time.monotonic() + seconds
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return file
            except BlockingIOError:
                if time.monotonic() >= end:
                    file.close()
                    raise RunError(f"another {name} is using {self.folder}") from None
                time.sleep(0.2)

    def is_in_use(self) -> bool:
        """Whether `grpo run`, or a trainer in a pod, holds its lock on the folder just now."""
        for name in ("run", "trainer"):
            try:
                with (self.folder / f".{name}.lock").open() as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except FileNotFoundError:
                continue
        return False

    def require_writable(self, name: str) -> None:
        """Raises if the folder has been deleted or made read-only since `name` took its lock."""
        if not (self.folder / f".{name}.lock").exists():
            raise FatalError(f"the output folder {self.folder} was deleted or moved during the run")
        if not os.access(self.folder, os.W_OK):
            raise FatalError(
                f"the output folder {self.folder} is read-only; make it writable and resume the run"
            )

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step_{step}"

    def checkpoint_steps(self) -> list[int]:
        matches = (re.fullmatch(r"step_(\d+)", path.name) for path in self.checkpoints.glob("step_*"))
        return sorted(int(match[1]) for match in matches if match)

    def read_record(self) -> Record | None:
        if not self._record.exists():
            return None
        try:
            stored = json.loads(self._record.read_bytes())
            require_format(stored, FORMAT, self._record)
            return Record.model_validate(stored)
        except (KeyError, TypeError, ValueError):
            raise _foreign(self._record) from None

    def take_over(self, record: Record) -> None:
        """Claims the folder for this attempt, so that an earlier trainer cannot write even if the lock missed it."""
        self._attempt = record.attempt
        write_atomically(self._owner, str(record.attempt))
        write_atomically(self._record, record.model_dump_json(indent=2))
        self.summary.unlink(missing_ok=True)
        for abandoned in (*self.folder.glob(".partial-*"), *self.checkpoints.glob(".partial-*")):
            shutil.rmtree(abandoned, ignore_errors=True)

    def require_own(self) -> None:
        if self._attempt is not None and (owner := int(self._owner.read_text())) != self._attempt:
            raise RunError(f"attempt {self._attempt} is over; {self.folder} belongs to attempt {owner}")

    def begin(self, folder: Path) -> Path:
        """Returns a hidden folder to write in, which `complete` then puts in the place of `folder`."""
        self.require_own()
        partial = folder.with_name(f".partial-{self._attempt}-{folder.name}")
        partial.mkdir(parents=True)
        return partial

    def complete(self, partial: Path, folder: Path) -> None:
        for file in partial.glob("*.*"):
            # safetensors creates files that only their owner can read.
            file.chmod(partial.stat().st_mode & 0o666)
            flush(file)
        flush(partial)
        self.discard(folder)
        partial.rename(folder)
        flush(folder.parent)

    def discard(self, folder: Path) -> None:
        """Deletes a folder. It is renamed first, so that a half-deleted folder never passes for a whole one."""
        self.require_own()
        if folder.exists():
            shutil.rmtree(folder.rename(folder.with_name(f".partial-{self._attempt}-old-{folder.name}")))

    def check_resumable(self, spec: RunSpec, inputs: Inputs | None = None) -> Record | None:
        """Returns the record of the run that would be resumed here, if any. Raises if that is another experiment."""
        record, steps = self.read_record(), self.checkpoint_steps()
        if record is None:
            models = (self.final_model, self.final_adapter, self.best_model, self.best_adapter)
            for path in (
                self.checkpoints,
                *models,
                *(self.folder / name for name in (*JOURNALS, PASS_RATES)),
            ):
                if path.exists():
                    raise _foreign(path)
            return None
        if spec.check_sync or bool(spec.evaluate_only) != bool(record.spec.evaluate_only):
            field = "spec.checkSync" if spec.check_sync else "--output"
            held = "an evaluation" if record.spec.evaluate_only else "a training run"
            raise SpecError(f"{field}: {self.folder} holds {held}; use another output folder")
        if not (steps or any(self.rows(PASS_RATES))):
            return None
        self._require_same_experiment(record, spec, inputs)
        if steps and spec.training.steps < steps[-1]:
            raise SpecError(f"spec.training.steps: the run in {self.folder} is already at step {steps[-1]}")
        return record

    def _require_same_experiment(self, record: Record, spec: RunSpec, inputs: Inputs | None) -> None:
        changed = list(record.differences(spec, inputs))
        if changed and spec.evaluate_only:
            raise SpecError(
                f"{', '.join(changed)}: changed since the evaluation in {self.folder}; use another output folder"
            )
        if permanent := [path for path in changed if is_within(path.removeprefix("spec."), PERMANENT_FIELDS)]:
            raise SpecError(
                f"{', '.join(permanent)}: changed since the run in {self.folder} started, and its checkpoints "
                "cannot follow that, even with --accept-changes; undo the change, or use another output folder"
            )
        if changed and not record.accepts_changes(spec):
            raise SpecError(
                f"{', '.join(changed)}: changed since the run in {self.folder} started; "
                "undo the change, resume with --accept-changes, or use another output folder"
            )

    def rows(self, journal: str) -> Iterator[dict[str, Any]]:
        """Yields the rows of a JSONL file. It skips lines that are not whole, such as a killed trainer's last one."""
        numbered_by = {SYNC_CHECK: "round", PASS_RATES: "row"}.get(journal, "step")
        if (self.folder / journal).exists():
            with (self.folder / journal).open("rb") as file:
                yield from (row for line in file if (row := parse_row(line, numbered_by)))

    def eval_reward(self, step: int) -> float | None:
        """Returns the mean reward of the step's evaluation, over the scored samples of all environments."""
        return self._eval_rewards().get(step)

    def best_step(self, among: Container[int]) -> int | None:
        """Returns the step in `among` with the best evaluation, or the earliest one if several tie.

        Evaluations from before a change to the rewards or the data do not count.
        """
        after = record.rescored_after if (record := self.read_record()) else 0
        known = sorted(self._eval_rewards().items())
        rewards = {step: reward for step, reward in known if step in among and step > after}
        return max(rewards, key=rewards.__getitem__, default=None)

    def _eval_rewards(self) -> dict[int, float]:
        by_step = defaultdict(list)
        for row in self.rows(EVAL):
            by_step[row["step"]].append(row)
        # A step that has lost an environment's line has no mean that could be compared with the others.
        environments = max(map(len, by_step.values()), default=0)
        return {
            step: sum(row["reward"] * row["samples"] for row in rows if row["samples"]) / samples
            for step, rows in by_step.items()
            if len(rows) == environments and (samples := sum(row["samples"] for row in rows))
        }

    def write_summary(
        self, status: Literal["Complete", "Failed"], message: str, alarms: Sequence[Alarm] = ()
    ) -> None:
        self.require_own()
        steps = max([0, *(row["step"] for row in self.rows(METRICS)), *self.checkpoint_steps()])
        record, has_best = self.read_record(), self.best_model.exists() or self.best_adapter.exists()
        summary = {
            "format": FORMAT,
            "status": status,
            "message": message,
            "steps": steps,
            "eval_before": self.eval_reward(0),
            "eval_after": self.eval_reward(steps) if status == "Complete" else None,
            "best_step": self.best_step(self.checkpoint_steps()) if has_best else None,
            "changes": [each.model_dump(mode="json", exclude={"mix_before"}) for each in record.changes]
            if record
            else [],
            "warnings": [alarm.message for alarm in alarms],
            "versions": versions(),
            "model_revision": record.inputs.revisions.get(POLICY) if record else None,
            "input_hashes": record.inputs.hashes if record else {},
        }
        write_atomically(self.summary, json.dumps(summary, indent=2))


def _foreign(path: Path) -> SpecError:
    return SpecError(f"{path} is not from a GRPORun and would be overwritten; use another output folder")


def versions() -> dict[str, str]:
    names = ("grpo-operator", "torch", "transformers", "vllm", "math-verify")
    return {name: found.version for name in names for found in importlib.metadata.distributions(name=name)}
