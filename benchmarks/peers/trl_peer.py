"""This module trains a simple GRPORun with TRL's GRPOTrainer and a vLLM in the same process."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig
from transformers.integrations import moe
from trl import GRPOConfig, GRPOTrainer
from trl.generation import vllm_generation

from benchmarks.peers import trl_turns
from benchmarks.peers.common import (
    MetricsWriter,
    agent_of,
    dataset_of,
    option_parser,
    reward_of,
    settings_of,
    take_a_free_port,
)
from grpo.models.pretrained import Pretrained
from grpo.models.sizing.memory import page_bytes
from grpo.models.sizing.shape import Shape
from grpo.models.vision.families import Sight, save_processor
from grpo.models.vision.tower import tower_parameters
from grpo.spec import RunSpec, load_run
from grpo.spec.training import Images

TUNED = {"generation_kwargs": {"detokenize": False}, "pad_to_multiple_of": 8}


def rollout_of(spec: RunSpec, base: Path) -> Callable[..., dict[str, Any]] | None:
    if not (agent := agent_of(spec, base)):
        return None

    def rollout(prompts: list[Any], trainer: GRPOTrainer) -> dict[str, Any]:
        generate = functools.partial(trainer.vllm_generation.generate, images=None, num_generations=1)
        limits = spec.environments[0].max_turns, spec.sampling.max_tokens
        return trl_turns.play(prompts, generate, trainer.processing_class, agent, *limits)

    return rollout


def set_vllm_cache_size(sequences: int, context: int, model: str) -> None:
    """Give vLLM a key-value cache for exactly this many sequences of full length.

    TRL can only give vLLM a fraction of the GPU. That wastes memory which the trainer needs, and vLLM measures
    it wrongly when other processes use the same GPU.
    """
    shape = Shape.of(AutoConfig.from_pretrained(model).get_text_config())
    dtype_bytes = torch.bfloat16.itemsize
    size = sequences * (
        context * shape.cache_bytes_per_token(dtype_bytes) + shape.layers * page_bytes(shape, dtype_bytes)
    )
    vllm_generation.LLM = functools.partial(vllm_generation.LLM, kv_cache_memory_bytes=size)


def with_bounded_images(spec: RunSpec, folder: Path) -> str:
    """Return a model's folder whose processor keeps to `maxPixels`. TRL and its vLLM both read that."""
    if not (spec.images and spec.images.max_pixels):
        return spec.model.name
    name = spec.model.name
    original = Path(name if Path(name).is_dir() else snapshot_download(name, ignore_patterns="onnx/*"))
    save_processor(Pretrained(str(original), None, images=spec.images), folder)
    for file in original.iterdir():
        if not (folder / file.name).exists():
            (folder / file.name).symlink_to(file)
    return str(folder)


def expand_images_once(trainer: GRPOTrainer, spec: RunSpec) -> None:
    """TRL gives vLLM prompts that have their image's tokens already. For SmolVLM, vLLM would add them again, and the
    model would then write much shorter answers."""
    llm, tokenizer = trainer.vllm_generation.llm, trainer.processing_class.tokenizer
    generate, sight = llm.generate, Sight(Pretrained(spec.model.name, None, images=spec.images or Images()))

    @functools.cache
    def tokens(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False)

    def collapsed(row: dict[str, Any]) -> dict[str, Any]:
        ids, own = (
            row["prompt_token_ids"],
            tokens(sight.expansion(*row["multi_modal_data"]["image"].size).tokens),
        )
        start = ids.index(own[0])
        assert ids[start : start + len(own)] == own
        return row | {
            "prompt_token_ids": [*ids[:start], *tokens(sight.placeholder), *ids[start + len(own) :]]
        }

    llm.generate = lambda rows, **options: generate(list(map(collapsed, rows)), **options)


def run_experts_in_bf16() -> None:
    """Autocast does not cover grouped products, so experts with fp32 weights would run in a slow loop in fp32."""
    product = moe._grouped_mm
    moe._grouped_mm = lambda rows, weight, offs: product(rows, weight.bfloat16(), offs)


def parts_to_compile(layer: Any) -> list[torch.nn.Module]:
    """PyTorch had not traced a whole layer of linear attention after three minutes, so its kernels are left out."""
    if not hasattr(layer, "linear_attn"):
        return [layer]
    return [layer.input_layernorm, layer.linear_attn.norm, layer.post_attention_layernorm, layer.mlp]


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument(
        "--cache-fraction", type=float, default=1, help="the part of a batch that fits in vLLM's cache"
    )
    parser.add_argument("--tuned", action="store_true", help="compile the layers, and have vLLM make no text")
    parser.add_argument("--liger", action="store_true", help="use Liger's kernels, and compile no layer")
    parser.add_argument("--no-prefix-cache", action="store_true", help="turn off vLLM's prefix cache")
    args = parser.parse_args()
    spec, base = load_run(args.file, args.set).spec, args.file.parent
    samples = spec.training.prompts_per_step * spec.sampling.group_size
    context = spec.inference.max_model_len or 1024
    set_vllm_cache_size(int(samples * args.cache_fraction), context, spec.model.name)
    if args.no_prefix_cache:
        vllm_generation.LLM = functools.partial(vllm_generation.LLM, enable_prefix_caching=False)
    take_a_free_port()
    config = GRPOConfig(
        **settings_of(spec, args),
        model_init_kwargs={"dtype": torch.float32},
        use_liger_kernel=args.liger,
        router_aux_loss_coef=0.0,
        # Because the cache has a fixed size, this only says how much of the GPU must be free at the start.
        vllm_gpu_memory_utilization=0.05,
        vllm_max_model_length=context,
        **(TUNED if args.tuned else {}),
    )
    writer = MetricsWriter(args.output / "metrics.jsonl", reward_of(spec, base, args.output))
    trainer = GRPOTrainer(
        with_bounded_images(spec, args.output / "model"),
        writer.reward,
        config,
        train_dataset=dataset_of(spec, base),
        callbacks=[writer],
        rollout_func=rollout_of(spec, base),
    )
    if "image" in trainer.train_dataset.features:
        expand_images_once(trainer, spec)
        for each in tower_parameters(trainer.model):
            each.requires_grad_(False)  # Our runs freeze the vision tower by default.
    if args.tuned:
        # cuDNN's attention is slow here because it builds a new plan for each new shape of input.
        torch.backends.cuda.enable_cudnn_sdp(False)
        run_experts_in_bf16()
    if args.tuned and not args.liger:
        for layer in trainer.model.get_decoder().layers:
            for part in parts_to_compile(layer):
                # Without fullgraph, a part that fails to compile would silently run uncompiled, and slowly.
                part.compile(dynamic=True, fullgraph=True)
    trainer.train()


if __name__ == "__main__":
    main()
