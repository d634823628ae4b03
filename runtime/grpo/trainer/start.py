"""Loads the trainer's model on all its ranks, and readies its weights for the replicas."""

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.rollout import RolloutClient
from grpo.models.pretrained import Pretrained
from grpo.plumbing.settings import Settings
from grpo.plumbing.waiting import Deadline
from grpo.sync.replicas import SyncedReplicas
from grpo.trainer.learning.gathering import weights_to_sync
from grpo.trainer.learning.rank_group import JoinedRanks, RankGroup, join_ranks


def start_ranks(
    settings: Settings,
    source: Pretrained,
    rollout: RolloutClient,
    heartbeat: Heartbeat,
    joined: JoinedRanks | None = None,
) -> tuple[RankGroup, SyncedReplicas]:
    spec = settings.spec
    if spec.weight_sync.sleep or (settings.plan.shares_gpu and spec.inference.gpu_memory_utilization):
        # The trainer waits for vLLM to start in two cases. With sleep, vLLM needs the GPU's memory until it first
        # sleeps. With a set utilization, vLLM measures the memory in use and would count the trainer's as its own.
        deadline = Deadline("vLLM to start")
        while not rollout.roster().replicas:
            deadline.check(pause=0.5)
    rank_group = (joined or join_ranks(settings, heartbeat)).load(spec, settings.plan, source)
    return rank_group, SyncedReplicas(
        settings, rollout, heartbeat, weights_to_sync(rank_group, settings.plan)
    )
