"""Computes what a critic needs: advantages by generalized advantage estimation (GAE), and the value loss.

A pack has entries only for the tokens that the model wrote, so observed tokens are skipped without any mask.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from grpo.algorithms.advantages import VARIANCE_FLOOR


def gae(values: Tensor, rewards: Tensor, sequences: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """Return each token's advantage. `rewards` has each token's episode's reward, which its last token receives."""
    last = sequences != _ahead(sequences, 1, fill=-1)
    advantages = torch.where(last, rewards, gamma * _ahead(values, 1)) - values
    # Each round doubles the number of later tokens that are summed, so there is no loop over the tokens.
    decay = ~last * torch.full_like(values, gamma * gae_lambda)
    for distance in (2**power for power in range((len(values) - 1).bit_length())):
        advantages, decay = advantages + decay * _ahead(advantages, distance), decay * _ahead(decay, distance)
    return advantages


def value_losses(values: Tensor, before: Tensor, returns: Tensor, clip: float) -> Tensor:
    """Return each token's loss, which is the worse of the plain and the clipped squared error."""
    clipped = values.clamp(before - clip, before + clip)
    return torch.maximum((values - returns).square(), (clipped - returns).square()) / 2


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor

    @staticmethod
    def sums(values: Tensor, counted: Tensor) -> Tensor:
        """These can be added up over micro-batches and ranks."""
        own = torch.where(counted, values, 0).double()
        return torch.stack([counted.sum(dtype=own.dtype), own.sum(), own.square().sum()])

    @classmethod
    def of(cls, sums: Tensor) -> "Moments":
        count, total, squares = sums
        mean = total / count.clamp(min=1)
        return cls(mean, (squares - total * mean).clamp(min=0) / (count - 1).clamp(min=1))

    def whitened(self, values: Tensor) -> Tensor:
        return ((values.double() - self.mean) * (self.variance + VARIANCE_FLOOR).rsqrt()).to(values.dtype)


def _ahead(values: Tensor, distance: int, fill: int = 0) -> Tensor:
    return pad(values[distance:], (0, distance), value=fill)
