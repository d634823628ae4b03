"""Runs the training loop: it resumes, then learns, syncs and records each step, and evaluates and saves when due."""

import contextlib
import functools
import gc
import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import AttemptRequest, Batch, Kind, Progress, Schedule, Version
from grpo.clients.rollout import RolloutClient
from grpo.clients.scorer import ScorerClient, wanted_for
from grpo.models.pretrained import as_in_run, locate_critic, locate_policy
from grpo.models.trained.kinds import origin_of
from grpo.outputs import failures
from grpo.outputs.checkpoint import ORIGIN, PLACES, SOLVED, Origin
from grpo.outputs.folder import EVAL, FAILED_GROUPS, Outputs
from grpo.outputs.images import save_images
from grpo.outputs.journal import Journal
from grpo.outputs.metrics import batch_metrics
from grpo.outputs.record import Record
from grpo.plumbing.errors import FatalError, RunError
from grpo.plumbing.settings import Settings
from grpo.plumbing.telemetry import idleness
from grpo.plumbing.waiting import Deadline, Stopped, check_stop, in_thread, patience
from grpo.trainer.checks.probe import Probe
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import join_ranks
from grpo.trainer.places import Places
from grpo.trainer.reporting import gauges
from grpo.trainer.reporting.alarms import Alarms
from grpo.trainer.reporting.trackers import Trackers
from grpo.trainer.saving import checkpoints, export
from grpo.trainer.solved import Solved
from grpo.trainer.start import checked_start, load_start, start_ranks

MAX_SKIPPED_STEPS = 3
"""The run fails after this many steps in a row whose gradient is not finite."""

PACE_STEPS = 20
"""The time that is left is estimated from this many steps."""

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self, settings: Settings, outputs: Outputs, rollout: RolloutClient, heartbeat: Heartbeat
    ) -> None:
        self._spec = spec = settings.spec
        self._outputs, self._rollout = outputs, rollout
        inputs = rollout.wait_for_inputs(spec)
        if resumed := outputs.check_resumable(spec, inputs):
            inputs.revisions |= resumed.revisions_for(spec)
        self._inputs, self._source = inputs, locate_policy(spec, settings.base, inputs)
        joined = join_ranks(settings, heartbeat)  # Each rank verifies its own shard of a checkpoint.
        state = checkpoints.newest_intact(outputs, joined)
        self._step = self._saved_step = state.step
        first_weights = None if state.step else checked_start(settings, self._source, joined)
        record = resumed.continued(spec, inputs, state.step) if resumed else Record(spec=spec, inputs=inputs)
        changed = bool(resumed and len(record.changes) > len(resumed.changes))

        self._places = None
        if spec.training.stragglers == "replace":
            self._places = Places.read(outputs.checkpoint(state.step), state.step, spec, record.start)

        # The attempt starts before the model loads, so that work begun by an earlier trainer is refused from now on.
        earlier = outputs.read_record()
        self._attempt = record.attempt = rollout.start_attempt(
            AttemptRequest(
                step=self._step,
                after=earlier.attempt if earlier else 0,
                schedule=Schedule.of(spec, record.start),
                changed=changed,
                places=self._places.by_index(spec) if self._places else {},
            )
        )
        outputs.take_over(record)
        if changed:
            log.info("%s", record.changes[-1].described())
        # After a change to the rewards or the data, what was solved before says nothing.
        keeps_solved = spec.training.skip_solved_after and state.step > record.rescored_after
        self._solved = Solved.read(outputs.checkpoint(state.step)) if keeps_solved else Solved()
        rollout.add_solved(self._attempt, self._solved.rows())
        log.info("attempt %d starts after step %d of %d", self._attempt, self._step, spec.training.steps)
        if not self._step:
            (outputs.folder / FAILED_GROUPS).unlink(missing_ok=True)
        in_thread(lambda: failures.keep_saving(outputs, rollout))

        self.trackers = Trackers(settings.run, outputs, self._step)
        critic = locate_critic(spec, settings.base, inputs.revisions)
        self._rank_group, self._replicas = start_ranks(
            settings,
            self._source,
            rollout,
            heartbeat,
            self._attempt,
            joined,
            critic and as_in_run(critic, spec, inputs),
        )
        if state.step:
            self._rank_group.call(Learner.restore, outputs.checkpoint(state.step), weights_only=False)
        elif first_weights:
            load_start(self._rank_group, first_weights, self._source)
        self._scorer = ScorerClient(settings.token, heartbeat)
        self._journal = Journal(outputs, spec.evaluation, state.step, state.journal_sizes)
        self._checkpoints = checkpoints.CheckpointWriter(outputs, spec, self._rank_group)
        self._probe = Probe(spec, self._rank_group, self._replicas, inputs.max_model_len)
        self._alarms, self._skipped_steps = Alarms(spec), 0
        self._progress = Progress(
            step=self._step, total=spec.training.steps, eval_before=outputs.eval_reward(0)
        )
        self._recent_seconds: deque[float] = deque(maxlen=PACE_STEPS)
        self._saved_at = self._step_ended_at = self._tail_began_at = time.monotonic()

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
        self._export(self._step, outputs.final_model, outputs.final_adapter)
        if self._spec.evaluation.keep_best and (best := outputs.best_step(outputs.checkpoint_steps())):
            self._rank_group.call(Learner.restore, outputs.checkpoint(best), weights_only=True)
            self._export(best, outputs.best_model, outputs.best_adapter)
        self._rank_group.finish()
        return self._progress.model_copy(
            update={"phase": "complete", "eval_after": outputs.eval_reward(self._step)}
        )

    def _origin(self, step: int) -> Origin:
        return origin_of(self._spec, self._inputs, self._source, step)

    def _export(self, step: int, model: Path, adapter: Path) -> None:
        if self._spec.output.merged_model:
            export.save_model(self._outputs, model, self._rank_group, self._origin(step))
        else:  # One from an earlier step would pass for this one's.
            self._outputs.discard(model)
        if self._spec.training.lora:
            export.save_adapter(self._outputs, adapter, self._rank_group, self._origin(step))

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
            pictures = save_images(batch.groups, self._outputs, self._rollout)
            if self._inputs.images:  # No later batch can have a group of an older version.
                self._rollout.delete_images(before=self._step - self._spec.training.max_staleness)
        collected_at = time.monotonic()
        places = self._places and self._places.after(batch.groups)
        for group in batch.groups:
            if group.row is None:  # A group from Atropos has not been through an env worker.
                wanted = wanted_for(self._spec, group.environment)
                self._scorer.add_logprobs(group.prompt_ids, group.sequences, wanted)
        self._replicas.make_way()
        learned = self._rank_group.learn(batch.groups, self._step + 1, pictures)
        self._skipped_steps = self._skipped_steps + 1 if learned["skipped_updates"] else 0
        self._step, self._places = self._step + 1, places
        timings = {
            "wait_seconds": collected_at - asked_at,
            "straggler_seconds": max(collected_at - self._tail_began_at, 0.0),
            "train_seconds": time.monotonic() - collected_at,
            "sync_seconds": 0.0,
        }
        try:
            if needed := self._spec.training.skip_solved_after:
                solved = self._solved.note(batch, self._step, needed, self._spec.evaluation.pass_reward)
                learned["solved_rows"] = self._solved.count
                self._rollout.add_solved(self._attempt, solved)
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
        shown = (
            "reward",
            "teacher_kl",
            "value_loss",
            "loss",
            "logprob_diff",
            "completion_tokens",
            "step_seconds",
        )
        figures = ", ".join(
            f"{name} {round(metrics[name], 4)}" for name in shown if metrics.get(name) is not None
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
        self._recent_seconds.append(metrics["step_seconds"])
        # The oldest is left out, which at the start is a step that also compiled and evaluated.
        pace = statistics.fmean([*self._recent_seconds][1:] or self._recent_seconds)
        self._report(
            step=self._step,
            tokens_per_second=metrics["completion_tokens"] / metrics["step_seconds"],
            seconds_left=pace * (self._spec.training.steps - self._step),
            alarms=alarms,
            **{
                name: metrics[name]
                for name in ("reward", "completion_length", "truncated_fraction", "logprob_diff")
            },
        )

    def _evaluate_if_due(self) -> bool:
        """Evaluate if it is time to, and return whether this step should be kept as the best so far."""
        evaluation, outputs = self._spec.evaluation, self._outputs
        if not self._inputs.eval_rows or (
            self._step % evaluation.every_steps and self._step != self._spec.training.steps
        ):
            return False
        self._report(phase="evaluating")
        self._rollout.open_evaluation(self._version, self._inputs.eval_rows)
        save_images(groups := self._collect("eval", self._step).groups, outputs, self._rollout)
        for row in self._journal.add_evaluation(self._step, groups):
            gauges.note_evaluation(row)
            self.trackers.write(self._step, f"eval/{row['environment']}", row)
        log.info("evaluation after step %d: reward %s", self._step, outputs.eval_reward(self._step))
        self._report(eval_before=outputs.eval_reward(0))
        return evaluation.keep_best and outputs.best_step(range(1, self._step + 1)) == self._step

    def _collect(self, kind: Kind, step: int) -> Batch:
        deadline = Deadline(
            f"env workers to hand in another {kind} group of step {step}", patience(self._spec)
        )
        missing, self._tail_began_at = None, math.inf
        while (batch := self._rollout.batch(self._attempt, kind, step)).missing:
            if batch.missing <= self._spec.training.prompts_per_step / 4:
                self._tail_began_at = min(self._tail_began_at, time.monotonic())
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
            texts = {ORIGIN: self._origin(self._step).model_dump_json()}
            if self._spec.training.skip_solved_after:
                texts[SOLVED] = self._solved.model_dump_json()
            if self._places:
                texts[PLACES] = self._places.model_dump_json()
            self._checkpoints.start(self._step, self._journal.flush(), then, texts)
            self._saved_step, self._saved_at = self._step, time.monotonic()

    def _save_now(self) -> None:
        self._start_saving()
        self._checkpoints.wait()

    def _report(self, **changes: Any) -> None:
        self._progress = self._progress.model_copy(update=changes)
        self._rollout.report(self._attempt, self._progress)
