"""Relates a model's tensors in transformers to those in an engine, which may fuse, pad and split them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from grpo.models.families import family_of

PEFT_PREFIX = "base_model.model."
"""Every tensor name in peft's adapter files starts with this."""

EXPERT_LAYERS = {".experts.base_layer": ".experts.gate_up_proj", ".experts": ".experts.down_proj"}
"""peft wraps a layer's experts once for each of their two tensors, and names the updates after the wrappers."""

VOCABULARY_MULTIPLE = 64
"""vLLM pads the vocabulary with zeros to a multiple of this."""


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


def layer_of(name: str) -> str:
    """Return the numbered layer that holds a tensor, or the tensor's own name if it is in no such layer."""
    numbered = re.match(r".*?\.\d+(?=\.)", name)
    return numbered[0] if numbered else name


def checkpoint_views(model: torch.nn.Module) -> dict[str, Tensor]:
    """Return an engine's parameters under their names in transformers. Writing to them changes the engine."""
    fused: dict[str, list[str]] = getattr(model, "packed_modules_mapping", {})
    views = {}
    for name, parameter in model.named_parameters():
        owner, _, leaf = name.rpartition(".")
        parent, _, module = owner.rpartition(".")
        parts = fused.get(module, [])
        if len(parts) > 1:
            sizes = vars(model.get_submodule(owner))["output_partition_sizes"]
            for part, view in zip(parts, parameter.data.split(sizes), strict=True):
                views[f"{parent}.{part}.{leaf}"] = view
        else:
            views[name] = parameter.data
    return views


def adapter_views(model: Any, loras: dict[str, Any]) -> dict[str, Tensor]:
    """Return an adapter in vLLM under the trainer's names, unpacking the parts of fused modules."""
    fused = model.packed_modules_mapping
    tensors: dict[str, Tensor] = {}
    for module, lora in loras.items():
        parent, _, leaf = module.rpartition(".")
        packed = isinstance(lora.lora_a, list)
        parts = (
            zip(fused[leaf], lora.lora_a, lora.lora_b, strict=True)
            if packed
            else [(leaf, lora.lora_a, lora.lora_b)]
        )
        for part, a, b in parts:
            if a is not None:
                tensors |= {f"{parent}.{part}.lora_A.weight": a, f"{parent}.{part}.lora_B.weight": b}
    return tensors


def as_vllm_stores(
    name: str, find: Callable[[str], Tensor | None], config: Any, rank: int, ranks: int
) -> Tensor | None:
    """Build the tensor that one tensor-parallel rank of vLLM holds under `name`.

    `find` looks up a whole tensor by its name in transformers. The result is None if it finds none of the parts.
    """
    parent, module, leaf = f".{name}".replace(".base_layer.", ".").rsplit(".", 2)
    parts = family_of(config).fused.get(module, (module,))
    wholes = {part: find(f"{parent}.{part}.{leaf}"[1:]) for part in parts}
    shards = [_shard(part, each, config, rank, ranks) for part, each in wholes.items() if each is not None]
    return torch.cat(shards) if shards else None


def _shard(module: str, whole: Tensor, config: Any, rank: int, ranks: int) -> Tensor:
    family = family_of(config)
    if module in family.split_by_vocabulary:
        padding = whole.new_zeros(-len(whole) % VOCABULARY_MULTIPLE, whole.shape[1])
        return torch.cat([whole, padding]).chunk(ranks)[rank]
    if module in family.split_by_key_head:
        pieces = min(ranks, config.num_key_value_heads)
        return whole.chunk(pieces)[rank * pieces // ranks]
    if module in family.split_by_output:
        return whole.chunk(ranks)[rank]
    return whole.chunk(ranks, dim=1)[rank] if whole.dim() == 2 else whole
