"""The rollout API's routes. They run on one event loop, so the ledger sees one request at a time."""

import asyncio
import contextlib
import logging
import math
import os
import socket
import time
from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json

from grpo.plan import Role, Variable
from grpo.rollout import messages as m
from grpo.rollout.ledger import Conflict, Ledger
from grpo.rollout.presence import Presence
from grpo.serving import TokenGuard, new_app, refusal, serve
from grpo.settings import Settings

POLL_SECONDS = 1.0
"""How long a request for work or for a batch is held when there is none yet."""

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._workers: Presence[str] = Presence()
        self._replicas: Presence[m.Replica] = Presence()
        self._inputs: m.Inputs | None = None
        self._progress = m.Progress()
        self._changed = asyncio.Event()

    async def worker_beat(self, beat: m.WorkerBeat) -> None:
        """An env worker is alive, has these inputs, and still works on these tasks."""
        self._inputs = self._inputs or beat.inputs
        for field, digest in beat.inputs.hashes.items():
            if self._inputs.hashes.get(field) != digest:
                raise Conflict(f"{field}: the file has changed since the run started")
        self._workers.beat(beat.worker, beat.worker)
        self._ledger.renew(beat.tasks, time.time())

    async def inputs(self) -> m.Inputs | None:
        """Null until an env worker has checked the data."""
        return self._inputs

    async def replica_beat(self, replica: m.Replica) -> None:
        """An inference server is up. It replaces any earlier one at its address."""
        self._replicas.beat(replica.url, replica)

    async def replicas(self) -> list[m.Replica]:
        return self._replicas.alive()

    async def lease(self, request: m.LeaseRequest) -> m.Leases:
        leases = m.Leases(tasks=[], replicas=[])

        def found_work() -> bool:
            state = self._ledger.state
            leases.replicas = [each.url for each in self._replicas.alive() if each.id in state.replicas]
            if leases.replicas and state.published is not None:
                leases.version = m.Version(state.attempt, state.published)
                share = math.ceil(state.schedule.prompts_per_step / max(len(self._workers.alive()), 1))
                leases.tasks = self._ledger.lease(min(request.limit, share), time.time())
            return bool(leases.tasks)

        await self._until(found_work)
        return leases

    async def release(self, task: m.Task) -> None:
        self._ledger.release(task)
        self._notify()

    async def submit(self, submission: m.Submission) -> None:
        """The group is on disk when this answers."""
        self._ledger.submit(submission.task, submission.group)
        self._notify()

    async def drop(self, drop: m.Drop) -> None:
        self._ledger.drop(drop.task, drop.reason)
        self._notify()

    async def start_attempt(self, request: m.AttemptRequest) -> int:
        attempt = self._ledger.start_attempt(request)
        log.info("attempt %d starts after step %d", attempt, request.step)
        return attempt

    async def publish(self, publication: m.Publication) -> None:
        self._ledger.publish(publication)
        self._notify()

    async def open_evaluation(self, request: m.EvaluationRequest) -> None:
        self._ledger.open_evaluation(request.version, request.rows)
        self._notify()

    async def batch(self, kind: m.Kind, step: m.Count, attempt: m.Count) -> Response:
        await self._until(lambda: not self._ledger.unsettled(attempt, kind, step))
        missing = self._ledger.unsettled(attempt, kind, step)
        groups, dropped = ([], []) if missing else self._ledger.batch(kind, step)
        body = b'{"missing":%d,"groups":[%b],"dropped":%b}' % (missing, b",".join(groups), to_json(dropped))
        return Response(body, media_type="application/json")

    async def commit(self, commit: m.Commit) -> None:
        self._ledger.commit(commit.version)
        log.info("step %d is committed", commit.version.step)

    async def report(self, progress: m.Progress) -> None:
        self._progress = progress

    async def status(self) -> m.Progress:
        return self._progress

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, done: Callable[[], bool]) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                while not done():
                    await self._changed.wait()


def create_app(ledger: Ledger, token: str) -> FastAPI:
    coordinator = Coordinator(ledger)
    app = new_app("Rollout API")
    app.add_middleware(TokenGuard, token=token)
    app.post("/workers")(coordinator.worker_beat)
    app.get("/inputs")(coordinator.inputs)
    app.post("/replicas")(coordinator.replica_beat)
    app.get("/replicas")(coordinator.replicas)
    app.post("/leases")(coordinator.lease)
    app.post("/releases")(coordinator.release)
    app.post("/groups")(coordinator.submit)
    app.post("/drops")(coordinator.drop)
    app.post("/attempts")(coordinator.start_attempt)
    app.post("/versions")(coordinator.publish)
    app.post("/evaluations")(coordinator.open_evaluation)
    app.get("/batches/{kind}/{step}", response_model=m.Batch)(coordinator.batch)
    app.post("/commits")(coordinator.commit)
    app.post("/status")(coordinator.report)
    app.get("/status")(coordinator.status)

    @app.exception_handler(Conflict)
    async def conflict(_: Request, error: Conflict) -> Response:
        log.warning("refused: %s", error)
        return refusal(409, str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's own answer repeats the input, which may be huge or hold a NaN.
        first = error.errors()[0]
        return refusal(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")

    return app


def main(settings: Settings) -> None:
    inherited = os.environ.get(Variable.SOCKET)
    listener = socket.socket(fileno=int(inherited)) if inherited else settings.listen(Role.ROLLOUT)
    serve(create_app(Ledger(settings.state / "ledger.sqlite"), settings.token), listener)
