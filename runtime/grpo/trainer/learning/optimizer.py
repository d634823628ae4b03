"""Runs AdamW on fp32 master weights, because the small updates of RL would be rounded away in bf16."""

import functools
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from grpo.models.ranks import Ranks
from grpo.spec.training import Training
from grpo.trainer.learning.adamw import AdamW, AdamW8bit, unpacked_rows


def learning_rate(training: Training, step: int) -> float:
    """Return the learning rate of a step, counted from 1. The schedules are those of transformers.

    `get_scheduler` is not used, since it keeps a counter to restore on resume and its warm-up rounds differently.
    """
    done, warmup = step - 1, training.warmup_steps
    if done < warmup:
        return training.learning_rate * done / warmup
    progress = (done - warmup) / max(training.steps - warmup, 1)
    factors = {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    return training.learning_rate * factors[training.schedule]


def _accumulate(master: Tensor, parameter: Tensor) -> None:
    assert parameter.grad is not None
    if master.grad is not None:  # There is no gradient buffer during the compiler's warm-up.
        master.grad.add_(parameter.grad)
    parameter.grad = None


class Optimizer:
    def __init__(self, model: torch.nn.Module, training: Training, dtype: torch.dtype, ranks: Ranks) -> None:
        """Take the fp32 trainable weights of `model` as the masters, and make the model compute in `dtype`."""
        self._max_grad_norm, self._ranks = training.max_grad_norm, ranks
        self._parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self.masters: dict[str, Tensor] = {}
        """This rank's shards of the master weights. After writing to them, call `refresh`."""
        self.updates = 0
        self._copies: dict[str, Tensor] = {}
        self._shared: set[str] = set()
        for name, parameter in self._parameters.items():
            master = self.masters[name] = ranks.local(parameter)
            if ranks.sharded:
                continue  # FSDP casts the weights itself, and sums their gradients in fp32.
            parameter.register_post_accumulate_grad_hook(functools.partial(_accumulate, master))
            if dtype != torch.float32:
                parameter.data = self._copies[name] = master.to(dtype)
        self.hold_gradients()
        kind = AdamW8bit if training.optimizer == "adamw_8bit" else AdamW
        self._adamw = kind(list(self.masters.values()), training.weight_decay)

    def step(self, rate: float) -> float:
        """Update the weights, and return the gradient's norm before clipping. A norm that is not finite skips it."""
        masters = list(self.masters.values())
        if self._ranks.sharded:
            for master, parameter in zip(masters, self._parameters.values(), strict=True):
                master.grad = (
                    torch.zeros_like(master) if parameter.grad is None else self._ranks.local(parameter.grad)
                )
        gradients = [master.grad for master in masters if master.grad is not None]
        norm = self._ranks.total_of_shards(
            torch.nn.utils.get_total_norm(gradients, foreach=True).square()
        ).sqrt()
        if math.isfinite(value := norm.item()):
            torch.nn.utils.clip_grads_with_norm_(masters, self._max_grad_norm, norm, foreach=True)
            self._adamw.step(rate)
            self.updates += 1
            self.refresh(including_shared=False)
        self.zero_grad()
        return value

    def share_weights(self, served: Mapping[str, Tensor]) -> None:
        """Make the model compute with a replica's tensors. From then on only a sync changes them, not a step."""
        if served.keys() >= self.masters.keys():  # If a tensor is missing, the sync's proof reports it.
            for name, parameter in self._parameters.items():
                if served[name].dtype == parameter.dtype:  # vLLM keeps a few tensors in fp32.
                    # vLLM pads the vocabulary with extra rows.
                    parameter.data = self._copies[name] = served[name][: len(parameter)]
                    self._shared.add(name)
            torch.cuda.empty_cache()

    def hold_gradients(self) -> None:
        for master in self.masters.values():
            if master.grad is None and not self._ranks.sharded:
                master.grad = torch.zeros_like(master)

    def release_gradients(self) -> None:
        """Free the memory of the gradients and activations for another process, until `hold_gradients` is called."""
        for master in self.masters.values():
            master.grad = None
        torch.cuda.empty_cache()

    def zero_grad(self) -> None:
        if self._ranks.sharded:
            for tensor in (*self.masters.values(), *self._parameters.values()):
                tensor.grad = None
        else:
            torch._foreach_zero_([master.grad for master in self.masters.values() if master.grad is not None])

    def stored(self, part: str, name: str) -> dict[str, Tensor]:
        """Return the live tensors that hold one part of a tensor's state, under their names in a checkpoint."""
        master = self.masters[name]
        tensors = {"": master} if part == "weights" else self._adamw.stored(master, part)
        return {name + ending: tensor for ending, tensor in tensors.items()}

    def read(self, part: str, name: str) -> Tensor:
        """Return one part of a tensor's state in fp32. The result may be the live tensor and not a copy."""
        return unpacked_rows(self.stored(part, name), name, 0, len(self.masters[name]))

    def write(self, part: str, name: str, values: Tensor) -> None:
        """Set one part of a tensor's state from fp32 values. Call `go_on_after` once all are set."""
        master = self.masters[name]
        if part == "weights":
            master.copy_(values)
        else:
            self._adamw.write(master, part, values.to(master.device))

    def go_on_after(self, updates: int) -> None:
        self.updates = updates
        self._adamw.set_updates(updates)
        self.refresh()

    def refresh(self, including_shared: bool = True) -> None:
        """Cast the master weights into the copies that the model computes with."""
        if names := [name for name in self._copies if including_shared or name not in self._shared]:
            torch._foreach_copy_(
                [self._copies[each] for each in names], [self.masters[each] for each in names]
            )
