import json

import pytest
import tiny_model
import torch
from safetensors.torch import load_file, save_file

from grpo.models import text_model
from grpo.models.loading import Loader
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.models.tensors.stored import StoredTensors
from grpo.spec import SpecError

CPU = torch.device("cpu")
EMBEDDINGS = "model.embed_tokens.weight"


def edited(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def with_head(folder, change):
    return edited(tiny_model.save(folder), lambda each: each.update({"lm_head.weight": change(each)}))


def in_blocks(folder):
    """As Qwen publishes FP8: each block of a matrix has a scale of its own."""

    def quantize(tensors):
        for name in [each for each in tensors if each.endswith("_proj.weight")]:
            rows, columns = tensors[name].shape
            tensors[f"{name}_scale_inv"] = 1e-3 + torch.rand(rows // 16, columns // 16) / 1000
            tensors[name] = (tensors[name] * 1000).to(torch.float8_e4m3fn)

    method = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [16, 16]}
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": method}
    (folder / "config.json").write_text(json.dumps(config))
    return edited(folder, quantize)


def in_several_files(folder):
    tiny_model.make_model().bfloat16().save_pretrained(folder, max_shard_size="50KB")
    return folder


def pickled(folder):
    file = tiny_model.save(folder) / "model.safetensors"
    torch.save(load_file(file), folder / "pytorch_model.bin")
    file.unlink()
    return folder


MODELS = {
    "several files": in_several_files,
    "pickled": pickled,
    "tied and stored twice": lambda folder: with_head(folder, lambda each: each[EMBEDDINGS].clone()),
    "tied only by its config": lambda folder: with_head(folder, lambda each: each[EMBEDDINGS] + 1),
    "stored as the head": lambda folder: with_head(folder, lambda each: each.pop(EMBEDDINGS)),
    "scaled embeddings": lambda folder: tiny_model.save(folder, "gemma3_text"),
    "experts": lambda folder: tiny_model.save(folder, "mixtral", num_local_experts=3),
    "wrapped fp8": lambda folder: tiny_model.save_wrapped(folder, tied=True, fp8=True),
    "fp8 blocks": lambda folder: in_blocks(tiny_model.save(folder, "qwen3")),
    "fp8 experts": lambda folder: in_blocks(
        tiny_model.save(folder, "qwen3_moe", num_experts=3, num_experts_per_tok=2, moe_intermediate_size=32)
    ),
}


def load(folder, dtype=torch.float32):
    loader = Loader(Pretrained(str(folder), None), dtype, Ranks(CPU))
    loader.read()
    return loader.model


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_is_the_one_that_transformers_loads_whole_or_by_rows(tmp_path, kind):
    source = Pretrained(str(MODELS[kind](tmp_path)), None)
    for dtype in (torch.bfloat16, torch.float32):
        # A tied tensor is listed once, so the names also tell whether the same tensors are tied.
        actual, expected = (
            dict((*each.named_parameters(), *each.named_buffers()))
            for each in (load(tmp_path, dtype), text_model.load(source, dtype))
        )
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        assert {each.dtype for each in actual.values() if each.requires_grad} == {dtype}

    config = text_model.stored_config(source)
    stored = text_model.load_stored(source, config, torch.float32)
    tensors, expected = StoredTensors(source, stored, config), stored.state_dict()
    for entry in tensors.entries:
        for rank in range(7):
            own_rows = Ranks(CPU, rank, 7).own_rows
            for name, rows in tensors.read(entry, lambda name, of=own_rows: of(len(expected[name]))).items():
                assert torch.equal(rows.float(), expected[name][slice(*own_rows(len(expected[name])))]), name


@pytest.mark.parametrize(
    ("kind", "ending", "message"),
    [
        (
            "tied and stored twice",
            "1.mlp.up_proj.weight",
            "lack the tensor model.layers.1.mlp.up_proj.weight",
        ),
        ("stored as the head", "lm_head.weight", "lack the tensor"),
        ("wrapped fp8", "model.norm.weight", "lack the tensor model.language_model.norm.weight"),
        (
            "fp8 blocks",
            "0.mlp.up_proj.weight_scale_inv",
            "lack the scale of model.layers.0.mlp.up_proj.weight",
        ),
    ],
)
def test_a_tensor_that_the_files_lack_is_refused(tmp_path, kind, ending, message):
    edited(
        MODELS[kind](tmp_path), lambda each: each.pop(next(name for name in each if name.endswith(ending)))
    )
    with pytest.raises(SpecError, match=rf"^spec\.model\.name: .*{message}"):
        load(tmp_path)


def test_a_wrapper_needs_no_vision_tower(tmp_path):
    edited(
        tiny_model.save_wrapped(tmp_path),
        lambda each: [each.pop(name) for name in [*each] if "vision" in name],
    )
    assert load(tmp_path)(torch.tensor([[3]])).logits.isfinite().all()
