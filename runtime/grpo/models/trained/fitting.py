"""Checks that trained weights are for a run's model, from their configs and shapes alone."""

import json
import re
from collections.abc import Iterator
from typing import Any

from grpo.models.families import FAMILIES, LLAMA
from grpo.models.pretrained import Pretrained, read_config
from grpo.models.sizing.headers import Shapes, is_in_another_tower
from grpo.models.trained.kinds import Kind, Trained
from grpo.spec.training import Lora

_NOT_ARCHITECTURE = re.compile(
    r"^_|_token_id$|^(architectures|dtype|torch_dtype|transformers_version|use_cache|quantization_config)$"
)
_UNUSUAL_LORA = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias")
_LORA_A = re.compile(r"(.*\.(\w+))\.lora_A(\.default)?\.weight")


def check_fit(trained: Trained, model: Pretrained, config: Any, lora: Lora | None) -> Iterator[str]:
    """Raises `SpecError` if the weights cannot be put into `model`, or into its adapter `lora`. Yields warnings."""
    config, shapes = config.get_text_config(), trained.shapes()
    if trained.kind == Kind.ADAPTER and (others := [name for name in shapes if is_in_another_tower(name)]):
        raise trained.error(f"also adapts {others[0]}, and only the text model is used")
    if trained.kind == Kind.MODEL:
        _require_same_config(trained, config)
    else:
        _require_same_size(trained, shapes, config)
    if lora and not trained.is_adapter:
        how = (
            "name it as spec.model.name"
            if trained.kind == Kind.MODEL
            else "`grpo export` it, and train that model"
        )
        raise trained.error(
            f"holds a whole model, and a LoRA run keeps the model's weights as they are; {how}"
        )
    if lora:
        _require_same_lora(trained, shapes, config, lora)
    if trained.is_adapter and (base := trained.base()) and base.name != model.name:
        yield f"{trained.field}: {trained.folder} is an adapter for {base.name}, and is used with {model.name}"


def _require_same_config(trained: Trained, config: Any) -> None:
    own = read_config(Pretrained(str(trained.folder), None), trained.field).get_text_config().to_dict()
    for name, value in config.to_dict().items():
        if name in own and own[name] != value and not _NOT_ARCHITECTURE.search(name):
            raise trained.error(
                f"is another kind of model: its {name} is {own[name]}, and the run's is {value}"
            )


def _require_same_size(trained: Trained, shapes: Shapes, config: Any) -> None:
    shapes = {name: shape for name, shape in shapes.items() if not is_in_another_tower(name)}
    layers = 1 + max(
        (int(found[1]) for name in shapes if (found := re.search(r"\.(\d+)\.", name))), default=0
    )
    sizes = {size for name, shape in shapes.items() for size in shape}
    # An adapter may leave the last layers alone, but not one that a run of ours has trained.
    if layers > config.num_hidden_layers or (
        trained.kind == Kind.CHECKPOINT and layers < config.num_hidden_layers
    ):
        raise trained.error(
            f"is of another model: it has {layers} layers, and not {config.num_hidden_layers}"
        )
    if config.hidden_size not in sizes:
        raise trained.error(f"is of another model: its hidden size is not {config.hidden_size}")
    if not trained.is_adapter and (config.vocab_size, config.hidden_size) not in shapes.values():
        raise trained.error(
            f"is of another model: its embeddings are not {config.vocab_size} by {config.hidden_size}"
        )


def _require_same_lora(trained: Trained, shapes: Shapes, config: Any, lora: Lora) -> None:
    found = {match[2]: shape[0] for name, shape in shapes.items() if (match := _LORA_A.fullmatch(name))}
    experts = found.keys() >= {"experts", "base_layer"}  # peft names the two updates of experts so.
    found = {
        name: rank for name, rank in found.items() if not (experts and name in ("experts", "base_layer"))
    }
    if trained.kind == Kind.ADAPTER:
        settings = trained.adapter_config()
        unusual = [name for name in _UNUSUAL_LORA if settings.get(name)]
        if unusual or not found or settings.get("bias", "none") != "none":
            raise trained.error(
                f"is not a plain LoRA adapter ({', '.join(unusual) or 'by its tensors'}); "
                "without spec.training.lora, it is merged into the model"
            )
        alpha = settings.get("lora_alpha")
    else:
        alpha = origin.lora.alpha if (origin := trained.origin()) and origin.lora else lora.alpha
    fused = LLAMA.fused.values() if FAMILIES.get(config.model_type) is LLAMA else ()
    all_of_them = found.keys() >= {part for parts in fused for part in parts}
    same_modules = set(lora.target_modules) == set(found) if lora.target_modules else all_of_them
    same_modules &= experts == lora.experts
    if (rank := max(found.values())) != lora.rank or alpha != lora.alpha or not same_modules:
        needed = {"rank": rank, "alpha": alpha, "targetModules": sorted(found)}
        needed |= {"experts": experts} if experts or lora.experts else {}
        raise trained.error(f"is another kind of adapter; set spec.training.lora to {json.dumps(needed)}")
