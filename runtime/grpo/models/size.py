"""Computes the size of a model from its config, without loading its weights."""

from dataclasses import dataclass
from typing import Any, Self

from grpo.models.families import LLAMA, family_of


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    intermediate: int
    queries: int
    keys: int
    """The width of all key heads together."""
    vocabulary: int
    tied: bool
    """Whether the output head is the input embeddings."""
    mlp_matrices: int = LLAMA.mlp_matrices
    idle_experts: int = 0
    """The width of all the experts of a layer that a token does not pass. The others make up `intermediate`."""

    @classmethod
    def of(cls, config: Any) -> Self:
        heads, hidden = config.num_attention_heads, config.hidden_size
        head_size = getattr(config, "head_dim", None) or hidden // heads
        intermediate = getattr(config, "intermediate_size", None) or 4 * hidden
        experts = _first_of(config, "num_experts", "num_local_experts", "n_routed_experts")
        width, chosen = _first_of(config, "moe_intermediate_size") or intermediate, 0
        if experts:
            chosen = _first_of(config, "num_experts_per_tok")
            intermediate = chosen * width + _first_of(config, "shared_expert_intermediate_size")
        return cls(
            layers=config.num_hidden_layers,
            hidden=hidden,
            intermediate=intermediate,
            queries=heads * head_size,
            keys=(getattr(config, "num_key_value_heads", None) or heads) * head_size,
            vocabulary=config.vocab_size,
            tied=getattr(config, "tie_word_embeddings", False),
            mlp_matrices=family_of(config).mlp_matrices,
            idle_experts=(experts - chosen) * width,
        )

    @property
    def embeddings(self) -> int:
        """The number of parameters in the input embeddings and the output head together."""
        return self.vocabulary * self.hidden * (1 if self.tied else 2)

    @property
    def layer_parameters(self) -> int:
        mlp = self.mlp_matrices * (self.intermediate + self.idle_experts)
        return self.hidden * (2 * self.queries + 2 * self.keys + mlp)

    @property
    def largest_tensor(self) -> int:
        """The number of parameters in the largest tensor. A layer's experts have two matrices each in one tensor."""
        experts = 2 * (self.intermediate + self.idle_experts) if self.idle_experts else 0
        return self.hidden * max(self.vocabulary, self.intermediate, experts)

    @property
    def parameters(self) -> int:
        return self.layers * self.layer_parameters + self.embeddings

    def cache_bytes_per_token(self, dtype_bytes: int) -> int:
        return 2 * dtype_bytes * self.layers * self.keys

    def adapter_parameters(self, rank: int) -> int:
        attention = 4 * self.hidden + 2 * self.queries + 2 * self.keys
        return self.layers * rank * (attention + self.mlp_matrices * (self.hidden + self.intermediate))

    def activations_per_token(self, gradient_checkpointing: bool) -> int:
        """Return how many numbers a forward pass keeps for each token until the backward pass."""
        per_layer = 2 * self.hidden + 3 * self.queries + 3 * self.keys + 2 * self.intermediate
        if gradient_checkpointing:
            return self.layers * self.hidden + 2 * per_layer
        return self.layers * per_layer


def _first_of(config: Any, *names: str) -> int:
    """Return the first of these fields that the config has, or 0."""
    return next(filter(None, (getattr(config, name, None) for name in names)), 0)
