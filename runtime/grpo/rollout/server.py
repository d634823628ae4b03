"""The rollout API's routes, and the role that serves them."""

import logging
import math
import os
import socket
import sqlite3
import time

from fastapi import FastAPI, Request, Response
from prometheus_client import Gauge

from grpo.clients import messages as m
from grpo.plumbing.exits import leave
from grpo.plumbing.http.bodies import BodyLimit
from grpo.plumbing.http.serving import TokenGuard, new_app, refusal
from grpo.plumbing.settings import Settings
from grpo.plumbing.telemetry import OURS
from grpo.rollout.coordinator import Coordinator
from grpo.rollout.ledger import Conflict, Ledger
from grpo.spec import RunSpec
from grpo.spec.plan import Exit, Role, Variable

log = logging.getLogger(__name__)


def body_limit(spec: RunSpec, inputs: m.Inputs | None = None) -> int:
    """Returns a limit on request bodies that fits the largest group that the run can make, with its prompt."""
    samples = max(spec.sampling.group_size, spec.evaluation.samples)
    # Each turn of a program may start a branch, which has a whole prompt.
    turns = max((each.max_turns for each in spec.environments if each.runs_a_program), default=1)
    longest = max(spec.longest_completion, spec.inference.max_model_len or 0)
    if inputs and (inputs.routing_bytes or any(each.makes_prompts for each in spec.environments)):
        longest = inputs.max_model_len
    token_bytes = (128 if spec.teachers else 96) + (math.ceil(4 / 3 * inputs.routing_bytes) if inputs else 0)
    return 2**23 + token_bytes * samples * turns * longest


def create_app(coordinator: Coordinator, spec: RunSpec, token: str) -> FastAPI:
    app = new_app("Rollout API")
    app.add_middleware(BodyLimit, limit=lambda: body_limit(spec, coordinator.known_inputs))
    app.add_middleware(TokenGuard, token=token)
    app.post("/beats")(coordinator.beat)
    app.get("/roster")(coordinator.roster)
    app.post("/dismissals")(coordinator.dismiss)
    app.get("/inputs")(coordinator.inputs)
    app.get("/revisions")(coordinator.revisions)
    app.post("/leases")(coordinator.lease)
    app.post("/releases")(coordinator.release)
    app.post("/groups")(coordinator.submit)
    app.post("/drops")(coordinator.drop)
    app.post("/timeouts")(coordinator.note_timeout)
    app.post("/solved")(coordinator.add_solved)
    app.get("/solved")(coordinator.solved)
    app.post("/failures")(coordinator.failures.add)
    app.post("/failures/saved")(coordinator.failures.take)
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

    app.add_exception_handler(sqlite3.DatabaseError, ledger_failed)
    return app


async def ledger_failed(_: Request, error: Exception) -> Response:
    full = getattr(error, "sqlite_errorname", "") == "SQLITE_FULL"
    message = "the ledger's disk is full" if full else f"the ledger cannot be used: {error}"
    log.error("%s", message)
    leave(Exit.FATAL if full else Exit.CRASHED, message)


def open_coordinator(settings: Settings) -> tuple[Coordinator, socket.socket]:
    inherited = os.environ.get(Variable.SOCKET)
    listener = socket.socket(fileno=int(inherited)) if inherited else settings.listen(Role.ROLLOUT)
    ledger = Ledger(settings.state / "ledger.sqlite", settings.spec.watchdog.silence_seconds)
    ledger.unpin_replaced(settings.spec)
    depth = Gauge("grpo_queue_groups", "Groups of the steps ahead", ["state"], registry=OURS)
    for state in ledger.depth(0):
        depth.labels(state).set_function(lambda state=state: ledger.depth(time.time())[state])  # type: ignore[misc]
    return Coordinator(ledger, settings.spec), listener
