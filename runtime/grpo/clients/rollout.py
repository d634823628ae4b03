"""The client of the rollout API. Every call is safe to repeat, and is retried while the API is unreachable."""

import json
import logging
from typing import Any

from grpo.clients import messages as m
from grpo.plumbing.http.connection import Connection, Unreachable
from grpo.plumbing.waiting import PATIENCE_SECONDS, Deadline
from grpo.spec import RunSpec

SOLVED_AT_ONCE = 50_000

IMAGES = "/images"

log = logging.getLogger(__name__)


class RolloutClient:
    def __init__(self, url: str, token: str) -> None:
        self._connection = Connection("the rollout API", url, token)

    def beat(self, beat: m.Beat) -> m.Roster:
        """Sends a heartbeat and returns the roster. It tries only once, since the next heartbeat is the retry."""
        return m.Roster.model_validate_json(self._connection.call("POST", "/beats", beat, timeout=10))

    def roster(self) -> m.Roster:
        return m.Roster.model_validate_json(self._call("GET", "/roster"))

    def dismiss(self, attempt: int, peer: m.Peer, reason: str) -> None:
        self._call("POST", "/dismissals", m.Dismissal(attempt=attempt, id=peer.id, reason=reason[:2000]))

    def revisions(self) -> dict[str, str]:
        return dict(json.loads(self._call("GET", "/revisions")))

    def wait_for_inputs(self, spec: RunSpec) -> m.Inputs:
        seconds = max(PATIENCE_SECONDS, spec.startup_deadline_seconds)
        deadline = Deadline("an env worker to check the data (spec.startupDeadlineSeconds)", seconds)
        while (answer := self._call("GET", "/inputs")) == b"null":
            deadline.check(pause=0.2)
        return m.Inputs.model_validate_json(answer)

    def lease(self, limit: int) -> m.Leases:
        return m.Leases.model_validate_json(self._call("POST", "/leases", m.LeaseRequest(limit=limit)))

    def release(self, task: m.Task) -> None:
        self._call("POST", "/releases", task)

    def submit(self, task: m.Task, group: m.Group) -> None:
        self._call("POST", "/groups", m.Submission(task=task, group=group))

    def store_image(self, step: int, name: str, content: bytes) -> None:
        """`step` is that of the oldest version behind the group that names the image."""
        self._call("PUT", f"{IMAGES}/{step}/{name}", content)

    def image(self, step: int, name: str) -> bytes:
        return self._call("GET", f"{IMAGES}/{step}/{name}")

    def delete_images(self, before: int) -> None:
        self._call("DELETE", f"{IMAGES}/{max(before, 0)}")

    def drop(self, drop: m.Drop) -> None:
        self._call("POST", "/drops", drop)

    def fail(self, group: m.FailedGroup) -> bool:
        """Hands over a group on which a reward failed, and returns whether the trainer has saved it."""
        return self._call("POST", "/failures", group) == b"true"

    def failed_groups(self, saved: list[str]) -> list[m.FailedGroup]:
        answer = self._call("POST", "/failures/saved", m.Saved(ids=saved))
        return list(map(m.FailedGroup.model_validate, json.loads(answer)))

    def start_attempt(self, request: m.AttemptRequest) -> int:
        return int(self._call("POST", "/attempts", request))

    def publish(self, version: m.Version, replicas: list[str]) -> None:
        self._call("POST", "/versions", m.Publication(version=version, replicas=replicas))

    def open_evaluation(self, version: m.Version, rows: int, first: int = 0) -> None:
        self._call("POST", "/evaluations", m.EvaluationRequest(version=version, rows=rows, first=first))

    def add_solved(self, attempt: int, rows: list[tuple[str, int, int]]) -> None:
        for start in range(0, len(rows), SOLVED_AT_ONCE):
            part = m.SolvedRows(rows=rows[start : start + SOLVED_AT_ONCE])
            self._call("POST", f"/solved?attempt={attempt}", part)

    def solved(self, attempt: int, after: int, until: int) -> list[tuple[str, int, int]]:
        path = f"/solved?attempt={attempt}&after={after}&until={until}"
        return m.SolvedRows.model_validate_json(self._call("GET", path)).rows

    def note_timeout(self, message: str) -> None:
        self._call("POST", "/timeouts", m.Timeout(message=message[:500]))

    def batch(self, attempt: int, kind: m.Kind, step: int) -> m.Batch:
        return m.Batch.model_validate_json(self._call("GET", f"/batches/{kind}/{step}?attempt={attempt}"))

    def commit(self, version: m.Version) -> None:
        self._call("POST", "/commits", m.Commit(version=version))

    def report(self, attempt: int, progress: m.Progress) -> None:
        self._call("POST", f"/status?attempt={attempt}", progress)

    def status(self) -> m.Progress | None:
        """Returns the trainer's progress or None. It tries only once, since a launcher has other things to watch."""
        try:
            return m.Progress.model_validate_json(self._connection.call("GET", "/status", timeout=1))
        except Unreachable:
            return None

    def _call(self, method: str, path: str, body: Any = None) -> bytes:
        # urllib3's `Retry` does not fit: it counts tries rather than time, and a stop request cannot end its sleep.
        deadline = Deadline("the rollout API")
        warned = False
        while True:
            try:
                return self._connection.call(method, path, body)
            except Unreachable as error:
                if not warned:
                    log.warning("%s; trying again", error)
                warned = True
                deadline.check(pause=0.5)
