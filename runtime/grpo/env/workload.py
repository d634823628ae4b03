"""Everything that a run reads before it needs weights, checked with the quickest checks first."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from grpo.env.datasets import Table, read_table
from grpo.env.files import Files
from grpo.env.prompts import Prompter
from grpo.env.rewards import RewardFunction, find_reward
from grpo.pretrained import locate_model
from grpo.rollout.messages import MAX_EVAL_ROWS, Inputs
from grpo.spec import RunSpec, SpecError
from grpo.spec.environment import Environment


@dataclass(frozen=True)
class LoadedEnvironment:
    spec: Environment
    train: Table
    held_out: Table | None
    rewards: list[RewardFunction]

    @property
    def tables(self) -> list[Table]:
        return [self.train, self.held_out] if self.held_out else [self.train]

    @property
    def eval_rows(self) -> int:
        return len(self.held_out.rows) if self.held_out else 0


@dataclass(frozen=True)
class Workload:
    environments: list[LoadedEnvironment]
    prompter: Prompter
    inputs: Inputs


def load_workload(spec: RunSpec, base: Path, scratch: Path, revision: str | None = None) -> Workload:
    """Raises `SpecError`, naming the field, for whatever would stop the run later."""
    model = locate_model(spec, base, revision)
    files = Files(spec.files, base, scratch)
    environments = [
        _load_environment(environment, f"spec.environments[{index}]", files)
        for index, environment in enumerate(spec.environments)
    ]
    eval_rows = sum(environment.eval_rows for environment in environments)
    if eval_rows > MAX_EVAL_ROWS:
        raise SpecError(
            f"spec.environments: {eval_rows:,} held-out rows is over the limit of {MAX_EVAL_ROWS:,}"
        )
    prompter = Prompter(model)
    inputs = Inputs(
        max_model_len=_max_model_len(spec, environments, prompter),
        eval_rows=eval_rows,
        hashes=files.hashes,
        model_revision=prompter.revision,
    )
    return Workload(environments, prompter, inputs)


def _load_environment(spec: Environment, field: str, files: Files) -> LoadedEnvironment:
    environment = LoadedEnvironment(
        spec,
        read_table(spec.dataset, f"{field}.dataset", files),
        read_table(spec.eval_dataset, f"{field}.evalDataset", files) if spec.eval_dataset else None,
        [
            find_reward(reward, f"{field}.rewards[{index}]", files)
            for index, reward in enumerate(spec.rewards)
        ],
    )
    for reward, table in itertools.product(environment.rewards, environment.tables):
        reward.check(table.rows[0].columns, table.field)
    return environment


def _max_model_len(spec: RunSpec, environments: list[LoadedEnvironment], prompter: Prompter) -> int:
    longest, where = 0, ""
    for environment in environments:
        for table in environment.tables:
            for start in range(0, len(table.rows), 1000):
                rows = table.rows[start : start + 1000]
                for row, (_, token_ids) in zip(
                    rows, prompter.render(environment.spec, table, rows), strict=True
                ):
                    if len(token_ids) > longest:
                        longest, where = len(token_ids), table.where(row)

    chosen, context = spec.inference.max_model_len, prompter.context_length
    needed = longest + spec.sampling.max_tokens
    budget = f"{where} needs {needed} tokens: {longest} of prompt and {spec.sampling.max_tokens} of maxTokens"
    if chosen and needed > chosen:
        raise SpecError(f"spec.inference.maxModelLen: is {chosen}, but {budget}")
    if context and needed > context:
        raise SpecError(f"spec.sampling.maxTokens: the model's context is {context} tokens, but {budget}")
    if chosen and context and chosen > context:
        raise SpecError(
            f"spec.inference.maxModelLen: is {chosen}, but the model's context is {context} tokens"
        )
    return chosen or needed
