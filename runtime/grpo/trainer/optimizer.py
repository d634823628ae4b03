"""AdamW on fp32 master weights. In bf16, the small steps of RL would round away."""

import functools
import math

import torch
from torch import Tensor

from grpo.errors import FatalError
from grpo.spec.run import Training

MOMENTS = ("exp_avg", "exp_avg_sq")

State = dict[str, dict[str, Tensor]]
"""The master weights and each of Adam's moments, by parameter name."""


def _accumulate(master: Tensor, parameter: Tensor) -> None:
    assert master.grad is not None and parameter.grad is not None
    master.grad.add_(parameter.grad)
    parameter.grad = None


class Optimizer:
    def __init__(self, model: torch.nn.Module, training: Training, dtype: torch.dtype) -> None:
        """Takes the fp32 trainable weights of `model` as the masters, and leaves it to compute in `dtype`."""
        self._max_grad_norm = training.max_grad_norm
        self._masters: dict[str, Tensor] = {}
        self._copies: list[Tensor] = []
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad:
                continue
            master = self._masters[name] = parameter if dtype == torch.float32 else parameter.data
            master.grad = torch.zeros_like(master)
            if master is not parameter:
                parameter.data = master.to(dtype)
                parameter.register_post_accumulate_grad_hook(functools.partial(_accumulate, master))
                self._copies.append(parameter.data)
        self._adamw = torch.optim.AdamW(
            self._masters.values(), lr=training.learning_rate, weight_decay=training.weight_decay, fused=True
        )
        for master in self._masters.values():
            moments = {moment: torch.zeros_like(master) for moment in MOMENTS}
            self._adamw.state[master] = {"step": torch.zeros((), device=master.device), **moments}

    def step(self) -> float:
        """Returns the gradient's norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(
            self._masters.values(), self._max_grad_norm, foreach=True
        ).item()
        if not math.isfinite(norm):
            raise FatalError(f"the gradient's norm is {norm}; the weights were left as they were")
        self._adamw.step()
        self.zero_grad()
        self.refresh()
        return norm

    def zero_grad(self) -> None:
        self._adamw.zero_grad(set_to_none=False)

    def state(self) -> State:
        """The live tensors. After writing to them, call `restored`."""
        moments = {
            moment: {name: self._adamw.state[master][moment] for name, master in self._masters.items()}
            for moment in MOMENTS
        }
        return {"weights": {name: master.data for name, master in self._masters.items()}, **moments}

    def restored(self, step: int) -> None:
        for state in self._adamw.state.values():
            state["step"].fill_(step)
        self.refresh()

    def refresh(self) -> None:
        """Cast the master weights for the model to compute with."""
        if self._copies:
            torch._foreach_copy_(self._copies, list(self._masters.values()))
