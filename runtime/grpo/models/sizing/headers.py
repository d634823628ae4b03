"""Reads the names and shapes of a model's tensors from its safetensors headers, without PyTorch or a download."""

import re
from collections.abc import Iterable
from pathlib import Path

from safetensors import safe_open

from grpo.models.pretrained import Pretrained
from grpo.plumbing.waiting import in_thread

Shapes = dict[str, tuple[int, ...]]

_SECONDS = 10
_OTHER_TOWERS = re.compile(
    r"(^|\.)(visual|vision\w*|audio\w*|embed_(vision|audio)|multi_modal_projector|connector)\."
)
_NOT_TRAINED = re.compile(r"^mtp\.|_scale(_inv)?$|inv_freq$")
"""These are a head for speculative decoding, and the scales of quantized weights."""


def is_in_another_tower(name: str) -> bool:
    return bool(_OTHER_TOWERS.search(name))


def shapes_in(files: Iterable[Path]) -> Shapes:
    """A tensor that is in several files is taken to be cut into runs of rows, as in a checkpoint."""
    shapes: Shapes = {}
    for file in files:
        with safe_open(file, framework="np") as stored:
            for name in stored.keys():  # noqa: SIM118
                rows, *rest = stored.get_slice(name).get_shape() or [1]
                shapes[name] = (shapes.get(name, (0,))[0] + rows, *rest)
    return shapes


def loaded_shapes(source: Pretrained) -> Shapes:
    """Returns the shapes of the tensors that a run loads, or nothing if the headers cannot be read."""
    try:
        shapes = in_thread(lambda: _all_shapes(source)).result(timeout=_SECONDS)
    except Exception:  # The hub's client has errors of its own. Loading the model reports a real fault.
        return {}
    return {
        name: shape
        for name, shape in shapes.items()
        if not ((is_in_another_tower(name) and not source.images) or _NOT_TRAINED.search(name))
    }


def _all_shapes(source: Pretrained) -> Shapes:
    if (folder := Path(source.name)).is_absolute():
        # Some models are published twice in one folder, and transformers reads the files of these names.
        return shapes_in(sorted(folder.glob("model*.safetensors")))
    from huggingface_hub import get_safetensors_metadata

    found = get_safetensors_metadata(source.name, revision=source.revision)
    return {
        name: tuple(each.shape)
        for file in found.files_metadata.values()
        for name, each in file.tensors.items()
    }
