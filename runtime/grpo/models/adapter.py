"""Adds a trainable LoRA adapter to a frozen model, through peft."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor

from grpo.models.families import is_wrapped
from grpo.models.forward import adapted_experts
from grpo.models.forward.adapted_experts import NAME
from grpo.models.forward.replacing import replace_forward
from grpo.models.loading import replace
from grpo.models.tensors.names import EXPERT_LAYERS, adapted_by, in_decoder
from grpo.spec import SpecError
from grpo.spec.training import Lora


class Adapter:
    def __init__(self, model: Any, settings: Lora, seed: int) -> None:
        """Add the adapter's layers to `model` in place."""
        head, whole = model.get_output_embeddings(), is_wrapped(model.config)
        linear = {
            name.rpartition(".")[2]
            for name, module in (model.get_decoder() if whole else model).named_modules()
            if isinstance(module, torch.nn.Linear) and module is not head
        }
        adaptable = any(
            name.endswith(".experts") and adapted_experts.is_adaptable(module)
            for name, module in model.named_modules()
        )
        if unknown := set(settings.target_modules or ()) - linear:
            raise SpecError(
                f"spec.training.lora.targetModules: the model's layers have no linear module {min(unknown)}; "
                f"they have {', '.join(sorted(linear))}"
                + ("; to adapt the experts, set spec.training.lora.experts: true" if adaptable else "")
            )
        if settings.experts and not adaptable:
            raise SpecError(
                f"spec.training.lora.experts: models of type {model.config.model_type} have none that can be adapted"
            )
        torch.manual_seed(seed)
        targets = settings.target_modules or sorted(linear)
        config = LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            target_modules=in_decoder(model, targets) if whole else targets,
            target_parameters=[each[1:] for each in EXPERT_LAYERS.values()] if settings.experts else None,
            task_type="CAUSAL_LM",
        )
        with _off_meta(model):
            get_peft_model(model, config)
        self.layers: dict[str, Any] = {
            name: module for name, module in model.named_modules() if isinstance(module, LoraLayer)
        }
        self.layer_of = {adapted_by(name): name for name in self.layers}
        """For each of the model's tensors that is adapted, the layer that does it."""
        for name, layer in self.layers.items():
            if name.endswith(".experts"):
                replace_forward(layer, adapted_experts.forward)

    def parts(self, name: str) -> tuple[Tensor, Tensor, float]:
        """Return a layer's matrices A and B, and the factor that their product is scaled by."""
        layer = self.layers[name]
        return layer.lora_A[NAME].weight, layer.lora_B[NAME].weight, layer.scaling[NAME]

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        """Switch the adapter off by setting its scale to 0.

        peft's own switch would also freeze the parameters, and FSDP reads only once which of them are frozen.
        """
        for layer in self.layers.values():
            layer.set_scale(NAME, 0)
        try:
            yield
        finally:
            for layer in self.layers.values():
                layer.set_scale(NAME, 1)


@contextmanager
def _off_meta(model: Any) -> Iterator[None]:
    """Put stand-ins that take no memory in the place of the weights that are not read yet.

    peft moves a new adapter to its layer's device, and on the meta device it would lose its initial values.
    """
    unread = [each for each in model.parameters() if each.is_meta]
    for each in unread:
        replace(each, torch.zeros((), dtype=each.dtype).expand(each.shape))
    yield
    for each in unread:
        replace(each, torch.empty(each.shape, dtype=each.dtype, device="meta"))
