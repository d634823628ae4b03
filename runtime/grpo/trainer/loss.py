"""The clipped GRPO loss. Each token's weight is known beforehand, so any cut into micro-batches sums the same."""

import statistics
from collections.abc import Sequence

import torch
from torch import Tensor

from grpo.rollout.messages import Group
from grpo.spec import RunSpec
from grpo.trainer.packing import Episode, Pack

SPREAD_FLOOR = 1e-4
"""Added to a group's standard deviation, as in TRL."""

SPREAD_TOLERANCE = 1e-6
"""Rewards closer than this, relative to their size, differ only by rounding."""


def advantages(rewards: Sequence[float | None]) -> list[float]:
    """A sample without a reward stays out of its group's baseline, and gets no push either way."""
    known = [reward for reward in rewards if reward is not None]
    if len(known) < 2 or max(known) - min(known) <= SPREAD_TOLERANCE * max(map(abs, known)):
        return [0.0] * len(rewards)
    mean, spread = statistics.fmean(known), statistics.stdev(known) + SPREAD_FLOOR
    return [0.0 if reward is None else (reward - mean) / spread for reward in rewards]


def episodes(groups: Sequence[Group], spec: RunSpec) -> list[Episode]:
    samples = sum(len(group.samples) for group in groups)
    tokens = sum(len(sample.token_ids) for group in groups for sample in group.samples)

    def weight(length: int) -> float:
        divisors = {"dapo": tokens, "grpo": samples * length, "dr_grpo": samples * spec.sampling.max_tokens}
        return 1 / divisors[spec.algorithm.loss]

    return [
        Episode(group.prompt_ids, sample.token_ids, sample.logprobs, advantage, weight(len(sample.token_ids)))
        for group in groups
        for sample, advantage in zip(
            group.samples, advantages([each.reward for each in group.samples]), strict=True
        )
    ]


def clipped_loss(logprobs: Tensor, batch: Pack, clip: float) -> Tensor:
    """This micro-batch's share of the step's loss."""
    ratio = (logprobs - batch.sampler_logprobs).exp()
    gain = torch.minimum(ratio * batch.advantages, ratio.clamp(1 - clip, 1 + clip) * batch.advantages)
    return -(gain * batch.weights).sum()
