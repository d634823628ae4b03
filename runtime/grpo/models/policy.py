"""Wraps the model for the loss: it takes a pack, and returns the logprobs of the pack's trained tokens."""

import functools
from collections.abc import Callable
from typing import Any, Self

import torch
import torch._functorch.config
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from grpo.models import attention
from grpo.models.loading import Loader
from grpo.models.packing import Episode, Pack, pack
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.plumbing.errors import FatalError

CHUNK_LOGITS = {"cuda": 2**29, "cpu": 2**25}
"""The largest number of logits that may exist at once, in the forward or the backward pass."""


def chosen_logprobs(hidden: Tensor, head: Tensor, targets: Tensor, temperatures: Tensor) -> Tensor:
    logits = torch.nn.functional.linear(hidden, head).float() / temperatures[:, None]
    # This uses a comparison instead of a gather, because its gradient is elementwise and so compiles into the same
    # kernel.
    chosen = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
    return torch.where(chosen, logits, 0).sum(1) - logits.logsumexp(1)


class _Root(torch.nn.Module):
    """Every use of the model goes through this module, because FSDP gathers the parameters outside the layers only
    when its root module is called."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Policy:
    def __init__(
        self, model: Any, ranks: Ranks, dtype: torch.dtype, read_weights: Callable[[], None] = lambda: None
    ) -> None:
        """Shard `model`, call `read_weights`, switch to packed attention, and check that this changes no logprob."""
        self.model = model.eval()  # Dropout is off, because the sampler has none.
        self._ranks, self._dtype = ranks, dtype
        self._root: Any = _Root(model)
        self._layers = [each for each in model.modules() if type(each).__name__ in model._no_split_modules]
        self._chosen_logprobs = chosen_logprobs
        if ranks.sharded:
            for module in (*self._layers, self._root):
                ranks.shard(module, dtype)
        read_weights()
        self._switch_to_packing()

    @classmethod
    def frozen(cls, source: Pretrained, ranks: Ranks, dtype: torch.dtype) -> Self:
        """Load a model that is never trained, such as the KL term's reference."""
        loader = Loader(source, dtype, ranks)
        return cls(loader.model.requires_grad_(False), ranks, dtype, loader.read)

    def compile(self) -> None:
        """Compile the model layer by layer, so that one compilation serves all the layers."""
        # With a budget just under 1, only elementwise results are recomputed instead of kept, which saves a third
        # of the memory.
        torch._functorch.config.activation_memory_budget = 0.99
        for layer in self._layers:
            layer.forward = torch.compile(layer.forward, dynamic=True)
        self._chosen_logprobs = torch.compile(chosen_logprobs, dynamic=True)

    def recompute_layers(self) -> None:
        """Turn on gradient checkpointing. That of transformers needs training mode, which would turn on dropout."""
        for layer in self._layers:
            layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)

    def logprobs(self, batch: Pack) -> Tensor:
        values: Tensor = self._root(lambda: self._logprobs(batch))
        return values

    def frozen_logprobs(self, batch: Pack) -> Tensor:
        return self._without_gradient(lambda: self._logprobs(batch))

    def _without_gradient(self, compute: Callable[[], Tensor]) -> Tensor:
        with torch.no_grad():
            values: Tensor = self._root(compute)
        if self._ranks.sharded:
            # The root would otherwise keep its gathered weights for a backward pass, and they would go stale.
            self._root.reshard()
        return values

    def _logprobs(self, batch: Pack) -> Tensor:
        hidden = (
            self.model.base_model(
                input_ids=batch.input_ids[None],
                position_ids=batch.position_ids[None],
                use_cache=False,
                segments=batch.segments,
            )
            .last_hidden_state[0]
            .index_select(0, batch.trained)
        )
        head = self.model.get_output_embeddings().weight
        chunks = -(-len(hidden) * len(head) // CHUNK_LOGITS[hidden.device.type])
        parts = (each.chunk(chunks) for each in (hidden, batch.targets, batch.temperatures))
        *earlier, last = [(rows, head, *rest) for rows, *rest in zip(*parts, strict=True)]
        # The backward pass begins with the last chunk, so only the other chunks' logits are computed again.
        values = [checkpoint(self._chosen_logprobs, *each, use_reentrant=False) for each in earlier]
        return torch.cat([*values, self._chosen_logprobs(*last)])

    def _switch_to_packing(self) -> None:
        device = self._ranks.device
        ids = torch.randint(
            len(self.model.get_output_embeddings().weight), (2, 12), generator=torch.Generator()
        )
        ids[1, :6] = ids[0, :6]
        ids = ids.to(device)
        logits = self._without_gradient(lambda: self.model(ids).logits)[:, 5:-1].float()
        expected = logits.log_softmax(-1).gather(2, ids[:, 6:, None]).flatten()

        unsupported = f"spec.model.name: models of type {self.model.config.model_type} cannot be trained yet"
        episodes = [Episode(row[:6], row[6:], None, 0, 0) for row in ids.tolist()]
        try:
            self.model.set_attn_implementation(attention.IMPLEMENTATION)
            gap = (self.frozen_logprobs(pack(episodes, device)) - expected).abs().mean().item()
        except (TypeError, ValueError) as error:
            raise FatalError(f"{unsupported}: {error}") from error
        if not gap < (1e-3 if self._dtype == torch.float32 else 0.25):
            raise FatalError(f"{unsupported}: packing changes their logprobs by {gap:.3g}")
