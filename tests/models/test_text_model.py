import json

import harness
import plain
import pytest
import tiny_model
import torch
from benchmarks.tiny_configs import tiny_config
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

import grpo
from grpo.models.pretrained import Pretrained
from grpo.models.tokenizer import trainable_config
from grpo.models.trained.kinds import find_trained
from grpo.outputs.checkpoint import Origin
from grpo.outputs.folder import Outputs
from grpo.spec import SpecError
from grpo.trainer.learning.rank_group import RankGroup
from grpo.trainer.saving.export import save_adapter, save_model


@pytest.mark.parametrize(
    ("tied", "fp8", "limit"), [(False, False, 1e-5), (True, False, 1e-5), (False, True, 0.1)]
)
def test_a_wrappers_text_model_is_trained_and_saved_within_its_wrapper(tmp_path, tied, fp8, limit):
    original = tiny_model.save_wrapped(tmp_path / "original", tied)
    folder = tiny_model.save_wrapped(tmp_path / "model", tied, fp8)
    episodes = plain.ragged_episodes([3, 9], [2, 7])
    expected = plain.logprobs(
        AutoModelForImageTextToText.from_pretrained(original, dtype="float32"), episodes
    )

    learner, outputs = plain.learner(folder, harness.spec()), Outputs(tmp_path)
    actual = learner.logprobs(episodes)
    assert (actual - expected).abs().max() < limit < expected.std()
    assert learner.exported.aliases == ({"lm_head.weight": "model.embed_tokens.weight"} if tied else {})
    assert learner.learn([harness.group()], 1)["grad_norm"] > 0

    save_model(outputs, outputs.final_model, RankGroup(learner), Origin(model=str(folder), dtype="float32"))
    saved, report = AutoModelForImageTextToText.from_pretrained(outputs.final_model, output_loading_info=True)
    assert not any(report.values())
    before, after = (load_file(each / "model.safetensors") for each in (original, outputs.final_model))
    assert before.keys() == after.keys()
    assert all(before[name].equal(after[name]) for name in before if "language_model" not in name)
    torch.testing.assert_close(plain.logprobs(saved, episodes), learner.logprobs(episodes))


@pytest.mark.parametrize("model_type", ["mistral3", "qwen3_5"])
def test_an_adapter_fits_the_wrapper_and_comes_back_from_it(tmp_path, model_type):
    if model_type == "mistral3":
        tiny_model.save_wrapped(folder := tmp_path / "model")
    else:
        config = tiny_config(model_type)
        (
            config.vision_config.depth,
            config.vision_config.hidden_size,
            config.vision_config.intermediate_size,
        ) = 1, 32, 8
        AutoModelForImageTextToText.from_config(config).save_pretrained(folder := tmp_path / "model")
        tiny_model.make_tokenizer().save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors") | {"mtp.fc.weight": torch.ones(2)}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "preprocessor_config.json").write_text("{}")
    spec, episodes = (
        harness.spec(training={"lora": {}, "learningRate": 0.05}),
        plain.ragged_episodes([3, 9], [2, 7]),
    )
    learner, outputs = plain.learner(folder, spec), Outputs(tmp_path)
    learner.learn([harness.group()], 1)
    origin = Origin(model=str(folder), dtype="float32", lora=spec.training.lora)
    save_adapter(outputs, outputs.final_adapter, RankGroup(learner), origin)

    adapted = PeftModel.from_pretrained(
        AutoModelForImageTextToText.from_pretrained(folder, dtype="float32"), outputs.final_adapter
    )
    merged = grpo.export(outputs.final_adapter, tmp_path / "merged")
    assert (
        load_file(merged / "model.safetensors").keys() == tensors.keys()
        and (merged / "preprocessor_config.json").exists()
    )
    again = plain.learner(folder, spec)
    again.start_from(find_trained(str(outputs.final_adapter), "", tmp_path), Pretrained(str(folder), None))
    for logprobs in (plain.logprobs(adapted, episodes), again.logprobs(episodes)):
        torch.testing.assert_close(logprobs, learner.logprobs(episodes), atol=1e-4, rtol=0)
    loaded = AutoModelForImageTextToText.from_pretrained(merged, dtype="float32")
    torch.testing.assert_close(
        plain.logprobs(loaded, episodes), learner.logprobs(episodes), atol=0.02, rtol=0
    )


def test_a_model_that_cannot_be_unpacked_is_refused_before_it_loads(tmp_path):
    file = tiny_model.save(tmp_path) / "config.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"quantization_config": {"quant_method": "awq"}})
    )
    with pytest.raises(SpecError, match=r"spec\.model\.name: .* is quantized with awq"):
        trainable_config(Pretrained(str(tmp_path), None))
