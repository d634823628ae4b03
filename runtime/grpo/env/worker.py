"""The env role: lease tasks, make their groups side by side, and hand them in. It keeps no state."""

import logging
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable

from grpo.connection import Refused, Unreachable
from grpo.env.groups import GroupMaker
from grpo.env.workload import load_workload
from grpo.errors import FatalError
from grpo.inference.client import ReplicaPool
from grpo.plan import Variable
from grpo.rollout.client import RolloutClient
from grpo.rollout.messages import Task, WorkerBeat
from grpo.settings import Settings
from grpo.waiting import beat_forever

MAX_TASKS = 256
"""Tasks in hand at once. Each has a thread, which mostly waits for a replica."""

MAX_TRIES = 16
"""Groups in a row that one slot may drop before the run fails."""

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings) -> None:
        revision = os.environ.get(Variable.REVISION)
        workload = load_workload(settings.spec, settings.base, settings.state / "files", revision)
        self._name = uuid.uuid4().hex
        self._inputs = workload.inputs
        self._groups = GroupMaker(settings.spec, workload)
        self._rollout = RolloutClient(settings.rollout_url, settings.token)
        self._replicas = ReplicaPool(settings.token)
        self._names_adapters = settings.plan.sync_mode == "lora"
        self._in_hand: list[Task] = []
        self._failures: queue.SimpleQueue[BaseException] = queue.SimpleQueue()

    def run(self) -> None:
        """Ends only by raising the first failure of any of its threads."""
        self._beat()
        log.info("data and rewards are in order; waiting for tasks")
        self._start(beat_forever, self._beat)
        self._start(self._lease_forever)
        raise self._failures.get()

    def _start(self, work: Callable[..., object], *arguments: object) -> None:
        def guarded() -> None:
            try:
                work(*arguments)
            except BaseException as error:
                self._failures.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def _beat(self) -> None:
        try:
            self._rollout.worker_beat(
                WorkerBeat(worker=self._name, inputs=self._inputs, tasks=[*self._in_hand])
            )
        except Refused as error:
            raise FatalError(str(error)) from None

    def _lease_forever(self) -> None:
        while True:
            if (room := MAX_TASKS - len(self._in_hand)) == 0:
                time.sleep(0.01)
                continue
            leases = self._rollout.lease(room)
            self._replicas.use(leases.replicas, leases.version if self._names_adapters else None)
            for task in leases.tasks:
                self._in_hand.append(task)
                self._start(self._work_on, task)

    def _work_on(self, task: Task) -> None:
        try:
            self._settle(task)
        except (Unreachable, Refused) as error:
            # A replica or adapter has gone, or the trainer has started over: the task is leased anew.
            if isinstance(error, Refused) and error.status not in (404, 409, 500):
                raise FatalError(str(error)) from None
            log.warning("giving back %s step %d slot %d: %s", task.kind, task.step, task.slot, error)
            time.sleep(1)
            self._rollout.release(task)
        finally:
            self._in_hand.remove(task)

    def _settle(self, task: Task) -> None:
        group = self._groups.make(task, self._replicas.generate)
        if task.kind == "eval" or any(sample.reward is not None for sample in group.samples):
            self._rollout.submit(task, group)
            return
        reason = f"every reward returned None for row {group.row} of the environment {group.environment}"
        if task.tries + 1 >= MAX_TRIES:
            raise FatalError(f"{reason}, as for the {task.tries} rows tried before it")
        log.warning("%s; another row takes its place", reason)
        self._rollout.drop(task, reason)


def main(settings: Settings) -> None:
    Worker(settings).run()
