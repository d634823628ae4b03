"""Reads a checkpoint, an adapter or a model as whole tensors, on the host and without an optimizer."""

import dataclasses
import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from grpo.models import text_model
from grpo.models.pretrained import Pretrained
from grpo.models.sizing.headers import is_in_another_tower
from grpo.models.tensors.names import PEFT_PREFIX, Computed, adapted_by, with_adapter
from grpo.models.trained.kinds import Kind, Trained
from grpo.outputs.checkpoint import first_fault

WRAPPED = re.compile(r"\.(language|text)_model\.")
"""This is in the names of a text model's tensors within a wrapper."""


def merged(trained: Trained, base: Pretrained, dtype: torch.dtype) -> tuple[Any, Mapping[str, Tensor]]:
    """Returns a model and its trained parameters. A checkpoint's are made one by one, as they are looked up."""
    source = (
        dataclasses.replace(base, name=str(trained.folder), revision=None)
        if trained.kind == Kind.MODEL
        else base
    )
    stored_model = text_model.load_stored(source, text_model.stored_config(source), dtype)
    # An adapter is for the wrapper or for the text model alone, as those of release 0.1.0 are.
    for_wrapper = trained.kind == Kind.ADAPTER and any(map(WRAPPED.search, trained.shapes()))
    if for_wrapper:
        stored_model = _merge_with_peft(trained, stored_model)
    model = text_model.taken_from(source, stored_model)
    if trained.kind == Kind.ADAPTER and not for_wrapper:
        model = _merge_with_peft(trained, model)
    model.requires_grad_(False)
    own = {name: each.data for name, each in model.named_parameters()}
    if trained.kind != Kind.CHECKPOINT:
        return model, own
    shapes = trained.shapes()
    if not trained.is_adapter:
        expected = {name: tuple(each.shape) for name, each in own.items()}
        if not any(map(is_in_another_tower, shapes)):  # A frozen vision tower is in no checkpoint.
            expected = {name: each for name, each in expected.items() if not is_in_another_tower(name)}
        if strange := shapes.items() ^ expected.items():
            raise trained.error(f"is of another model than {base.name}: they differ in {min(strange)[0]}")
        stored = _stored(trained)
        return model, Computed(
            list(own), lambda name: stored[name].to(dtype) if name in shapes else own[name]
        )

    if not ((origin := trained.origin()) and origin.lora):
        raise trained.error("does not say what its adapter's alpha is; leave it in its run's output folder")
    adapter, scaling = adapter_tensors(trained, base), origin.lora.alpha / origin.lora.rank
    halves = {
        adapted_by(layer): (adapter[name], adapter[f"{layer}.lora_B.weight"])
        for name in adapter
        if (layer := name.removesuffix(".lora_A.weight")) != name
    }
    for name, (a, b) in halves.items():
        if name not in own or own[name].shape[-2:] != (len(b), a.shape[1]):
            raise trained.error(f"is of another model than {base.name}: they differ in {name}")

    def tensor(name: str) -> Tensor:
        return with_adapter(own[name], *halves[name], scaling) if name in halves else own[name]

    return model, Computed(list(own), tensor)


def adapter_tensors(trained: Trained, base: Pretrained) -> dict[str, Tensor]:
    """Returns an adapter's matrices, under names such as `model.layers.0.mlp.up_proj.lora_A.weight`."""
    stored, inner = _stored(trained), r"\g<0>" if text_model.stays_whole(base) else "."
    return {
        WRAPPED.sub(inner, name.removeprefix(PEFT_PREFIX)).replace(".default.", "."): stored[name]
        for name in stored
    }


def _stored(trained: Trained) -> Mapping[str, Tensor]:
    """The files are mapped into memory, and a tensor is put together from its shards when it is looked up."""
    if trained.kind == Kind.CHECKPOINT and (
        fault := first_fault(trained.folder, range(trained.state().ranks), ["weights"])
    ):
        raise trained.error(f"is not a whole checkpoint: {fault}")
    shards = [
        {name: each for file in files for name, each in load_file(file).items()} for files in trained.files()
    ]
    return Computed(list(shards[0]), lambda name: torch.cat([shard[name] for shard in shards]))


def _merge_with_peft(trained: Trained, model: Any) -> Any:
    from peft import PeftModel, get_peft_model_state_dict  # peft takes seconds to import.

    try:
        with warnings.catch_warnings(action="ignore"):  # What peft only warns of is refused below.
            adapted = PeftModel.from_pretrained(model, str(trained.folder), torch_device="cpu")
        stored = trained.shapes().keys()
        expected = get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()
        possible = get_peft_model_state_dict(adapted, save_embedding_layers=True).keys()
        if strange := (expected - stored) | (stored - possible):
            raise ValueError(f"only one of the two has {min(strange)}")
        return adapted.merge_and_unload()
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise trained.error(f"cannot be merged into the model: {' '.join(str(error).split()):.300}") from None
