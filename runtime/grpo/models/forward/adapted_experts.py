"""Runs a layer's experts with LoRA, as grouped matrix products.

peft's own forward pass adds the update to every expert's weights, and keeps that copy for the backward pass.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grouped_mm, pad

from grpo.models.tensors.names import by_expert

NAME = "default"
"""peft's name for a model's only adapter."""

ALIGNMENT = 8
"""A grouped product needs rows whose length is a multiple of this, so the rank is padded with zeros."""


def is_adaptable(module: Any) -> bool:
    """Tell whether a module holds experts that are each a gated MLP and nothing more."""
    unusual = ("is_transposed", "has_bias", "has_post_expert_norm")
    return getattr(module, "has_gate", False) and not any(getattr(module, each, False) for each in unusual)


def forward(outer: Any, hidden: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """`outer` is peft's wrapper of `down_proj`. It holds that of `gate_up_proj`, which holds the experts."""
    experts = outer.get_base_layer()
    numbers, order = chosen.flatten().sort()
    every = torch.arange(experts.num_experts, device=numbers.device)
    ends = torch.searchsorted(numbers, every, right=True, out_int32=True)

    def product(rows: Tensor, layer: Any) -> Tensor:
        a, b = (each[NAME].weight.to(rows.dtype) for each in (layer.lora_A, layer.lora_B))
        a, b = by_expert(a, b, experts.num_experts)
        missing = -a.shape[1] % ALIGNMENT
        low = grouped_mm(rows, pad(a, (0, 0, 0, missing)).mT, offs=ends) * layer.scaling[NAME]
        frozen = grouped_mm(rows, getattr(experts, layer.parameter_name).mT, offs=ends)
        return frozen + grouped_mm(low, pad(b, (0, missing)).contiguous().mT, offs=ends)

    inner = experts._apply_gate(product(hidden[order // chosen.shape[1]], outer.base_layer))
    results = product(inner, outer)[order.argsort()].unflatten(0, chosen.shape)
    return (results * weights[..., None]).sum(1).to(hidden.dtype)
