"""Describes a mixture of experts from its config, and says whether a run replays the sampler's routing.

In bf16 the sampler and the trainer round differently, so for some tokens their routers choose different experts. The
trainer would then learn through experts that did not write the token. Replay makes it take the sampler's.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from grpo.spec import RunSpec

REPLAYED_TYPES = frozenset(
    {
        *("deepseek_v3", "gemma4_text", "glm4_moe", "granitemoe", "mixtral", "olmoe"),
        *("qwen2_moe", "qwen3_5_moe_text", "qwen3_moe", "qwen3_next"),
    }
)
"""The types whose routers the tests have shown to take a replay."""


class Experts(NamedTuple):
    layers: int
    """All of the model's layers are counted. The routing of one without experts is zeros."""
    total: int
    chosen: int
    """The number of experts that a token passes in a layer."""

    @classmethod
    def of(cls, config: Any) -> Self | None:
        text = config.get_text_config()
        count = largest_of(text, "num_experts", "num_local_experts", "n_routed_experts")
        if count < 2 or not getattr(text, "enable_moe_block", True):
            return None
        return cls(text.num_hidden_layers, count, largest_of(text, "num_experts_per_tok", "top_k_experts"))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of an expert's number in stored routing, which is also vLLM's."""
        return np.dtype(np.uint8 if self.total <= 256 else "<u2")

    @property
    def bytes_per_token(self) -> int:
        return self.layers * self.chosen * self.dtype.itemsize

    def decoded(self, routing: bytes) -> np.ndarray:
        return np.frombuffer(routing, self.dtype).reshape(-1, self.layers, self.chosen)


def replayed(spec: RunSpec, config: Any) -> Experts | None:
    """Return the model's experts if the run replays their routing."""
    wanted = spec.algorithm.replay_routing and not spec.evaluate_only
    return Experts.of(config) if wanted and config.get_text_config().model_type in REPLAYED_TYPES else None


def largest_of(config: Any, *names: str) -> int:
    """Return the first of these fields that the config has, or 0. Of a value for each layer, take the largest."""
    layers = config.per_layer_config if getattr(config, "is_heterogeneous", False) else [config]
    for name in names:
        values = [getattr(layer, name, None) or 0 for layer in layers]
        if largest := max(max(each) if isinstance(each, list) else each for each in values):
            return int(largest)
    return 0
