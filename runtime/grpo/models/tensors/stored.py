"""Reads some rows of a model's tensors from its files, under the names and in the layout that transformers gives them.

The files are mapped into memory, so only the rows that are used are read. transformers can also shard as it reads,
but it then cuts a tensor before converting it, which is wrong for FP8's scales and for fused tensors.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from transformers import conversion_mapping, core_model_loading, modeling_utils
from transformers.quantizers.auto import get_hf_quantizer

from grpo.models.pretrained import Pretrained
from grpo.spec import SpecError

SCALE = "_scale_inv"

Stored = dict[str, tuple[str | None, Tensor]]
"""For each name in the files, this has the converter's pattern that it matches, and the tensor."""


@dataclass
class _Entry:
    """The stored tensors that make up one of the model's tensors, or several that are stored fused."""

    converter: Any
    """The conversion of transformers that applies, if any."""
    stored: Stored = field(default_factory=dict)


class StoredTensors:
    def __init__(self, source: Pretrained, model: Any, config: Any) -> None:
        """`model` is of the class that the files were saved from, and has no weights."""
        self._source, self._model = source, model
        quantizer = get_hf_quantizer(copy.deepcopy(config), None, {"": "meta"}, True, {})[0]
        steps = conversion_mapping.get_model_conversion_mapping(model, hf_quantizer=quantizer)
        converters = [each for each in steps if isinstance(each, core_model_loading.WeightConverter)]
        renamings = [each for each in steps if isinstance(each, core_model_loading.WeightRenaming)]
        by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
        known, prefix, tensors = model.state_dict(), model.base_model_prefix, _mapped(source, config)
        self.entries: dict[str, _Entry] = {}
        """An entry goes by the name of the first tensor that it gives."""
        self.unread: dict[str, Tensor] = {}
        """The tensors that the model has no place for, under their names in the files."""
        for key in sorted(tensors, key=core_model_loading.dot_natural_key):
            name, pattern = core_model_loading.rename_source_key(key, renamings, converters, prefix, known)
            if name not in known and key in known:
                name, pattern = key, None
            if name in known:
                entry = self.entries.setdefault(name, _Entry(by_pattern.get(pattern)))
                entry.stored[key] = pattern, tensors[key]
            else:
                self.unread[key] = tensors[key]

    def read(self, name: str, rows_of: Callable[[str], tuple[int, int] | None]) -> dict[str, Tensor]:
        """Return an entry's tensors by name. `rows_of` says which rows of each are wanted, or None for all."""
        entry = self.entries[name]
        stored, skipped = entry.stored, 0
        self._require_scales(stored)
        if entry.converter is None:
            whole = {name: next(iter(stored.values()))[1]}
        else:
            if (rows := rows_of(name)) and _only_unpacks(entry.converter):
                stored, skipped = _blocks_around(stored, *rows)
            whole = self._converted(name, entry.converter, stored)
        return {
            each: values[rows[0] - skipped : rows[1] - skipped] if (rows := rows_of(each)) else values
            for each, values in whole.items()
        }

    def _require_scales(self, stored: Stored) -> None:
        """transformers would take an FP8 weight whose scale is missing for an ordinary one."""
        scales = {key for key, (pattern, _) in stored.items() if SCALE in (pattern or "")}
        packed = [key for key, (_, each) in stored.items() if each.is_floating_point() and each.itemsize == 1]
        if len(weights := set(packed) - scales) > len(scales):
            raise SpecError(
                f"{self._source.field}: the files of {self._source.name} lack the scale of {min(weights)}"
            )

    def _converted(self, name: str, converter: Any, stored: Stored) -> dict[str, Tensor]:
        converter = copy.deepcopy(converter)
        for key, (pattern, tensor) in stored.items():
            converter.add_tensor(name, key, pattern, tensor)
        made = converter.convert(name, model=self._model, config=self._model.config)
        return {each: values[0] if isinstance(values, list) else values for each, values in made.items()}


def _mapped(source: Pretrained, config: Any) -> dict[str, Tensor]:
    # This is the function through which `from_pretrained` chooses the files, so that both find the same ones.
    files, _ = modeling_utils._get_resolved_checkpoint_files(
        source.name,
        variant=None,
        gguf_file=None,
        use_safetensors=None,
        user_agent=None,
        is_remote_code=False,
        transformers_explicit_filename=getattr(config, "transformers_weights", None),
        download_kwargs={"revision": source.revision},
    )
    return {key: tensor for file in files for key, tensor in modeling_utils.load_state_dict(file).items()}


def _only_unpacks(converter: Any) -> bool:
    return [type(each).__name__ for each in converter.operations] == ["Fp8Dequantize"]


def _blocks_around(stored: Stored, start: int, end: int) -> tuple[Stored, int]:
    """Cut a weight and its scales down to the blocks that hold some rows, and return the first row that is left."""
    keys = {str(pattern).rstrip("$"): key for key, (pattern, _) in stored.items()}
    weight = stored[keys["weight"]][1]
    cut = {keys["weight"]: weight}
    # A single scale, or a single row of them, serves all the rows and stays whole.
    if (key := keys.get(f"weight{SCALE}")) and stored[key][1].dim() and len(stored[key][1]) > 1:
        cut[key] = stored[key][1]
    blocks = min(map(len, cut.values()))
    size = len(weight) // blocks
    first = min(start // size, blocks - 1)
    last = max(-(-end // size), first + 1)
    return stored | {
        key: (stored[key][0], each.unflatten(0, (blocks, -1))[first:last].flatten(0, 1))
        for key, each in cut.items()
    }, first * size
