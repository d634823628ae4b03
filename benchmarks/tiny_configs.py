"""This module shrinks the default config of any architecture in transformers to a model of a few layers."""

from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig

VOCABULARY, WINDOW, LAYERS = 128, 5, 4

SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size",
    64: "hidden_size n_embd d_model dim embed_dim emb_dim word_embed_proj_dim lru_width attention_hidden_size "
    "embedding_size embedding_dim",
    96: "intermediate_size ffn_dim n_inner d_ff dff ffn_hidden_size decoder_ffn_dim encoder_ffn_dim "
    "intermediate_size_mlp dense_intermediate_size mlp_intermediate_size",
    32: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size "
    "moe_shared_expert_intermediate_size kv_lora_rank q_lora_rank",
    16: "head_dim global_head_dim swa_head_dim v_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim "
    "mamba_d_head mamba_head_dim mamba_d_state ssm_state_size state_size kv_channels index_head_dim "
    "hidden_size_per_layer_input chunk_size mamba_chunk_size",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads num_experts num_local_experts "
    "n_routed_experts moe_num_experts",
    WINDOW: "sliding_window window_size attention_window_size attention_chunk_size sliding_window_size",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads encoder_attention_heads "
    "linear_num_value_heads linear_num_heads index_n_heads",
    2: "num_key_value_heads linear_num_key_heads num_experts_per_tok moe_topk moe_k top_k_experts",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace n_shared_experts bos_token_id eos_token_id",
    0: "pad_token_id num_kv_shared_layers",
    512: "max_position_embeddings n_positions max_seq_len",
}
"""For each size, the fields that get it, if a config has them."""

STRONG = {
    "initializer_range": 0.1,
    "is_decoder": True,
    "use_sliding_window": True,
    "max_window_layers": 2,
    "final_logit_softcapping": 2.0,
    "logits_scaling": 3.0,
}
"""These values make a fault show: with a default, a head or a window could have no visible effect."""

_LATENT = {"num_key_value_heads": 4, "head_dim": 8}
_HYBRID = {"layer_types": ["linear_attention", "full_attention"] * 2}
OWN: dict[str, dict[str, Any]] = {
    "qwen2": {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "gemma2": {"attn_logit_softcapping": 0.5},
    "gemma3": {"vision_config": {"hidden_size": 24, "intermediate_size": 8, "num_hidden_layers": 1}},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2, "conv_dim": 64},
    "deepseek_v3": {"topk_method": "noaux_tc", "scoring_func": "sigmoid"},
    "glm4_moe": {"head_dim": 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1, 3]},
    "granitemoehybrid": _HYBRID,
    "falcon_h1": {"mamba_d_ssm": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
}
"""What a type needs beyond that to be valid, or to have each of its kinds of layer."""


def tiny_config(model_type: str) -> Any:
    default = CONFIG_MAPPING[model_type]()
    settings = _shrunk(default) | OWN.get(model_type, {})
    if model_type == "gemma3":  # It has no cap by default, and is refused with one.
        settings["text_config"]["final_logit_softcapping"] = None
    return type(default)(**settings)


def _shrunk(default: Any) -> dict[str, Any]:
    known = vars(default)
    wanted = {name: size for size, names in SIZES.items() for name in names.split()} | STRONG
    # A size that is unset by default stays so, unless the model would otherwise lack the feature.
    always = (
        "head_dim",
        "n_shared_experts",
        "num_key_value_heads",
        "sliding_window",
        "num_experts_per_tok",
        "n_routed_experts",
        *STRONG,
    )
    settings = {
        name: value
        for name, value in wanted.items()
        if name in known and (known[name] is not None or name in always)
    }
    if known.get("kv_lora_rank"):
        settings |= {name: value for name, value in _LATENT.items() if name in known}
    layers = getattr(default, "num_hidden_layers", None)
    for name, value in known.items():
        if isinstance(value, PreTrainedConfig):
            settings[name] = (
                value.to_dict() if name != "text_config" else type(value)(**_shrunk(value)).to_dict()
            )
        elif isinstance(value, list) and len(value) == layers:
            # A list with an entry for each layer keeps each of its kinds.
            kinds = [each for index, each in enumerate(value) if each not in value[:index]]
            settings[name] = [settings[name]] * LAYERS if name in settings else (kinds * LAYERS)[:LAYERS]
    return settings
