"""Computes the size of a model from its config and the headers of its files, without loading its weights."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from grpo.models.experts import Experts, largest_of
from grpo.models.families import LLAMA, family_of
from grpo.models.pretrained import Pretrained
from grpo.models.sizing.headers import Shapes, is_in_another_tower, loaded_shapes

_WITHOUT_KEYS = ("linear_attention", "conv", "mamba", "mlp", "moe")
"""The kinds of layer that keep no keys and values for each token."""


class Counted(NamedTuple):
    """Numbers of parameters, from a model's real tensors."""

    total: int
    largest_layer: int
    largest_tensor: int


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
    experts: int = 0
    idle_experts: int = 0
    """The width of all the experts of a layer that a token does not pass. The others make up `intermediate`."""
    layers_without_keys: int = 0
    recurrent_bytes: int = 0
    """The size of the state that a recurrent layer keeps for a sequence, in fp32."""
    frozen: int = 0
    """The number of parameters in a vision tower that is loaded but not trained."""
    counted: Counted | None = None
    """Without it, the parameters are computed as if the model were built like its family."""

    @classmethod
    def read(cls, source: Pretrained, config: Any) -> Self:
        shape = cls.of(config.get_text_config())
        stored = loaded_shapes(source)
        if source.images and not source.images.train_tower:
            tower = (math.prod(each) for name, each in stored.items() if is_in_another_tower(name))
            shape = replace(shape, frozen=sum(tower))
        return replace(shape, counted=_count(stored, shape)) if stored else shape

    @classmethod
    def of(cls, config: Any) -> Self:
        heads, hidden = largest_of(config, "num_attention_heads") or 1, config.hidden_size
        head_size = largest_of(config, "head_dim") or hidden // heads
        intermediate = largest_of(config, "intermediate_size") or 4 * hidden
        _, experts, chosen = Experts.of(config) or (0, 0, 0)
        width = largest_of(config, "moe_intermediate_size") or intermediate
        if experts:
            intermediate = chosen * width + largest_of(config, "shared_expert_intermediate_size")
        return cls(
            layers=config.num_hidden_layers,
            hidden=hidden,
            intermediate=intermediate,
            queries=heads * head_size,
            keys=(largest_of(config, "num_key_value_heads") or heads) * head_size,
            vocabulary=config.vocab_size,
            tied=getattr(config, "tie_word_embeddings", False),
            mlp_matrices=family_of(config).mlp_matrices,
            experts=experts,
            idle_experts=(experts - chosen) * width,
            layers_without_keys=sum(
                kind in _WITHOUT_KEYS for kind in getattr(config, "layer_types", None) or ()
            ),
            recurrent_bytes=4 * _state_size(config),
        )

    @property
    def embeddings(self) -> int:
        """The number of parameters in the input embeddings and the output head together."""
        return self.vocabulary * self.hidden * (1 if self.tied else 2)

    @property
    def layer_parameters(self) -> int:
        if self.counted:
            return self.counted.largest_layer
        mlp = self.mlp_matrices * (self.intermediate + self.idle_experts)
        return self.hidden * (2 * self.queries + 2 * self.keys + mlp)

    @property
    def largest_tensor(self) -> int:
        """The number of parameters in the largest tensor. A layer's experts have two matrices each in one tensor."""
        experts = 2 * (self.intermediate + self.idle_experts) if self.idle_experts else 0
        computed = self.hidden * max(self.vocabulary, self.intermediate, experts)
        return max(computed, self.counted.largest_tensor) if self.counted else computed

    @property
    def parameters(self) -> int:
        return self.counted.total if self.counted else self.layers * self.layer_parameters + self.embeddings

    @property
    def layers_with_keys(self) -> int:
        return max(self.layers - self.layers_without_keys, 1)

    def cache_bytes_per_token(self, dtype_bytes: int) -> int:
        return 2 * dtype_bytes * self.layers_with_keys * self.keys

    def adapter_parameters(self, rank: int, with_experts: bool = False) -> int:
        attention = 4 * self.hidden + 2 * self.queries + 2 * self.keys
        mlp = self.mlp_matrices * (self.hidden + self.intermediate)
        experts = 2 * self.experts * self.hidden + 3 * (self.intermediate + self.idle_experts)
        return self.layers * rank * (attention + mlp + with_experts * experts)

    def activations_per_token(self, gradient_checkpointing: bool) -> int:
        """Return how many numbers a forward pass keeps for each token until the backward pass."""
        per_layer = 2 * self.hidden + 3 * self.queries + 3 * self.keys + 2 * self.intermediate
        if gradient_checkpointing:
            return self.layers * self.hidden + 2 * per_layer
        return self.layers * per_layer


def _state_size(config: Any) -> int:
    """Count the numbers in the state of a gated delta rule, a Mamba layer or a short convolution."""
    if heads := largest_of(config, "linear_num_value_heads"):
        values, depth = heads * config.linear_value_head_dim, config.linear_key_head_dim
        convolved = values + 2 * config.linear_num_key_heads * depth
        return int(values * depth + convolved * (config.linear_conv_kernel_dim - 1))
    width = config.hidden_size * (largest_of(config, "mamba_expand", "expand") or 1)
    depth = largest_of(config, "mamba_d_state", "ssm_state_size", "state_size")
    return int(width * (depth + largest_of(config, "mamba_d_conv", "conv_kernel", "conv_L_cache")))


def _count(stored: Shapes, shape: Shape) -> Counted:
    sizes = {name: math.prod(each) for name, each in stored.items()}
    if shape.tied and sum(each == (shape.vocabulary, shape.hidden) for each in stored.values()) > 1:
        sizes = {name: size for name, size in sizes.items() if not name.endswith("lm_head.weight")}
    layers = Counter[str]()
    for name, size in sizes.items():
        if layer := re.match(r".*?\.\d+(?=\.)", name):
            layers[layer[0]] += size
    return Counted(sum(sizes.values()), max(layers.values(), default=0), max(sizes.values()))
