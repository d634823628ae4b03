"""Samples a fixed prompt from each replica, for the trainer to compare the logprobs with its own."""

from typing import Protocol

import torch

from grpo.algorithms.episodes import episode_of
from grpo.clients.messages import Completion, Version
from grpo.clients.replica import Generation
from grpo.models.forward.packing import Episode
from grpo.plumbing.http.connection import Unreachable
from grpo.spec import RunSpec
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import RankGroup

PROMPT_TOKENS = 40
"""A prompt that fills a block of vLLM's prefix cache also reveals a block that was cached from old weights."""

MAX_TOKENS = 32


class Samplers(Protocol):
    """This is either a run's `SyncedReplicas`, or the `SingleServer` that stands for a user's own server."""

    def sync(self, version: Version, at_least: int = 1) -> float: ...

    def make_way(self) -> None: ...

    def sample_each(self, request: Generation) -> dict[str, list[Completion]]: ...


class Probe:
    def __init__(self, spec: RunSpec, rank_group: RankGroup, replicas: Samplers, max_model_len: int) -> None:
        self._rank_group, self._replicas = rank_group, replicas
        tokens = min(spec.sampling.max_tokens, MAX_TOKENS)
        prompt = list(range(min(PROMPT_TOKENS, max_model_len - tokens)))
        routing_from = 0 if rank_group.learner.experts else None
        self._request = Generation(prompt, 8, tokens, spec.sampling.temperature, 0, (), routing_from)

    def sample(self) -> dict[str, list[Episode]]:
        return {
            name: [episode_of(self._request.prompt_ids, each, first=completions[0]) for each in completions]
            for name, completions in self._replicas.sample_each(self._request).items()
        }

    def logprobs(self, episodes: list[Episode]) -> torch.Tensor:
        return self._rank_group.call(Learner.logprobs, episodes)

    def gap(self, episodes: list[Episode]) -> float:
        """Return the mean distance between the sampler's logprobs and those of the trainer's current weights."""
        sampled = torch.tensor([value for each in episodes for value in each.logprobs or ()])
        return (sampled - self.logprobs(episodes)).abs().mean().item()

    def largest_gap(self) -> float | None:
        """Return the largest gap of any replica, or None if one of them cannot be reached at the moment."""
        try:
            return max(map(self.gap, self.sample().values()))
        except Unreachable:
            return None
