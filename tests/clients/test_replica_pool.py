"""Which replica a group's turns go to."""

import pytest
from fastapi import FastAPI, Request
from harness import served

from grpo.clients import replica_pool
from grpo.clients.replica import GENERATE, Generation
from grpo.clients.replica_pool import ReplicaPool
from grpo.plumbing.http.connection import Unreachable

TURN = Generation(prompt_ids=[1], size=1, max_tokens=1, temperature=1.0, seed=0)
A, B = "http://a", "http://b"


@pytest.fixture
def asked():
    return []


@pytest.fixture
def pool(asked, monkeypatch):
    def record(url, call):
        asked.append(url)
        return call()

    monkeypatch.setattr(replica_pool, "generate", lambda *_: [])
    pool = ReplicaPool("token", 1, record)
    pool.use([A, B], None)
    return pool


def test_groups_spread_over_idle_replicas_and_their_turns_stay(pool, asked):
    first, second = pool.for_group(), pool.for_group()
    for group in (first, second, second, first, first):
        group(TURN)
    assert asked == [A, B, B, A, A]


def test_a_new_group_avoids_a_busy_replica(pool, asked, monkeypatch):
    def start_two_groups_meanwhile(*_):
        monkeypatch.setattr(replica_pool, "generate", lambda *_: [])
        return pool.for_group()(TURN) + pool.for_group()(TURN)

    monkeypatch.setattr(replica_pool, "generate", start_two_groups_meanwhile)
    pool.for_group()(TURN)
    assert asked == [A, B, B]


def test_a_group_moves_only_when_its_replica_has_left(pool, asked):
    group = pool.for_group()
    for urls in ([A, B], [B], [A, B]):
        pool.use(urls, None)
        group(TURN)
    assert asked == [A, B, B]
    pool.use([], None)
    with pytest.raises(Unreachable, match="no replica"):
        group(TURN)


def test_a_groups_turns_stay_on_one_data_parallel_copy():
    app, ranks = FastAPI(), []

    @app.post(GENERATE)
    def generate(request: Request):
        ranks.append(request.headers["X-data-parallel-rank"])
        return {"choices": []}

    pool = ReplicaPool("token", 10, lambda _, call: call(), data_parallel=2)
    pool.use([served(app)], None)
    first, second = pool.for_group(), pool.for_group()
    for group in (first, second, second, first):
        group(TURN)
    assert ranks == ["0", "1", "1", "0"]
