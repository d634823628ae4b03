"""The env role leases tasks, makes their groups side by side, and submits them. It keeps no state."""

import contextlib
import gc
import json
import logging
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable

from grpo.clients.archives import Archives
from grpo.clients.atropos import configuration
from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Drop, FailedGroup, RowResult, Task, has_spread
from grpo.clients.replica_pool import ReplicaPool
from grpo.clients.rollout import RolloutClient
from grpo.clients.scorer import ScorerClient
from grpo.data.store import Progress
from grpo.env import atropos
from grpo.env.groups import GroupBuilder, PersistentFault
from grpo.env.solved import SolvedRows
from grpo.env.workload import Workload
from grpo.outputs.folder import FAILED_GROUPS
from grpo.plumbing.errors import FatalError
from grpo.plumbing.http.connection import Refused, Unreachable
from grpo.plumbing.settings import Settings
from grpo.plumbing.telemetry import idleness
from grpo.plumbing.waiting import patience
from grpo.spec.mix import Start
from grpo.spec.plan import Variable

MAX_TASKS = 256
"""The most tasks that a worker has in progress at once. Each has a thread, which mostly waits for a replica."""

MAX_TRIES = 16
"""The run fails when one slot of a batch has dropped this many groups in a row, not counting its refills."""

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> None:
        self._settings, self._spec, self._rollout, self._heartbeat = (
            settings,
            settings.spec,
            rollout,
            heartbeat,
        )
        revisions = json.loads(os.environ.get(Variable.REVISIONS, "{}")) or rollout.revisions()
        # On one machine, the workers share the cache in which packages are kept.
        archives = Archives(settings.rollout_url, settings.token) if Variable.HOST in os.environ else None
        self._workload = Workload(
            settings.spec, settings.base, settings.state, revisions, _log_progress(), archives=archives
        )
        self._replicas = ReplicaPool(
            settings.token,
            patience(settings.spec),
            heartbeat.call_while_alive,
            settings.spec.inference.data_parallel,
        )
        self._solved = SolvedRows(rollout, settings.spec.training.max_staleness)
        self._scorer = ScorerClient(settings.token, heartbeat)
        self._failures: queue.SimpleQueue[BaseException] = queue.SimpleQueue()

    def run(self) -> None:
        """Work on tasks until one of the worker's threads fails, and then raise that failure."""
        settings, workload = self._settings, self._workload
        for warning in workload.warnings:
            log.warning("%s", warning)
        self._heartbeat.announce(inputs=workload.inputs)
        log.info("data and rewards are in order; waiting for tasks")
        for each in workload.environments:
            if each.script and not self._spec.evaluate_only:
                config = configuration(
                    self._spec, each.spec, workload.model.name, settings.rollout_url, settings.token
                )
                file, field = (
                    settings.state / f"atropos-{each.spec.name}.yaml",
                    f"{each.field}.atropos.script",
                )
                self._start(atropos.keep_running, each.script, field, config, file, workload.pool.variables)
        # Without this, the garbage collector would walk everything imported, just as a step's groups arrive.
        gc.freeze()
        self._start(self._lease_forever)
        raise self._failures.get()

    def _start(self, work: Callable[..., object], *arguments: object) -> None:
        def guarded() -> None:
            try:
                work(*arguments)
            except BaseException as error:
                self._failures.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def _lease_forever(self) -> None:
        in_progress, names_adapters = self._heartbeat.tasks, self._settings.plan.sync.sends_adapter
        while True:
            if (room := MAX_TASKS - len(in_progress)) == 0:
                time.sleep(0.01)
                continue
            leases = self._rollout.lease(room)
            self._replicas.use(leases.replicas, leases.version if names_adapters else None)
            for task in leases.tasks:
                in_progress.append(task)
                self._start(self._work_on, task, leases.start)

    def _work_on(self, task: Task, start: Start) -> None:
        try:
            with idleness.working():
                self._complete(task, start)
        except (Unreachable, Refused) as error:
            # If a replica or an adapter has gone, or the trainer has started over, the task is released to be
            # leased again.
            if isinstance(error, Refused) and error.status not in (404, 409, 500):
                raise FatalError(str(error)) from None
            log.warning("giving back %s step %d slot %d: %s", task.kind, task.step, task.slot, error)
            time.sleep(1)
            self._rollout.release(task)
        finally:
            self._heartbeat.stop_renewing(task)

    def _complete(self, task: Task, start: Start) -> None:
        skips = task.kind == "train" and self._spec.training.skip_solved_after is not None
        is_solved, generate = self._solved.as_of(task) if skips else None, self._replicas.for_group()
        builder = GroupBuilder(
            self._spec, self._workload, task, generate, start, is_solved, self._rollout.note_timeout
        )
        try:
            group = builder.make_group(self._scorer)
        except PersistentFault as fault:
            message = f"{fault}{self._save_failed(builder)}"
            if self._spec.env.on_fault == "fail":
                raise FatalError(message) from None
            return self._drop(Drop(task=task, cause="fault"), message)
        # A group can be complete although a reward failed, because an evaluation goes on without that reward.
        self._save_failed(builder)
        rewards = [sample.reward for sample in group.samples]
        teaches = self._spec.teacher_of(group.environment) or any(each is not None for each in rewards)
        if task.kind == "train" and not teaches:
            self._drop(Drop(task=task, cause="no_reward"), f"every reward returned None on {builder.where}")
        elif task.kind == "train" and task.tries < self._spec.algorithm.refills and not has_spread(rewards):
            result = RowResult.of(group, self._spec.evaluation.pass_reward) if skips else None
            self._rollout.drop(Drop(task=task, cause="no_spread", result=result))
        else:
            for name, content in builder.pictures_of(group.image_names).items():
                self._rollout.store_image(group.versions[0].step, name, content)
            self._rollout.submit(task, group)

    def _save_failed(self, builder: GroupBuilder) -> str:
        """Save a group on which a reward failed, and return a note for the error message that says where it is."""
        # The rollout API may refuse the group, for example because it is too large.
        with contextlib.suppress(Refused):
            if builder.failed and self._rollout.fail(FailedGroup(id=uuid.uuid4().hex, lines=builder.failed)):
                return f"; `grpo score` replays the group from {FAILED_GROUPS} in the outputs"
        return ""

    def _drop(self, drop: Drop, reason: str) -> None:
        if drop.task.tries + 1 >= MAX_TRIES + self._spec.algorithm.refills:
            raise FatalError(f"{reason}; the {drop.task.tries} groups before it were dropped too")
        log.warning("%s; another group takes its place", reason)
        self._rollout.drop(drop)


def _log_progress() -> Progress:
    last = time.monotonic()

    def show(what: str, done: int, total: int | None) -> None:
        nonlocal last
        if time.monotonic() - last > 30:
            last = time.monotonic()
            log.info("%s: %d of %s rows", what, done, total or "its")

    return show


def main(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> None:
    Worker(settings, rollout, heartbeat).run()
