"""Leads from an unknown field to the one that was meant: misspelt, misplaced, or named as in another trainer."""

import difflib
import functools
from collections.abc import Collection, Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from grpo.spec.run import RunSpec

OTHER_NAMES = {
    "model.name": "model_name model_name_or_path model_path pretrain pretrained_model_name_or_path",
    "model.dtype": "bf16 torch_dtype",
    "environments[].dataset.path": "dataset_name data_files train_dataset train_files prompt_data",
    "environments[].dataset.promptField": "prompt_key input_key",
    "environments[].dataset.answerField": "label_key",
    "environments[].dataset.imageField": "image_key",
    "images.trainTower": "freeze_vision_tower",
    "environments[].evalDataset": "val_files test_dataset",
    "environments[].rewards": "reward_funcs reward_fn reward_function custom_reward_function",
    "environments[].rewards[].weight": "reward_weights",
    "environments[].maxPromptTokens": "max_prompt_length prompt_max_len",
    "environments[].chatTemplateArgs": "chat_template_kwargs apply_chat_template_kwargs",
    "environments[].maxTurns": "max_tool_calling_iterations max_assistant_turns",
    "sampling.groupSize": "num_generations n n_samples_per_prompt rollouts_per_example",
    "sampling.maxTokens": "max_completion_length max_response_length max_new_tokens generate_max_len",
    "algorithm.loss": "loss_type loss_agg_mode",
    "algorithm.advantage": "adv_estimator advantage_estimator",
    "algorithm.entropyCoef": "entropy_coeff entropy_loss_coef ent_coef",
    "algorithm.teacher": "teacher_model teacher_model_name_or_path teacher_pretrain",
    "algorithm.critic.model": "value_model critic_pretrain",
    "algorithm.critic.learningRate": "critic_learning_rate critic_lr",
    "algorithm.critic.warmupSteps": "critic_warmup freezing_actor_steps",
    "algorithm.critic.clip": "cliprange_value value_clip",
    "algorithm.critic.gaeLambda": "lam lambd",
    "algorithm.klCoef": "beta kl_loss_coef init_kl_coef kl_coeff",
    "algorithm.clip": "epsilon clip_ratio clip_ratio_low eps_clip cliprange",
    "algorithm.clipHigh": "epsilon_high clip_ratio_high",
    "algorithm.epochs": "num_iterations ppo_epochs",
    "algorithm.miniBatches": "ppo_mini_batch_size steps_per_generation",
    "algorithm.maskTruncated": "mask_truncated_completions",
    "algorithm.scaleRewards": "norm_adv_by_std_in_grpo",
    "algorithm.refills": "filter_groups dynamic_sampling dynamic_filtering",
    "training.steps": "max_steps total_steps total_training_steps num_train_epochs total_epochs",
    "training.promptsPerStep": "batch_size train_batch_size rollout_batch_size generation_batch_size",
    "training.microBatchTokens": "per_device_train_batch_size gradient_accumulation_steps micro_batch_size",
    "training.learningRate": "lr actor_learning_rate",
    "training.warmupSteps": "lr_warmup_steps warmup_ratio",
    "training.schedule": "lr_scheduler lr_scheduler_type",
    "training.optimizer": "optim",
    "training.maxGradNorm": "grad_clip max_norm",
    "training.maxStaleness": "max_async_level max_off_policy_steps",
    "training.lora": "peft_config use_peft use_lora",
    "training.lora.rank": "r lora_r lora_rank",
    "training.lora.alpha": "lora_alpha",
    "training.lora.targetModules": "lora_target_modules",
    "training.gpus": "n_gpus_per_node num_gpus",
    "training.nodes": "nnodes num_nodes",
    "inference.gpus": "tensor_parallel_size tensor_model_parallel_size vllm_tensor_parallel_size",
    "inference.engine": "use_vllm",
    "inference.gpuMemoryUtilization": "vllm_gpu_memory_utilization",
    "checkpoint.everySteps": "save_steps save_freq",
    "checkpoint.keep": "save_total_limit",
    "evaluation.everySteps": "eval_steps test_freq",
    "evaluation.samples": "num_generations_eval",
    "tracking": "report_to logger",
}
"""For each of our fields, the settings of TRL, verl, OpenRLHF and prime-rl that it stands in for."""


def unknown_field(name: str, neighbours: Collection[str], in_a_run: bool) -> str:
    """Returns the message for a field called `name`, in a section whose own fields are `neighbours`."""
    key, near = _plain(name), {_plain(each): each for each in neighbours}
    if in_a_run and key not in near:
        for path, others in OTHER_NAMES.items():
            if key in map(_plain, others.split()):
                return f"unknown field; what other trainers call {name} is set with spec.{path}"
    # A close name counts for more than the same name elsewhere only if it is very close.
    close = difflib.get_close_matches(key, near, n=1, cutoff=0.85)
    if not close and in_a_run and (elsewhere := _paths().get(key)):
        return f"unknown field; did you mean {' or '.join(elsewhere[:3])}?"
    close = close or difflib.get_close_matches(key, near, n=1)
    return f"unknown field; did you mean {near[close[0]]}?" if close else "unknown field"


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


@functools.cache
def _paths() -> dict[str, list[str]]:
    """Returns the paths of all the spec's fields, by their last name."""
    found: dict[str, list[str]] = {}
    for path in _walk(RunSpec, "spec"):
        found.setdefault(_plain(path.rpartition(".")[2]), []).append(path)
    return found


def _walk(annotation: Any, path: str) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for field in annotation.model_fields.values():
            yield f"{path}.{field.alias}"
            yield from _walk(field.annotation, f"{path}.{field.alias}")
    for inner in get_args(annotation):
        yield from _walk(inner, f"{path}[]" if get_origin(annotation) is list else path)
