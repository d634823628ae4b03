"""A tiny random chat model with one token a character, made offline: `python tests/tiny_model.py DIR`."""

import string
import sys

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

SPECIAL = ["<unk>", "<start>", "<end>"]
CHARACTERS = string.ascii_lowercase + string.digits + " \n+-=?.,:"
TEMPLATE = (
    "{% for message in messages %}<start>{{ message.role }}\n{{ message.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)


def make_tokenizer(extra_characters=""):
    vocabulary = {token: index for index, token in enumerate([*SPECIAL, *CHARACTERS, *extra_characters])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    tokenizer.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        unk_token="<unk>",
        bos_token="<start>",
        eos_token="<end>",
        chat_template=TEMPLATE,
    )


def make_model(model_type="llama", seed=0, **changes):
    settings = {
        "vocab_size": len(SPECIAL) + len(CHARACTERS),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 512,
        "tie_word_embeddings": True,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": None,
    }
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings | changes))


def save(folder, model_type="llama", extra_characters="", **changes):
    tokenizer = make_tokenizer(extra_characters)
    make_model(model_type, **{"vocab_size": len(tokenizer)} | changes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_wrapped(folder, tied=False, fp8=False, **changes):
    """As Devstral is published: a text model beside a vision tower, with its linear layers in FP8 if asked."""
    text = make_model("ministral3", tie_word_embeddings=tied, **changes).config
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        "mistral3",
        text_config=text,
        vision_config={"model_type": "pixtral", **vision},
        tie_word_embeddings=tied,
    )
    AutoModelForImageTextToText.from_config(config).bfloat16().save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    if fp8:
        tensors = load_file(folder / "model.safetensors")
        for name in [each for each in tensors if "language_model" in each and each.endswith("_proj.weight")]:
            scale = tensors[f"{name}_scale_inv"] = tensors[name].abs().max() / 448
            tensors[name] = (tensors[name].float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
            tensors[name.replace(".weight", ".activation_scale")] = torch.ones_like(scale)
        save_file(tensors, folder / "model.safetensors")
        config.quantization_config = {
            "quant_method": "fp8",
            "activation_scheme": "static",
            "weight_block_size": None,
            "modules_to_not_convert": ["model.vision_tower", "model.multi_modal_projector", "lm_head"],
        }
        config.save_pretrained(folder)
    return folder


def save_fond_of(folder, character):
    """A teacher that nearly always writes one character."""
    model, tokenizer = make_model(tie_word_embeddings=False), make_tokenizer()
    with torch.no_grad():
        model.get_input_embeddings().weight[:, 0] = 1
        model.lm_head.weight[tokenizer.get_vocab()[character], 0] = 0.9
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_classifier(folder, **changes):
    config = make_model(**{"num_labels": 1} | changes).config
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


if __name__ == "__main__":
    save(sys.argv[1])
