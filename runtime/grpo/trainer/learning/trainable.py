"""Pairs a model with its optimizer, and saves the two. The policy is one such pair, and the critic another."""

from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch

from grpo.models.loading import Loader
from grpo.models.policy import Policy
from grpo.models.ranks import Ranks
from grpo.models.vision.tower import tower_parameters
from grpo.plumbing.waiting import in_thread
from grpo.spec.training import Training
from grpo.trainer.learning import shards
from grpo.trainer.learning.optimizer import Optimizer


class Trainable:
    def __init__(self, loader: Loader, training: Training, dtype: torch.dtype, ranks: Ranks) -> None:
        self.ranks, model = ranks, loader.model
        if ranks.sharded:  # The policy comes first, because it makes the shards that the optimizer takes.
            self.policy = Policy(model, ranks, dtype, loader.read, loader.tower)
            self.optimizer = Optimizer(model, training, dtype, ranks)
        else:  # The optimizer comes first, because the policy checks itself on the weights that it has cast.
            loader.read()
            for each in tower_parameters(model) if loader.tower else ():
                if not each.requires_grad:
                    each.data = each.data.to(dtype)
            self.optimizer = Optimizer(model, training, dtype, ranks)
            self.policy = Policy(model, ranks, dtype, tower=loader.tower)
        self._copied: Future[Any] | None = None
        self._pinned: Future[shards.Copy] | None = None

    def prepare_saving(self) -> None:
        if self.ranks.device.type == "cuda" and self.ranks.in_first_copy:
            self._pinned = in_thread(lambda: shards.pinned_buffers(self.optimizer))

    def save(self, folder: Path) -> Future[None]:
        """Write this rank's shards in the background. The next update waits only for their copy to host memory."""
        if not self.ranks.in_first_copy:  # The first copy's ranks hold the same values.
            return in_thread(lambda: None)
        copied = self._copied = in_thread(shards.copier(self.optimizer, self._pinned))
        return in_thread(lambda: shards.write(copied.result(), folder, self.ranks.shard_index))

    def wait_for_copy(self) -> None:
        if self._copied:
            self._copied.result()
