import weakref
from collections import UserDict

import harness
import plain
import pytest
import tiny_model
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from grpo.models.trained import model_files
from grpo.outputs.checkpoint import Origin
from grpo.outputs.folder import Outputs
from grpo.trainer.learning.rank_group import RankGroup
from grpo.trainer.saving import export


@pytest.mark.parametrize(("model_type", "changes"), [("llama", {}), ("mixtral", {"num_local_experts": 3})])
@pytest.mark.parametrize("file_bytes", [model_files.FILE_BYTES, 100_000])
def test_an_export_is_what_save_pretrained_writes(tmp_path, monkeypatch, model_type, changes, file_bytes):
    monkeypatch.setattr(model_files, "FILE_BYTES", file_bytes)
    folder, outputs = tiny_model.save(tmp_path / "model", model_type, **changes), Outputs(tmp_path)
    learner = plain.learner(folder, harness.spec())
    learner.learn([harness.group()], 1)
    export.save_model(
        outputs, outputs.final_model, RankGroup(learner), Origin(model=str(folder), dtype="float32")
    )
    learner.policy.model.save_pretrained(expected := tmp_path / "expected")

    files = list(outputs.final_model.glob("*.safetensors"))
    assert len(files) == (3 if file_bytes == 100_000 else 1)
    tensors = {name: each for file in files for name, each in load_file(file).items()}
    torch.testing.assert_close(tensors, load_file(expected / "model.safetensors"), rtol=0, atol=0)
    for name in ("config.json", "generation_config.json"):
        assert (outputs.final_model / name).read_text() == (expected / name).read_text()
    loaded = AutoModelForCausalLM.from_pretrained(outputs.final_model)
    torch.testing.assert_close(loaded.state_dict(), learner.policy.model.state_dict(), rtol=0, atol=0)


def test_an_export_holds_one_file_at_a_time_and_keeps_stored_buffers(tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "FILE_BYTES", 200_000)
    model, alive, held = tiny_model.make_model(num_hidden_layers=8), weakref.WeakValueDictionary(), []
    model.model.register_buffer("bias", torch.ones(3))

    class Gathered(UserDict):
        def __getitem__(self, name):
            alive[name] = tensor = self.data[name].detach().clone()
            held.append(sum(each.nbytes for each in alive.values()))
            return tensor

    model_files.write_weights(tmp_path, model, Gathered(dict(model.named_parameters())))
    files = sorted(tmp_path.glob("*.safetensors"))
    assert len(files) == 5 and max(held) <= max(file.stat().st_size for file in files)
    assert "model.bias" in load_file(files[-1])
