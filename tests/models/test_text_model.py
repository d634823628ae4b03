import json

import harness
import plain
import pytest
import tiny_model
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from grpo.models.pretrained import Pretrained
from grpo.models.tokenizer import trainable_config
from grpo.outputs.checkpoint import Origin
from grpo.outputs.folder import Outputs
from grpo.spec import SpecError
from grpo.trainer.learning.rank_group import RankGroup
from grpo.trainer.saving.export import save_model


@pytest.mark.parametrize(
    ("tied", "fp8", "limit"), [(False, False, 1e-5), (True, False, 1e-5), (False, True, 0.1)]
)
def test_a_wrappers_text_model_is_trained_and_saved_as_a_plain_one(tmp_path, tied, fp8, limit):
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
    saved = AutoModelForCausalLM.from_pretrained(outputs.final_model)
    torch.testing.assert_close(plain.logprobs(saved, episodes), learner.logprobs(episodes))


def test_a_model_that_cannot_be_unpacked_is_refused_before_it_loads(tmp_path):
    file = tiny_model.save(tmp_path) / "config.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"quantization_config": {"quant_method": "awq"}})
    )
    with pytest.raises(SpecError, match=r"spec\.model\.name: .* is quantized with awq"):
        trainable_config(Pretrained(str(tmp_path), None))
