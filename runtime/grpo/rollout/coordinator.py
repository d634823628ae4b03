"""What the rollout API's routes do. They run on one event loop, so the ledger sees one request at a time."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable

from fastapi import HTTPException, Response
from pydantic_core import to_json

from grpo.clients import messages as m
from grpo.rollout.failures import Failures
from grpo.rollout.ledger import Conflict, Ledger
from grpo.rollout.presence import Presence
from grpo.rollout.watchdog import blame
from grpo.spec import RunSpec
from grpo.spec.plan import Role

POLL_SECONDS = 1.0
"""How long a request for work or for a batch is held when there is none yet."""

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, ledger: Ledger, spec: RunSpec) -> None:
        self.ledger, self._spec = ledger, spec
        self._presence = Presence(spec.watchdog.silence_seconds)
        self.known_inputs: m.Inputs | None = None
        self._progress = m.Progress()
        self._timeouts = 0
        self._last_timeout: str | None = None
        self._changed = asyncio.Event()
        self._progressed_at = time.monotonic()
        self._awaited: tuple[float, str] | None = None
        self._dismissed: dict[str, str] = {}
        self.failures = Failures(self.until, self.wake)

    async def beat(self, beat: m.Beat) -> m.Roster:
        """Records a heartbeat and returns the roster. An env worker also reports its inputs and renews its leases."""
        if beat.inputs:
            self._take_inputs(beat.inputs)
        now = time.monotonic()
        if self._presence.note(beat, now):
            self._progressed_at = now
        self.ledger.renew(beat.tasks, time.time())
        self._watch(now)
        return self._presence.roster(now).model_copy(update={"restart": self._dismissed.get(beat.id)})

    async def roster(self) -> m.Roster:
        return self._presence.roster(time.monotonic())

    async def dismiss(self, dismissal: m.Dismissal) -> None:
        """The trainer gives up on a replica, which must restart before it is synced again."""
        self.ledger.require(dismissal.attempt)
        self._dismissed[dismissal.id] = dismissal.reason

    async def inputs(self) -> m.Inputs | None:
        """Returns what env workers learned from the data, or null until one of them has checked it."""
        return self.known_inputs

    async def revisions(self) -> dict[str, str]:
        """Returns the hub commits that the first env worker found."""
        return self.ledger.state.revisions

    def servable(self) -> m.Leases:
        """Returns the published version, and the replicas that are up and have proved that they hold it."""
        state = self.ledger.state
        holders = [
            each.url for each in self._presence.roster(time.monotonic()).replicas if each.id in state.replicas
        ]
        if state.published is None or not holders:
            return m.Leases(tasks=[], replicas=[])
        version = m.Version(state.attempt, state.published)
        return m.Leases(tasks=[], replicas=holders, version=version, start=state.schedule.start)

    async def lease(self, request: m.LeaseRequest) -> m.Leases:
        leases = m.Leases(tasks=[], replicas=[])

        def found_work() -> bool:
            nonlocal leases
            if (leases := self.servable()).version:
                workers = len(self._presence.alive(time.monotonic(), Role.ENV)) or 1
                share = math.ceil(self.ledger.state.schedule.prompts_per_step / workers)
                leases.tasks = self.ledger.lease(min(request.limit, share), time.time())
            return bool(leases.tasks)

        await self.until(found_work)
        return leases

    async def release(self, task: m.Task) -> None:
        self.ledger.release(task)
        self.wake()

    async def submit(self, submission: m.Submission) -> None:
        """Stores a task's scored group. The group is on disk when this answers."""
        if self.known_inputs and (problem := self.known_inputs.why_untrainable(submission.group)):
            raise HTTPException(422, problem)
        self.ledger.submit(submission.task, submission.group)
        await asyncio.sleep(0)  # Yielding here lets groups that arrived together share one write.
        self.ledger.flush()
        self.progressed()

    async def drop(self, drop: m.Drop) -> None:
        self.ledger.drop(drop.task, drop.cause, drop.result)
        self.progressed()

    async def note_timeout(self, timeout: m.Timeout) -> None:
        self._timeouts, self._last_timeout = self._timeouts + 1, timeout.message

    async def add_solved(self, solved: m.SolvedRows, attempt: m.Count) -> None:
        self.ledger.add_solved(attempt, solved.rows)

    async def solved(self, attempt: m.Count, after: m.Count, until: m.Count) -> m.SolvedRows:
        """Returns the rows that stopped being drawn within a range of steps."""
        return m.SolvedRows(rows=self.ledger.solved(attempt, after, until))

    async def start_attempt(self, request: m.AttemptRequest) -> int:
        attempt = self.ledger.start_attempt(request)
        log.info("attempt %d starts after step %d", attempt, request.step)
        self.progressed()
        return attempt

    async def publish(self, publication: m.Publication) -> None:
        self.ledger.publish(publication)
        self.progressed()

    async def open_evaluation(self, request: m.EvaluationRequest) -> None:
        self.ledger.open_evaluation(request.version, request.rows, request.first)
        self.progressed()

    async def batch(self, kind: m.Kind, step: m.Count, attempt: m.Count) -> Response:
        await self.until(lambda: not self.ledger.unsettled(attempt, kind, step))
        missing = self.ledger.unsettled(attempt, kind, step)
        self._awaited = (time.monotonic(), f"{missing} {kind} group(s) of step {step}") if missing else None
        groups, causes, results = ([], [], []) if missing else self.ledger.batch(kind, step)
        late = None if missing else self.ledger.late(kind, step)
        parts = (missing, b",".join(groups), to_json(causes), to_json(results), to_json(late))
        body = b'{"missing":%d,"groups":[%b],"dropped":%b,"dropped_results":%b,"late":%b}' % parts
        return Response(body, media_type="application/json")

    async def commit(self, commit: m.Commit) -> None:
        self.ledger.commit(commit.version)
        log.info("step %d is committed", commit.version.step)

    async def report(self, progress: m.Progress, attempt: m.Count) -> None:
        self.ledger.require(attempt)
        if progress != self._progress:
            self._progress, self._progressed_at = progress, time.monotonic()

    async def status(self) -> m.Progress:
        timeouts = {"timeouts": self._timeouts, "last_timeout": self._last_timeout}
        return self._progress.model_copy(update={"committed": self.ledger.state.committed, **timeouts})

    def progressed(self) -> None:
        self._progressed_at = time.monotonic()
        self.wake()

    def wake(self) -> None:
        """Makes every waiting `until` check its condition again."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, done: Callable[[], bool]) -> bool:
        """Waits until `done()` is true, and returns False if that does not happen within `POLL_SECONDS`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                while not done():
                    await self._changed.wait()
                return True
        return False

    def _take_inputs(self, inputs: m.Inputs) -> None:
        if self.known_inputs is None:
            self.ledger.pin(inputs.revisions)
            self.known_inputs = inputs
        for field, digest in inputs.hashes.items():
            if self.known_inputs.hashes.get(field) != digest:
                raise Conflict(f"{field}: it has changed since the run started; see --accept-changes")

    def _watch(self, now: float) -> None:
        watchdog = self._spec.watchdog
        loading = self.ledger.state.published is None
        limit = max(watchdog.stall_seconds, self._spec.startup_deadline_seconds if loading else 0)
        if now - self._progressed_at < limit:
            return
        self._progressed_at = now
        asking = self._awaited and now - self._awaited[0] < max(watchdog.silence_seconds, 3 * POLL_SECONDS)
        verdict = blame(
            self._presence.alive(now, *Role), self._awaited[1] if self._awaited and asking else None
        )
        reason = f"nothing progressed for {limit:g} s (spec.watchdog.stallSeconds): {verdict.explanation}"
        log.warning("%s", reason)
        self._dismissed |= {culprit.id: reason for culprit in verdict.culprits}
