"""LoRA through peft: a frozen model with a trained adapter, and the two forms in which it is synced."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor

from grpo.spec import SpecError
from grpo.spec.run import Lora
from grpo.sync.link import Weights

NAME = "default"


class _Computed(Mapping[str, Tensor]):
    """Tensors that exist only while they are used, so that a merged copy of the model never does."""

    def __init__(self, recipes: dict[str, Callable[[], Tensor]]) -> None:
        self._recipes = recipes

    def __getitem__(self, name: str) -> Tensor:
        with torch.no_grad():
            return self._recipes[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._recipes)

    def __len__(self) -> int:
        return len(self._recipes)


class Adapter:
    def __init__(self, model: Any, settings: Lora, seed: int) -> None:
        """Changes `model` in place."""
        head = model.get_output_embeddings()
        linear = {
            name.rpartition(".")[2]
            for name, module in model.named_modules()
            if isinstance(module, torch.nn.Linear) and module is not head
        }
        if unknown := set(settings.target_modules or ()) - linear:
            raise SpecError(
                f"spec.training.lora.targetModules: the model's layers have no linear module {min(unknown)}; "
                f"they have {', '.join(sorted(linear))}"
            )
        self._base = Weights.of(model)
        torch.manual_seed(seed)
        targets = settings.target_modules or sorted(linear)
        config = LoraConfig(
            r=settings.rank, lora_alpha=settings.alpha, target_modules=targets, task_type="CAUSAL_LM"
        )
        self.peft_model: Any = get_peft_model(model, config)
        self._layers: dict[str, Any] = {
            name: module for name, module in model.named_modules() if isinstance(module, LoraLayer)
        }

    def merged(self) -> Weights:
        """The whole model, with the adapter added in."""
        recipes: dict[str, Callable[[], Tensor]] = {
            name: tensor.detach for name, tensor in self._base.tensors.items()
        }
        recipes |= {
            f"{name}.weight": functools.partial(_merge, layer) for name, layer in self._layers.items()
        }
        return Weights(_Computed(recipes), self._base.aliases)

    def alone(self) -> Weights:
        """With the scaling folded into B, so that a replica holds these very bits and the proof is exact."""
        recipes: dict[str, Callable[[], Tensor]] = {}
        for name, layer in self._layers.items():
            recipes[f"{name}.lora_A.weight"] = layer.lora_A[NAME].weight.detach
            recipes[f"{name}.lora_B.weight"] = functools.partial(
                torch.mul, layer.lora_B[NAME].weight, layer.scaling[NAME]
            )
        return Weights(_Computed(recipes), {})


def _merge(layer: Any) -> Tensor:
    base, a, b = layer.base_layer.weight, layer.lora_A[NAME].weight, layer.lora_B[NAME].weight
    return torch.addmm(base.float(), b.float(), a.float(), alpha=layer.scaling[NAME]).to(base.dtype)
