"""Makes the trainer's ranks act as one. The first runs the loop, and the others repeat its calls on their shards.

Each follower has a connection to the first rank, separate from PyTorch's. It carries the calls. When it closes, the
other end knows at once that a rank has died, whereas a collective would wait until its timeout. It also breaks when
a rank's machine vanishes without closing it.
"""

import contextlib
import logging
import queue
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from datetime import timedelta
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar
from urllib.parse import urlsplit

import torch.distributed as dist
from torch import Tensor

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Group
from grpo.clients.rollout import RolloutClient
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.plumbing.exits import leave
from grpo.plumbing.settings import Settings, break_if_silent, listen
from grpo.plumbing.waiting import Deadline, Stopped, in_thread, stop_requested
from grpo.spec import RunSpec
from grpo.spec.plan import Exit, Plan
from grpo.trainer.learning.learner import Learner

TIMEOUT = timedelta(days=7)
"""A collective may wait for a rank that is still loading. The connections find a dead rank, and the watchdog a stuck
one."""

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

log = logging.getLogger(__name__)

signalled = threading.Event()
"""This is set when this process itself received SIGTERM, as opposed to another rank."""


def stop_on_sigterm(also: Callable[[], None] = lambda: None) -> None:
    def handle(*_: object) -> None:
        signalled.set()
        stop_requested.set()
        also()

    signal.signal(signal.SIGTERM, handle)


class _Callers(Generic[S]):
    """Calls a function on every rank, with that rank's own subject as its first argument."""

    def __init__(self, subject: S, followers: list[Connection] | None = None) -> None:
        self._subject, self._followers = subject, followers or []
        self._lock = threading.Lock()

    def call(self, method: Callable[Concatenate[S, P], T], *arguments: P.args, **named: P.kwargs) -> T:
        """Call `method` on every rank, and return the first rank's result."""
        return self._call_each(method, [arguments] * (1 + len(self._followers)), named)

    def _call_each(
        self, method: Callable[..., T], by_rank: list[tuple[Any, ...]], named: dict[str, Any]
    ) -> T:
        with self._lock, _waiting_if_a_rank_died(bool(self._followers)):
            for follower, arguments in zip(self._followers, by_rank[1:], strict=True):
                follower.send((method, arguments, named))
            return method(self._subject, *by_rank[0], **named)


class RankGroup(_Callers[Learner]):
    """The ranks with their model. `followers` are in the order of their ranks."""

    @property
    def learner(self) -> Learner:
        return self._subject

    def learn(self, groups: Sequence[Group], step: int, pictures: Mapping[str, bytes] = {}) -> dict[str, Any]:
        """Take a step, for which each rank is sent only its own part of the batch."""
        return self._call_each(
            Learner.learn_share, [(share, step) for share in self.learner.shares(groups, pictures)], {}
        )

    def finish(self) -> None:
        """Tell the followers that the run is complete. They idle until stopped, so their exit is not a failure."""
        for follower in self._followers:
            follower.send(None)


class JoinedRanks(_Callers[Ranks]):
    """The ranks before they have a model."""

    def load(
        self,
        spec: RunSpec,
        layout: Plan,
        source: Pretrained,
        frozen: Mapping[str, Tensor] = {},
        critic: Pretrained | None = None,
    ) -> RankGroup:
        return RankGroup(self.call(_learner, spec, layout, source, frozen, critic), self._followers)


def _learner(
    ranks: Ranks,
    spec: RunSpec,
    layout: Plan,
    source: Pretrained,
    frozen: Mapping[str, Tensor],
    critic: Pretrained | None,
) -> Learner:
    return Learner(spec, layout, source, ranks, frozen, critic)


def join_ranks(settings: Settings, heartbeat: Heartbeat) -> JoinedRanks:
    """On the first rank, wait for the others and form PyTorch's process group with them."""
    ranks = Ranks.of(settings.plan, 0)
    if not ranks.sharded:
        return JoinedRanks(ranks)
    followers = _accept_followers(settings, heartbeat)
    listener = listen(settings.host)
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        settings.host, port, is_master=True, timeout=TIMEOUT, master_listen_fd=listener.detach()
    )
    with _waiting_if_a_rank_died(True):
        for follower in followers:
            follower.send((settings.host, port))
        _join(ranks, store)
    return JoinedRanks(ranks, followers)


def follow_first_rank(settings: Settings, rank: int, rollout: RolloutClient) -> NoReturn:
    leader, ranks = _find_leader(settings, rank, rollout), Ranks.of(settings.plan, rank)
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    _watch(leader, calls.put, "the trainer's first rank has ended")
    host, port = calls.get()
    with _waiting_if_a_rank_died(True):
        _join(ranks, dist.TCPStore(host, port, timeout=TIMEOUT))
        repeat_calls(ranks, calls.get, lambda: stop_on_sigterm(lambda: leader.send("stop")))
    signal.signal(signal.SIGTERM, lambda *_: leave(Exit.STOPPED))
    while True:
        time.sleep(1)


def repeat_calls(ranks: Ranks, receive: Callable[[], Any], when_loaded: Callable[[], None]) -> None:
    """Make the first rank's calls until it finishes: first those of `JoinedRanks`, and then those of `RankGroup`."""
    subject: Ranks | Learner = ranks
    for method, arguments, named in iter(receive, None):
        # After a stop, the follower stays in the loop, because the first rank will still ask for a checkpoint.
        with contextlib.suppress(Stopped):
            result = method(subject, *arguments, **named)
            if isinstance(result, Learner):
                subject = result
                when_loaded()
            elif isinstance(result, Future):
                result.add_done_callback(_leave_if_failed)
            del result  # It may be a gathered tensor, which must not stay on the GPU.


def _join(ranks: Ranks, store: dist.Store) -> None:
    backend = "cpu:gloo,cuda:nccl" if ranks.device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.count, timeout=TIMEOUT)


def _accept_followers(settings: Settings, heartbeat: Heartbeat) -> list[Connection]:
    followers: dict[int, Connection] = {}
    deadline = Deadline("the trainer's other ranks")
    with listen(settings.host) as listener:
        listener.settimeout(1)
        heartbeat.announce(settings.url(listener.getsockname()[1]))
        while len(followers) < settings.plan.trainer_ranks - 1:
            deadline.check()
            with contextlib.suppress(OSError, EOFError, AuthenticationError):
                follower = _authenticated(listener.accept()[0], settings, deliver_challenge, answer_challenge)
                followers[rank := follower.recv()] = follower
                _watch(follower, lambda _: stop_requested.set(), f"the trainer's rank {rank} has ended")
    heartbeat.announce(None)
    return [followers[rank] for rank in sorted(followers)]


def _find_leader(settings: Settings, rank: int, rollout: RolloutClient) -> Connection:
    deadline = Deadline("the trainer's first rank")
    while True:
        if url := rollout.roster().leader:
            # A failed connection is tried again, because the address may belong to an earlier first rank.
            with contextlib.suppress(OSError, EOFError, AuthenticationError):
                address = socket.create_connection(
                    (urlsplit(url).hostname, urlsplit(url).port or 0), timeout=5
                )
                leader = _authenticated(address, settings, answer_challenge, deliver_challenge)
                leader.send(rank)
                return leader
        deadline.check(pause=0.3)


def _authenticated(
    peer: socket.socket, settings: Settings, *challenges: Callable[[Any, bytes], None]
) -> Connection:
    """Calls are sent as pickles, so both ends must first prove that they have the run's token."""
    peer.setblocking(True)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    break_if_silent(peer, 2 * settings.spec.watchdog.silence_seconds)
    connection, key = Connection(peer.detach()), settings.token.encode()
    in_thread(lambda: [challenge(connection, key) for challenge in challenges]).result(timeout=30)
    return connection


def _watch(connection: Connection, on_message: Callable[[Any], None], reason: str) -> None:
    def read() -> None:
        with contextlib.suppress(EOFError, OSError):
            while (message := connection.recv()) is not None:
                on_message(message)
            return on_message(None)
        leave(Exit.STOPPED if signalled.is_set() else Exit.REGROUP, reason)

    threading.Thread(target=read, daemon=True).start()


@contextlib.contextmanager
def _waiting_if_a_rank_died(possible: bool) -> Iterator[None]:
    """Delay an error that may come from another rank's death.

    A collective fails when a rank dies. The delay lets `_watch` report that, before this rank exits as the cause.
    """
    try:
        yield
    except (OSError, RuntimeError):
        time.sleep(2 if possible else 0)
        raise


def _leave_if_failed(background: Future[Any]) -> None:
    if error := background.exception():
        log.error("%s", error, exc_info=error)
        leave(Exit.FATAL, str(error))
