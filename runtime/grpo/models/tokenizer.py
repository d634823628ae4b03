"""Loads a model's tokenizer and its config, but not its weights."""

from typing import Any

from grpo.chat.tokenizer import Tokenizer
from grpo.models.families import TRAINABLE_QUANTIZATIONS, quantization, why_untrainable
from grpo.models.pretrained import Pretrained, cannot_load, end_tokens, read_config
from grpo.spec import SpecError


def trainable_config(model: Pretrained) -> Any:
    config = read_config(model, model.field)
    if (method := quantization(config)) not in (None, *TRAINABLE_QUANTIZATIONS):
        raise SpecError(
            f"{model.field}: {model.name} is quantized with {method}, and cannot be trained; name its original"
        )
    if reason := why_untrainable(config):
        raise SpecError(f"{model.field}: models of type {config.model_type} cannot be trained: {reason}")
    return config


def load_tokenizer(model: Pretrained) -> Tokenizer:
    from transformers import AutoTokenizer

    try:
        inner = AutoTokenizer.from_pretrained(model.name, revision=model.revision, trust_remote_code=False)
    except Exception as error:
        raise cannot_load(model, model.field, error) from None
    ends = end_tokens(model)
    return Tokenizer(inner, {inner.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None})
