"""Loads the trainer's model, and readies its weights for the replicas."""

import torch

from grpo.pretrained import Pretrained
from grpo.rollout.client import RolloutClient
from grpo.settings import Settings
from grpo.sync.fleet import Fleet
from grpo.trainer.learner import Learner
from grpo.waiting import Deadline


def load_learner(settings: Settings, source: Pretrained, rollout: RolloutClient) -> tuple[Learner, Fleet]:
    if settings.plan.shares_gpu and settings.spec.inference.gpu_memory_utilization is not None:
        # vLLM measures its share of the GPU as it starts, and would count the trainer's memory as its own.
        deadline = Deadline("vLLM to start")
        while not rollout.replicas():
            deadline.check(pause=0.5)
    learner = Learner(settings.spec, source, torch.device("cuda" if settings.plan.trainer_gpus else "cpu"))
    return learner, Fleet(settings, rollout, learner.weights_for(settings.plan.sync_mode))
