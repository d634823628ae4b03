"""Tiny random models that see images, one for each family, with the family's real chat template."""

import io
import json
import string
from importlib import resources

import numpy as np
import tiny_model
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText

TOWER = {"hidden_size": 16, "intermediate_size": 32}
SIGLIP = TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
QWEN_TOWER = TOWER | {"depth": 2, "num_heads": 2, "out_hidden_size": 64, "patch_size": 4}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}

QWEN_TOKENS = [
    "<|im_start|>",
    "<|im_end|>",
    "<|image_pad|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|video_pad|>",
]
QWEN_PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "patch_size": 4,
    "min_pixels": 256,
    "max_pixels": 8192,
}
ROTARY = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
INTERLEAVED = ROTARY | {"mrope_interleaved": True}
SMOL_TOKENS = ["<|im_start|>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
SMOL_TOKENS += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
SMOL_PROCESSOR = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": INTERLEAVED | {"partial_rotary_factor": 1.0},
    **{f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads")},
    **{f"linear_{name}_head_dim": 8 for name in ("key", "value")},
}
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
}

FAMILIES = {
    # Each has its template, its tokens (a turn's end is the second, and an image's the third), and its settings.
    "qwen2_5_vl": (
        "qwen2_5_vl",
        QWEN_TOKENS,
        {
            "text_config": {"rope_parameters": ROTARY},
            "vision_config": QWEN_TOWER | {"window_size": 16, "fullatt_block_indexes": [1]},
        },
        QWEN_PROCESSOR,
    ),
    "qwen3_vl": (
        "qwen3_vl",
        QWEN_TOKENS,
        {
            "text_config": {"rope_parameters": INTERLEAVED},
            "vision_config": QWEN_TOWER | {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]},
        },
        QWEN_PROCESSOR,
    ),
    "qwen3_5": (
        "qwen3_5_nothink",
        QWEN_TOKENS,
        {"text_config": HYBRID, "vision_config": QWEN_TOWER | {"num_position_embeddings": 16}},
        QWEN_PROCESSOR,
    ),
    "qwen3_5_moe": (
        "qwen3_5_nothink",
        QWEN_TOKENS,
        {"text_config": HYBRID | EXPERTS, "vision_config": QWEN_TOWER | {"num_position_embeddings": 16}},
        QWEN_PROCESSOR,
    ),
    "gemma3": (
        "gemma3",
        ["<start_of_turn>", "<end_of_turn>", "<image_soft_token>", "<start_of_image>", "<end_of_image>"],
        {
            "text_config": {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 12},
            "vision_config": SIGLIP | {"vision_use_head": False},
            "mm_tokens_per_image": 4,
        },
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 16, "width": 16}},
    ),
    "idefics3": (
        "idefics3",
        SMOL_TOKENS,
        {"text_config": {"model_type": "llama"}, "vision_config": SIGLIP, "scale_factor": 2},
        SMOL_PROCESSOR | {"image_processor_type": "Idefics3ImageProcessor"},
    ),
    "smolvlm": (
        "smolvlm",
        SMOL_TOKENS,
        {"text_config": {"model_type": "llama"}, "vision_config": SIGLIP, "scale_factor": 2},
        SMOL_PROCESSOR | {"image_processor_type": "SmolVLMImageProcessor"},
    ),
}


def save(folder, model_type="qwen2_5_vl", seed=0, **changes):
    template, special, settings, processor = FAMILIES[model_type]
    tokenizer = tiny_model.make_tokenizer(string.ascii_uppercase + '<>/"{}_')
    tokenizer.add_tokens(["\n" * count for count in (2, 3, 4)])
    tokenizer.add_special_tokens({"additional_special_tokens": special, "eos_token": special[1]})
    tokenizer.chat_template = (resources.files("trl") / f"chat_templates/{template}.jinja").read_text()
    number = tokenizer.convert_tokens_to_ids
    text = {
        **{"vocab_size": len(tokenizer), "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2},
        **{
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "max_position_embeddings": 2048,
        },
        **{
            "bos_token_id": 1,
            "eos_token_id": number(special[1]),
            "pad_token_id": 0,
            "initializer_range": 0.05,
        },
    }
    ids = {
        "image_token_index" if model_type == "gemma3" else "image_token_id": number(special[2]),
        "pad_token_id": 0,
    }
    if model_type.startswith("qwen"):
        names = ("vision_start_token_id", "vision_end_token_id", "video_token_id")
        ids |= dict(zip(names, number(special[3:]), strict=True))
    if model_type == "gemma3":
        ids |= {"boi_token_index": number(special[3]), "eoi_token_index": number(special[4])}
        named = {"image_token": special[2], "boi_token": special[3], "eoi_token": special[4]}
        tokenizer.init_kwargs |= named
    settings = settings | ids | {"text_config": text | settings["text_config"] | changes}
    torch.manual_seed(seed)
    model = AutoModelForImageTextToText.from_config(
        AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))
    )
    for name, each in model.named_parameters():  # As they start, the towers would hardly tell images apart.
        if each.dim() > 1 and not any(part in name for part in ("language_model", "text_model", "lm_head")):
            torch.nn.init.normal_(each, std=0.2)
    model.save_pretrained(folder)
    if model_type == "gemma3":  # The published files have these names, and vLLM loads no others.
        stored = load_file(file := folder / "model.safetensors")
        renamed = {name.replace("_tower.", "_tower.vision_model."): each for name, each in stored.items()}
        save_file(renamed, file, {"format": "pt"})
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(HALVES | processor))
    lengths = {"gemma3": "image_seq_length", "idefics3": "image_seq_len", "smolvlm": "image_seq_len"}
    if model_type in lengths:  # vLLM reads the number of an image's tokens from here.
        (folder / "processor_config.json").write_text(json.dumps({lengths[model_type]: 4}))
    return folder


def noise(seed=0, width=24, height=16):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
