"""The model as the loss sees it: a pack goes in, and the logprobs of its trained tokens come out."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from grpo.errors import FatalError
from grpo.trainer import attention
from grpo.trainer.packing import Episode, Pack, pack

CHUNK_LOGITS = {"cuda": 2**29, "cpu": 2**25}
"""The most logits that exist at once, forward or backward."""


def chosen_logprobs(hidden: Tensor, head: Tensor, targets: Tensor, temperature: float) -> Tensor:
    logits = torch.nn.functional.linear(hidden, head).float() / temperature
    # A comparison instead of a gather: its gradient is elementwise, and so compiles into the same kernel.
    chosen = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
    return torch.where(chosen, logits, 0).sum(1) - logits.logsumexp(1)


class Policy:
    def __init__(self, model: Any, temperature: float) -> None:
        """Switches `model` to packed attention, once it has shown that this changes no logprob."""
        self.model = model.eval()  # no dropout: the sampler has none
        self.device: torch.device = model.device
        self._temperature = temperature
        self._chosen_logprobs = chosen_logprobs
        self._adopt_packing()

    def compile(self) -> None:
        """Layer by layer, so that one compilation serves them all."""
        for layer in self._layers():
            layer.forward = torch.compile(layer.forward, dynamic=True)
        self._chosen_logprobs = torch.compile(chosen_logprobs, dynamic=True)

    def recompute_layers(self) -> None:
        """Gradient checkpointing. That of transformers works only in training mode, with dropout."""
        for layer in self._layers():
            layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)

    def _layers(self) -> list[Any]:
        return [each for each in self.model.modules() if type(each).__name__ in self.model._no_split_modules]

    def logprobs(self, batch: Pack) -> Tensor:
        hidden = self.model.base_model(
            input_ids=batch.input_ids[None],
            position_ids=batch.position_ids[None],
            use_cache=False,
            segments=batch.segments,
        ).last_hidden_state[0, -len(batch.targets) :]
        head = self.model.get_output_embeddings().weight
        chunks = -(-len(hidden) * len(head) // CHUNK_LOGITS[self.device.type])
        # The backward pass computes each chunk's logits again instead of keeping them.
        return torch.cat(
            [
                checkpoint(self._chosen_logprobs, rows, head, targets, self._temperature, use_reentrant=False)
                for rows, targets in zip(hidden.chunk(chunks), batch.targets.chunk(chunks), strict=True)
            ]
        )

    @torch.no_grad()
    def _adopt_packing(self) -> None:
        ids = torch.randint(
            len(self.model.get_output_embeddings().weight), (2, 12), generator=torch.Generator()
        )
        ids[1, :6] = ids[0, :6]
        ids = ids.to(self.device)
        logits = self.model(ids).logits[:, 5:-1].float() / self._temperature
        expected = logits.log_softmax(-1).gather(2, ids[:, 6:, None]).flatten()

        unsupported = f"spec.model.name: models of type {self.model.config.model_type} cannot be trained yet"
        episodes = [Episode(row[:6], row[6:], [0.0] * 6, 0, 0) for row in ids.tolist()]
        try:
            self.model.set_attn_implementation(attention.IMPLEMENTATION)
            gap = (
                self.logprobs(pack(episodes, self.device)) - expected
            ).abs().mean().item() * self._temperature
        except (TypeError, ValueError) as error:
            raise FatalError(f"{unsupported}: {error}") from error
        if not gap < (1e-3 if self.model.dtype == torch.float32 else 0.25):
            raise FatalError(f"{unsupported}: packing changes their logprobs by {gap:.3g}")
