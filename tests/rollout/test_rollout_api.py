import asyncio
import gzip
import json
import tracemalloc

import harness
import pytest
import schemathesis
import urllib3
from harness import group, inputs
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error

from grpo.clients import messages as m
from grpo.clients.rollout import RolloutClient
from grpo.plumbing.http.connection import Connection, Refused
from grpo.rollout.coordinator import Coordinator
from grpo.rollout.ledger import Ledger
from grpo.rollout.server import body_limit, create_app
from grpo.rollout.watchdog import blame
from grpo.spec.plan import Role

SPEC = harness.spec()
HEADERS = {"Authorization": "Bearer secret", "Content-Type": "application/json"}


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger", 20)


@pytest.fixture
def url(ledger, monkeypatch):
    monkeypatch.setattr("grpo.rollout.coordinator.POLL_SECONDS", 0.01)
    return harness.served(create_app(Coordinator(ledger, SPEC), SPEC, "secret"))


def replica(name, url):
    return m.Beat(id=name, role=Role.INFERENCE, url=url)


@pytest.fixture
def client(url):
    client = RolloutClient(url, "secret")
    schedule = m.Schedule(steps=1, prompts_per_step=1, max_staleness=0)
    client.start_attempt(m.AttemptRequest(step=0, after=0, schedule=schedule))
    client.beat(m.Beat(id="worker", role=Role.ENV, inputs=inputs()))
    client.beat(replica("synced", "http://one"))
    client.publish(m.Version(1, 0), ["synced"])
    return client


def test_only_health_is_open(url):
    stranger = Connection("the API", url, "guess")
    assert stranger.call("GET", "/health") == b"null"
    with pytest.raises(Refused, match="401"):
        stranger.call("GET", "/status")


def test_groups_that_come_together_are_each_on_disk_before_their_answer(ledger, tmp_path):
    schedule = m.Schedule(steps=1, prompts_per_step=3, max_staleness=0)
    ledger.start_attempt(m.AttemptRequest(step=0, after=0, schedule=schedule))
    ledger.publish(m.Publication(version=m.Version(1, 0), replicas=[]))
    coordinator = Coordinator(ledger, SPEC)

    async def missing_at_the_answer(task):
        await coordinator.submit(m.Submission(task=task, group=group()))
        return Ledger(tmp_path / "ledger", 20).unsettled(1, "train", 1)

    async def together():
        return await asyncio.gather(*map(missing_at_the_answer, ledger.lease(3, now=0)))

    assert asyncio.run(together()) == [0, 0, 0]


def test_a_group_comes_out_as_it_went_in(client):
    [task] = client.lease(5).tasks
    client.submit(task, group())
    assert client.batch(1, "train", 1) == m.Batch(missing=0, groups=[group()], dropped=[])


def test_only_replicas_that_proved_the_version_get_work(client):
    client.beat(replica("newcomer", "http://two"))
    leases = client.lease(5)
    assert leases.replicas == ["http://one"]
    client.release(leases.tasks[0])
    client.beat(replica("restarted", "http://one"))
    assert client.lease(5).tasks == []


def test_a_worker_with_other_data_is_refused(client):
    with pytest.raises(Refused, match=r"spec\.data: it has changed"):
        client.beat(m.Beat(id="other", role=Role.ENV, inputs=inputs("b")))


def changed(**fields):
    def body(submission):
        submission["group"]["samples"][0] |= fields
        return json.dumps(submission).encode()

    return body


@pytest.mark.parametrize(
    ("body", "encoding", "status", "message"),
    [
        (lambda _: b"{", "identity", 422, "JSON"),
        (lambda _: b"\xff\xfe\xfd", "identity", 400, "body"),
        (changed(logprobs=[float("nan"), -1]), "identity", 422, "samples.0.logprobs.0"),
        (changed(logprobs="AADAfwAAgL8="), "identity", 422, "samples.0.logprobs.0"),  # NaN and -1
        (changed(logprobs="AAA"), "identity", 422, "samples.0.logprobs"),
        (changed(reward=float("inf")), "identity", 422, "samples.0.reward"),
        (changed(logprobs=[-1]), "identity", 422, "1 logprobs for 2 tokens"),
        (changed(observed=[[1, 9]]), "identity", 422, "observed must be spans"),
        (changed(text="\ud83d"), "identity", 422, "samples.0.text"),
        (changed(token_ids=[1, 47]), "identity", 422, "token 47 is not among"),
        (changed(prompt_ids=[48, 1]), "identity", 422, "token 48 is not among"),
        (changed(token_ids=[1] * 99, logprobs=None), "identity", 422, "maxModelLen is 64"),
        (changed(token_ids=["x"] * 10**6), "identity", 422, "token_ids.0"),
        (lambda _: b" " * (body_limit(SPEC) + 1), "identity", 413, "over the limit"),
        (lambda _: gzip.compress(b" " * 10**6) * 2, "gzip", 400, "gzip"),
        (lambda _: b"plain", "gzip", 400, "not gzip"),
        (lambda _: gzip.compress(b"{}")[:-4], "gzip", 400, "cut short"),
        (lambda _: b"{}", "br", 415, "must be gzip"),
    ],
)
def test_a_bad_request_is_refused_clearly_and_changes_nothing(
    client, url, ledger, body, encoding, status, message
):
    submission = {"task": client.lease(1).tasks[0].model_dump(), "group": group().model_dump()}
    before = list(ledger._db.iterdump())
    answer = urllib3.request(
        "POST", f"{url}/groups", body=body(submission), headers=HEADERS | {"Content-Encoding": encoding}
    )
    assert answer.status == status and message in answer.json()["detail"] and len(answer.data) < 1000
    assert list(ledger._db.iterdump()) == before


def test_a_groups_shared_prompt_must_be_in_the_vocabulary():
    assert "token 47 is not among" in inputs().why_untrainable(group(prompt_ids=(47, 3)))
    assert inputs().why_untrainable(group(prompt_ids=(46, 3))) is None


def test_json_that_is_nested_without_end_is_refused(url):
    assert urllib3.request("POST", f"{url}/groups", body=b"[" * 100_000, headers=HEADERS).status in (400, 422)


def test_a_gzip_bomb_is_unpacked_no_further_than_the_limit(url):
    bomb = gzip.compress(bytes(2**28), compresslevel=1)
    tracemalloc.start()
    answer = urllib3.request(
        "POST", f"{url}/groups", body=bomb, headers=HEADERS | {"Content-Encoding": "gzip"}
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert answer.status == 413 and peak < 4 * body_limit(SPEC)


def test_schemathesis_finds_no_server_error_and_no_refusal_that_changes_the_ledger(client, url, ledger):
    schema = schemathesis.openapi.from_url(f"{url}/openapi.json", headers=HEADERS)
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len(operations) == 22
    for operation in operations:

        @settings(max_examples=12, suppress_health_check=list(HealthCheck))
        @given(
            st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])
        )
        def check(case):
            before = ledger._db.total_changes
            response = case.call_and_validate(
                headers={"Authorization": "Bearer secret"}, checks=[not_a_server_error]
            )
            assert response.status_code == 200 or ledger._db.total_changes == before

        check()


def test_the_watchdog_follows_the_waits_to_their_end():
    trainer, worker = m.Beat(id="t", role=Role.TRAINER), m.Beat(id="w", role=Role.ENV)
    server, waiting = replica("r", "http://one"), {"waits_for": ["http://one"]}
    assert blame([trainer, worker, server], None) == ([trainer], "the others wait for the trainer")
    assert blame([trainer, worker, server], "2 groups") == (
        [worker],
        "the trainer waits for 2 groups from env workers",
    )
    verdict = blame([trainer, worker.model_copy(update=waiting), server], "2 groups")
    assert verdict.culprits == [server] and verdict.explanation.endswith(
        "and they for inference at http://one"
    )
    assert blame([trainer.model_copy(update=waiting), worker, server], None).culprits == [server]
    assert blame([worker, server], None).culprits == blame([trainer, worker], "2 groups").culprits == []
