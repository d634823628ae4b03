"""The trainer's pixels, against those of vLLM's own processor. This needs vLLM, but runs no kernel."""

import pytest
import seeing_model
import torch
from benchmarks import vllm_names
from seeing_model import encoded, noise

from grpo.models import text_model
from grpo.models.pretrained import Pretrained
from grpo.models.vision.tower import Tower
from grpo.spec.training import Images

pytest.importorskip("vllm")


@pytest.mark.parametrize("model_type", seeing_model.FAMILIES)
def test_an_image_that_is_scaled_has_the_same_pixels_in_vllm(model_type, tmp_path):
    from vllm.multimodal import MULTIMODAL_REGISTRY

    source = Pretrained(
        str(seeing_model.save(tmp_path / "own", model_type)), None, images=Images(maxPixels=4096)
    )
    text_model.save_all_but_weights(source, served := tmp_path / "served")
    config = vllm_names.engine_config(served, skip_tokenizer_init=False)
    processor = MULTIMODAL_REGISTRY.create_processor(config.model_config).info.get_hf_processor()
    image = noise(0, 97, 79)
    expected = processor.image_processor(images=[image], return_tensors="pt")["pixel_values"]
    actual = Tower(text_model.load(source, torch.float32), source).pixels(encoded(image))["pixel_values"]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
