"""Computes Qwen3.5's gated delta rule over a pack. A sample starts from the state in which its prompt ended."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from grpo.models.forward.packing import Level, Segments
from grpo.models.forward.replacing import replace_forward

MODULES = ("Qwen3_5GatedDeltaNet", "Qwen3_5MoeGatedDeltaNet")


def switch(model: torch.nn.Module, packed: bool) -> None:
    """Makes the model's linear attention take packs, or gives it its own forward pass back."""
    for module in model.modules():
        if type(module).__name__ in MODULES:
            replace_forward(module, _forward if packed else None)


def _forward(module: Any, hidden_states: Tensor, *, segments: Segments, **_: Any) -> Tensor:
    tokens = hidden_states.shape[1]
    mixed = _convolved(module.in_proj_qkv(hidden_states)[0], module.conv1d.weight[:, 0], segments.previous)
    query, key, value = functional.silu(mixed).split([module.key_dim, module.key_dim, module.value_dim], -1)
    query, key = (
        each.view(1, tokens, -1, module.head_k_dim).repeat_interleave(
            module.num_v_heads // module.num_k_heads, 2
        )
        for each in (query, key)
    )
    decay = -module.A_log.float().exp() * functional.softplus(
        module.in_proj_a(hidden_states).float() + module.dt_bias
    )
    inputs = (
        query,
        key,
        value.view(1, tokens, -1, module.head_v_dim),
        decay,
        module.in_proj_b(hidden_states).sigmoid(),
    )
    output = _recurrence(module, inputs, segments).reshape(-1, module.head_v_dim)
    gated = module.norm(output, module.in_proj_z(hidden_states).reshape(-1, module.head_v_dim))
    result: Tensor = module.out_proj(gated.reshape(1, tokens, -1))
    return result


def _convolved(inputs: Tensor, weight: Tensor, previous: Tensor) -> Tensor:
    """A causal convolution for each channel, in which a token's predecessors need not lie next to it."""
    shifted, weight = inputs.float(), weight.float()
    total = shifted * weight[:, -1]
    for back in range(2, weight.shape[1] + 1):
        shifted = shifted[previous] * (previous >= 0)[:, None]
        total = total + shifted * weight[:, -back]
    return total.to(inputs.dtype)


@torch.compiler.disable
def _recurrence(module: Any, inputs: tuple[Tensor, ...], segments: Segments) -> Tensor:
    """Each segment starts from the last state of the segment that leads to it."""
    rule = _kernel if inputs[0].is_cuda and importlib.util.find_spec("fla") else _one_by_one(module)
    states = inputs[0].new_zeros(
        1, module.num_v_heads, module.head_k_dim, module.head_v_dim, dtype=torch.float
    )
    sizes, outputs = [sum(level.lengths) for level in segments.levels.each], []
    for level, *own in zip(segments.levels.each, *(each.split(sizes, 1) for each in inputs), strict=True):
        output, states = rule(own, level, states.index_select(0, level.parents))
        outputs.append(output)
    return torch.cat(outputs, 1)


Rule = Callable[[list[Tensor], Level, Tensor], tuple[Tensor, Tensor]]
"""Takes a level's segments end to end and their first states, and returns the output and the last states."""


def _kernel(inputs: list[Tensor], level: Level, states: Tensor) -> tuple[Tensor, Tensor]:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    # Every layer passes the same tensor of starts, so fla waits for the GPU to read it only once.
    output, ends = chunk_gated_delta_rule(
        *inputs,
        initial_state=states,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
        cu_seqlens=level.starts,
    )
    return output, ends


def _one_by_one(module: Any) -> Rule:
    own = sys.modules[type(module).__module__].torch_chunk_gated_delta_rule

    def rule(inputs: list[Tensor], level: Level, states: Tensor) -> tuple[Tensor, Tensor]:
        options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
        sequences = zip(*(each.split(level.lengths, 1) for each in inputs), states, strict=True)
        outputs, ends = zip(
            *(
                own(q, k, v, g=g, beta=beta, initial_state=state[None], **options)
                for q, k, v, g, beta, state in sequences
            ),
            strict=True,
        )
        return torch.cat(outputs, 1), torch.cat(ends)

    return rule
