"""Puts a trained text model back into its multimodal wrapper, beside the parts that were not trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from grpo.models import text_model
from grpo.models.families import quantization
from grpo.models.pretrained import Pretrained, read_config
from grpo.models.tensors.names import Computed
from grpo.models.tensors.stored import StoredTensors
from grpo.models.trained.model_files import write_weights
from grpo.models.vision.families import save_processor
from grpo.spec.run import POLICY


class Wrapper:
    def __init__(self, source: Pretrained, dtype: torch.dtype) -> None:
        self._source, self._dtype, self._config = source, dtype, text_model.stored_config(source)
        self.model = text_model.load_stored(source, self._config, dtype, device_map="meta", use_kernels=False)
        own = {module: name for name, module in self.model.named_modules()}
        self.modules = {
            name: own[module]
            for name, module in text_model.taken_from(source, self.model).named_modules()
            if module in own
        }
        """The wrapper's name for each of the text model's modules."""

    def name_of(self, tensor: str) -> str:
        module, _, leaf = tensor.rpartition(".")
        return f"{self.modules[module]}.{leaf}"

    def save(self, folder: Path, text: Any, parameters: Mapping[str, Tensor]) -> None:
        """Writes the weights, the config and the processor's settings. `text` supplies the text model's buffers."""
        stored, buffers = StoredTensors(self._source, self.model, self._config), dict(text.named_buffers())
        trained = {self.name_of(name): name for name in parameters}
        trained |= {self.name_of(name): name for name in buffers if name in text.state_dict()}
        within = set(self.modules.values())
        others = {
            name: values
            for entry in stored.entries
            if entry.rpartition(".")[0] not in within
            for name, values in stored.read(entry, lambda _: None).items()
        }

        def tensor(name: str) -> Tensor:
            if name in others:
                return others[name]
            return buffers[trained[name]] if trained[name] in buffers else parameters[trained[name]]

        # What transformers does not read, such as a head for speculative decoding, is kept too, unless it is quantized.
        unread = {} if quantization(self._config) else stored.unread
        write_weights(folder, self.model, Computed([*trained, *others], tensor), unread)
        config = read_config(self._source, POLICY)
        vars(config).pop("quantization_config", None)
        config.dtype = config.get_text_config().dtype = self._dtype
        config.save_pretrained(folder)
        save_processor(self._source, folder)
