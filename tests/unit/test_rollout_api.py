import pytest
from harness import group

from grpo.connection import Connection, Refused
from grpo.rollout import messages as m
from grpo.rollout.client import RolloutClient
from grpo.rollout.ledger import Ledger
from grpo.rollout.server import create_app
from grpo.serving import serve_in_background
from grpo.settings import LOOPBACK, listen


@pytest.fixture
def url(tmp_path):
    listener = listen(LOOPBACK)
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    serve_in_background(create_app(Ledger(tmp_path / "ledger"), "secret"), listener)
    return url


@pytest.fixture
def client(url):
    client = RolloutClient(url, "secret")
    schedule = m.Schedule(steps=1, prompts_per_step=1, max_staleness=0)
    client.start_attempt(m.AttemptRequest(step=0, after=0, schedule=schedule))
    client.replica_beat(m.Replica(id="synced", url="http://one"))
    client.publish(m.Version(1, 0), ["synced"])
    return client


def test_only_health_is_open(url):
    stranger = Connection("the API", url, "guess")
    assert stranger.call("GET", "/health") == b"null"
    with pytest.raises(Refused, match="401"):
        stranger.call("GET", "/status")


def test_a_group_comes_out_as_it_went_in(client):
    [task] = client.lease(5).tasks
    client.submit(task, group())
    assert client.batch(1, "train", 1) == m.Batch(missing=0, groups=[group()], dropped=[])


def test_only_replicas_that_proved_the_version_get_work(client):
    client.replica_beat(m.Replica(id="newcomer", url="http://two"))
    leases = client.lease(5)
    assert leases.replicas == ["http://one"]
    client.release(leases.tasks[0])
    client.replica_beat(m.Replica(id="restarted", url="http://one"))
    assert client.lease(5).tasks == []


def test_a_malformed_group_is_refused_by_its_field(client, url):
    body = {"task": client.lease(1).tasks[0], "group": group().model_dump()}
    body["group"]["samples"][0]["logprobs"][0] = float("nan")
    with pytest.raises(Refused, match=r"422.*group.samples.0.logprobs.0"):
        Connection("the API", url, "secret").call("POST", "/groups", body)


def test_a_worker_with_other_data_is_refused(client):
    def beat(digest):
        inputs = m.Inputs(max_model_len=9, eval_rows=0, hashes={"spec.x": digest}, model_revision=None)
        client.worker_beat(m.WorkerBeat(worker="w", inputs=inputs, tasks=[]))

    beat("a")
    with pytest.raises(Refused, match=r"spec\.x: the file has changed"):
        beat("b")
