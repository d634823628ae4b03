"""Has the replicas serve one model, and collects its evaluation part by part."""

import contextlib
import logging
import time
from pathlib import Path

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import AttemptRequest, Batch, Progress, Schedule, Version
from grpo.clients.rollout import RolloutClient
from grpo.evaluator.results import Results
from grpo.evaluator.serving import Served, stamp_of
from grpo.outputs import failures
from grpo.outputs.folder import Outputs
from grpo.outputs.images import save_images
from grpo.outputs.record import Record
from grpo.plumbing.errors import FatalError
from grpo.plumbing.settings import Settings, variable
from grpo.plumbing.waiting import Deadline, in_thread, patience
from grpo.spec import RunSpec
from grpo.spec.plan import GRACE_SECONDS, Variable

PART_TOKENS = 2**24
"""A part of the evaluation has as many rows as can make this many tokens. It is held in memory, and then saved."""
LEAST_ROWS, MOST_ROWS = 64, 4096

log = logging.getLogger(__name__)


def main(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> str:
    """Run the role to its end, and return the final progress as JSON."""
    outputs = Outputs(Path(variable(Variable.OUTPUT)))
    with outputs.lock("trainer", GRACE_SECONDS):
        evaluator = Evaluator(settings, outputs, rollout, heartbeat)
        try:
            progress = evaluator.run()
        except FatalError as error:
            with contextlib.suppress(OSError):  # If the disk is full, this write fails too.
                outputs.write_summary("Failed", str(error))
            raise
        outputs.write_summary("Complete", f"evaluated {progress.step:,} rows")
    return progress.model_dump_json()


class Evaluator:
    def __init__(
        self, settings: Settings, outputs: Outputs, rollout: RolloutClient, heartbeat: Heartbeat
    ) -> None:
        self._spec = spec = settings.spec
        self._outputs, self._rollout = outputs, rollout
        inputs = rollout.wait_for_inputs(spec)
        inputs.hashes |= stamp_of(spec, settings.base, inputs.revisions)
        outputs.check_resumable(spec, inputs)
        earlier = outputs.read_record()
        request = AttemptRequest(step=0, after=earlier.attempt if earlier else 0, schedule=Schedule.of(spec))
        self._version = Version(rollout.start_attempt(request), 0)
        outputs.take_over(Record(attempt=self._version.attempt, spec=spec, inputs=inputs))
        in_thread(lambda: failures.keep_saving(outputs, rollout))
        self._rows, self._results = inputs.eval_rows, Results(outputs, spec, inputs)
        self._served = Served(settings, rollout, heartbeat, inputs)
        self._rows_before, self._started_at = self._results.rows, time.monotonic()

    def run(self) -> Progress:
        while (first := self._results.rows) < self._rows:
            self._served.publish(self._version)
            if first == self._rows_before:
                self._started_at = time.monotonic()
            count = min(rows_at_once(self._spec), self._rows - first)
            self._rollout.open_evaluation(self._version, count, first)
            if save_images(groups := self._collect(first + count).groups, self._outputs, self._rollout):
                self._rollout.delete_images(before=1)
            self._results.add(groups)
            log.info("evaluated %d of %d rows", self._results.rows, self._rows)
        self._results.finish()
        reward = self._outputs.eval_reward(0)
        return Progress(phase="complete", step=self._rows, total=self._rows, reward=reward)

    def _collect(self, last: int) -> Batch:
        deadline, missing = Deadline("env workers to hand in another row", patience(self._spec)), None
        while (batch := self._rollout.batch(self._version.attempt, "eval", 0)).missing:
            if batch.missing != missing:
                deadline.reset()
                missing = batch.missing
                self._report(last - missing)
            deadline.check()
            self._served.publish(self._version)
        return batch

    def _report(self, done: int) -> None:
        progress = Progress(phase="evaluating", step=done, total=self._rows)
        if done > self._rows_before:
            pace = (time.monotonic() - self._started_at) / (done - self._rows_before)
            progress.seconds_left = pace * (self._rows - done)
        self._rollout.report(self._version.attempt, progress)


def rows_at_once(spec: RunSpec) -> int:
    tokens = spec.evaluation.samples * (spec.evaluation.max_tokens or spec.sampling.max_tokens)
    return min(max(PART_TOKENS // tokens, LEAST_ROWS), MOST_ROWS)
