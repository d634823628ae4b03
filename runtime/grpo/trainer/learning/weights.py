"""Provides the model's tensors as they leave the trainer: whole, under their own names, in the samplers' dtype."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from grpo.models.ranks import Ranks
from grpo.models.tensors.names import aliases_of, with_adapter

if TYPE_CHECKING:
    from grpo.models.adapter import Adapter

Form = Literal["merged", "scaled", "adapter"]
"""`merged` is the whole model with any adapter added in. `scaled` is the adapter with its scaling folded into B, so
that a replica holds exactly these bits and the proof is exact. `adapter` is the adapter as peft saves it."""


class ExportedWeights:
    """Makes each tensor when it is asked for, so that a gathered or merged copy of the whole model never exists."""

    def __init__(self, model: Any, dtype: torch.dtype, ranks: Ranks) -> None:
        """This must be called before an adapter renames the parameters or sharding replaces them."""
        self.dtype, self._ranks = dtype, ranks
        self.adapter: Adapter | None = None
        self._owners = {
            name: model.get_submodule(name.rpartition(".")[0]) for name, _ in model.named_parameters()
        }
        self.aliases = aliases_of(model)

    def names(self, form: Form) -> Iterable[str]:
        if form == "merged" or self.adapter is None:
            return self._owners
        return [f"{layer}.lora_{half}.weight" for layer in self.adapter.layers for half in "AB"]

    def tensor(self, form: Form, name: str) -> Tensor:
        """Return one whole tensor. All ranks must call this together, since it gathers their shards."""
        module, _, leaf = name.rpartition(".")
        if form != "merged":
            a, b, scaling = self._halves(module.rpartition(".")[0])
            return a if module.endswith("A") else b * scaling if form == "scaled" else b
        base = self._ranks.whole(getattr(self._owners[name], leaf), self.dtype)
        if self.adapter is None or name not in self.adapter.layer_of:
            return base
        return with_adapter(base, *self._halves(self.adapter.layer_of[name]))

    def _halves(self, layer: str) -> tuple[Tensor, Tensor, float]:
        assert self.adapter
        a, b, scaling = self.adapter.parts(layer)
        return self._ranks.whole(a, self.dtype), self._ranks.whole(b, self.dtype), scaling
