"""Builds a model without its weights, so that it can be sharded first and each rank then reads only its own rows."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from grpo.models import text_model
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.models.tensors.stored import StoredTensors
from grpo.models.vision.tower import Tower, tower_parameters
from grpo.plumbing.progress import note_progress


class Loader:
    def __init__(self, source: Pretrained, dtype: torch.dtype, ranks: Ranks, headless: bool = False) -> None:
        """Make `model`, whose parameters are on the meta device until `read` is called. All ranks do so together.

        A `headless` model's output layer is not read and takes no memory, since it is tied to the input embeddings.
        """
        self._source, self._ranks = source, ranks
        config = self.stored_config = text_model.stored_config(source)
        stored = text_model.load_stored(source, config, dtype, headless, device_map="meta", use_kernels=False)
        self._tensors = StoredTensors(source, stored, config)
        self._compute_buffers(stored, dtype)
        self.model: Any = text_model.taken_from(source, stored)
        self.tower = Tower(self.model, source) if source.images else None
        for each in tower_parameters(self.model) if source.images and not source.images.train_tower else ():
            each.requires_grad_(False)
        # A tensor is found through its module, since sharding replaces the tensor and an adapter renames it.
        modules = set(self.model.modules())
        if headless:
            modules.remove(head := self.model.get_output_embeddings())
            head.weight, head.bias = self.model.get_input_embeddings().weight, None
        self._owners = {
            name: owner
            for name in stored.state_dict()
            if (owner := stored.get_submodule(name.rpartition(".")[0])) in modules
        }
        self._tie_if_equal(stored.all_tied_weights_keys)
        self._borrowed: dict[Tensor, Tensor] = {}

    @property
    def unread(self) -> Mapping[str, Tensor]:
        """Until `read` is called, these are the stored tensors that the model has no place for."""
        return self._tensors.unread

    def borrow(self, served: Mapping[str, Tensor]) -> None:
        """Use a replica's tensors for weights that stay frozen. `read` keeps only those that equal the files."""
        for name, parameter in self.model.named_parameters():
            if name in served and served[name].dtype == parameter.dtype and parameter.dim():
                rows = served[name][: len(parameter)]  # vLLM pads the vocabulary with extra rows.
                if rows.shape == parameter.shape and rows.is_contiguous():
                    self._borrowed[parameter] = rows

    @torch.no_grad()
    def read(self) -> None:
        """Put the model on the rank's device, with this rank's rows of the stored weights. Call it only once."""
        self._allocate()
        unread = {self._target(name): name for name in self._owners if self._is_parameter(name)}
        for entry in filter(self._owners.__contains__, self._tensors.entries):
            for name, values in self._tensors.read(entry, self._own_rows).items():
                target = self._target(name)
                unread.pop(target, None)
                if target in self._borrowed:
                    if torch.equal(target, values.to(target.device, target.dtype)):
                        continue
                    del self._borrowed[target]
                    target.data = torch.empty_like(target)
                own = self._ranks.local(target) if self._is_parameter(name) else target
                own.copy_(values.to(own.device))
            note_progress()
        if unread:
            raise text_model.lacking(self._source, min(unread.values()))
        del self._tensors
        self._ranks.wait_for_all()

    def _target(self, name: str) -> Tensor:
        tensor: Tensor = getattr(self._owners[name], name.rpartition(".")[2])
        return tensor

    def _is_parameter(self, name: str) -> bool:
        return isinstance(self._target(name), torch.nn.Parameter)

    def _own_rows(self, name: str) -> tuple[int, int] | None:
        split = self._ranks.sharded and self._is_parameter(name)
        return self._ranks.own_rows(len(self._target(name))) if split else None

    def _tie_if_equal(self, tied: dict[str, str]) -> None:
        """If the files hold both of two tied tensors, transformers ties them only if they are equal."""
        for pair in tied.items():
            if all(name in self._owners and name in self._tensors.entries for name in pair):
                one, other = (self._tensors.read(name, self._own_rows)[name] for name in pair)
                if not self._ranks.any(not torch.equal(one, other)):
                    setattr(self._owners[pair[0]], pair[0].rpartition(".")[2], self._target(pair[1]))

    def _compute_buffers(self, stored: Any, dtype: torch.dtype) -> None:
        """Give the buffers the values that the model's constructor computes, such as the rotary frequencies."""
        from accelerate import init_empty_weights  # type: ignore[import-untyped]

        with init_empty_weights(include_buffers=False):
            built = type(stored)._from_config(stored.config, dtype=dtype)
        for name, buffer in built.named_buffers(remove_duplicate=False):
            owner, _, leaf = name.rpartition(".")
            setattr(stored.get_submodule(owner), leaf, buffer)

    def _allocate(self) -> None:
        """Give memory to the tensors that have none. The buffers and an adapter keep their values."""
        device = self._ranks.device

        def moved(tensor: Tensor) -> Tensor:
            return torch.empty_like(tensor, device=device) if tensor.is_meta else tensor.to(device)

        if not self._ranks.sharded:
            for parameter in self.model.parameters():
                replace(parameter, moved(self._borrowed.get(parameter, parameter)))
        # This is what `to_empty` calls. FSDP extends it to take up the new shards.
        self.model._apply(moved)


def replace(parameter: torch.nn.Parameter, values: Tensor) -> None:
    """Change a parameter's device in place, so that the modules that share it go on doing so."""
    torch.utils.swap_tensors(parameter, torch.nn.Parameter(values.detach(), parameter.requires_grad))
