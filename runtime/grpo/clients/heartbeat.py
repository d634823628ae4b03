"""A role's heartbeats to the rollout API, whose answers tell it which other roles are up."""

import faulthandler
import logging
import threading
import uuid
from collections import Counter, deque
from collections.abc import Callable
from typing import TypeVar

from grpo.clients.messages import Beat, Inputs, Roster, Task
from grpo.clients.rollout import RolloutClient
from grpo.plumbing.exits import leave
from grpo.plumbing.http.connection import Refused, Unreachable
from grpo.plumbing.progress import hear_progress, own_progress
from grpo.plumbing.waiting import in_thread
from grpo.spec.plan import Exit, Role

BEATS_A_SILENCE = 10
MISSED_ROSTERS = 3
"""A server counts as gone once this many rosters in a row lack it. One is too few after a restart of the API."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, rollout: RolloutClient, role: Role, silence_seconds: float, rank: int = 0) -> None:
        self._rollout, self._period = rollout, silence_seconds / BEATS_A_SILENCE
        self._identity = Beat(id=uuid.uuid4().hex, role=role, rank=rank)
        self._news = threading.Event()
        self._rosters: deque[Roster] = deque([Roster()], maxlen=MISSED_ROSTERS)
        self._waits: Counter[str] = Counter()
        self._lock = threading.Lock()
        self.tasks: list[Task] = []
        """The leases to renew."""

    def start(self) -> None:
        threading.Thread(target=self._beat_forever, daemon=True).start()

    def announce(self, url: str | None = None, inputs: Inputs | None = None) -> None:
        self._identity = self._identity.model_copy(update={"url": url, "inputs": inputs})
        self._news.set()

    def stop_renewing(self, task: Task) -> None:
        with self._lock:  # Comparing tasks lets other threads run, whose removals would shift the list.
            self.tasks.remove(task)

    @property
    def roster(self) -> Roster:
        return self._rosters[-1]

    def call_while_alive(self, url: str, call: Callable[[], T]) -> T:
        """Calls the server at `url`, and gives up if its heartbeats stop, as they do when it is frozen or cut off."""
        with self._lock:
            self._waits[url] += 1
        try:
            future, before = in_thread(call), self.roster
            while True:
                try:
                    future.exception(self._period)
                    return future.result()
                except TimeoutError:
                    if future.done():
                        raise
                rosters = [*self._rosters]
                if not any(each is before or url in _addresses(each) for each in rosters):
                    raise Unreachable(f"the server at {url} has fallen silent")
        finally:
            with self._lock:
                self._waits -= Counter([url])

    def _beat_forever(self) -> None:
        while True:
            self._news.clear()
            with self._lock:
                state = {"tasks": [*self.tasks], "waits_for": [*self._waits], "progress": own_progress()}
                beat = self._identity.model_copy(update=state)
            try:
                self._rosters.append(self._rollout.beat(beat))
                hear_progress(self.roster.progress)
            except Unreachable:
                pass  # The role's own calls wait for the rollout API, with a deadline.
            except Refused as error:
                leave(Exit.FATAL, str(error))
            if reason := self.roster.restart:
                log.error("%s; its threads were here:", reason)
                faulthandler.dump_traceback()
                leave(Exit.CRASHED, reason)
            self._news.wait(self._period)


def _addresses(roster: Roster) -> list[str | None]:
    return [roster.scorer, *(replica.url for replica in roster.replicas)]
