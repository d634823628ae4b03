"""Helps with a model's tensors by name: their layers, their ties, and peft's names for their updates."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

PEFT_PREFIX = "base_model.model."
"""Every tensor name in peft's adapter files starts with this."""

EXPERT_LAYERS = {".experts.base_layer": ".experts.gate_up_proj", ".experts": ".experts.down_proj"}
"""peft wraps a layer's experts once for each of their two tensors, and names the updates after the wrappers."""


class Computed(Mapping[str, Tensor]):
    """Tensors by name, each of which is made when it is looked up."""

    def __init__(self, names: list[str], compute: Callable[[str], Tensor]) -> None:
        self._names, self._compute = dict.fromkeys(names), compute

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise KeyError(name)
        return self._compute(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def aliases_of(model: torch.nn.Module) -> dict[str, str]:
    """Map each additional name of a tied tensor to its first name."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    every = model.named_parameters(remove_duplicate=False)
    return {name: names[parameter] for name, parameter in every if name != names[parameter]}


def with_adapter(weight: Tensor, a: Tensor, b: Tensor, scaling: float) -> Tensor:
    """Merge a LoRA update into a weight. The matrices are first rounded to its dtype, as they are for a sampler."""
    a, b = (each.to(weight.dtype).float() for each in (a, b))
    if weight.dim() == 2:
        return torch.addmm(weight.float(), b, a, alpha=scaling).to(weight.dtype)
    a, b = by_expert(a, b, len(weight))
    return torch.baddbmm(weight.float(), b, a, alpha=scaling).to(weight.dtype)


def by_expert(a: Tensor, b: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    """Split the matrices A and B, in which peft keeps the updates of all of a layer's experts, by expert."""
    return a.unflatten(0, (experts, -1)), b.unflatten(1, (-1, experts)).permute(2, 0, 1)


def adapted_by(layer: str) -> str:
    """Return the name of the tensor that a layer of a peft adapter updates."""
    for ending, tensor in EXPERT_LAYERS.items():
        if layer.endswith(ending):
            return layer.removesuffix(ending) + tensor
    return f"{layer}.weight"


def peft_targets(names: Iterable[str]) -> tuple[list[str], list[str] | None]:
    """Return the `target_modules` and the `target_parameters` of the adapter that has these tensors."""
    adapted = {tuple(adapted_by(name.rsplit(".", 2)[0]).split(".")[-2:]) for name in names}
    parameters = sorted(f"{module}.{leaf}" for module, leaf in adapted if leaf != "weight")
    return sorted(module for module, leaf in adapted if leaf == "weight"), parameters or None


def in_decoder(model: Any, modules: Iterable[str]) -> str:
    """Return peft's pattern for these modules in a wrapper's text model. Other towers may have the same last names."""
    decoder = next(name for name, each in model.named_modules() if each is model.get_decoder())
    return rf"{re.escape(decoder)}\..*\.({'|'.join(modules)})"


def layer_of(name: str) -> str:
    """Return the numbered layer that holds a tensor, or the tensor's own name if it is in no such layer."""
    numbered = re.match(r".*?\.\d+(?=\.)", name)
    return numbered[0] if numbered else name
