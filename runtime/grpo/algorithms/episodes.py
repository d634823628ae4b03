"""Turns a batch of groups into the episodes of each update, with their advantages and loss weights.

Both are known before the first forward pass, so the loss is the same however the episodes are divided among ranks
and micro-batches.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from grpo.algorithms.advantages import advantages
from grpo.algorithms.losses import Counts, loss_named
from grpo.clients.messages import Completion, Group
from grpo.models.forward.packing import Episode, micro_batches_by_rank
from grpo.models.forward.prefix_tree import Shown
from grpo.spec import RunSpec


class Share(NamedTuple):
    """One rank's part of a batch."""

    mini_batches: list[list[list[Episode]]]
    """Each mini-batch is a list of micro-batches, and is equally long on all ranks."""
    lacks_logprobs: bool
    """Whether any sample of the whole batch came without the sampler's logprobs."""


def shares_of(
    groups: Sequence[Group],
    spec: RunSpec,
    max_tokens: int,
    ranks: int,
    packed: bool = True,
    pictures: Mapping[str, bytes] = {},
) -> list[Share]:
    """Divide a batch among the ranks."""

    def has_gradient(each: Episode) -> bool:
        for_all = spec.algorithm.kl_coef or spec.algorithm.entropy_coef
        return bool(for_all or each.advantage or each.teacher_weight or each.reward is not None)

    def divided(episodes: list[Episode]) -> list[list[list[Episode]]]:
        # Samples without a gradient are skipped. If that leaves none, one is kept so that `logprob_diff` is still
        # measured.
        useful = [each for each in episodes if each.weight and has_gradient(each)]
        return micro_batches_by_rank(useful or episodes[:1], max_tokens, ranks, packed)

    lacking = any(sample.logprobs is None for group in groups for sample in group.sequences)
    return [
        Share(list(own), lacking)
        for own in zip(*map(divided, mini_batches(groups, spec, pictures)), strict=True)
    ]


def episode_of(
    prompt_ids: list[int],
    completion: Completion,
    advantage: float = 0,
    first: Completion | None = None,
    pictures: Mapping[str, bytes] = {},
) -> Episode:
    """Make an episode whose weight in the loss is 0. The `first` completion of its group has the prompt's routing."""
    return Episode(
        completion.prompt_ids or prompt_ids,
        completion.token_ids,
        completion.logprobs,
        completion.advantages or advantage,
        0,
        completion.temperature or 1,
        completion.observed,
        completion.reference_logprobs,
        completion.oldest.step,
        completion.routing,
        completion.prompt_routing if completion.prompt_ids else (first or completion).prompt_routing,
        teacher_logprobs=completion.teacher_logprobs,
        images=[Shown(each, pictures[each.name]) for each in completion.images],
    )


def mini_batches(
    groups: Sequence[Group], spec: RunSpec, pictures: Mapping[str, bytes] = {}
) -> list[list[Episode]]:
    """Assign the groups to the mini-batches in turn. A masked completion is kept, with a weight of 0."""
    algorithm, count = spec.algorithm, spec.algorithm.mini_batches
    divisor = loss_named(algorithm.loss).divisor
    scored = [[(each.reward, each.all_written) for each in group.samples] for group in groups]
    by_group = advantages(scored, algorithm.advantage, algorithm.scale_rewards)
    parts: list[list[tuple[list[Episode], int]]] = [[] for _ in range(count)]
    for index, group in enumerate(groups):
        number = index if any(each.prompt_ids for each in group.sequences) else None
        teacher = spec.teacher_of(group.environment)
        for sample, advantage in zip(group.samples, by_group[index], strict=True):
            masked = algorithm.mask_truncated and sample.finish_reason == "length"
            own = (
                episode_of(group.prompt_ids, each, advantage, group.samples[0], pictures)
                for each in sample.sequences
            )
            more: dict[str, Any] = {
                "group": number,
                "teacher_weight": teacher.weight if teacher else 0,
                "reward": sample.reward
                if algorithm.advantage == "critic" and not sample.advantages
                else None,
            }
            branches = [each._replace(**more) for each in own]
            parts[index % count].append((branches, 0 if masked else sample.all_written))
    all_tokens = sum(tokens for part in parts for _, tokens in part)

    def weighted(part: list[tuple[list[Episode], int]]) -> list[Episode]:
        own_tokens = sum(tokens for _, tokens in part)
        counts = Counts(len(part), own_tokens, all_tokens / count, spec.sampling.max_tokens)
        return [
            each._replace(weight=1 / divisor(tokens, counts) if tokens else 0)
            for branches, tokens in part
            for each in branches
        ]

    return [weighted(part) for part in parts]
