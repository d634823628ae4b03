"""Writes a model or an adapter that others can load, with its chat template and a model card."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoTokenizer

from grpo.models.families import is_wrapped
from grpo.models.pretrained import Pretrained, read_config
from grpo.models.tensors.names import PEFT_PREFIX, in_decoder, peft_targets
from grpo.models.trained.card import write_card
from grpo.models.trained.kinds import ADAPTER_WEIGHTS
from grpo.models.trained.model_files import write_weights
from grpo.models.trained.wrapper import Wrapper
from grpo.outputs.checkpoint import Origin
from grpo.spec.run import POLICY


def save_model(folder: Path, model: Any, parameters: Mapping[str, Tensor], origin: Origin) -> None:
    """`parameters` must have the dtype of `origin`, which is the one that the samplers served."""
    if wrapper := _wrapper_of(origin):
        wrapper.save(folder, model, parameters)
    else:
        write_weights(folder, model, parameters)
        model.config.dtype = getattr(torch, origin.dtype)
        model.config.architectures = [type(model).__name__]
        model.config.save_pretrained(folder)
    model.generation_config.save_pretrained(folder)
    _save_tokenizer(folder, origin)
    write_card(folder, origin, is_adapter=False, is_wrapped=bool(wrapper))


def save_adapter(folder: Path, tensors: Mapping[str, Tensor], origin: Origin) -> None:
    from peft import LoraConfig  # peft takes seconds to import.

    assert origin.lora
    targets: list[str] | str
    targets, parameters = peft_targets(tensors)
    if wrapper := _wrapper_of(origin):
        targets = in_decoder(wrapper.model, targets)
        modules = {name: re.split(r"\.base_layer|\.lora_[AB]", name)[0] for name in tensors}
        tensors = {
            wrapper.modules[module] + name.removeprefix(module): tensors[name]
            for name, module in modules.items()
        }
    LoraConfig(
        r=origin.lora.rank,
        lora_alpha=origin.lora.alpha,
        target_modules=targets,
        target_parameters=parameters,
        task_type=None if wrapper else "CAUSAL_LM",
        base_model_name_or_path=origin.model,
        revision=origin.revision,
    ).save_pretrained(str(folder))
    named = {
        PEFT_PREFIX + name: each.to("cpu", getattr(torch, origin.dtype)) for name, each in tensors.items()
    }
    save_file(named, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
    # The tokenizer is saved too if the base model's has a different template.
    if any(origin.chat_templates.values()):
        _save_tokenizer(folder, origin)
    write_card(folder, origin, is_adapter=True, is_wrapped=bool(wrapper))


def _wrapper_of(origin: Origin) -> Wrapper | None:
    source = Pretrained(origin.model, origin.revision, images=origin.images)
    return Wrapper(source, getattr(torch, origin.dtype)) if is_wrapped(read_config(source, POLICY)) else None


def _save_tokenizer(folder: Path, origin: Origin) -> None:
    """Save the tokenizer with the first template as its default.

    If the environments use different templates, each is also saved under its environment's name.
    """
    tokenizer = AutoTokenizer.from_pretrained(origin.model, revision=origin.revision)
    if any(origin.chat_templates.values()):
        used = {name: own or tokenizer.get_chat_template() for name, own in origin.chat_templates.items()}
        first, *others = dict.fromkeys(used.values())
        tokenizer.chat_template = used | {"default": first} if others else first
    tokenizer.save_pretrained(folder)
