"""Loads the trainer's model on all its ranks, and readies its weights for the replicas."""

from grpo.pretrained import Pretrained
from grpo.rollout.client import RolloutClient
from grpo.rollout.heartbeat import Heartbeat
from grpo.settings import Settings
from grpo.sync.fleet import Fleet
from grpo.trainer.crew import Crew, lead
from grpo.trainer.export import weights_of
from grpo.waiting import Deadline


def start_crew(
    settings: Settings, source: Pretrained, rollout: RolloutClient, heartbeat: Heartbeat
) -> tuple[Crew, Fleet]:
    if settings.plan.shares_gpu and settings.spec.inference.gpu_memory_utilization is not None:
        # vLLM measures its share of the GPU as it starts, and would count the trainer's memory as its own.
        deadline = Deadline("vLLM to start")
        while not rollout.roster().replicas:
            deadline.check(pause=0.5)
    crew = lead(settings, source, heartbeat)
    weights = weights_of(crew, "scaled" if settings.plan.sync_mode == "lora" else "merged")
    return crew, Fleet(settings, rollout, heartbeat, weights)
