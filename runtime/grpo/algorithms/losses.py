"""Computes the losses over the trained tokens of a pack.

Each loss is a row of `LOSSES`, made of a ratio, an objective and a way of averaging. The teacher's term, the importance
correction, the KL term and the entropy bonus apply to all of them alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from grpo.models.forward.packing import Pack
from grpo.spec.algorithm import Algorithm


class Counts(NamedTuple):
    """The sizes of one mini-batch that a loss may be averaged over."""

    samples: int
    tokens: int
    """The number of trained tokens in this mini-batch."""
    mean_tokens: float
    """The mean number of trained tokens over all the mini-batches of the step."""
    max_tokens: int
    """The longest completion that the run allows."""


@dataclass(frozen=True)
class Loss:
    ratio: Callable[[Tensor, Pack], Tensor]
    """Takes each token's log ratio of new to old probability, and returns the ratio that the objective uses."""
    objective: Callable[[Tensor, Tensor, Tensor, float, float], tuple[Tensor, Tensor]]
    """Takes the ratios, logprobs and advantages, and the lower and upper clip. For each token it returns the
    value to maximize, and whether clipping changed the gradient."""
    divisor: Callable[[int, Counts], float]
    """Takes a sample's number of trained tokens, and returns what each of those tokens is divided by."""
    default_clip_high: float | None = None
    """The value that an unset `algorithm.clipHigh` takes. None means that it takes `algorithm.clip`."""


def token_ratio(log_ratio: Tensor, batch: Pack) -> Tensor:
    return log_ratio.exp()


def sequence_ratio(log_ratio: Tensor, batch: Pack) -> Tensor:
    """Give every token the geometric mean of the ratios in its completion."""
    return batch.sequence_means(log_ratio).exp()


def ppo_objective(
    ratio: Tensor, logprobs: Tensor, advantages: Tensor, low: float, high: float
) -> tuple[Tensor, Tensor]:
    """Take the worse of the plain and the clipped term, so that a clipped token has no gradient."""
    plain, bounded = ratio * advantages, ratio.clamp(low, high) * advantages
    return torch.minimum(plain, bounded), bounded < plain


def cispo_objective(
    ratio: Tensor, logprobs: Tensor, advantages: Tensor, low: float, high: float
) -> tuple[Tensor, Tensor]:
    """Weight the policy gradient by the capped ratio, so that every token keeps a gradient."""
    return ratio.detach().clamp(max=high) * advantages * logprobs, ratio > high


def mean_of_sequence_means(tokens: int, counts: Counts) -> float:
    return counts.samples * tokens


def mean_over_step_tokens(tokens: int, counts: Counts) -> float:
    return counts.mean_tokens


def mean_over_mini_batch_tokens(tokens: int, counts: Counts) -> float:
    return counts.tokens


def mean_over_max_tokens(tokens: int, counts: Counts) -> float:
    return counts.samples * counts.max_tokens


LOSSES = {
    "dapo": Loss(token_ratio, ppo_objective, mean_over_step_tokens),
    "grpo": Loss(token_ratio, ppo_objective, mean_of_sequence_means),
    "dr_grpo": Loss(token_ratio, ppo_objective, mean_over_max_tokens),
    "bnpo": Loss(token_ratio, ppo_objective, mean_over_mini_batch_tokens),
    "cispo": Loss(token_ratio, cispo_objective, mean_over_step_tokens, default_clip_high=4),
    "gspo": Loss(sequence_ratio, ppo_objective, mean_of_sequence_means),
}
"""The keys are the values that `algorithm.loss` allows in the spec."""


def loss_named(name: str) -> Loss:
    if name not in LOSSES:
        raise ValueError(f"there is no loss {name!r}; the losses are {', '.join(LOSSES)}")
    return LOSSES[name]


def clip_range(algorithm: Algorithm) -> tuple[float, float]:
    high = algorithm.clip_high or loss_named(algorithm.loss).default_clip_high or algorithm.clip
    return 1 - algorithm.clip, 1 + high


class Terms(NamedTuple):
    loss: Tensor
    """This pack's share of the update's loss."""
    clipped: Tensor
    """Says for each token whether clipping changed its gradient."""
    kl: Tensor


def loss_terms(logprobs: Tensor, batch: Pack, algorithm: Algorithm, entropies: Tensor | None = None) -> Terms:
    loss = loss_named(algorithm.loss)
    before = logprobs.detach() if batch.trainer_logprobs is None else batch.trainer_logprobs
    # Where the sampler gave no logprobs, the trainer's own from before its first update stand in for them.
    sampled = torch.where(batch.sampler_logprobs.isnan(), before, batch.sampler_logprobs)
    log_ratio = logprobs - (sampled if algorithm.importance_correction == "ratio" else before)
    ratio = loss.ratio(log_ratio, batch)
    advantages = batch.advantages
    if batch.teacher:
        teacher_logprobs, teacher_weights = batch.teacher
        advantages = advantages + teacher_weights * (teacher_logprobs - sampled)
    gain, clipped = loss.objective(ratio, logprobs, advantages, *clip_range(algorithm))
    if algorithm.importance_correction not in ("ratio", "none"):
        gain = gain * _importance(before - sampled, batch, algorithm)

    kl = gain.new_zeros(())
    if batch.reference_logprobs is not None and algorithm.kl_coef:
        gap = batch.reference_logprobs - logprobs
        kl = (gap.expm1() - gap) * (log_ratio.exp() if algorithm.kl_correction else 1)
        gain = gain - algorithm.kl_coef * kl
    if entropies is not None:
        gain = gain + algorithm.entropy_coef * entropies
    return Terms(-(gain * batch.weights).sum(), clipped, kl.detach())


def _importance(log_weights: Tensor, batch: Pack, algorithm: Algorithm) -> Tensor:
    level, treatment = algorithm.importance_correction.split("_")
    weights = (batch.sequence_sums(log_weights) if level == "sequence" else log_weights).exp()
    cap = algorithm.importance_cap
    return weights.clamp(max=cap) if treatment == "truncate" else weights.masked_fill(weights > cap, 0)
