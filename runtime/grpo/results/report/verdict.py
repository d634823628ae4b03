"""Says what limits a run's speed, and which setting to change."""

import math
import statistics

from grpo.results.figures import Results
from grpo.spec import sync_modes

LONG_SAMPLE_TOKENS = 512
MANY_LATE = 0.1


def bottleneck(results: Results) -> str:
    if not results.steps:
        return "No step has been trained yet."
    return _longest_phase(results) + _waste(results)


def _waste(results: Results) -> str:
    """At a staleness of 0 the spare groups are always late, and that is the price that the user chose."""
    training = results.spec.training
    late = statistics.fmean(each.get("late_groups", 0) for each in results.steady)
    if not training.max_staleness or (share := late / (late + training.prompts_per_step)) < MANY_LATE:
        return ""
    return (
        f" Also, {share:.0%} of the groups were sampled in vain, since they came too late. "
        "Raise training.maxStaleness; or, if their answers are long, set training.stragglers to wait."
    )


def _longest_phase(results: Results) -> str:
    spec, phases = results.spec, results.phases()
    phase = max(phases, key=phases.__getitem__)
    share = f"{phases[phase] / (sum(phases.values()) or 1):.0%} of a step"
    on_gpu = results.steps[-1]["gpu_memory_bytes"] is not None
    if phase == "wait":
        waits, tails = (
            sum(each.get(f"{name}_seconds", 0) for each in results.steady) for name in ("wait", "straggler")
        )
        if tails > waits / 2 and not spec.weight_sync.sleep:
            remedy = "Most of that is for a batch's last few groups. " + (
                "If their answers are long, raise training.maxStaleness. "
                "If a tool or a reward is slow, set training.stragglers to replace."
                if spec.training.stragglers == "wait"
                else "Raise training.maxStaleness or training.sparePrompts; or, if a reward blocks, env.processes."
            )
        elif not spec.training.max_staleness:
            remedy = "Set training.maxStaleness to 1, so that the next batch is sampled during the update."
        elif on_gpu and _reads_long_samples_again(results):
            remedy = (
                "vLLM reads every unfinished sample again after a sync. Set weightSync.keepCaches to true."
            )
        elif on_gpu and not spec.inference.gpus:
            remedy = "Give vLLM a GPU of its own with inference.gpus: 1, or lower sampling.maxTokens."
        else:
            remedy = "Raise inference.replicas; or, if the rewards are slow, env.replicas."
        return f"Sampling and scoring are the limit: the trainer waits for {share}. {remedy}"
    if phase == "train":
        if not on_gpu:
            remedy = "Train on a GPU, with training.gpus: 1."
        elif tokens := _tokens_for_a_group(results):
            remedy = (
                "A long prompt is computed again for each micro-batch of its group. "
                f"If memory allows, raise training.microBatchTokens to {tokens}."
            )
        elif spec.training.gradient_checkpointing:
            remedy = "Turn training.gradientCheckpointing off if memory allows, or raise training.gpus."
        elif spec.training.max_staleness and not (spec.inference.gpus or spec.weight_sync.pause):
            remedy = (
                "vLLM samples on the same GPU meanwhile. Give it a GPU of its own with inference.gpus: 1."
            )
        else:
            remedy = "Raise training.gpus."
        return f"The update is the limit: it takes {share}. {remedy}"
    if phase == "sync":
        remedy = sync_modes.resolve(
            spec.weight_sync.mode, shares_gpu=on_gpu and not spec.inference.gpus
        ).advice
        return f"The weight sync is the limit: it takes {share}. {remedy}"
    return f"Evaluations and checkpoints take {share}. Raise evaluation.everySteps or checkpoint.everySteps."


def _reads_long_samples_again(results: Results) -> bool:
    spec = results.spec
    could_keep = spec.inference.engine != "transformers" and not (spec.images and spec.images.train_tower)
    tokens = results.longest_prompt / spec.sampling.group_size + results.steps[-1]["completion_length"]
    return could_keep and not spec.weight_sync.keep_caches and tokens > LONG_SAMPLE_TOKENS


def _tokens_for_a_group(results: Results) -> int | None:
    """Returns the tokens of the longest prompt with a mean group, if that prompt takes most of a smaller pack."""
    spec, prompt = results.spec, results.longest_prompt
    needed = prompt + spec.sampling.group_size * results.steps[-1]["completion_length"]
    return (
        1024 * math.ceil(needed / 1024)
        if spec.training.tokens_at_once(True) < min(needed, 2 * prompt)
        else None
    )
