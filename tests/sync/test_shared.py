"""Tests `shared` without a GPU: both ends are in this process, and a tensor stands for its own IPC handle."""

from types import SimpleNamespace

import harness
import pytest
import tiny_model
import torch
from plain import CPU
from safetensors.torch import load_file

from grpo.clients.messages import Version
from grpo.inference.extension import WorkerExtension
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.spec import SpecError
from grpo.spec.plan import plan
from grpo.sync import proof, shared, transfer
from grpo.sync.link import LinkOptions
from grpo.trainer.learning.gathering import weights_to_sync
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import RankGroup


class Replica(WorkerExtension):
    """This replica starts with other weights than the trainer's, and has a padded vocabulary."""

    url = "http://replica"

    def __init__(self):
        self.model, self.calls = tiny_model.make_model(seed=1, vocab_size=64).bfloat16(), []

    def get_model(self):
        return self.model

    def call_workers(self, method, **arguments):
        self.calls.append(method)
        return [getattr(self, method)(**arguments)]

    def __getattr__(self, name):
        return lambda argument: self.calls.append(f"{name} {argument}")


@pytest.fixture
def pair(model, monkeypatch):
    monkeypatch.setattr(shared, "export", dict)
    monkeypatch.setattr(shared, "mapped", dict)
    for name in ("synchronize", "ipc_collect"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)

    def pair(kind, **changes):
        spec = harness.spec(**harness.merged({"training": {"gpus": 1}}, changes))
        learner, replica = Learner(spec, plan(spec), Pretrained(str(model), None), Ranks(CPU)), Replica()
        weights = weights_to_sync(RankGroup(learner), plan(spec))

        def mismatch():
            expected = proof.fingerprints(weights.tensors)
            return proof.first_mismatch(expected, weights.aliases, [replica.grpo_fingerprints({})])

        link = kind(LinkOptions(spec, "vllm", 1))

        def send(version):
            link.prepare(sync := transfer.Transfer(version, weights, [replica]))
            link.send(sync)

        return SimpleNamespace(learner=learner, replica=replica, link=link, send=send, mismatch=mismatch)

    return pair


def test_with_shared_weights_only_a_sync_changes_what_is_served_and_training_is_the_same(pair):
    one, two = pair(shared.SharedLink), pair(shared.SleepingLink, weightSync={"sleep": True})
    for step in (1, 2, 3):
        for each in (one, two):
            each.send(Version(1, step - 1))
            assert each.mismatch() is None
            served = each.replica.grpo_fingerprints({})
            each.learner.learn([harness.group()], step)
            assert each.replica.grpo_fingerprints({}) == served and each.mismatch()
    torch.testing.assert_close(one.learner.optimizer.masters, two.learner.optimizer.masters, rtol=0, atol=0)
    addresses = [
        [each.data_ptr() for each in model.parameters()]
        for model in (one.learner.policy.model, one.replica.model)
    ]
    assert addresses[0] == addresses[1]


@pytest.mark.parametrize(
    "changes",
    [{"algorithm": {"epochs": 2}}, {"algorithm": {"miniBatches": 2}}, {"training": {"lora": {}}}],
)
def test_a_trainer_that_needs_weights_of_its_own_keeps_them(pair, changes):
    both = pair(shared.SharedLink, **changes)
    both.send(Version(1, 0))
    both.learner.learn([harness.group(), harness.group()], 1)
    assert both.mismatch()
    both.send(Version(1, 1))
    assert both.mismatch() is None
    served = {each.data_ptr() for each in both.replica.model.parameters()}
    assert served.isdisjoint(each.data_ptr() for each in both.learner.policy.model.parameters())


def test_an_adapter_trains_on_the_replicas_frozen_weights_but_not_on_one_that_differs(model):
    spec = harness.spec(training={"gpus": 1, "learningRate": 1e-2}, weightSync={"mode": "lora"})
    served = {name: each.bfloat16() for name, each in load_file(model / "model.safetensors").items()}
    embeddings = served["model.embed_tokens.weight"]
    served["model.embed_tokens.weight"] = torch.cat([embeddings, torch.zeros_like(embeddings)])
    served["model.layers.0.mlp.up_proj.weight"][3, 3] += 1
    served["model.norm.weight"] = served["model.norm.weight"].float()
    del served["model.layers.1.mlp.up_proj.weight"]
    before = {name: each.clone() for name, each in served.items()}

    source = Pretrained(str(model), None)
    borrowing, own = (Learner(spec, plan(spec), source, Ranks(CPU), each) for each in (served, {}))
    for step in (1, 2):
        assert borrowing.learn([harness.group()], step) == own.learn([harness.group()], step)
    used = {each.data_ptr() for each in borrowing.policy.model.parameters()}
    assert {name for name, each in served.items() if each.data_ptr() not in used} == {
        "model.layers.0.mlp.up_proj.weight",
        "model.norm.weight",
    }
    assert plan(spec).shares_frozen_weights
    torch.testing.assert_close(served, before, rtol=0, atol=0)


def test_a_warm_up_holds_no_gradients_and_leaves_none_behind(pair, monkeypatch):
    monkeypatch.setattr(torch.compiler, "set_stance", lambda _: None)
    warm, cold = (pair(shared.SharedLink, training={"microBatchTokens": 256}) for _ in range(2))
    warm.learner._warm_up()
    assert all(master.grad is None for master in warm.learner.optimizer.masters.values())
    for each in (warm, cold):
        each.send(Version(1, 0))
    assert warm.learner.learn([harness.group()], 1) == cold.learner.learn([harness.group()], 1)


def test_a_sleeping_replica_gets_its_weights_in_buckets_and_its_version_before_it_can_generate(
    pair, monkeypatch
):
    monkeypatch.setattr(transfer, "BUCKET_BYTES", 100_000)
    both = pair(shared.SleepingLink, weightSync={"sleep": True})
    both.learner.learn([harness.group()], 1)
    both.send(Version(1, 1))
    both.link.resume(both.replica, Version(1, 1))
    assert both.replica.calls == [
        "wake weights",
        *["grpo_take_weights"] * 2,
        "label 1.1",
        "wake kv_cache",
        "resume 1.1",
    ]
    assert all(master.grad is None for master in both.learner.optimizer.masters.values())


def test_a_sleeping_replica_gets_copies_and_the_trainer_its_allocator_settings_back(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", usual := "expandable_segments:True,max_split_size_mb:512")
    settings, weight = [], torch.arange(4.0)
    monkeypatch.setattr(torch._C, "_accelerator_setAllocatorSettings", settings.append)
    [copy] = shared.exportable({"weight": weight}).values()
    assert copy.equal(weight) and copy.data_ptr() != weight.data_ptr()
    assert settings == ["expandable_segments:False", usual]


def test_handles_of_the_kind_that_cuda_gives_arrive_unchanged(monkeypatch):
    handle = (
        *(torch.Tensor, torch.Size([2, 3]), (3, 1), 0, torch.storage.TypedStorage, torch.bfloat16, 0),
        *(b"memory", 12, 0, False, b"/counter", 0, b"event", True),
    )
    monkeypatch.setattr(shared, "reduce_tensor", lambda _: (None, handle))
    monkeypatch.setattr(shared, "rebuild_cuda_tensor", lambda *arguments: arguments)
    assert shared.mapped(shared.export({"name": None})) == {"name": handle}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"weightSync": {"sleep": True}, "training": {"gpus": 1, "maxStaleness": 1}}, "must be 0"),
        ({"weightSync": {"sleep": True}}, "sleep: needs vLLM and the shared mode"),
        ({"weightSync": {"restart": True}}, "restart: needs the checkpoint mode"),
    ],
)
def test_an_option_of_another_mode_is_refused(changes, words):
    with pytest.raises(SpecError, match=words):
        plan(harness.spec(**changes))
