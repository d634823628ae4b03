"""Tries users' code and the rows' answers before any model loads."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

from grpo.agent import Prompt
from grpo.data import cache
from grpo.data.rows import Row, key_named
from grpo.data.sources import reading
from grpo.data.store import Progress
from grpo.data.table import Table
from grpo.env.environment import LoadedEnvironment
from grpo.env.episodes.agents import Agent
from grpo.env.episodes.classes import Instance
from grpo.env.replay import CompletionLine, call_of
from grpo.env.rewards import math_answers
from grpo.env.rewards.kinds import Function
from grpo.env.user_code.pool import LOAD_SECONDS, Fault
from grpo.env.workload import Workload
from grpo.outputs.folder import versions
from grpo.spec import SpecError

SECONDS = 20
"""How long a trial waits for a reward. A slower reward causes only a warning."""
ANSWERS_AT_ONCE = 500

_ON_ANY_INPUT = re.compile(r"raised (NameError|ImportError|ModuleNotFoundError):")


def try_rewards(workload: Workload) -> Iterator[str]:
    """Calls each of users' reward functions on a made-up completion for the first row, and yields warnings."""
    spec = workload.spec
    for environment in workload.environments:
        functions = [
            each
            for each in environment.rewards
            if isinstance(each, Function) and not (each.builtin or each.takes_instances)
        ]
        if not functions or not (table := environment.train):
            continue
        row, text = table[0], environment.chat.turn_with_answer("The answer is \\boxed{1}.")
        if opening := environment.chat.opening(environment.render(table, row, row.prompt or "?")):
            text = environment.chat.parser.after_reasoning(opening, text)
        written = [CompletionLine(row=row.index, completion=text)] * spec.sampling.group_size
        call = call_of(workload, environment, table, written)
        for function in functions:
            try:
                function.try_out(call, SECONDS)
            except Fault as fault:
                yield _warning(
                    f"{function.field}: on a made-up completion for {row.where}, {function.name}", fault
                )


def agents_prompt(
    workload: Workload, environment: LoadedEnvironment, row: Row
) -> tuple[Prompt | None, str | None]:
    """Returns the prompt that `reset` gives for the row with the seed 0, and a warning if it fails."""
    code, seconds = (
        environment.factory.code if environment.factory else environment.agent,
        workload.spec.env.reward_timeout_seconds,
    )
    assert code
    with environment.pool.process() as process:
        agent, instance = Agent(code, process, seconds), Instance(code, process, seconds)
        try:
            if environment.factory:
                return instance.reset(row.prompt, row.columns, 0), None
            return agent.reset(row.columns | {"prompt": row.prompt, "seed": 0}), None
        except Fault as fault:
            return None, _warning(f"{code.field}: on {row.where}, {code.name}", fault)
        finally:
            instance.release(reusable=False)
            with contextlib.suppress(Fault):
                agent.close()


def check_tests(workload: Workload, progress: Progress) -> None:
    """Raises `SpecError` for the first row whose tests the `code` reward cannot use."""
    for environment in workload.environments:
        for reward, table in itertools.product(environment.rewards, environment.tables):
            if isinstance(reward, Function) and (column := reward.tests_field):
                key = cache.digest_of("tests", table.key, column, versions())
                cache.entry(table.folder, key, functools.partial(_read_all_tests, reward, table, progress))


def _read_all_tests(reward: Function, table: Table, progress: Progress, _: Path) -> None:
    from grpo.env.rewards.code_tests import read_tests

    for row in table.all_rows():
        try:
            read_tests(row.columns[key_named(reward.tests_field or "", row.columns) or ""])
        except ValueError as error:
            raise SpecError(f"{reward.field}: the tests of {row.where} cannot be used: {error}") from None
        if not row.index % ANSWERS_AT_ONCE:
            progress(f"Reading the tests of {table.name}", row.index, table.count)


def check_answers(workload: Workload, progress: Progress) -> Iterator[str]:
    """Yields a warning for each dataset with rows on which `math` would not give their own answer 1."""
    for environment in workload.environments:
        if not (math := next((each for each in environment.rewards if each.builtin == "math"), None)):
            continue
        for table in environment.tables:
            key = cache.digest_of("answers", table.key, table.dataset.model_dump(), versions())
            with reading(f"{table.field}.path: {table.name}"):
                folder = cache.entry(
                    table.folder, key, functools.partial(_count_wrong, workload, table, progress)
                )
            count, index = json.loads((folder / "wrong.json").read_text())
            if count:
                first = table.row(index)
                yield (
                    f"{math.field}: on {count:,} of the {table.count:,} rows of {table.name}, the row's own answer "
                    f"would not score 1; the first is {first.where}, with {first.columns['solution']!r:.200}"
                )


def _count_wrong(workload: Workload, table: Table, progress: Progress, folder: Path) -> None:
    """Writes how many rows there are whose answer would not score 1, and the first of them."""
    rows, count, first = table.all_rows(), 0, table.count
    while batch := list(itertools.islice(rows, ANSWERS_AT_ONCE)):
        answers = [row.columns["solution"] for row in batch]
        try:
            with workload.pool.process() as process:
                verdicts = process.call(LOAD_SECONDS, math_answers.score_themselves, answers)
        except Fault as fault:
            raise SpecError(f"{table.field}: on the answers from {batch[0].where} on, math {fault}") from None
        wrong = [row.index for row, right in zip(batch, verdicts, strict=True) if not right]
        count, first = count + len(wrong), min([first, *wrong])
        progress(f"Scoring the answers of {table.name}", batch[-1].index + 1, table.count)
    (folder / "wrong.json").write_text(json.dumps([count, first]))


def _warning(who: str, fault: Fault) -> str:
    """Returns the fault as a warning, but raises for a missing name or module, which would fail on any input."""
    if _ON_ANY_INPUT.match(str(fault)):
        raise SpecError(f"{who} {fault}")
    return f"{who} {fault}"
