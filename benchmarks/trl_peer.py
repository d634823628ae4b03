"""This module trains a simple GRPORun with TRL's GRPOTrainer and a vLLM in the same process."""

import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig
from transformers.integrations import moe
from trl import GRPOConfig, GRPOTrainer
from trl.generation import vllm_generation

from benchmarks import trl_turns
from benchmarks.peer import MetricsWriter, dataset_of, option_parser, reward_of, settings_of, take_a_free_port
from grpo.models.sizing.memory import page_bytes
from grpo.models.sizing.shape import Shape
from grpo.models.vision.tower import tower_parameters
from grpo.spec import RunSpec, load_run

TUNED = {"generation_kwargs": {"detokenize": False}, "pad_to_multiple_of": 8}


def rollout_of(spec: RunSpec, base: Path) -> Callable[..., dict[str, Any]] | None:
    [environment] = spec.environments
    if not environment.agent:
        return None
    file, name = environment.agent.split(":")
    agent = runpy.run_path(str(base / file))[name]

    def rollout(prompts: list[Any], trainer: GRPOTrainer) -> dict[str, Any]:
        generate = functools.partial(trainer.vllm_generation.generate, images=None, num_generations=1)
        limits = environment.max_turns, spec.sampling.max_tokens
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


def run_experts_in_bf16() -> None:
    """Autocast does not cover grouped products, so experts with fp32 weights would run in a slow loop in fp32."""
    product = moe._grouped_mm
    moe._grouped_mm = lambda rows, weight, offs: product(rows, weight.bfloat16(), offs)


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument(
        "--cache-fraction", type=float, default=1, help="the part of a batch that fits in vLLM's cache"
    )
    parser.add_argument("--tuned", action="store_true", help="compile the layers, and have vLLM make no text")
    parser.add_argument("--liger", action="store_true", help="use Liger's kernels in the layers")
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
        spec.model.name,
        writer.reward,
        config,
        train_dataset=dataset_of(spec, base),
        callbacks=[writer],
        rollout_func=rollout_of(spec, base),
    )
    for each in tower_parameters(trainer.model) if "image" in trainer.train_dataset.features else ():
        each.requires_grad_(False)  # Our runs freeze the vision tower by default.
    if args.tuned:
        # cuDNN's attention is slow here because it builds a new plan for each new shape of input.
        torch.backends.cuda.enable_cudnn_sdp(False)
        run_experts_in_bf16()
        for layer in trainer.model.get_decoder().layers:
            # Without fullgraph, a layer that fails to compile would silently run uncompiled, and slowly.
            # The kernels of linear attention are kept out of the graph by their makers.
            layer.compile(dynamic=True, fullgraph=not hasattr(layer, "linear_attn"))
    trainer.train()


if __name__ == "__main__":
    main()
