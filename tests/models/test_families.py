import dataclasses
from types import SimpleNamespace

import pytest
import tiny_model
import torch

from grpo.models.families import FAMILIES, LLAMA, family_of
from grpo.models.size import Shape
from grpo.models.vllm_names import adapter_views, as_vllm_stores


@pytest.mark.parametrize("model_type", FAMILIES)
def test_each_row_describes_its_model(model_type):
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
