"""The training loop: resume, then for each step learn, sync and record, evaluating and saving when due."""

import logging
import time
from typing import Any

from grpo.outputs import EVAL, Outputs, Record
from grpo.pretrained import locate_model
from grpo.rollout.client import RolloutClient
from grpo.rollout.messages import AttemptRequest, Batch, Kind, Progress, Schedule, Version
from grpo.settings import Settings
from grpo.trainer import checkpoints
from grpo.trainer.journal import Journal, batch_metrics
from grpo.trainer.start import load_learner
from grpo.waiting import Deadline, Stopped, check_stop

log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self._spec = spec = settings.spec
        self._outputs = outputs
        self._rollout = RolloutClient(settings.rollout_url, settings.token)
        inputs = self._rollout.wait_for_inputs()
        if resumed := outputs.check_resumable(spec, inputs):
            inputs.model_revision = resumed.inputs.model_revision
        self._eval_rows = inputs.eval_rows
        self._source = locate_model(spec, settings.base, inputs.model_revision)
        self._step = self._saved_step = max(outputs.checkpoint_steps(), default=0)

        # First of all, so that whatever an earlier trainer set going is refused from now on.
        earlier = outputs.read_record()
        training = spec.training
        schedule = Schedule(
            steps=training.steps,
            prompts_per_step=training.prompts_per_step,
            max_staleness=training.max_staleness,
        )
        self._attempt = self._rollout.start_attempt(
            AttemptRequest(step=self._step, after=earlier.attempt if earlier else 0, schedule=schedule)
        )
        outputs.write_record(Record(attempt=self._attempt, spec=spec, inputs=inputs))
        outputs.summary.unlink(missing_ok=True)
        log.info("attempt %d starts after step %d of %d", self._attempt, self._step, training.steps)

        self._learner, self._fleet = load_learner(settings, self._source, self._rollout)
        sizes = (
            checkpoints.restore(outputs.checkpoint(self._step), self._learner.optimizer) if self._step else {}
        )
        self._journal = Journal(outputs, sizes)
        self._progress = Progress(step=self._step, eval_before=outputs.eval_reward(0))
        self._saved_at = self._step_ended_at = time.monotonic()

    @property
    def _version(self) -> Version:
        return Version(self._attempt, self._step)

    def run(self) -> Progress:
        try:
            self._train()
            self._report(phase="saving")
        except Stopped:
            self._save()
            raise
        self._save()
        checkpoints.save_final_model(self._outputs, self._learner, self._source)
        return self._progress.model_copy(
            update={"phase": "complete", "eval_after": self._outputs.eval_reward(self._step)}
        )

    def _train(self) -> None:
        self._report()
        self._fleet.publish(self._version)
        self._step_ended_at = time.monotonic()
        if not any(row["step"] == self._step for row in self._outputs.rows(EVAL)):
            self._evaluate_if_due()
        while self._step < self._spec.training.steps:
            self._report(phase="training")
            self._take_step()
            self._evaluate_if_due()
            minutes = (time.monotonic() - self._saved_at) / 60
            if (
                self._step % self._spec.checkpoint.every_steps == 0
                or minutes >= self._spec.checkpoint.every_minutes
            ):
                self._save()
                self._rollout.commit(self._version)

    def _take_step(self) -> None:
        batch = self._collect("train", self._step + 1)
        collected_at = time.monotonic()
        learned = self._learner.learn(batch.groups)
        self._step += 1
        timings = {"train_seconds": time.monotonic() - collected_at, "sync_seconds": 0.0}
        try:
            timings["sync_seconds"] = self._fleet.publish(self._version)
        finally:  # the weights have changed, so a checkpoint on the way out must have this step's lines
            started_at, self._step_ended_at = self._step_ended_at, time.monotonic()
            timings["step_seconds"] = self._step_ended_at - started_at
            metrics = batch_metrics(self._step, batch) | learned | timings
            self._journal.add_step(metrics, batch.groups)
        log.info(
            "step %(step)d: reward %(reward).3f, loss %(loss).4f, logprob gap %(logprob_diff).4f, "
            "%(completion_tokens)d tokens in %(step_seconds).2f s",
            metrics,
        )
        speed = metrics["completion_tokens"] / metrics["step_seconds"]
        self._report(step=self._step, reward=metrics["reward"], tokens_per_second=speed)

    def _evaluate_if_due(self) -> None:
        due = self._step % self._spec.evaluation.every_steps == 0 or self._step == self._spec.training.steps
        if due and self._eval_rows:
            self._report(phase="evaluating")
            self._rollout.open_evaluation(self._version, self._eval_rows)
            self._journal.add_evaluation(self._step, self._collect("eval", self._step).groups)
            log.info("evaluation after step %d: reward %s", self._step, self._outputs.eval_reward(self._step))
            self._report(eval_before=self._outputs.eval_reward(0))

    def _collect(self, kind: Kind, step: int) -> Batch:
        deadline = Deadline(f"env workers to hand in another {kind} group of step {step}")
        missing = None
        while (batch := self._rollout.batch(self._attempt, kind, step)).missing:
            if batch.missing != missing:
                deadline.reset()
            missing = batch.missing
            deadline.check()
            self._fleet.publish(self._version)
            self._report()  # a restarted rollout API has forgotten it
        check_stop()
        return batch

    def _save(self) -> None:
        if self._step > self._saved_step:
            sizes = self._journal.settle()
            checkpoints.save(
                self._outputs, self._step, self._learner.optimizer, sizes, self._spec.checkpoint.keep
            )
            self._saved_step, self._saved_at = self._step, time.monotonic()
            log.info("saved %s", self._outputs.checkpoint(self._step))

    def _report(self, **changes: Any) -> None:
        self._progress = self._progress.model_copy(update=changes)
        self._rollout.report(self._progress)
