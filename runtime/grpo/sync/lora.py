"""The `lora` mode sends only the adapter, which the replica loads under its version's name.

Each request names the adapter that it wants. A request in flight therefore finishes on the adapter that it began
with, and no cached prefix can pass from one version to the next.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from grpo.clients.messages import Version
from grpo.clients.replica import ReplicaControl
from grpo.models.tensors.names import PEFT_PREFIX, adapted_by, peft_targets, with_adapter
from grpo.models.tensors.vllm_names import adapter_views
from grpo.sync.link import Link, LinkOptions
from grpo.sync.transfer import Transfer


class LoraLink(Link):
    proof_method = "grpo_adapter_fingerprints"

    def __init__(self, options: LinkOptions) -> None:
        super().__init__(options)
        self._loaded: dict[ReplicaControl, deque[Version]] = defaultdict(deque)
        self._folders: dict[ReplicaControl, str] = {}

    def prepare(self, transfer: Transfer) -> None:
        spec, version = self.options.spec, transfer.version
        assert spec.training.lora
        tensors = {PEFT_PREFIX + name: each for bucket in transfer.buckets() for name, each in bucket.items()}
        rank, (modules, parameters) = spec.training.lora.rank, peft_targets(tensors)
        config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank}
        config |= {"target_modules": modules, "target_parameters": parameters}
        content = save(tensors)

        def store(replica: ReplicaControl) -> str:
            replica.store(version, "adapter_config.json", json.dumps(config).encode(), spec.adapters_kept)
            return replica.store(version, "adapter_model.safetensors", content, spec.adapters_kept)

        self._folders = transfer.each(store)

    def send(self, transfer: Transfer) -> None:
        transfer.each(lambda replica: self._load(replica, transfer.version))

    def adapters(self, replica: ReplicaControl) -> Sequence[Version]:
        return self._loaded[replica]

    def forget(self, replica: ReplicaControl) -> None:
        self._loaded.pop(replica, None)

    def _load(self, replica: ReplicaControl, version: Version) -> None:
        loaded = self._loaded[replica]
        if version in loaded:  # This version failed its proof, and is being sent again.
            replica.unload_adapter(loaded.pop())
        elif len(loaded) == self.options.spec.adapters_kept:
            replica.unload_adapter(loaded.popleft())
        lora = self.options.spec.training.lora
        replica.load_adapter(version, self._folders[replica], with_experts=bool(lora and lora.experts))
        loaded.append(version)


def connect(options: LinkOptions) -> Link:
    return LoraLink(options)


def newest_in_vllm(worker: Any) -> dict[str, Tensor]:
    """Return the adapter that a vLLM worker loaded last, under the trainer's tensor names."""
    adapters = worker.model_runner.lora_manager._adapter_manager.list_adapters()
    return adapter_views(worker.get_model(), adapters[max(adapters)].loras)


def read(folder: str, device: torch.device) -> dict[str, Tensor]:
    """Load an adapter's files in the transformers engine, which then uses it through `applied`."""
    tensors = load_file(Path(folder) / "adapter_model.safetensors", str(device))
    return {name.removeprefix(PEFT_PREFIX): tensor.clone() for name, tensor in tensors.items()}


@contextmanager
def applied(model: torch.nn.Module, adapter: dict[str, Tensor]) -> Iterator[None]:
    def apply(layer: str) -> None:
        a, b = adapter[f"{layer}.lora_A.weight"], adapter[f"{layer}.lora_B.weight"]
        weight = model.get_parameter(adapted_by(layer))
        if weight.dim() == 2:
            module = model.get_submodule(layer)
            undo.enter_context(
                module.register_forward_hook(lambda _, rows, output: output + rows[0] @ a.T @ b.T)
            )
        else:  # A layer's experts have no module of their own for each product, so their update is merged.
            undo.callback(setattr, weight, "data", weight.data)
            weight.data = with_adapter(weight, a, b, 1)

    with ExitStack() as undo:
        for layer in {name.rsplit(".", 2)[0] for name in adapter}:
            apply(layer)
        yield
