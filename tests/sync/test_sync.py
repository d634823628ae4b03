"""Tests the trainer's end of a sync against a real transformers replica, over HTTP and gloo."""

import contextlib
import dataclasses
import tempfile
import threading
from collections.abc import Mapping
from types import SimpleNamespace

import harness
import plain
import pytest
import tiny_model
import torch

from grpo.clients.messages import Peer, Roster, Version
from grpo.clients.replica import Generation, ReplicaControl, generate
from grpo.inference import store
from grpo.inference.transformers_engine import Engine, create_app
from grpo.models.forward.packing import Episode, pack
from grpo.models.pretrained import Pretrained
from grpo.models.tensors.vllm_names import checkpoint_views
from grpo.outputs.folder import Outputs
from grpo.plumbing.errors import FatalError, RunError
from grpo.plumbing.http.connection import Connection, Refused, Unreachable
from grpo.plumbing.waiting import in_thread
from grpo.spec.plan import plan
from grpo.sync import gloo, lora, shared, transfer
from grpo.sync.replicas import SyncedReplicas
from grpo.trainer.checks import sync_check
from grpo.trainer.learning.gathering import weights_to_sync
from grpo.trainer.learning.rank_group import RankGroup

REQUEST = Generation([3, 4], 2, 1, 1, seed=0)


class FakeRollout:
    def __init__(self, replicas):
        self.replicas, self.published, self.dismissed = list(replicas), [], {}

    def roster(self):
        return Roster(
            replicas=[Peer(id=str(index), url=each.url) for index, each in enumerate(self.replicas)]
        )

    def dismiss(self, attempt, peer, reason):
        self.dismissed[peer.id] = reason

    def call_while_alive(self, url, call):
        return call()

    def publish(self, version, replicas):
        self.published.append((version, replicas))


@pytest.fixture
def new_replica(tmp_path, monkeypatch):
    monkeypatch.setenv("GRPO_TOKEN", "secret")
    monkeypatch.setenv("GRPO_STATE", str(tmp_path))
    make_folder, lock = store.make_folder, threading.Lock()

    def one_at_a_time(*arguments):
        """Unlike real replicas, these share their folder."""
        with lock:
            make_folder(*arguments)

    monkeypatch.setattr(store, "make_folder", one_at_a_time)

    def new_replica(tied=True, dtype="float32"):
        source = Pretrained(
            str(tiny_model.save(tempfile.mkdtemp(dir=tmp_path), tie_word_embeddings=tied)), None
        )
        engine = Engine(source, dtype, on_gpu=False)
        url = harness.served(create_app(engine))
        threading.Thread(target=engine.run, daemon=True).start()
        return SimpleNamespace(
            engine=engine, url=url, source=source, connection=Connection("it", url, "secret")
        )

    return new_replica


@pytest.fixture
def replica(new_replica):
    return new_replica()


class Watched(Mapping):
    """Notes each look-up of a tensor, which in a sharded trainer is a gather."""

    def __init__(self, tensors):
        self._tensors, self.lookups, self.before = tensors, [], lambda name: None

    def __getitem__(self, name):
        self.lookups.append(name)
        self.before(name)
        return self._tensors[name]

    def __iter__(self):
        return iter(self._tensors)

    def __len__(self):
        return len(self._tensors)


class Trainer:
    def __init__(self, *replicas, mode="nccl", silence=20, **training):
        self.spec = harness.spec(
            weightSync={"mode": mode},
            training=training,
            watchdog={"silenceSeconds": silence},
            inference={"replicas": len(replicas)},
        )
        self.learner, self.rollout = (
            plain.learner(replicas[0].source.name, self.spec),
            FakeRollout(replicas),
        )
        settings = SimpleNamespace(spec=self.spec, plan=plan(self.spec), token="secret")
        weights = weights_to_sync(RankGroup(self.learner), settings.plan)
        self.tensors = Watched(weights.tensors)
        weights = dataclasses.replace(weights, tensors=self.tensors)
        self.synced = SyncedReplicas(settings, self.rollout, self.rollout, weights)
        self.change()

    def change(self):
        for master in self.learner.optimizer.masters.values():
            master.add_(0.02 * torch.randn_like(master))

    def check(self, folder, rounds=6):
        check = sync_check.SyncCheck(
            self.spec, RankGroup(self.learner), self.synced, attempt=1, max_model_len=64
        )
        return sync_check.run(check, rounds, Outputs(folder), lambda _: None)

    def is_served_by(self, replica, adapter=None):
        """Returns the version that the replica reports."""
        [completion, _] = generate(replica.connection, REQUEST, adapter)
        episode = Episode(REQUEST.prompt_ids, completion.token_ids, completion.logprobs, 0, 0)
        batch = pack([episode], torch.device("cpu"))
        torch.testing.assert_close(self.learner.policy.logprobs(batch), batch.sampler_logprobs)
        return completion.oldest


WAYS = [
    pytest.param({"mode": "nccl"}, id="nccl"),
    pytest.param({"mode": "checkpoint"}, id="checkpoint"),
    pytest.param({"mode": "lora"}, id="lora"),
    pytest.param({"mode": "nccl", "lora": {"rank": 3, "targetModules": ["v_proj"]}}, id="merged"),
]


@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
@pytest.mark.parametrize("way", WAYS)
def test_replicas_are_closed_until_synced_and_then_follow_the_trainer(new_replica, way, tied, monkeypatch):
    monkeypatch.setattr(transfer, "BUCKET_BYTES", 100_000)
    replicas = [new_replica(tied), new_replica(tied)]
    with pytest.raises(Unreachable, match="has not been given"):
        generate(replicas[0].connection, REQUEST)
    trainer = Trainer(*replicas, **way)
    for version in (Version(1, 0), Version(1, 1)):
        trainer.change()
        trainer.synced.publish(version)
        for replica in replicas:
            assert trainer.is_served_by(replica, version if way["mode"] == "lora" else None) == version
    assert trainer.rollout.published == [((1, 0), ["0", "1"]), ((1, 1), ["0", "1"])]


def test_an_adapter_serves_until_no_step_can_use_it(replica, tmp_path):
    trainer = Trainer(replica, mode="lora", maxStaleness=1)
    trainer.synced.publish(Version(1, 0))
    first = generate(replica.connection, REQUEST, Version(1, 0))
    for step in range(1, 6):
        trainer.change()
        trainer.synced.publish(Version(1, step))
        if step == 1:
            assert generate(replica.connection, REQUEST, Version(1, 0)) == first
    with pytest.raises(Refused, match=r"no adapter 1\.0"):
        generate(replica.connection, REQUEST, Version(1, 0))
    assert {folder.name for folder in tmp_path.glob("weights/*")} == {"1.2", "1.3", "1.4", "1.5"}


def test_a_new_trainer_takes_over_and_the_old_one_is_refused(replica):
    old, new = Trainer(replica), Trainer(replica)
    old.synced.publish(Version(1, 0))
    new.synced.publish(Version(2, 0))
    with pytest.raises(Refused, match="attempt 1 is over"):
        old.synced.publish(Version(1, 1))
    assert new.is_served_by(replica) == (2, 0)


def withhold(replica, times):
    reload, left = replica.engine.reload_weights, iter(range(times))

    def without_one(weights_iterator):
        lost = "model.layers.1.mlp.up_proj.weight" if next(left, None) is not None else None
        reload(each for each in weights_iterator if each[0] != lost)

    replica.engine.reload_weights = without_one


def test_a_tensor_that_is_lost_once_is_sent_again(replica):
    withhold(replica, times=1)
    trainer = Trainer(replica, mode="checkpoint")
    trainer.synced.publish(Version(1, 0))
    assert trainer.is_served_by(replica) == (1, 0)


def test_a_version_is_not_published_if_a_tensor_is_withheld(replica, tmp_path):
    withhold(replica, times=99)
    trainer = Trainer(replica, mode="checkpoint")
    for attempt in (lambda: trainer.synced.publish(Version(1, 0)), lambda: trainer.check(tmp_path)):
        with pytest.raises(FatalError, match=rf"{replica.url} failed the proof.*layers\.1\.mlp\.up_proj"):
            attempt()
    assert trainer.rollout.published == []


@pytest.mark.parametrize("way", WAYS)
def test_the_check_passes_and_visits_every_layer(replica, way, tmp_path):
    assert Trainer(replica, **way).check(tmp_path).startswith("6 syncs passed")
    rounds = list(Outputs(tmp_path).rows("sync_check.jsonl"))
    assert {"model.layers.0", "model.layers.1"} <= {each["layer"] for each in rounds}
    assert all(each["gap"] < 1e-5 < 1e-3 < each["change"] for each in rounds)


def test_with_shared_weights_the_checks_noise_reaches_the_replica_only_by_the_sync(
    new_replica, tmp_path, monkeypatch
):
    replica, fill = new_replica(dtype="bfloat16"), shared.fill
    monkeypatch.setattr(shared, "export", lambda _: "handles")
    monkeypatch.setattr(shared, "mapped", lambda _: checkpoint_views(replica.engine.get_model()))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    trainer = Trainer(replica, mode="shared", gpus=1)
    assert plan(trainer.spec).shares_weights and trainer.check(tmp_path).startswith("6 syncs passed")

    def without_one(targets, *others):
        fill({name: each for name, each in targets.items() if "layers.1.mlp.up_proj" not in name}, *others)

    monkeypatch.setattr(shared, "fill", without_one)
    with pytest.raises(FatalError, match=r"failed the proof.*layers\.1\.mlp\.up_proj"):
        trainer.check(tmp_path)


def test_the_check_fails_for_weights_that_arrive_but_are_not_used(replica, tmp_path, monkeypatch):
    monkeypatch.setattr(lora, "applied", lambda *_: contextlib.nullcontext())
    trainer = Trainer(replica, mode="lora")
    # With the usual limit, the check would fail before its first round.
    trainer.spec.watchdog.logprob_gap = 1
    with pytest.raises(FatalError, match="does not use the synced weights"):
        trainer.check(tmp_path)


def test_the_check_fails_for_a_replica_that_computes_something_else_with_the_right_weights(replica, tmp_path):
    replica.engine.get_model().lm_head.register_forward_hook(lambda _, __, logits: 5 * logits)
    with pytest.raises(FatalError, match=r"before any change.*computes another model"):
        Trainer(replica).check(tmp_path)


def test_the_check_lets_a_sleeping_replica_sleep_before_each_round(replica, tmp_path, monkeypatch):
    trainer, sleeps = Trainer(replica), []
    monkeypatch.setattr(trainer.synced, "make_way", lambda: sleeps.append(replica.url))
    trainer.check(tmp_path, rounds=3)
    assert len(sleeps) == 3


def test_with_pause_sampling_waits_for_the_next_version_and_a_lost_replica_is_left_out(new_replica):
    lost, sound = new_replica(), new_replica()
    trainer = Trainer(lost, sound)
    trainer.spec.weight_sync.pause = True
    trainer.synced.publish(Version(1, 0))
    trainer.synced._replicas["0"].control.close()
    trainer.synced.make_way()
    sampled = in_thread(lambda: generate(sound.connection, REQUEST))
    with pytest.raises(TimeoutError):
        sampled.result(0.3)
    trainer.change()
    trainer.synced.publish(Version(1, 1))
    assert {each.oldest for each in sampled.result(30)} == {Version(1, 1)}
    assert trainer.rollout.published[-1] == ((1, 1), ["1"])


def test_a_replica_that_fails_a_sync_must_restart_and_the_others_go_on(new_replica):
    broken, sound = new_replica(), new_replica()
    broken.engine.grpo_join = lambda **_: 1 / 0
    trainer = Trainer(broken, sound)
    for step in (0, 1):
        trainer.synced.publish(Version(1, step))
    assert trainer.rollout.published == [((1, 0), ["1"]), ((1, 1), ["1"])]
    assert "ZeroDivisionError" in trainer.rollout.dismissed["0"]


def test_a_weight_file_stays_in_its_folder(replica):
    with pytest.raises(Refused, match="400"):
        ReplicaControl(replica.url, "secret", 1).store(Version(1, 0), "..%2F..%2Fx.json", b"{}", keep=1)


def test_control_routes_need_the_token(replica):
    with pytest.raises(Refused, match="401"):
        Connection("it", replica.url, "guess").call("POST", "/pause")


def test_a_route_without_a_token_cannot_lock_the_trainer_out(replica):
    for path in ("/health", "/metrics"):
        Connection("it", replica.url, "guess", {"X-Grpo-Attempt": "99"}).call("GET", path)
    trainer = Trainer(replica)
    trainer.synced.publish(Version(1, 0))
    assert trainer.is_served_by(replica) == (1, 0)


@pytest.mark.parametrize("mode", ["nccl", "checkpoint", "lora"])
def test_eight_replicas_cost_one_gather_and_one_broadcast_of_each_tensor(new_replica, mode, monkeypatch):
    monkeypatch.setattr(transfer, "BUCKET_BYTES", 100_000)
    replicas, sent, broadcast = [new_replica() for _ in range(8)], [], gloo._broadcast

    def counted(group, tensors):
        sent.extend(tensors if group.rank() == 0 else ())
        broadcast(group, tensors)

    monkeypatch.setattr(gloo, "_broadcast", counted)
    trainer = Trainer(*replicas, mode=mode)
    trainer.synced.publish(version := Version(1, 0))
    assert trainer.tensors.lookups == list(trainer.tensors)
    assert len(sent) == (len(trainer.tensors) if mode == "nccl" else 0)
    assert {trainer.is_served_by(each, version if mode == "lora" else None) for each in replicas} == {version}


def test_a_replica_that_joins_is_synced_alone_and_then_with_the_others(new_replica):
    first, second = new_replica(), new_replica()
    trainer = Trainer(first)
    trainer.synced.publish(Version(1, 0))
    trainer.rollout.replicas.append(second)
    first.engine.grpo_receive = lambda **_: 1 / 0
    trainer.synced.publish(Version(1, 0))
    del first.engine.grpo_receive
    trainer.change()
    trainer.synced.publish(Version(1, 1))
    assert [holders for _, holders in trainer.rollout.published] == [["0"], ["0", "1"], ["0", "1"]]
    assert trainer.is_served_by(first) == trainer.is_served_by(second) == (1, 1)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda **_: 1 / 0, "ZeroDivisionError"),
        (lambda **_: threading.Event().wait(), "stuck in the broadcast"),
    ],
    ids=["fails", "hangs"],
)
def test_a_replica_that_breaks_a_broadcast_is_dropped_and_the_others_get_it_again(
    new_replica, fault, reason, monkeypatch
):
    monkeypatch.setattr(transfer, "BUCKET_BYTES", 100_000)
    first, broken, last = replicas = [new_replica() for _ in range(3)]
    trainer = Trainer(*replicas, silence=4)
    trainer.synced.publish(Version(1, 0))
    trainer.change()
    trainer.tensors.before = lambda name: (
        "layers.1.mlp" in name and setattr(broken.engine, "grpo_receive", fault)
    )
    for _ in range(2):
        trainer.synced.publish(Version(1, 1))
    assert trainer.rollout.published[-1] == ((1, 1), ["0", "2"])
    assert list(trainer.rollout.dismissed) == ["1"] and reason in trainer.rollout.dismissed["1"]
    assert trainer.is_served_by(first) == trainer.is_served_by(last) == (1, 1)


@pytest.mark.parametrize("mode", ["nccl", "checkpoint", "lora"])
@pytest.mark.parametrize("kind", [torch.OutOfMemoryError, RuntimeError])
def test_the_trainers_own_error_is_blamed_on_no_replica(replica, mode, kind):
    def fail(_):
        raise kind("in the gather")

    trainer = Trainer(replica, mode=mode)
    trainer.tensors.before = fail
    with pytest.raises(kind, match="in the gather"):
        trainer.synced.publish(version := Version(1, 0))
    trainer.tensors.before = lambda _: None
    trainer.synced.publish(version)
    assert trainer.rollout.dismissed == {} and trainer.rollout.published == [(version, ["0"])]


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "division"),
        (threading.Event().wait, RunError, r"waited 2\S* s for the broad"),
    ],
    ids=["fails", "hangs"],
)
def test_a_broadcast_that_the_trainer_breaks_has_a_deadline_and_frees_the_replicas(
    replica, fault, kind, words, monkeypatch
):
    trainer, broadcast = Trainer(replica, silence=2), gloo._broadcast
    with monkeypatch.context() as patch, pytest.raises(kind, match=words):
        patch.setattr(
            gloo, "_broadcast", lambda group, each: broadcast(group, each) if group.rank() else fault()
        )
        trainer.synced.publish(Version(1, 0))
    trainer.synced.publish(Version(1, 0))
    assert trainer.rollout.dismissed == {} and trainer.is_served_by(replica) == (1, 0)


def test_fused_tensors_are_found_by_their_parts():
    fused = torch.nn.Linear(2, 4)
    fused.output_partition_sizes = [3, 1]
    model = torch.nn.ModuleDict({"mlp": torch.nn.ModuleDict({"gate_up_proj": fused})})
    model.packed_modules_mapping = {"gate_up_proj": ["gate_proj", "up_proj"]}
    model.config = tiny_model.make_model().config
    views = checkpoint_views(model)
    views["mlp.up_proj.bias"].fill_(7)
    assert (len(views), views["mlp.gate_proj.weight"].shape, fused.bias[3]) == (4, (3, 2), 7)
