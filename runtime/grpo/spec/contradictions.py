"""Finds the settings of the algorithm that another setting would void or make wrong. The CRD has the same rules."""

from collections.abc import Iterator

from grpo.spec.algorithm import WITHOUT_GROUPS, Algorithm
from grpo.spec.environment import Environment


def contradictions(
    own: Algorithm,
    environments: list[Environment],
    group_size: int,
    temperature: float,
    scorer_gpus: int,
    keep_best: bool,
) -> Iterator[str]:
    teachers = [teacher for each in environments if (teacher := each.teacher or own.teacher)]
    for index, each in enumerate(environments):
        if not (each.rewards or each.may_reward_itself or each.teacher or own.teacher):
            yield f"spec.environments[{index}]: rewards is required"
    rewarded = any(
        each.may_reward_itself or any(reward.weight for reward in each.rewards or ()) for each in environments
    )
    by_vllm = any(each.url for each in teachers) or scorer_gpus > 1
    faults = {
        "algorithm.critic: needs spec.algorithm.advantage: critic": own.critic and own.advantage != "critic",
        "algorithm.scaleRewards: has an effect only with spec.algorithm.advantage: group": (
            own.scale_rewards != "group" and own.advantage != "group"
        ),
        "algorithm.advantage: has no effect without rewards": own.advantage != "group" and not rewarded,
        "algorithm.loss: gspo has one advantage for a completion, and a teacher or a critic gives one a token": (
            own.loss == "gspo" and (teachers or own.advantage == "critic")
        ),
        "algorithm.refills: would drop groups that a teacher has something to say about": own.refills
        and teachers,
        "algorithm.refills: needs a spec.sampling.groupSize of at least 2": (own.refills and group_size == 1),
        f"sampling.groupSize: must be at least 2, unless spec.algorithm.advantage is {' or '.join(WITHOUT_GROUPS)}, "
        "or a teacher is used without rewards": (
            group_size == 1 and own.advantage not in WITHOUT_GROUPS and (rewarded or not teachers)
        ),
        "sampling.temperature: must be 1 with a teacher that vLLM serves, since vLLM applies none to a prompt": (
            by_vllm and temperature != 1
        ),
        "scorer.gpus: can be over 1 only with a teacher that has no url": (
            scorer_gpus > 1 and all(each.url for each in teachers)
        ),
        "evaluation.keepBest: needs rewards": keep_best and teachers and not rewarded,
    }
    yield from (f"spec.{message}" for message, found in faults.items() if found)
