"""Makes the group for one task: picks its row, samples it, and scores the samples."""

from collections.abc import Callable

from grpo.env.order import pick_evaluation, pick_training
from grpo.env.rewards import Call, RewardFunction, Scores, TrainerState
from grpo.env.scoring import Scorer
from grpo.env.workload import Workload
from grpo.inference.client import Generation
from grpo.rollout.messages import Completion, Group, Sample, Task
from grpo.spec import RunSpec


class GroupMaker:
    def __init__(self, spec: RunSpec, workload: Workload) -> None:
        self._spec = spec
        self._environments = workload.environments
        self._prompter = workload.prompter
        self._scorer = Scorer(spec.env.reward_timeout_seconds)

    def make(self, task: Task, generate: Callable[[Generation], list[Completion]]) -> Group:
        spec, training = self._spec, task.kind == "train"
        if training:
            sizes = [len(each.train.rows) for each in self._environments]
            pick = pick_training(task, spec.seed, spec.training.prompts_per_step, sizes)
        else:
            pick = pick_evaluation(task, spec.seed, [each.eval_rows for each in self._environments])
        environment = self._environments[pick.environment]
        table = environment.train if training else environment.held_out
        assert table
        row = table.rows[pick.row]

        [(_, prompt_ids)] = self._prompter.render(environment.spec, table, [row])
        size = spec.sampling.group_size if training else 1
        completions = generate(
            Generation(prompt_ids, size, spec.sampling.max_tokens, spec.sampling.temperature, pick.seed)
        )

        token_ids = [completion.token_ids for completion in completions]
        state = TrainerState(task.step - 1 if training else task.step, spec.training.steps)
        call = Call(row, [self._prompter.decode(ids) for ids in token_ids], token_ids, state)
        scored = [(each, self._scorer.score(each, call, table.where(row))) for each in environment.rewards]
        return Group(
            environment=environment.spec.name,
            row=pick.row,
            prompt=row.prompt,
            prompt_ids=prompt_ids,
            samples=[
                _sample(each, call.texts[index], index, scored) for index, each in enumerate(completions)
            ],
            metrics={name: value for _, scores in scored for name, value in scores.metrics.items()},
        )


def _sample(
    completion: Completion, text: str, index: int, scored: list[tuple[RewardFunction, Scores]]
) -> Sample:
    rewards: dict[str, float | None] = {}
    extra: dict[str, str] = {}
    terms = []
    for position, (function, scores) in enumerate(scored):
        value = scores.values[index]
        rewards[f"{function.name}[{position}]" if function.name in rewards else function.name] = value
        extra |= {name: column[index] for name, column in scores.extra.items() if index < len(column)}
        if value is not None:
            terms.append(function.weight * value)
    return Sample(
        **dict(completion), text=text, reward=sum(terms) if terms else None, rewards=rewards, extra=extra
    )
