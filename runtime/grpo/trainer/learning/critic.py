"""Holds one rank's value model, which gives the advantages with `algorithm.advantage: critic`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from grpo.algorithms.values import Moments, gae, value_losses
from grpo.models import value_model
from grpo.models.forward.packing import Pack
from grpo.models.loading import Loader
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.outputs.checkpoint import CRITIC, read_state
from grpo.spec import RunSpec
from grpo.trainer.learning import restoring
from grpo.trainer.learning.optimizer import learning_rate
from grpo.trainer.learning.trainable import Trainable

RATE_FACTOR = 10
"""Unless it is set, the critic's learning rate is this many times the policy's."""

log = logging.getLogger(__name__)


class Critic(Trainable):
    def __init__(self, spec: RunSpec, source: Pretrained, ranks: Ranks, dtype: torch.dtype) -> None:
        assert spec.critic
        self._spec, self.settings, lora = spec, spec.critic, spec.training.lora
        loader = Loader(source, dtype if lora else torch.float32, ranks, headless=True)
        self.parameters: int = loader.model.num_parameters()
        if lora:
            from grpo.models.adapter import Adapter  # peft takes seconds to import.

            Adapter(loader.model, lora, spec.seed)
        value_model.add_head(loader, source)
        super().__init__(loader, spec.training, dtype, ranks)
        self.steps = 0
        """The number of steps that it has learned in. It lags the run's if the critic was added later."""

    @property
    def warming_up(self) -> bool:
        return self.steps < self.settings.warmup_steps

    def rate(self, step: int) -> float:
        """The critic follows the policy's schedule, with a peak of its own."""
        training = self._spec.training
        factor = own / training.learning_rate if (own := self.settings.learning_rate) else RATE_FACTOR
        return factor * learning_rate(training, step)

    def restore(self, checkpoint: Path) -> None:
        """Take up the checkpoint's critic, unless it has none or one that started from other weights."""
        if read_state(checkpoint).critic != self.settings.key:
            return log.info("the checkpoint does not have this critic, so it starts anew")
        restoring.read(checkpoint / CRITIC, self.optimizer, self.ranks, weights_only=False)
        self.steps = read_state(checkpoint / CRITIC).step

    def estimate(self, batches: Sequence[Pack]) -> dict[str, Any]:
        """Set the advantages and returns of this rank's part of a batch, and return the whole batch's metrics."""
        settings, found = self.settings, []
        sums = torch.zeros(2, 3, dtype=torch.float64, device=self.ranks.device)
        for batch in batches:
            batch.values = value_model.values(self.policy, batch, frozen=True)
            rewards = batch.rewards.nan_to_num(0)
            found.append(gae(batch.values, rewards, batch.sequences, settings.gamma, settings.gae_lambda))
            batch.returns = found[-1] + batch.values
            sums += torch.stack([Moments.sums(each, _counted(batch)) for each in (found[-1], batch.returns)])
        advantages, returns = map(Moments.of, self.ranks.total(sums))
        for batch, own in zip(batches, found, strict=True):
            batch.advantages = torch.where(_counted(batch), advantages.whitened(own), batch.advantages)
        # Returns that are all the same leave nothing to explain. Only rounding would set them apart.
        varied = returns.variance > 1e-10 * returns.mean.square().clamp(min=1)
        return {
            "value": (returns.mean - advantages.mean).item(),
            "explained_variance": (1 - advantages.variance / returns.variance).item() if varied else None,
        }

    def backward(self, batch: Pack) -> Tensor:
        """Accumulate the gradient of the value loss, and return this pack's share of that loss."""
        assert batch.values is not None
        assert batch.returns is not None
        now = value_model.values(self.policy, batch)
        losses = value_losses(now, batch.values, batch.returns, self.settings.clip)
        loss = (losses * batch.weights * _counted(batch)).sum()
        (loss * self.ranks.count).backward()
        return loss.detach()


def _counted(batch: Pack) -> Tensor:
    return (batch.weights > 0) & ~batch.rewards.isnan()
