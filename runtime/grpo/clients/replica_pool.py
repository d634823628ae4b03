"""Spreads an env worker's requests over the replicas."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import prometheus_client

from grpo.clients.messages import Completion, Version
from grpo.clients.replica import Generation, generate
from grpo.plumbing.http.connection import Connection, Unreachable
from grpo.plumbing.telemetry import OURS

_generated = prometheus_client.Counter(
    "grpo_generated_tokens", "Tokens that replicas sampled for the role", registry=OURS
)


CallWhileAlive = Callable[[str, Callable[[], list[Completion]]], list[Completion]]
"""Makes a call to an address, unless the server there falls silent."""


class Copy(NamedTuple):
    """One data-parallel copy of the model within a replica. Each has a cache of its own."""

    url: str
    rank: int


class ReplicaPool:
    """Sends each group to the copy with the fewest of our samples in flight. It stays there, with its cache."""

    def __init__(
        self, token: str, seconds: float, call_while_alive: CallWhileAlive, data_parallel: int = 1
    ) -> None:
        self._token, self._seconds, self._call_while_alive = token, seconds, call_while_alive
        self._data_parallel = data_parallel
        self._connections: dict[Copy, Connection] = {}
        self._load: Counter[Copy] = Counter()
        self._picked_at: Counter[Copy] = Counter()
        self._adapter: Version | None = None
        self._lock = threading.Lock()

    def use(self, urls: list[str], adapter: Version | None) -> None:
        copies = [Copy(url, rank) for rank in range(self._data_parallel) for url in urls]
        with self._lock:
            self._adapter = adapter
            self._connections = {copy: self._connections.get(copy) or self._connect(copy) for copy in copies}

    def for_group(self) -> Callable[[Generation], list[Completion]]:
        """Returns a function that samples all of one group's turns. It changes copy only if its own has left."""
        copy = Copy("", 0)

        def generate_turn(request: Generation) -> list[Completion]:
            nonlocal copy
            with self._lock:
                own = copy = copy if copy in self._connections else self._pick()
                connection, adapter = self._connections[own], self._adapter
                self._load[own] += request.size
            try:
                completions = self._call_while_alive(
                    own.url, lambda: generate(connection, request, adapter, self._seconds)
                )
                _generated.inc(sum(each.written for each in completions))
                return completions
            finally:
                with self._lock:
                    self._load[own] -= request.size

        return generate_turn

    def _connect(self, copy: Copy) -> Connection:
        headers = {"X-data-parallel-rank": str(copy.rank)} if self._data_parallel > 1 else {}
        return Connection(f"the replica at {copy.url}", copy.url, self._token, headers)

    def _pick(self) -> Copy:
        """Copies with equal loads take turns, since a group that is waiting for a tool adds to no load."""
        if not self._connections:
            raise Unreachable("no replica holds the published version")
        copy = min(self._connections, key=lambda copy: (self._load[copy], self._picked_at[copy]))
        self._picked_at[copy] = max(self._picked_at.values(), default=0) + 1
        return copy
