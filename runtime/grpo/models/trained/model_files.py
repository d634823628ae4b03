"""Writes a model's weights in the files of `save_pretrained`, with only one file's tensors in memory at a time."""

import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from grpo.models.tensors.names import layer_of
from grpo.plumbing.progress import note_progress

FILE_BYTES = 4 * 10**9
"""A file takes no further layer once it has this size."""


def write_weights(
    folder: Path, model: Any, parameters: Mapping[str, Tensor], more: Mapping[str, Tensor] = {}
) -> None:
    """Write `parameters`, which are looked up one by one, the buffers that `model` stores, and `more` as they are."""
    files: list[list[str]] = []
    tensors: dict[str, Tensor] = {}
    total = 0

    def write_file() -> None:
        save_file(tensors, folder / f"{len(files)}.partial", metadata={"format": "pt"})
        files.append(list(tensors))
        tensors.clear()

    for layer in itertools.chain(_layers(model, parameters), ({name: each} for name, each in more.items())):
        tensors.update(layer)
        total += sum(each.nbytes for each in layer.values())
        layer.clear()
        if sum(each.nbytes for each in tensors.values()) >= FILE_BYTES:
            write_file()
    if tensors:
        write_file()

    if len(files) == 1:
        (folder / "0.partial").rename(folder / "model.safetensors")
        return
    places: dict[str, str] = {}
    for index, names in enumerate(files):
        file = f"model-{index + 1:05d}-of-{len(files):05d}.safetensors"
        (folder / f"{index}.partial").rename(folder / file)
        places |= dict.fromkeys(names, file)
    listing = {"metadata": {"total_size": total}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(listing, indent=2, sort_keys=True) + "\n")


def _layers(model: Any, parameters: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """Yield each layer's tensors on the host, under the names and in the layout of the family's published files.

    That layout may fuse tensors of one layer, so a layer is converted as a whole.
    """

    def on_host(tensor: Tensor) -> Tensor:
        note_progress()
        return tensor.cpu()

    def as_published(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: each.contiguous() for name, each in revert_weight_conversion(model, tensors).items()}

    for _, names in itertools.groupby(parameters, layer_of):
        yield as_published({name: on_host(parameters[name]) for name in names})
    stored = model.state_dict().keys() - parameters.keys()
    yield as_published(
        {name: on_host(each) for name, each in model.named_buffers() if name in stored and not each.is_meta}
    )
