"""Makes a value model of a language model or a reward model, by giving it a head with one output."""

from typing import Any

import torch
from torch import Tensor

from grpo.models.forward.packing import Pack
from grpo.models.loading import Loader
from grpo.models.policy import Policy
from grpo.models.pretrained import Pretrained, is_classifier
from grpo.spec import SpecError

STORED_HEAD = "score.weight"


def add_head(loader: Loader, source: Pretrained) -> None:
    """Take a reward model's own head. Any other model gets one of zeros, so that all its values start at 0."""
    model: Any = loader.model
    weight = torch.zeros(model.get_output_embeddings().weight.shape[1])
    if is_classifier(loader.stored_config):
        stored = loader.unread.get(STORED_HEAD)
        if stored is None or stored.shape != (1, len(weight)) or "score.bias" in loader.unread:
            raise SpecError(
                f"{source.field}: the head of {source.name} must be a single row, {STORED_HEAD}, without a bias"
            )
        weight.copy_(stored[0])
    model.value_head = torch.nn.Parameter(weight)


def values(network: Policy, batch: Pack, frozen: bool = False) -> Tensor:
    """Return the value of the state in which each trained token was chosen."""

    def compute() -> Tensor:
        return torch.mv(network.hidden_states(batch).float(), network.model.value_head.float())

    return network.without_gradient(compute) if frozen else network.with_gradient(compute)
