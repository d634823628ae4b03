"""Turns hidden states into logprobs as the model's own head does, without ever holding all the logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CHUNK_LOGITS = {"cuda": 2**29, "cpu": 2**25}
"""The largest number of logits that may exist at once, in the forward or the backward pass."""


@dataclass(frozen=True)
class Head:
    """What a model does to the output of its last linear layer."""

    scale: float = 1
    cap: float | None = None

    @classmethod
    def of(cls, config: Any) -> Self:
        """This is what the config suggests. The start-up check compares it with what the model does."""
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        return cls(scale, getattr(config, "final_logit_softcapping", None))

    def __call__(self, logits: Tensor) -> Tensor:
        logits = logits if self.scale == 1 else logits * self.scale
        return torch.tanh(logits / self.cap) * self.cap if self.cap else logits


def logprobs_at(logits: Tensor, targets: Tensor, temperatures: Tensor, with_entropy: bool = False) -> Tensor:
    """With `with_entropy`, each row of the result has the logprob and then the entropy of its distribution."""
    logits = logits.float() / temperatures[:, None]
    # This uses a comparison instead of a gather, because its gradient is elementwise and so compiles into the same
    # kernel.
    chosen = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
    total = logits.logsumexp(1)
    logprobs = torch.where(chosen, logits, 0).sum(1) - total
    if not with_entropy:
        return logprobs
    every = (logits - total[:, None]).clamp(min=-1e4)  # A model may rule a token out with minus infinity.
    return torch.stack([logprobs, -(every.exp() * every).sum(1)], dim=1)


def chosen_logprobs(
    hidden: Tensor,
    targets: Tensor,
    temperatures: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    head: Head,
    with_entropy: bool = False,
) -> Tensor:
    logits = head(torch.nn.functional.linear(hidden, weight, bias).float())
    return logprobs_at(logits, targets, temperatures, with_entropy)


def in_chunks(
    compute: Callable[..., Tensor], vocabulary: int, rows: tuple[Tensor, ...], *shared: Any
) -> Tensor:
    """Calls `compute` on a chunk of each of `rows` at a time, with the `shared` arguments after those."""
    # A pass without a gradient may be uncompiled, and then holds several copies of a chunk in fp32.
    size = CHUNK_LOGITS[rows[0].device.type] // (1 if torch.is_grad_enabled() else 4)
    chunks = -(-len(rows[0]) * vocabulary // size)
    *earlier, last = zip(*(each.chunk(chunks) for each in rows), strict=True)
    # The backward pass begins with the last chunk, so only the other chunks' logits are computed again.
    values = [checkpoint(compute, *each, *shared, use_reentrant=False) for each in earlier]
    return torch.cat([*values, compute(*last, *shared)])
