"""Loads the causal language model that a run trains, out of any quantization.

It is also taken out of a multimodal wrapper, unless the run has images.
"""

import copy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer, GenerationConfig

from grpo.models.families import has_no_text_model, needs_conversion, quantization
from grpo.models.pretrained import Pretrained, end_tokens, read_config
from grpo.models.vision.families import save_processor
from grpo.spec import SpecError


def load(source: Pretrained, dtype: torch.dtype | str) -> Any:
    """Load the whole model into the host's memory."""
    return taken_from(source, load_stored(source, stored_config(source), dtype))


def stored_config(source: Pretrained) -> Any:
    config = read_config(source, source.field)
    if quantization(config):
        config.quantization_config["dequantize"] = True
    return config


def load_stored(
    source: Pretrained, config: Any, dtype: torch.dtype | str, headless: bool = False, **options: Any
) -> Any:
    """Load the model that the files hold. transformers would fill a missing tensor at random, so that is refused."""
    wrapped = needs_conversion(config) and config.get_text_config() is not config
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # The default one would silently leave the cap out.
    stored, report = (AutoModelForImageTextToText if wrapped else AutoModelForCausalLM).from_pretrained(
        source.name, config=config, revision=source.revision, dtype=dtype, output_loading_info=True, **options
    )
    used = {*(stored.get_decoder() if wrapped else stored).modules(), stored.get_output_embeddings()}
    if source.images:
        used = set(stored.modules())
    if headless:
        used.remove(stored.get_output_embeddings())
    for name in sorted(report["missing_keys"]):
        if stored.get_submodule(name.rpartition(".")[0]) in used:
            raise lacking(source, name)
    if quantization(config):
        # With this record of the loading, transformers 5.17 would quantize the weights again when they are saved.
        vars(stored).pop("_weight_conversions", None)
        if dtype in (torch.float32, "float32"):
            # It also leaves the tensors that were not quantized in the dtype of the files.
            for parameter in stored.parameters():
                parameter.data = parameter.data.float()
    return stored


def taken_from(source: Pretrained, stored: Any) -> Any:
    """Return the causal language model within `stored`. The two share their modules."""
    config = read_config(source, source.field)
    if not needs_conversion(config) or stays_whole(source):
        return stored
    model = _without_weights(config)
    setattr(model, model.base_model_prefix, stored.get_decoder())
    model.set_output_embeddings(stored.get_output_embeddings())
    model.base_model.config.__dict__.update(vars(model.config))
    model.config, model.generation_config = model.base_model.config, stored.generation_config
    return model.eval()


def stays_whole(source: Pretrained) -> bool:
    return bool(source.images) or has_no_text_model(read_config(source, source.field))


def lacking(source: Pretrained, name: str) -> SpecError:
    return SpecError(f"{source.field}: the files of {source.name} lack the tensor {name}")


def save_all_but_weights(source: Pretrained, folder: Path) -> None:
    """Write all of the model's files but its weights."""
    config = read_config(source, source.field)
    if stays_whole(source):
        vars(config).pop("quantization_config", None)
        save_processor(source, folder)
    (config if stays_whole(source) else _without_weights(config).config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(source.name, revision=source.revision).save_pretrained(folder)
    GenerationConfig(eos_token_id=end_tokens(source)).save_pretrained(folder)


def _without_weights(stored: Any) -> Any:
    config = copy.deepcopy(stored.get_text_config())
    vars(config).pop("quantization_config", None)
    config.tie_word_embeddings = getattr(stored, "tie_word_embeddings", config.tie_word_embeddings)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    model.config.architectures = [type(model).__name__]
    return model
