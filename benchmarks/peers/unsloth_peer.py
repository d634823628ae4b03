"""This module trains a LoRA adapter for a simple GRPORun with Unsloth, which shares the frozen weights with vLLM.

Unsloth needs older releases of TRL and transformers than the other peers do.
"""

import os

os.environ.update(UNSLOTH_DISABLE_STATISTICS="1", UNSLOTH_VLLM_FP32_LM_HEAD="0")

# Unsloth patches TRL and transformers, so it comes first.
from unsloth import FastLanguageModel  # isort: skip

from trl import GRPOConfig, GRPOTrainer

from benchmarks.peers.common import (
    MetricsWriter,
    dataset_of,
    option_parser,
    reward_of,
    settings_of,
    take_a_free_port,
)
from grpo.spec import load_run
from grpo.spec.training import Lora

LINEAR_MODULES = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def main() -> None:
    args = option_parser(__doc__).parse_args()
    spec, base = load_run(args.file, args.set).spec, args.file.parent
    lora = spec.training.lora or Lora()
    take_a_free_port()
    model, tokenizer = FastLanguageModel.from_pretrained(
        spec.model.name,
        max_seq_length=spec.inference.max_model_len,
        load_in_4bit=False,
        fast_inference=True,
        # Unsloth takes a value of 256 for none, and then samples half of a batch at a time.
        max_num_seqs=spec.training.prompts_per_step * spec.sampling.group_size + 8,
        max_lora_rank=lora.rank,
        gpu_memory_utilization=0.2,
        use_gradient_checkpointing=False,
    )
    model = FastLanguageModel.get_peft_model(
        model,
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=lora.target_modules or LINEAR_MODULES,
        use_gradient_checkpointing=False,
    )
    writer = MetricsWriter(args.output / "metrics.jsonl", reward_of(spec, base, args.output))
    GRPOTrainer(
        model=model,
        processing_class=tokenizer,
        reward_funcs=[writer.reward],
        args=GRPOConfig(**settings_of(spec, args), generation_kwargs={"detokenize": False}),
        train_dataset=dataset_of(spec, base),
        callbacks=[writer],
    ).train()


if __name__ == "__main__":
    main()
