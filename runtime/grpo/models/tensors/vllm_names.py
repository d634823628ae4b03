"""Relates a model's tensors in transformers to those in vLLM, which renames, fuses, pads and splits them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from grpo.models.families import SYNCED_BUFFERS, family_of

VOCABULARY_MULTIPLE = 64
"""vLLM pads the vocabulary with zeros to a multiple of this."""

RENAMED = {
    ".base_layer.": ".",  # With `--enable-lora`, vLLM wraps its layers.
    ".routed_experts.w13_weight": ".gate_up_proj",
    ".routed_experts.w2_weight": ".down_proj",
    ".experts.gate.": ".gate.",
    ".experts._shared_experts._layer.shared_": ".shared_",
    ".experts.router.e_score_": ".gate.e_score_",
    ".mlp.e_score_": ".mlp.gate.e_score_",
}
"""Parts of names in vLLM, with what transformers has in their place in any family."""

WRAPPERS = {
    "language_model.model.": "model.language_model.",
    "language_model.lm_head.": "lm_head.",
    "visual.": "model.visual.",
    "vision_tower.vision_model.": "model.vision_tower.",
    "multi_modal_projector.": "model.multi_modal_projector.",
}
"""The beginnings of names in vLLM's models that see images, with what transformers has in their place."""

GEMMA_TOWER = ("model.vision_tower.", "model.vision_tower.vision_model.")
"""vLLM's loader maps the other names in `WRAPPERS` itself, but takes Gemma's tower only as its files have it."""

Blocks = tuple[int, list[int]]
"""A dimension of a tensor, and the sizes of the blocks along it that tensor parallelism splits each by itself."""


def checkpoint_views(model: Any) -> dict[str, Tensor]:
    """Return an engine's tensors under their names in transformers. Writing to them changes the engine."""
    return {name: view for name, view, _ in _parts(model)}


def blocks_of(model: Any) -> dict[str, Blocks]:
    """Return the blocks of those views that have several, with the sizes that they have on this worker."""
    return {name: blocks for name, _, blocks in _parts(model) if blocks[1][1:]}


def _parts(model: Any) -> Iterator[tuple[str, Tensor, Blocks]]:
    if hasattr(model, "save_pretrained"):  # It is the transformers engine's.
        yield from ((name, each.data, (0, [])) for name, each in model.named_parameters())
        return
    family, fused = family_of(model.config), getattr(model, "packed_modules_mapping", {})
    buffers = (pair for pair in model.named_buffers() if pair[0].endswith(SYNCED_BUFFERS))
    # For a type that it has no class of its own for, vLLM holds transformers' decoder, always as `model`.
    prefix = getattr(getattr(model, "model", None), "base_model_prefix", None) or "model"
    for own, tensor in (*model.named_parameters(), *buffers):
        owner, name = own.rpartition(".")[0], _in_transformers(own, model.config)
        name = prefix + name.removeprefix("model") if name.startswith("model.") else name
        parent, module, leaf = f"..{name}".rsplit(".", 2)
        parent, sizes = parent[2:], getattr(model.get_submodule(owner), "output_partition_sizes", [])
        if len(parts := fused.get(module, [])) > 1 and module not in family.fused_in_both:
            # The first part may itself have several blocks, as `in_proj_qkv` has.
            extra = len(sizes) - len(parts)
            grouped = [sizes[: extra + 1], *([each] for each in sizes[extra + 1 :])]
            for part, view, each in zip(
                parts, tensor.data.split(list(map(sum, grouped))), grouped, strict=True
            ):
                yield f"{parent}.{part}.{leaf}", view, (0, each)
        elif own.endswith("w13_weight"):
            yield name, tensor.data, (1, [tensor.shape[1] // 2] * 2)
        elif name.endswith("linear_attn.conv1d.weight"):
            layer = model.get_submodule(
                owner.partition(".conv1d")[0]
            )  # An adapter wraps the convolution too.
            yield (
                name,
                tensor.data,
                (0, [size // layer.tp_size for size in (layer.key_dim, layer.key_dim, layer.value_dim)]),
            )
        else:
            yield name, tensor.data, (0, sizes)


def _in_transformers(name: str, config: Any) -> str:
    for theirs, ours in (*RENAMED.items(), *family_of(config).renamed.items()):
        name = name.replace(theirs, ours)
    return _unwrapped(name)


def _unwrapped(name: str) -> str:
    found = (ours + name.removeprefix(theirs) for theirs, ours in WRAPPERS.items() if name.startswith(theirs))
    return next(found, name)


def as_vllm_loads(tensors: Mapping[str, Tensor], config: Any) -> dict[str, Tensor]:
    """Return the trainer's tensors as vLLM's own loader takes them, which for some families is as their files are."""
    family, found = family_of(config), {}
    if not family.expert_parts:
        return {name.replace(*GEMMA_TOWER): tensor for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        for theirs, ours in family.renamed.items():
            name = name.replace(ours, theirs)
        module, _, leaf = name.rpartition(".")
        if not module.endswith(".experts"):
            found[name] = tensor
            continue
        parts = family.expert_parts[:2] if leaf == "gate_up_proj" else family.expert_parts[2:]
        for number, expert in enumerate(tensor):
            found |= {
                f"{module}.{number}.{part}.weight": each
                for part, each in zip(parts, expert.chunk(len(parts)), strict=True)
            }
    return found


def adapter_views(model: Any, loras: dict[str, Any]) -> dict[str, Tensor]:
    """Return an adapter in vLLM under the trainer's names, unpacking the parts of fused modules."""
    halves: dict[str, tuple[Tensor | None, Tensor]] = {}
    for module, lora in loras.items():
        parent, _, leaf = module.rpartition(".")
        if not isinstance(lora.lora_a, list):
            halves[module] = (lora.lora_a, lora.lora_b)
        elif leaf == "experts":  # vLLM keeps the gate's, the down and the up projection's by expert.
            (gate_a, down_a, _), (gate_b, down_b, up_b) = lora.lora_a, lora.lora_b
            for name, a, b in (
                (f"{module}.base_layer", gate_a, torch.cat([gate_b, up_b], 1)),
                (module, down_a, down_b),
            ):
                halves[name] = (a.flatten(0, 1), b.permute(1, 2, 0).flatten(1))
        else:
            parts = (f"{parent}.{part}" for part in model.packed_modules_mapping[leaf])
            halves |= zip(parts, zip(lora.lora_a, lora.lora_b, strict=True), strict=True)
    return {
        f"{_unwrapped(name)}.lora_{half}.weight": each
        for name, (a, b) in halves.items()
        if a is not None
        for half, each in (("A", a), ("B", b))
    }


def as_vllm_stores(
    name: str, find: Callable[[str], Tensor | None], config: Any, rank: int, ranks: int
) -> Tensor | None:
    """Build the tensor that one tensor-parallel rank of vLLM holds under `name`.

    `find` looks up a whole tensor by its name in transformers. The result is None if it finds none of the parts.
    """
    if (whole := find(name := _in_transformers(name, config))) is not None:
        return _shard(name, whole, config, rank, ranks)
    parent, module, leaf = f"..{name}".rsplit(".", 2)
    parts = (f"{parent}.{part}.{leaf}".lstrip(".") for part in family_of(config).fused.get(module, ()))
    shards = [_shard(part, each, config, rank, ranks) for part in parts if (each := find(part)) is not None]
    return torch.cat(shards) if shards else None


def _shard(name: str, whole: Tensor, config: Any, rank: int, ranks: int) -> Tensor:
    family, (*_, module, leaf) = family_of(config), f".{name}".split(".")

    def blocks(sizes: list[int], dimension: int = 0) -> Tensor:
        return torch.cat(
            [each.chunk(ranks, dimension)[rank] for each in whole.split(sizes, dimension)], dimension
        )

    if module in family.split_by_vocabulary:
        padding = whole.new_zeros(-len(whole) % VOCABULARY_MULTIPLE, *whole.shape[1:])
        return torch.cat([whole, padding]).chunk(ranks)[rank]
    if ranks == 1 or module in family.never_split:
        return whole
    if module in family.split_by_key_head:
        pieces = min(ranks, config.num_key_value_heads)
        return whole.chunk(pieces)[rank * pieces // ranks]
    if module in ("in_proj_qkv", "conv1d") and hasattr(config, "linear_num_key_heads"):
        keys = config.linear_num_key_heads * config.linear_key_head_dim
        return blocks([keys, keys, len(whole) - 2 * keys])
    if module == "experts":
        return blocks([whole.shape[1] // 2] * 2, 1) if leaf == "gate_up_proj" else blocks([whole.shape[2]], 2)
    if module in family.split_by_output:
        return blocks([len(whole)])
    return blocks([whole.shape[1]], 1) if whole.dim() == 2 else whole
