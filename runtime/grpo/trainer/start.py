"""Loads the trainer's model on all its ranks, and readies its weights for the replicas."""

import contextlib
import functools
import logging

from torch import Tensor

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.replica import ReplicaControl
from grpo.clients.rollout import RolloutClient
from grpo.models.pretrained import Pretrained, read_config
from grpo.models.trained.fitting import check_fit
from grpo.models.trained.kinds import START_FROM, Kind, Trained, find_trained
from grpo.plumbing.http.connection import Unreachable
from grpo.plumbing.settings import Settings
from grpo.plumbing.waiting import Deadline
from grpo.spec import SpecError
from grpo.spec.run import POLICY
from grpo.sync.replicas import SyncedReplicas
from grpo.sync.shared import served_by
from grpo.trainer.learning.gathering import weights_to_sync
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import JoinedRanks, RankGroup, join_ranks
from grpo.trainer.saving import checkpoints

log = logging.getLogger(__name__)


def start_ranks(
    settings: Settings,
    source: Pretrained,
    rollout: RolloutClient,
    heartbeat: Heartbeat,
    attempt: int,
    joined: JoinedRanks | None = None,
    critic: Pretrained | None = None,
) -> tuple[RankGroup, SyncedReplicas]:
    spec = settings.spec
    if spec.weight_sync.sleep or (settings.plan.shares_gpu and spec.inference.gpu_memory_utilization):
        # The trainer waits for vLLM to start in two cases. With sleep, vLLM needs the GPU's memory until it first
        # sleeps. With a set utilization, vLLM measures the memory in use and would count the trainer's as its own.
        deadline = Deadline("vLLM to start")
        while not rollout.roster().replicas:
            deadline.check(pause=0.5)
    frozen = (
        _replicas_weights(settings, rollout, heartbeat, attempt)
        if settings.plan.shares_frozen_weights
        else {}
    )
    rank_group = (joined or join_ranks(settings, heartbeat)).load(spec, settings.plan, source, frozen, critic)
    return rank_group, SyncedReplicas(
        settings, rollout, heartbeat, weights_to_sync(rank_group, settings.plan)
    )


def _replicas_weights(
    settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat, attempt: int
) -> dict[str, Tensor]:
    """The replica is in the trainer's pod and ends with it, so its tensors stay valid."""
    deadline = Deadline("the replica to start")
    while True:
        # After a restart of the pod, the roster still lists the earlier replica for a while.
        for peer in rollout.roster().replicas:
            replica = ReplicaControl(peer.url, settings.token, attempt)
            with contextlib.closing(replica), contextlib.suppress(Unreachable):
                return heartbeat.call_while_alive(peer.url, functools.partial(served_by, replica))
        deadline.check(pause=0.5)


def checked_start(settings: Settings, source: Pretrained, joined: JoinedRanks) -> Trained | None:
    """Find and check the weights of `training.startFrom`, before any time is spent on loading the model."""
    training = settings.spec.training
    if not training.start_from:
        return None
    trained = find_trained(training.start_from, START_FROM, settings.base)
    if trained.kind == Kind.CHECKPOINT:
        try:
            checkpoints.verify(trained.folder, joined)
        except ValueError as error:
            raise SpecError(f"{START_FROM}: {error}") from None
    for warning in check_fit(trained, source, read_config(source, POLICY), training.lora):
        log.warning("%s", warning)
    return trained


def load_start(rank_group: RankGroup, trained: Trained, source: Pretrained) -> None:
    if trained.kind == Kind.CHECKPOINT and trained.is_adapter == bool(rank_group.learner.adapter):
        rank_group.call(Learner.restore, trained.folder, weights_only=True)
    else:
        rank_group.call(Learner.start_from, trained, source)
