import dataclasses
from types import SimpleNamespace

import harness
import pytest
import tiny_model
import torch
from transformers import AutoConfig

from grpo.models.families import FAMILIES, LLAMA, family_of, why_unsyncable
from grpo.models.sizing.shape import Shape
from grpo.models.tensors.names import by_expert
from grpo.models.tensors.vllm_names import (
    adapter_views,
    as_vllm_loads,
    as_vllm_stores,
    blocks_of,
    checkpoint_views,
)


@pytest.mark.parametrize("model_type", [name for name, row in FAMILIES.items() if row is LLAMA])
def test_each_dense_row_describes_its_model(model_type):
    model, family = tiny_model.make_model(model_type), FAMILIES[model_type]
    modules = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    parts = [part for parts in family.fused.values() for part in parts]
    assert {
        *parts,
        *family.split_by_output,
        *family.split_by_key_head,
        *family.split_by_vocabulary,
    } <= modules
    matrices = sum(each.numel() for each in model.parameters() if each.dim() == 2)
    assert Shape.of(model.config).parameters == matrices


def test_a_model_type_without_a_row_is_built_like_llama():
    assert family_of(SimpleNamespace(model_type="new")) is LLAMA


def test_a_new_row_changes_the_size_and_the_fused_tensors(monkeypatch):
    config = tiny_model.make_model("llama").config
    gated = Shape.of(config)
    monkeypatch.setitem(
        FAMILIES, "llama", dataclasses.replace(LLAMA, mlp_matrices=2, fused={"ab": ("a", "b")})
    )
    assert gated.layer_parameters - Shape.of(config).layer_parameters == gated.hidden * gated.intermediate
    tensors = {"mlp.a.bias": torch.zeros(1), "mlp.b.bias": torch.ones(1)}
    assert as_vllm_stores("mlp.ab.bias", tensors.get, config, rank=0, ranks=1).tolist() == [0, 1]


def test_an_adapter_that_vllm_has_packed_is_found_by_its_parts():
    model = SimpleNamespace(packed_modules_mapping={"gate_up_proj": ["gate_proj", "up_proj"]})
    loras = {
        "mlp.gate_up_proj": SimpleNamespace(lora_a=[None, 1], lora_b=[None, 2]),
        "mlp.down_proj": SimpleNamespace(lora_a=3, lora_b=4),
    }
    assert adapter_views(model, loras) == {
        "mlp.up_proj.lora_A.weight": 1,
        "mlp.up_proj.lora_B.weight": 2,
        "mlp.down_proj.lora_A.weight": 3,
        "mlp.down_proj.lora_B.weight": 4,
    }


def test_an_adapters_experts_are_put_back_into_pefts_layout():
    shapes = {"base_layer.lora_A": (6, 4), "base_layer.lora_B": (10, 6), "lora_A": (6, 5), "lora_B": (4, 6)}
    sent = {f"mlp.experts.{name}.weight": torch.randn(shape) for name, shape in shapes.items()}
    (up_a, up_b), (down_a, down_b) = (by_expert(*list(sent.values())[n : n + 2], 3) for n in (0, 2))
    held = SimpleNamespace(lora_a=[up_a, down_a, up_a], lora_b=[up_b[:, :5], down_b, up_b[:, 5:]])
    torch.testing.assert_close(adapter_views(None, {"mlp.experts": held}), sent)


def like_vllms(model_type, tensors, **attributes):
    """A model with these tensors by name, and with `output_partition_sizes` where a tensor is given with them."""
    model = torch.nn.Module()
    for name, (shape, sizes) in tensors.items():
        module, (*path, leaf) = model, name.split(".")
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        module.register_parameter(leaf, torch.nn.Parameter(torch.randn(shape)))
        module.output_partition_sizes = sizes
    vars(model).update(attributes, config=SimpleNamespace(model_type=model_type))
    return model


def test_vllms_hybrid_and_expert_tensors_get_the_trainers_names():
    """`python -m benchmarks vllm-names` checks this against vLLM itself."""
    tensors = {
        "0.linear_attn.in_proj_qkvz.base_layer.weight": ((12, 3), [2, 2, 4, 4]),
        "0.block_sparse_moe.gate.weight": ((2, 3), [2]),
        "0.block_sparse_moe.experts.routed_experts.w13_weight": ((2, 8, 3), []),
    }
    model = like_vllms(
        "granitemoe", tensors, packed_modules_mapping={"in_proj_qkvz": ["in_proj_qkv", "in_proj_z"]}
    )
    assert {name: len(each) for name, each in checkpoint_views(model).items()} == {
        "0.linear_attn.in_proj_qkv.weight": 8,
        "0.linear_attn.in_proj_z.weight": 4,
        "0.block_sparse_moe.router.weight": 2,
        "0.block_sparse_moe.experts.gate_up_proj": 2,
    }
    assert list(blocks_of(model).values()) == [(0, [2, 2, 4]), (1, [4, 4])]


def test_mixtrals_experts_are_sent_one_by_one_under_the_names_of_its_files():
    fused = torch.randn(2, 6, 4)
    sent = as_vllm_loads({"0.mlp.experts.gate_up_proj": fused}, SimpleNamespace(model_type="mixtral"))
    assert len(sent) == 4 and sent["0.block_sparse_moe.experts.1.w3.weight"].equal(fused[1, 3:])


@pytest.mark.parametrize(
    ("model_type", "changes", "field"),
    [
        ("gpt2", {}, "spec.model.name"),
        ("gpt2", {"inference": {"engine": "transformers"}}, None),
        ("deepseek_v3", {}, "spec.weightSync.mode"),
        ("deepseek_v3", {"inference": {"gpus": 1}}, None),
        ("qwen3_5_moe", {}, None),
    ],
)
def test_what_cannot_be_synced_to_vllm_is_refused_from_its_config(model_type, changes, field):
    reason = why_unsyncable(harness.spec(training={"gpus": 1}, **changes), AutoConfig.for_model(model_type))
    assert (reason and reason.partition(":")[0]) == field


def test_a_hybrids_convolution_is_found_inside_vllms_layer_for_adapters():
    model = like_vllms("qwen3_5_text", {"0.linear_attn.conv1d.base_layer.weight": ((8, 1, 4), [8])})
    vars(model.get_submodule("0.linear_attn")).update(key_dim=2, value_dim=4, tp_size=1)
    assert blocks_of(model) == {"0.linear_attn.conv1d.weight": (0, [2, 2, 4])}


def test_gemmas_tower_is_sent_under_the_names_of_its_published_files():
    sent = as_vllm_loads({"model.vision_tower.post_layernorm.bias": 1}, SimpleNamespace(model_type="gemma3"))
    assert sent == {"model.vision_tower.vision_model.post_layernorm.bias": 1}
