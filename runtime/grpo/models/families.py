"""Describes what differs between model families.

Most of it is read from the model's own config, by the functions at the end of this file. What a config does not
say is in a `Family`. A model type that has no row in `FAMILIES` is taken to be built like Llama.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from grpo.spec import RunSpec
from grpo.spec.plan import plan


@dataclass(frozen=True)
class Family:
    """Describes how a family's layers are built and how vLLM stores them. A module goes by its last name."""

    mlp_matrices: int
    """The number of weight matrices in a layer's MLP: 3 if it has a gate, and 2 if not."""
    fused: Mapping[str, tuple[str, ...]]
    """Each module that vLLM fuses, with its parts in order. A run's own replicas report this themselves, so only
    `grpo check-sync --server` needs it, and the four fields on splitting."""
    split_by_output: tuple[str, ...]
    """The modules whose rows tensor parallelism splits. It splits the columns of a matrix that is in no list."""
    split_by_key_head: tuple[str, ...]
    """The modules that are split by key head, and repeated if there are more ranks than key heads."""
    split_by_vocabulary: tuple[str, ...]
    """The modules with a row for each token, which vLLM pads before it splits them."""
    never_split: tuple[str, ...] = ()
    """The modules of which every rank has the whole matrix."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Parts of names in vLLM, each with what transformers has in its place."""
    fused_in_both: tuple[str, ...] = ()
    """The modules that vLLM reports as fused, although they are one tensor in transformers too."""
    expert_parts: tuple[str, ...] = ()
    """The names of an expert's gate, up and down projections, if vLLM loads the experts only one by one."""


LLAMA = Family(
    mlp_matrices=3,
    fused={"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")},
    split_by_output=("q_proj", "gate_proj", "up_proj"),
    split_by_key_head=("k_proj", "v_proj"),
    split_by_vocabulary=("embed_tokens", "lm_head"),
    never_split=("gate", "router", "shared_expert_gate"),
)
QWEN3_5 = replace(
    LLAMA,
    fused={
        **LLAMA.fused,
        "in_proj_qkvz": ("in_proj_qkv", "in_proj_z"),
        "in_proj_ba": ("in_proj_b", "in_proj_a"),
    },
    split_by_output=(*LLAMA.split_by_output, "in_proj_z", "in_proj_b", "in_proj_a", "linear_attn"),
)
GRANITE_MOE = replace(LLAMA, renamed={".block_sparse_moe.gate.": ".block_sparse_moe.router."})
MIXTRAL = replace(LLAMA, renamed={".block_sparse_moe.": ".mlp."}, expert_parts=("w1", "w3", "w2"))
LFM2 = replace(LLAMA, renamed={".short_conv.": ".conv."})
QWEN2_MOE = replace(
    LLAMA,
    renamed={
        ".experts._shared_experts._layer.gate.": ".shared_expert_gate.",
        ".shared_experts.": ".shared_expert.",
    },
)
DEEPSEEK = replace(LLAMA, expert_parts=("gate_proj", "up_proj", "down_proj"))

FAMILIES = {
    **dict.fromkeys(("llama", "ministral3", "mistral", "qwen2", "qwen3"), LLAMA),
    **dict.fromkeys(("qwen3_5_text", "qwen3_5_moe_text"), QWEN3_5),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "glm4_moe"), DEEPSEEK),
    **dict.fromkeys(("granitemoe", "granitemoe_swa", "granitemoehybrid", "granitemoeshared"), GRANITE_MOE),
    "lfm2": LFM2,
    "glm4": replace(LLAMA, fused_in_both=("gate_up_proj",)),
    "mixtral": MIXTRAL,
    "qwen2_moe": QWEN2_MOE,
}
"""The keys are the `model_type` of the text model's config."""

PACKED_TYPES = frozenset(
    {
        *("llama", "ministral3", "mistral", "qwen2", "qwen3"),
        *("gemma2", "gemma3_text", "gemma4_text", "granite", "granitemoe"),
        *("qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text", "mixtral", "olmoe"),
        *(
            "cohere",
            "cohere2",
            "gemma",
            "glm4",
            "gpt2",
            "gpt_neox",
            "olmo",
            "olmo2",
            "olmo3",
            "phi",
            "phi3",
            "smollm3",
        ),
    }
)
"""The types for which `python -m benchmarks architectures --pack` has shown that packing is right.

The start-up check finds samples that see each other. It cannot find all else that a pack could change, such as a
window that is longer than its test, and so any other type takes the plain path.
"""

REFUSED = {
    **dict.fromkeys(("cpmant", "xlnet"), "it cannot be shown that its tokens do not see the later ones"),
    "prophetnet": "a token's logprob depends on later tokens",
}
"""The types that the sweep of architectures has found cannot be trained, each with the reason."""

UNSYNCED_TYPES = frozenset(
    """
    aria_text axk1 beam bert bloom camembert data2vec-text electra ernie ernie4_5_moe exaone_moe falcon_h1
    gemma3n_text gpt-sw3 gpt2 gpt_oss granitemoehybrid hrm_text hunyuan_v1_moe lfm2_moe lfm3 llama4 llama4_text
    mamba2 modernbert-decoder roberta roberta-prelayernorm roc_bert xlm-roberta xlm-roberta-xl
    """.split()  # noqa: SIM905
)
"""The types whose tensors `python -m benchmarks vllm-names` has found that vLLM changes or names in its own way."""

SYNCED_BUFFERS = (".layer_scalar", ".e_score_correction_bias")
"""These are in a model's files but are not trained. vLLM gets them too, since it may have started without weights."""

TRAINABLE_QUANTIZATIONS = ("fp8",)
"""The quantization methods whose weights are unpacked for training. Any other is refused."""


def family_of(config: Any) -> Family:
    return FAMILIES.get((config.text_config if is_wrapped(config) else config).model_type, LLAMA)


def quantization(config: Any) -> str | None:
    return (getattr(config, "quantization_config", None) or {}).get("quant_method")


def needs_conversion(config: Any) -> bool:
    """Tell whether the trained model must be taken out of a multimodal model or unpacked from FP8."""
    return is_wrapped(config) or quantization(config) is not None


def is_wrapped(config: Any) -> bool:
    return getattr(config, "text_config", None) is not None


def has_no_text_model(config: Any) -> bool:
    """Tell whether the model is always trained whole, since transformers has no class for its text model alone."""
    return config.model_type in ("qwen2_5_vl", "qwen3_vl")


def why_untrainable(config: Any) -> str | None:
    """Say why a model is refused, if its config shows that. The trainer's start-up check finds the other reasons."""
    from transformers.models.auto.modeling_auto import (
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    )

    text = config.get_text_config()
    if reason := REFUSED.get(config.model_type):
        return reason
    if config.model_type == "gemma3" and text.final_logit_softcapping:
        return "with final_logit_softcapping set, its text model caps the logits and its wrapper does not"
    if config.is_encoder_decoder:
        return "it has an encoder, and only a causal language model can be trained"
    if text.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not has_no_text_model(config):
        return "transformers has no causal language model of that type"
    if text.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and getattr(text, "is_decoder", True) is False:
        return "it is an encoder, whose tokens see the later ones"
    return None


def why_unsyncable(spec: RunSpec, config: Any) -> str | None:
    """Say, naming the field, why the run's weights could not be given to vLLM."""
    text, layout = config.get_text_config(), plan(spec)
    if layout.engine != "vllm" or (
        spec.evaluate_only and not (spec.training.start_from or needs_conversion(config))
    ):
        return None
    if text.model_type in UNSYNCED_TYPES and not (layout.sync.sends_adapter and not needs_conversion(config)):
        return (
            f"spec.model.name: vLLM holds the tensors of models of type {text.model_type} in a form of its own, so a "
            "sync cannot be proved; set spec.inference.engine to transformers"
        )
    if layout.sync.maps_gpu_memory and getattr(text, "kv_lora_rank", None):
        return (
            f"spec.weightSync.mode: vLLM derives further tensors from the latent attention of {text.model_type} as it "
            "loads, and writing into its memory would leave them stale; set this to checkpoint, or set inference.gpus"
        )
    return None


def has_vision_tower(config: Any) -> bool:
    return getattr(config, "vision_config", None) is not None


def served_from_own_folder(spec: RunSpec, config: Any) -> bool:
    """Tell whether vLLM is given a folder that the run writes, instead of the model's own."""
    return spec.weight_sync.restart or needs_conversion(config)


def slides_in_every_layer(config: Any, max_model_len: int) -> bool:
    kinds = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    return (
        kinds == {"sliding_attention"} and 0 < (getattr(config, "sliding_window", None) or 0) < max_model_len
    )
