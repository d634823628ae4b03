"""Runs the training loop: it resumes, then learns, syncs and records each step, and evaluates and saves when due."""

import contextlib
import functools
import gc
import logging
import time
from collections.abc import Callable
from typing import Any

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import AttemptRequest, Batch, Kind, Progress, Schedule, Version
from grpo.clients.rollout import RolloutClient
from grpo.clients.scorer import ScorerClient
from grpo.models.pretrained import locate_model
from grpo.outputs.folder import EVAL, FAILED_GROUPS, Outputs, Record
from grpo.plumbing.errors import FatalError, RunError
from grpo.plumbing.settings import Settings
from grpo.plumbing.telemetry import idleness
from grpo.plumbing.waiting import Deadline, Stopped, check_stop, in_thread, patience
from grpo.spec import SpecError
from grpo.trainer.checks.probe import Probe
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import join_ranks
from grpo.trainer.reporting import gauges
from grpo.trainer.reporting.alarms import Alarms
from grpo.trainer.reporting.journal import Journal
from grpo.trainer.reporting.metrics import batch_metrics
from grpo.trainer.reporting.trackers import Trackers
from grpo.trainer.saving import checkpoints, export, failures
from grpo.trainer.start import start_ranks

MAX_SKIPPED_STEPS = 3
"""The run fails after this many steps in a row whose gradient is not finite."""

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self, settings: Settings, outputs: Outputs, rollout: RolloutClient, heartbeat: Heartbeat
    ) -> None:
        self._spec = spec = settings.spec
        self._outputs, self._rollout = outputs, rollout
        inputs = rollout.wait_for_inputs(spec)
        if resumed := outputs.check_resumable(spec, inputs):
            inputs.revisions |= resumed.inputs.revisions
        self._eval_rows, self._templates = inputs.eval_rows, export.chat_templates(spec, inputs)
        self._source = locate_model(spec, settings.base, inputs.revisions)
        joined = join_ranks(settings, heartbeat)  # Each rank verifies its own shard of a checkpoint.
        state = checkpoints.newest_intact(outputs, joined)
        self._step = self._saved_step = state.step
        origin = outputs.checkpoint(state.step) if state.step else None
        if not origin and spec.training.start_from:
            try:
                checkpoints.verify(origin := settings.base / spec.training.start_from, joined)
            except ValueError as error:
                raise SpecError(f"spec.training.startFrom: {error}") from None

        # The attempt starts before the model loads, so that work begun by an earlier trainer is refused from now on.
        earlier = outputs.read_record()
        self._attempt = rollout.start_attempt(
            AttemptRequest(
                step=self._step, after=earlier.attempt if earlier else 0, schedule=Schedule.of(spec)
            )
        )
        outputs.take_over(Record(attempt=self._attempt, spec=spec, inputs=inputs))
        log.info("attempt %d starts after step %d of %d", self._attempt, self._step, spec.training.steps)
        if not self._step:
            (outputs.folder / FAILED_GROUPS).unlink(missing_ok=True)
        in_thread(lambda: failures.keep_saving(outputs, rollout))

        self.trackers = Trackers(settings.run, outputs, self._step)
        self._rank_group, self._replicas = start_ranks(settings, self._source, rollout, heartbeat, joined)
        if origin:
            self._rank_group.call(Learner.restore, origin, weights_only=not state.step)
        self._scorer = (
            ScorerClient(settings.token, heartbeat) if settings.plan.reference == "scorer" else None
        )
        self._journal = Journal(outputs, spec.evaluation, state.step, state.journal_sizes)
        self._checkpoints = checkpoints.CheckpointWriter(outputs, spec, self._rank_group)
        self._probe = Probe(spec, self._rank_group, self._replicas, inputs.max_model_len)
        self._alarms, self._skipped_steps = Alarms(spec), 0
        self._progress = Progress(step=self._step, eval_before=outputs.eval_reward(0))
        self._saved_at = self._step_ended_at = time.monotonic()

    @property
    def _version(self) -> Version:
        return Version(self._attempt, self._step)

    def run(self) -> Progress:
        outputs = self._outputs
        try:
            self._train()
            self._report(phase="saving")
        except Stopped:
            self._save_now()
            raise
        except RunError:
            with contextlib.suppress(RunError, OSError):  # A failure to save must not hide the first error.
                self._save_now()
            raise
        self._save_now()
        export.save_model(outputs, outputs.final_model, self._rank_group, self._source, self._templates)
        if self._spec.training.lora:
            export.save_adapter(
                outputs, outputs.final_adapter, self._rank_group, self._source, self._templates
            )
        if self._spec.evaluation.keep_best and (best := outputs.best_step(outputs.checkpoint_steps())):
            self._rank_group.call(Learner.restore, outputs.checkpoint(best), weights_only=True)
            export.save_model(outputs, outputs.best_model, self._rank_group, self._source, self._templates)
        self._rank_group.finish()
        return self._progress.model_copy(
            update={"phase": "complete", "eval_after": outputs.eval_reward(self._step)}
        )

    def _train(self) -> None:
        self._report()
        self._replicas.publish(self._version)
        # Without this, the garbage collector would walk all of PyTorch's objects in the middle of a step.
        gc.freeze()
        # The first step's time starts here, because its batch is sampled during the evaluation.
        self._step_ended_at = time.monotonic()
        if not any(row["step"] == self._step for row in self._outputs.rows(EVAL)):
            self._evaluate_if_due()
        while self._step < self._spec.training.steps:
            self._report(phase="training")
            self._take_step()
            is_best = self._evaluate_if_due()
            self._checkpoints.check()
            minutes, policy = (time.monotonic() - self._saved_at) / 60, self._spec.checkpoint
            if is_best or self._step % policy.every_steps == 0 or minutes >= policy.every_minutes:
                self._start_saving(functools.partial(self._rollout.commit, self._version))

    def _take_step(self) -> None:
        asked_at = time.monotonic()
        with idleness.waiting():
            batch = self._collect("train", self._step + 1)
        collected_at = time.monotonic()
        if self._scorer:
            self._scorer.add_missing_references(batch.groups)
        self._replicas.release_gpu_memory()
        learned = self._rank_group.learn(batch.groups, self._step + 1)
        self._skipped_steps = self._skipped_steps + 1 if learned["skipped_updates"] else 0
        self._step += 1
        timings = {
            "wait_seconds": collected_at - asked_at,
            "train_seconds": time.monotonic() - collected_at,
            "sync_seconds": 0.0,
        }
        try:
            timings["sync_seconds"] = self._replicas.publish(self._version)
        # The weights have changed, so the step is recorded even if the sync fails: a checkpoint that is written on
        # the way out must include this step's lines.
        finally:
            started_at, self._step_ended_at = self._step_ended_at, time.monotonic()
            timings["step_seconds"] = self._step_ended_at - started_at
            metrics = batch_metrics(self._step, batch) | learned | timings
            metrics["pause_seconds"] = self._replicas.pause_seconds
            metrics["changed_tensors"] = self._replicas.changed_tensors(self._version)
            self._journal.add_step(metrics, batch.groups)
        self._report_step(metrics)

    def _report_step(self, metrics: dict[str, Any]) -> None:
        shown = ("reward", "loss", "logprob_diff", "completion_tokens", "step_seconds")
        figures = ", ".join(
            f"{name} {round(metrics[name], 4)}" for name in shown if metrics[name] is not None
        )
        log.info("step %d: %s", self._step, figures, extra={"figures": metrics})
        self.trackers.write(self._step, "train", metrics)
        if self._skipped_steps >= MAX_SKIPPED_STEPS:
            raise FatalError(
                f"the gradient was not finite in each of the {MAX_SKIPPED_STEPS} steps up to {self._step}; "
                "no such update was made"
            )
        if self._skipped_steps:
            log.warning("step %d: the gradient was not finite, and the update was skipped", self._step)
        self._alarms.note_step(metrics)
        if self._alarms.wants_probe and (gap := self._probe.largest_gap()) is not None:
            self._alarms.note_gap(gap)
        alarms = self._alarms.raised() + self.trackers.alarms()
        for alarm in alarms:
            if all(alarm.reason != known.reason for known in self._progress.alarms):
                log.warning("%s", alarm.message)
        gauges.note_step(metrics, self._rank_group.learner.ranks.count, {alarm.type for alarm in alarms})
        speed = metrics["completion_tokens"] / metrics["step_seconds"]
        self._report(step=self._step, reward=metrics["reward"], tokens_per_second=speed, alarms=alarms)

    def _evaluate_if_due(self) -> bool:
        """Evaluate if it is time to, and return whether this step should be kept as the best so far."""
        evaluation, outputs = self._spec.evaluation, self._outputs
        if not self._eval_rows or (
            self._step % evaluation.every_steps and self._step != self._spec.training.steps
        ):
            return False
        self._report(phase="evaluating")
        self._rollout.open_evaluation(self._version, self._eval_rows)
        for row in self._journal.add_evaluation(self._step, self._collect("eval", self._step).groups):
            gauges.note_evaluation(row)
            self.trackers.write(self._step, f"eval/{row['environment']}", row)
        log.info("evaluation after step %d: reward %s", self._step, outputs.eval_reward(self._step))
        self._report(eval_before=outputs.eval_reward(0))
        return evaluation.keep_best and outputs.best_step(range(1, self._step + 1)) == self._step

    def _collect(self, kind: Kind, step: int) -> Batch:
        deadline = Deadline(
            f"env workers to hand in another {kind} group of step {step}", patience(self._spec)
        )
        missing = None
        while (batch := self._rollout.batch(self._attempt, kind, step)).missing:
            if batch.missing != missing:
                deadline.reset()
            missing = batch.missing
            deadline.check()
            self._checkpoints.check()
            self._replicas.publish(self._version)
            self._report()  # The progress is sent again in case the rollout API has restarted and lost it.
        check_stop()
        return batch

    def _start_saving(self, then: Callable[[], None] = lambda: None) -> None:
        if self._step > self._saved_step and not self._rank_group.learner.updating:
            self._checkpoints.start(self._step, self._journal.flush(), then)
            self._saved_step, self._saved_at = self._step, time.monotonic()

    def _save_now(self) -> None:
        self._start_saving()
        self._checkpoints.wait()

    def _report(self, **changes: Any) -> None:
        self._progress = self._progress.model_copy(update=changes)
        self._rollout.report(self._attempt, self._progress)
