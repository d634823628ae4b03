"""The trainer's end against a real transformers replica, over HTTP and gloo."""

import threading
import time
from types import SimpleNamespace

import harness
import pytest
import tiny_model
import torch

from grpo.connection import Connection, Refused, Unreachable
from grpo.errors import FatalError, RunError
from grpo.inference.client import Generation, generate
from grpo.inference.transformers_engine import Engine, create_app
from grpo.plan import plan
from grpo.pretrained import Pretrained
from grpo.rollout.messages import Replica, Version
from grpo.serving import serve_in_background
from grpo.settings import LOOPBACK, listen
from grpo.sync import proof
from grpo.sync.fleet import Fleet
from grpo.sync.layout import checkpoint_views
from grpo.sync.link import Weights, together

REQUEST = Generation([3, 4], 2, 1, 1, seed=0)


class FakeRollout:
    def __init__(self, url):
        self.url, self.published = url, []

    def replicas(self):
        return [Replica(id="one", url=self.url)]

    def publish(self, version, replicas):
        self.published.append((version, replicas))


@pytest.fixture
def replica(tmp_path, monkeypatch, request):
    monkeypatch.setenv("GRPO_TOKEN", "secret")
    tied = getattr(request, "param", True)
    engine = Engine(Pretrained(str(tiny_model.save(tmp_path, tie_word_embeddings=tied)), None), on_gpu=False)
    listener = listen(LOOPBACK)
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    serve_in_background(create_app(engine), listener)
    threading.Thread(target=engine.run, daemon=True).start()
    return SimpleNamespace(engine=engine, url=url, tied=tied, connection=Connection("it", url, "secret"))


def trainer(replica, seed):
    model, rollout, spec = (
        tiny_model.make_model(seed=seed, tie_word_embeddings=replica.tied),
        FakeRollout(replica.url),
        harness.spec(),
    )
    fleet = Fleet(SimpleNamespace(spec=spec, plan=plan(spec), token="secret"), rollout, Weights.of(model))
    return SimpleNamespace(model=model, fleet=fleet, published=rollout.published)


def serves(replica, model):
    [completion, _] = generate(replica.connection, REQUEST)
    expected = model(torch.tensor([REQUEST.prompt_ids])).logits[0, -1].log_softmax(0)[completion.token_ids[0]]
    assert completion.logprobs[0] == pytest.approx(expected.item(), abs=1e-5)
    return completion.oldest


@pytest.mark.parametrize("replica", [True, False], indirect=True, ids=["tied", "untied"])
def test_a_replica_is_closed_until_synced_and_then_follows_the_trainer(replica):
    with pytest.raises(Unreachable, match="has not been given"):
        generate(replica.connection, REQUEST)
    own = trainer(replica, seed=1)
    for step in (0, 1):
        own.model.get_input_embeddings().weight.data.mul_(2)
        own.fleet.publish(Version(1, step))
        assert serves(replica, own.model) == (1, step)
    assert own.published == [((1, 0), ["one"]), ((1, 1), ["one"])]


def test_a_new_trainer_takes_over_and_the_old_one_is_refused(replica):
    old, new = trainer(replica, seed=1), trainer(replica, seed=2)
    old.fleet.publish(Version(1, 0))
    new.fleet.publish(Version(2, 0))
    with pytest.raises(Refused, match="attempt 1 is over"):
        old.fleet.publish(Version(1, 1))
    assert serves(replica, new.model) == (2, 0)


def test_a_version_is_not_published_if_a_tensor_did_not_arrive(replica):
    receive = replica.engine.grpo_receive

    def lose_one(names):
        lost = replica.engine.get_model().model.layers[1].mlp.up_proj.weight.data
        stale = lost.clone()
        receive(names)
        lost.copy_(stale)

    replica.engine.grpo_receive = lose_one
    own = trainer(replica, seed=1)
    with pytest.raises(FatalError, match=rf"{replica.url} failed the proof.*layers\.1\.mlp\.up_proj"):
        own.fleet.publish(Version(1, 0))
    assert own.published == []


def test_a_replicas_error_ends_the_sync(replica):
    replica.engine.grpo_join = lambda **_: 1 / 0
    with pytest.raises(Refused, match="ZeroDivisionError"):
        trainer(replica, seed=1).fleet.publish(Version(1, 0))


def test_control_routes_need_the_token(replica):
    with pytest.raises(Refused, match="401"):
        Connection("it", replica.url, "guess").call("POST", "/pause")


def test_a_transfer_has_a_deadline():
    with pytest.raises(RunError, match=r"waited 0\.05 s for the weights"):
        together("the weights", lambda: time.sleep(1), seconds=0.05)


def test_the_proof_adds_up_over_shards_copies_and_padding():
    head, norm = torch.randn(10, 4).bfloat16(), torch.randn(4).bfloat16()
    expected = proof.fingerprints({"embed": head, "norm": norm})
    halves = torch.cat([head, torch.zeros(2, 4).bfloat16()]).chunk(2)

    def mismatch(**changes):
        workers = [proof.fingerprints({"embed": half, "norm": norm, **changes}) for half in halves]
        return proof.first_mismatch(expected, {"head": "embed"}, workers)

    assert mismatch() is None
    assert mismatch(norm=norm * 2) == "its tensor norm differs from the trainer's"
    assert mismatch(head=torch.ones(5, 4).bfloat16()) == "its tensor head differs from the trainer's"
    assert mismatch(bias=norm) == "its tensor bias is unknown to the trainer"
    assert (
        proof.first_mismatch(expected, {}, [proof.fingerprints({"norm": norm})]) == "it has no tensor embed"
    )


def test_fused_tensors_are_found_by_their_parts():
    fused = torch.nn.Linear(2, 4)
    fused.output_partition_sizes = [3, 1]
    model = torch.nn.ModuleDict({"mlp": torch.nn.ModuleDict({"gate_up_proj": fused})})
    model.packed_modules_mapping = {"gate_up_proj": ["gate_proj", "up_proj"]}
    views = checkpoint_views(model)
    views["mlp.up_proj.bias"].fill_(7)
    assert (len(views), views["mlp.gate_proj.weight"].shape, fused.bias[3]) == (4, (3, 2), 7)
